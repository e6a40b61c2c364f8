//! What is remembered of an exec.

use std::sync::Arc;

use tracker_common::ProcessId;

use super::{BootTime, Comm, Details, Process};

/// How a process ran its last program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    /// The process that did. Its forks share the record.
    pub by: ProcessId,
    pub at: BootTime,
    /// The process's count of execs, which shows if a later one was not reported. `None` if this
    /// one was not reported either, and the record comes from the process table.
    pub execs: Option<u32>,
    /// The program before this one was a shell with a command line to run.
    pub follows_a_shell: bool,
    /// The real uid then.
    pub uid: u32,
    /// The first arguments, separated by NULs.
    pub command: Box<[u8]>,
    pub is_command_cut: bool,
    /// `None` if the path was too long.
    pub directory: Option<Arc<[u8]>>,
    /// The name of the terminal whose session it led.
    pub terminal: Option<Comm>,
}

impl Launch {
    pub fn argv(&self) -> Vec<&[u8]> {
        self.command.split(|&byte| byte == 0).collect()
    }

    /// Whether it is of the program that the process runs, and not of an earlier one.
    pub fn is_current_for(&self, process: &Process) -> bool {
        match self.by == process.id {
            true => self.execs == Some(process.execs),
            false => process.execs == 0,
        }
    }

    /// Where a process was started. A fork, or one whose exec was not seen, counts as started where
    /// it is, unless it has left for `/` as daemons do.
    pub fn start_directory<'a>(
        launch: Option<&'a Self>,
        id: ProcessId,
        details: &'a Details,
    ) -> Option<&'a [u8]> {
        let now = details.directory.as_deref();
        let is_telling =
            |launch: &&Self| launch.by == id || (details.is_mere_fork && now == Some(b"/"));
        let then = launch.filter(is_telling);
        then.and_then(|launch| launch.directory.as_deref()).or(now)
    }
}
