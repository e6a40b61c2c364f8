//! What a reap is about, and why it runs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tracker_common::{MarkId, ProcessId};

use super::{BootTime, Limit, Process};

/// A set of processes in one index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    Job(MarkId),
    /// A process and its descendants by birth.
    Subtree(ProcessId),
    /// One process alone.
    Process(ProcessId),
    /// Those of [`Target::Chosen`], and what they have started since that time.
    Chosen(BootTime),
}

impl Selector {
    /// `descends_from` says whether the process is a descendant by birth of another.
    pub fn includes(self, process: &Process, descends_from: impl Fn(ProcessId) -> bool) -> bool {
        match self {
            Self::Job(mark) => process.carried(mark).is_some(),
            Self::Subtree(root) => process.id == root || descends_from(root),
            Self::Process(id) => process.id == id,
            Self::Chosen(_) => descends_from(process.id),
        }
    }

    /// Whether the process was started to outlast a reap of these processes.
    pub fn keeps(self, process: &Process, now: BootTime) -> bool {
        match self {
            Self::Job(mark) => process
                .carried(mark)
                .is_some_and(|carried| carried.is_kept(now.nanos())),
            Self::Subtree(_) | Self::Process(_) | Self::Chosen(_) => {
                process.is_kept_at_all(now.nanos())
            }
        }
    }

    pub fn mark(self) -> Option<MarkId> {
        match self {
            Self::Job(mark) => Some(mark),
            Self::Subtree(_) | Self::Process(_) | Self::Chosen(_) => None,
        }
    }
}

/// A job by name, which unlike its mark means the same in every index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobKey {
    pub name: String,
    pub value: Vec<u8>,
    pub uid: u32,
}

impl JobKey {
    /// Eight hex digits, which are the same for every daemon and scan.
    pub fn id(&self) -> String {
        let parts = [
            self.name.as_bytes(),
            b"=",
            &self.value,
            &self.uid.to_le_bytes(),
        ];
        format!("{:08x}", tracker_common::marker_tag(&parts.concat()))
    }
}

/// The processes that a search has found, such as those in a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chosen {
    /// What was searched for.
    pub label: String,
    pub at: BootTime,
    pub ids: Vec<ProcessId>,
    /// One that leaves this cgroup, and those below it, is chosen no more.
    pub cgroup: Option<String>,
    /// Nothing else was asked of them, so whatever is born in the cgroup is chosen too.
    pub is_whole_cgroup: bool,
}

/// What a selector was made from. The history shows it, and a deferred reap stores it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Job(JobKey),
    Subtree(ProcessId),
    Chosen(Arc<Chosen>),
}

impl Target {
    pub fn cgroup(&self) -> Option<&str> {
        match self {
            Self::Chosen(chosen) => chosen.cgroup.as_deref(),
            Self::Job(_) | Self::Subtree(_) => None,
        }
    }
}

/// Why a reap ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Request,
    Sweep,
    Detach,
    WhenExits,
    WhenOrphaned,
    KeepExpired,
    Orphaned,
    MaxAge,
    MaxMemory,
    MaxProcesses,
}

impl From<Limit> for Trigger {
    fn from(limit: Limit) -> Self {
        match limit {
            Limit::MaxMemory => Self::MaxMemory,
            Limit::MaxProcesses => Self::MaxProcesses,
        }
    }
}
