//! How a process ended, and who ended it.

use std::sync::Arc;
use std::time::Duration;

use super::{BootTime, Launch, Process, Rights, Target, Trigger};

/// What the probes tell of an exit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exit {
    /// As `wait` reports it.
    pub status: Option<i32>,
    pub at: Option<BootTime>,
    pub cpu: Option<Duration>,
    /// The real one, which may have changed since its last exec.
    pub uid: Option<u32>,
    pub is_oom_victim: bool,
}

/// A process as it was at one moment, which can be shown after it has gone.
#[derive(Clone, Debug)]
pub struct Remembered {
    pub process: Process,
    /// That of the program that it ran then, if that is known.
    pub launch: Option<Arc<Launch>>,
}

#[derive(Clone, Debug)]
pub struct SentSignal {
    pub number: i32,
    pub at: BootTime,
    pub sender: Sender,
}

#[derive(Clone, Debug)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum Sender {
    Kernel,
    Process(Arc<Remembered>),
    Reap(Arc<ReapNote>),
}

/// What a reap is of, for whom and why.
#[derive(Debug)]
pub struct ReapNote {
    pub target: Target,
    pub rights: Rights,
    pub trigger: Trigger,
    pub why: Option<String>,
    pub asked_by: Option<Arc<Remembered>>,
}

#[derive(Debug)]
pub struct Death {
    pub of: Remembered,
    pub at: BootTime,
    pub exit: Exit,
    /// The signal that it died of, or that had just asked it to end.
    pub signal: Option<SentSignal>,
}

impl Exit {
    pub fn fatal_signal(self) -> Option<i32> {
        self.status
            .map(|status| status & 0x7f)
            .filter(|&signal| signal != 0)
    }
}

impl Death {
    /// The killer also chooses a process that is dying already.
    pub fn is_by_oom_killer(&self) -> bool {
        let sender = self.signal.as_ref().map(|signal| &signal.sender);
        self.exit.is_oom_victim
            && self.exit.fatal_signal() == Some(libc::SIGKILL)
            && matches!(sender, None | Some(Sender::Kernel))
    }
}
