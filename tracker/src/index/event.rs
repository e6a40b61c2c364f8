//! What goes into the index, and what comes out.

use std::sync::Arc;

use super::{Comm, Process, TestName};
use crate::model::{Death, Exit, JobUsage, Launch, Nesting, SentSignal};
use tracker_common::{Doubts, MarkId, Ownership, ProcessId};

#[derive(Clone, Debug)]
// Only the probes report renames, owners and forks.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum Event {
    /// The whole state of a process.
    Seen(Process, Sighting),
    Exited {
        id: ProcessId,
        comm: Option<Comm>,
        exit: Exit,
    },
    Moved {
        id: ProcessId,
        cgroup: u64,
    },
    Renamed {
        id: ProcessId,
        comm: Comm,
    },
    /// A mark's value and history. Doubts only ever add up.
    Marked {
        mark: MarkId,
        value: Option<Arc<[u8]>>,
        began: u64,
        doubts: Doubts,
    },
    Owned(Ownership),
    Launched(Launch),
    Labelled(ProcessId, TestName),
    Signalled(ProcessId, SentSignal),
    /// Figures only ever rise.
    Measured(MarkId, JobUsage),
    Placed(ProcessId, Nesting),
    /// The name of a process that was known only from the maps.
    Named {
        id: ProcessId,
        comm: Comm,
    },
    CgroupNamed {
        cgroup: u64,
        path: Arc<str>,
    },
}

impl Event {
    /// The process is gone, and nothing else is known.
    pub fn gone(id: ProcessId) -> Self {
        Self::Exited {
            id,
            comm: None,
            exit: Exit::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum Sighting {
    Fork,
    Exec,
    /// Read from a map or the process table.
    Snapshot,
}

#[derive(Clone, Debug)]
pub enum Change {
    Fork,
    Exec,
    Exit(Arc<Death>),
    Move,
    Rename,
}

#[derive(Clone, Debug)]
pub enum Effect {
    Process(Change, Process),
    /// A job was announced, got its first process, lost its last one or an owner, or was forgotten.
    Job(MarkId),
    Owned(Ownership),
    /// The job no longer has this owner.
    Disowned(Ownership),
}
