//! The facts that the index does not hold. The core asks for them, and the driver reads them.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use tracker_common::{MarkId, ProcessId};

use super::dependents::Neighbour;
use super::{Action, ReapRequest, Step};
use crate::classify::server::Server;
use crate::model::{
    BootTime, Credentials, Details, Holder, Holding, Leftover, Namespaces, Network, OpenFiles,
    Phase, Reading, Traces,
};

/// What a process runs.
#[derive(Clone, Debug)]
pub struct Program {
    pub details: Details,
    /// The read of the command line hung, so it is missing.
    pub hung: bool,
    /// The shared server whose name it has.
    pub server: Option<Arc<Server>>,
}

/// A member that is about to be stopped.
#[derive(Clone)]
pub struct Portrait {
    pub holding: Holding,
    /// Only for the first few.
    pub leftover: Option<Leftover>,
}

/// It lasts for one look at the host.
#[derive(Default)]
pub struct Evidence {
    pub programs: Questions<ProcessId, Program>,
    pub portraits: Questions<ProcessId, Portrait>,
    pub is_assistant: Questions<ProcessId, bool>,
    pub phases: Questions<ProcessId, Phase>,
    pub credentials: Questions<ProcessId, Credentials>,
    /// The current parent's pid.
    pub parents: Questions<ProcessId, u32>,
    pub groups: Questions<ProcessId, u32>,
    pub sessions: Questions<ProcessId, u32>,
    pub traces: Questions<ProcessId, Traces>,
    /// The pids in the process's cgroup.
    pub cgroup_mates: Questions<ProcessId, Vec<u32>>,
    /// By process group. Zombies count.
    pub group_exists: Questions<u32, bool>,
    /// The pipes on stdout and stderr.
    pub output_pipes: Questions<ProcessId, Vec<u64>>,
    /// The pipes that it reads: on stdin, or with `true` on any descriptor.
    pub input_pipes: Questions<(ProcessId, bool), Vec<u64>>,
    /// `None` if we may never read them.
    pub files: Questions<ProcessId, Option<Arc<OpenFiles>>>,
    /// By the namespace's inode and a process in it, or with `None` our own.
    pub networks: Questions<Option<(u64, ProcessId)>, Arc<Network>>,
    /// The processes that have a socket open, as far as we may read them.
    pub holders: Questions<u64, Vec<Holder>>,
    /// Whether a descriptor is that of a Unix socket.
    pub is_unix_socket: Questions<(ProcessId, u32), bool>,
    pub namespaces: Questions<ProcessId, Namespaces>,
    /// What a sweep would ask of a job, by its marker's configuration.
    pub sweeps: Questions<MarkId, ReapRequest>,
    /// By the job, and the jobs whose reaps have asked about it.
    pub(super) neighbours: HashMap<(MarkId, Vec<MarkId>), Neighbour>,
    pub runs: Questions<ProcessId, bool>,
    /// Whether a process that has left the index is still there, with its files.
    pub lingers: Questions<ProcessId, bool>,
    /// Whether the reaping process has a child that is no zombie. No fork can race with this.
    pub has_children: Questions<(), bool>,
}

impl Evidence {
    /// Forgets all, and asks for a new look.
    pub(super) fn look_again(&mut self, at: BootTime) -> Action {
        *self = Self::default();
        Action::CatchUp(at)
    }

    /// False only if the process is known to be gone.
    pub(super) fn may_run(&mut self, id: ProcessId) -> Step<bool> {
        let reading = self.runs.one(id)?;
        Ok(!matches!(reading, Reading::Known(false) | Reading::Absent))
    }
}

/// One kind of fact.
pub struct Questions<K, V> {
    answers: HashMap<K, Reading<V>>,
    open: Vec<K>,
}

impl<K, V> Default for Questions<K, V> {
    fn default() -> Self {
        Self {
            answers: HashMap::default(),
            open: Vec::new(),
        }
    }
}

impl<K: Copy + Eq + Hash, V> Questions<K, V> {
    /// The readings in the order of `keys`, once they all have one.
    pub(super) fn all(&mut self, keys: impl IntoIterator<Item = K>) -> Step<Vec<&Reading<V>>> {
        let mut readings = Vec::new();
        for key in keys {
            match self.answers.get(&key) {
                Some(reading) => readings.push(reading),
                None => self.open.push(key),
            }
        }
        self.open.is_empty().then_some(readings).ok_or(Action::Read)
    }

    pub(super) fn one(&mut self, key: K) -> Step<&Reading<V>> {
        self.all([key])?.pop().ok_or(Action::Read)
    }

    /// Unlike [`Self::one`], it waits for no other question, so that many can be followed at once.
    pub(super) fn reading(&mut self, key: K) -> Step<&Reading<V>> {
        self.answers.get(&key).ok_or_else(|| {
            self.open.push(key);
            Action::Read
        })
    }

    /// The same, with `None` for what is absent or unreadable.
    pub(super) fn value(&mut self, key: K) -> Step<Option<&V>> {
        self.reading(key)?;
        Ok(self.known(key))
    }

    /// What is known already.
    pub(super) fn known(&self, key: K) -> Option<&V> {
        match self.answers.get(&key)? {
            Reading::Known(value) => Some(value),
            Reading::Absent | Reading::Unreadable(_) => None,
        }
    }

    /// For the driver, which then has to [`Self::answer`] each.
    pub fn take_open(&mut self) -> Vec<K> {
        let mut seen = foldhash::HashSet::default();
        self.open.retain(|&key| seen.insert(key));
        std::mem::take(&mut self.open)
    }

    pub fn answer_open(&mut self, mut read: impl FnMut(K) -> Reading<V>) {
        for key in self.take_open() {
            self.answer(key, read(key));
        }
    }

    pub fn answer(&mut self, key: K, reading: Reading<V>) {
        self.answers.insert(key, reading);
    }
}
