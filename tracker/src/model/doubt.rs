//! Why an answer cannot be `clean`, although it lists no survivor.

use std::sync::Arc;

use tracker_common::ProcessId;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
// Only the probes lose events, or are outrun.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum Doubt {
    /// The process table or a map failed. The text is that of the error.
    #[error("{0}")]
    Source(Arc<str>),
    #[error("events are being lost faster than the index can be rebuilt")]
    EventsLost,
    #[error("a process changes its pid faster than its environment can be read")]
    PidHopper,
    #[error("the environment of pid {} could not be read in time", .0.pid)]
    StuckEnvironment(ProcessId),
    #[error(
        "more of this user's jobs could not be followed than are remembered, and any job may be one of them: \
         once they have ended, stop the daemon, run `tracker unpin` and start it again"
    )]
    ForgottenJob,
    #[error("pid {} shows the marker under another uid, and may be of this job", .0.pid)]
    OtherUid(ProcessId),
    #[error("a process of this job could not be followed: see `tracker status` for the limit")]
    Unfollowed,
    #[error("pid {} could not be read, so it was not signalled: {}", .0.pid, .1)]
    Unreadable(ProcessId, Arc<str>),
    #[error("cannot signal pid {}: {}", .0.pid, .1)]
    SignalFailed(ProcessId, Arc<str>),
    #[error("the caller's ancestors and pipeline cannot be told, so nothing was signalled: {0}")]
    UnknownCaller(Arc<str>),
    #[error("pid {} was left, since a kept or spared process may have started it", .0.pid)]
    MayBeSpared(ProcessId),
    #[error("pid {} has not got through its exec, and may be about to join the job", .0.pid)]
    Spawning(ProcessId),
    #[error("the job is running again, so the reap was called off")]
    CalledOff,
    #[error("the job's owner is not known, so no reap was scheduled")]
    UnknownOwner,
    #[error("the owner of {0} of the jobs is not known, so they may be orphaned")]
    UnknownOwners(usize),
    #[error("process group {0} changed too fast to be listed")]
    GroupChurn(u32),
    #[error("process group {0} has processes of another user")]
    ForeignGroup(u32),
    #[error("a process is left that the scan did not find")]
    UnfoundChild,
    #[error("pid {} still runs, and no scan finds it", .0.pid)]
    Unfound(ProcessId),
    #[error("no daemon marked the adopted process, and it is gone")]
    NeverMarked,
    #[error("{0}, and a scan cannot see all that the daemon does")]
    DaemonUnavailable(Arc<str>),
    #[error("void: the host has restarted since it was asked for")]
    Rebooted,
    /// One that a daemon has put into words.
    #[error("{0}")]
    Reported(Arc<str>),
    #[error("the kernel skipped the probes for pid {}, so its marks and keep are not known", .0.pid)]
    PastUnknown(ProcessId),
    #[error("pid {} was left, since its environment is overwritten or unreadable and may keep it: --include-kept stops it", .0.pid)]
    KeepUnknown(ProcessId),
    #[error("pid {} was left, since this user may not read its files and it may be in use: --force stops it", .0.pid)]
    FilesWithheld(ProcessId),
    #[error("pid {} was left, since it may be in use: the other end of a socket cannot be placed", .0.pid)]
    UnplacedPeer(ProcessId),
    #[error("a process was left out, since it is not known which pid namespace it is in")]
    UnknownNamespace,
    #[error("the cgroup of a process could not be read in time")]
    UnknownCgroup,
    #[error("pid {} has lost its parent and the system withholds its environment, so it may be of this job", .0.pid)]
    WithheldOrphan(ProcessId),
}

impl Doubt {
    /// Whether another look would find the same.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::KeepUnknown(_) | Self::FilesWithheld(_))
    }

    pub fn source(error: impl std::fmt::Display) -> Self {
        Self::Source(format!("{error:#}").into())
    }
}

/// Why the index may lack processes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The user whose jobs it concerns; `None` for all.
    pub uid: Option<u32>,
    pub doubt: Doubt,
}
