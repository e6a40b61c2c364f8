//! Who is asking, what they may see, and which job they mean.

use std::sync::Arc;

use tracker_common::{Entry, MarkId, ProcessId};

use super::Service;
use crate::engine::Refusal;
use crate::index::{Index, JobFrom, Process};
use crate::model::{Nesting, Remembered, Rights, Subordinates};
use crate::protocol::translate::{clients_pid, translated};
use crate::protocol::{RpcError, Verdict};
use crate::reap::whose_job;
use crate::source::platform;

/// The process that connected. Its credentials and namespaces decide everything.
#[derive(Clone, Copy)]
pub struct Caller {
    pub rights: Rights,
    pub subordinates: Subordinates,
    pub pid: u32,
    /// A process with its pid that started later is somebody else.
    pub connected_at: u64,
}

impl Caller {
    pub fn new(uid: u32, pid: u32) -> Self {
        Self {
            rights: Rights::of_user(uid),
            subordinates: Subordinates::default(),
            pid,
            connected_at: platform::uptime(),
        }
    }

    pub fn this_process() -> Self {
        Self::new(rustix::process::geteuid().as_raw(), std::process::id())
    }

    pub fn uid(self) -> u32 {
        self.rights.uid
    }

    /// In a sandbox, root too sees only what is in it.
    pub fn is_root(self) -> bool {
        self.rights.is_root()
    }

    /// Whether the process is pid 1 to the caller.
    pub fn is_init(self, pid: u32) -> bool {
        pid == self.rights.sandbox.map_or(1, |sandbox| sandbox.init.pid)
    }

    /// For an answer that names a process which the index may have forgotten by the time that it
    /// is translated. `None` if the process is outside the caller's sandbox.
    pub fn pid_of(self, id: ProcessId, nesting: &Nesting) -> Option<u32> {
        match self.rights.sandbox {
            Some(sandbox) => sandbox.pid_of(id, nesting).map(clients_pid),
            None => Some(id.pid),
        }
    }

    /// The same for all that a verdict names.
    pub fn verdict(self, verdict: Verdict) -> Result<Verdict, RpcError> {
        let Some(sandbox) = self.rights.sandbox else {
            return Ok(verdict);
        };
        let inner = |pid| verdict.nestings.get(&pid)?.pid_in(sandbox.namespace);
        translated(&verdict, &|pid| inner(pid).map(clients_pid).or(Some(pid)))
            .map_err(RpcError::internal)
    }

    pub fn process(self, index: &Index) -> Option<&Process> {
        index
            .by_pid(self.pid)
            .filter(|process| process.id.start <= self.connected_at)
    }

    pub fn remembered(self, index: &Index) -> Option<Arc<Remembered>> {
        let uid = self.uid();
        let process = self.process(index)?.clone();
        Some(index.remember(Process { uid, ..process }).into())
    }

    /// Whether what is that user's is the caller's too.
    pub fn speaks_for(self, uid: u32) -> bool {
        self.is_root() || uid == self.uid() || self.subordinates.contains(uid)
    }

    pub fn owns(self, mark: MarkId) -> bool {
        self.speaks_for(mark.uid)
    }

    /// The job, if the caller may list it.
    pub fn job(self, index: &Index, mark: MarkId) -> Option<JobFrom<'_>> {
        let job = index.job_from(self.rights.sandbox, mark);
        job.filter(|job| self.owns(mark) && job.is_in_sight())
    }

    pub fn jobs(self, index: &Index) -> impl Iterator<Item = (MarkId, JobFrom<'_>)> {
        (index.jobs()).filter_map(move |(mark, _)| Some((mark, self.job(index, mark)?)))
    }

    pub fn live_jobs(self, index: &Index) -> impl Iterator<Item = (MarkId, JobFrom<'_>)> {
        self.jobs(index)
            .filter(|(_, job)| job.members().next().is_some())
    }

    /// Of all users.
    pub fn count_processes(self, index: &Index) -> usize {
        let inside = |_| {
            index
                .processes()
                .filter(|it| self.rights.reaches(it))
                .count()
        };
        self.rights.sandbox.map_or(index.len(), inside)
    }

    /// Users see their own processes and the jobs of their own marks. `uid` is the process's
    /// current real uid.
    pub fn sees(self, process: &Process, uid: u32) -> bool {
        let is_own = self.speaks_for(uid) || process.marks.iter().any(|it| self.owns(it.mark));
        is_own && self.rights.reaches(process)
    }

    /// False only where [`Self::sees`] is false whatever the current uid: it takes root to change it.
    pub fn may_see(self, process: &Process) -> bool {
        let may_be_root = process.uid == 0 || process.nesting.depth() > 0;
        let may_have_changed = may_be_root && !process.has(Entry::KERNEL_THREAD);
        self.sees(process, process.uid) || (may_have_changed && self.rights.reaches(process))
    }

    /// Only root may name another user.
    pub fn check_uid(self, uid: Option<u32>) -> Result<(), RpcError> {
        match uid {
            Some(uid) if !self.speaks_for(uid) => {
                Err(RpcError::params("only root may name another user's uid"))
            }
            _ => Ok(()),
        }
    }

    /// Whose mark a request means, given the caller's `own` of that marker and value.
    pub fn resolve_mark(
        self,
        index: &Index,
        own: MarkId,
        uid: Option<u32>,
    ) -> Result<MarkId, RpcError> {
        if let Some(uid) = uid {
            return Ok(MarkId { uid, ..own });
        }
        let mut carried = self
            .process(index)
            .into_iter()
            .flat_map(|process| process.marks.iter());
        if let Some(carried) = carried.find(|carried| {
            MarkId {
                uid: own.uid,
                ..carried.mark
            } == own
        }) {
            return Ok(carried.mark);
        }
        let whose = whose_job(index, (own, self.rights.sandbox), |uid| {
            self.speaks_for(uid)
        });
        Ok(whose.map_err(Refusal::Ambiguous)?)
    }
}

impl Service {
    /// The live process with this pid, if the caller may see it.
    pub fn visible<'a>(&self, caller: Caller, index: &'a Index, pid: u32) -> Option<&'a Process> {
        let uid = |process: &Process| {
            self.facts
                .table()
                .credentials(pid)
                .map_or(process.uid, |found| found.real)
        };
        (index.by_pid(pid)).filter(|it| caller.sees(it, if caller.is_root() { 0 } else { uid(it) }))
    }
}

/// The same for a process that is not there and one that is not the caller's to see.
pub fn no_such_process(pid: u32) -> RpcError {
    RpcError::params(format!("pid {pid} is not a live process of yours"))
}
