//! The pid namespaces below ours, and what a job is to a caller in one of them.

use foldhash::{HashMap, HashSet};
use tracker_common::{Carried, Entry, MarkId, ProcessId};

use super::{Index, Job, OwnerState, Process, Sighting};
use crate::model::{BootTime, Nesting, Sandbox};

/// The namespaces of which a job remembers that its mark was brought in there.
const MAX_HOMES: usize = 64;

#[derive(Default)]
pub struct Sandboxes {
    /// The live first process of each.
    inits: HashMap<u32, ProcessId>,
    /// The pids whose nesting is not known.
    unplaced: HashSet<u32>,
}

impl Sandboxes {
    pub fn add(&mut self, Process { id, nesting, .. }: &Process) {
        match nesting.is_known() {
            true => self.unplaced.remove(&id.pid),
            false => self.unplaced.insert(id.pid),
        };
        (self.inits).extend(nesting.led_namespace().map(|namespace| (namespace, *id)));
    }

    pub fn remove(&mut self, Process { id, nesting, .. }: &Process) {
        self.unplaced.remove(&id.pid);
        if let Some(namespace) = nesting.led_namespace()
            && self.inits.get(&namespace) == Some(id)
        {
            self.inits.remove(&namespace);
        }
    }
}

/// A pid namespace in which, or below which, a mark was brought in.
pub struct Home {
    namespace: u32,
    /// The birth of the last process that did, and when it did.
    born: u64,
    at: BootTime,
    /// Otherwise it was found there on an orphan, which may have had it from a namespace above.
    is_certain: bool,
    launches: u64,
}

/// A job, to a caller who may be in a sandbox. A value that was brought in there means a job of
/// that sandbox, with owners of its own. Any other means the host's job.
#[derive(Clone, Copy)]
pub struct JobFrom<'a> {
    pub job: &'a Job,
    index: &'a Index,
    mark: MarkId,
    sandbox: Option<Sandbox>,
}

impl<'a> JobFrom<'a> {
    fn home(self) -> Option<&'a Home> {
        let Sandbox { namespace, init } = self.sandbox?;
        let is_ours =
            |home: &&Home| home.namespace == namespace && home.born >= init.coarse().start;
        self.job.homes.iter().find(is_ours)
    }

    fn holds(self, process: &Process) -> bool {
        (self.sandbox).is_none_or(|sandbox| self.index.is_in(sandbox, process))
    }

    /// Those that the caller can reach, oldest first.
    pub fn members(self) -> impl Iterator<Item = &'a Process> {
        (self.index.members(self.mark)).filter(move |member| self.holds(member))
    }

    /// Whether the caller may know of it.
    pub fn is_in_sight(self) -> bool {
        self.sandbox.is_none() || self.home().is_some() || self.members().next().is_some()
    }

    /// Whether no part of it, past or present, has been outside the caller's sandbox.
    pub fn is_all_in_sight(self) -> bool {
        let is_its_only_home = |home: &Home| home.launches == self.job.launches;
        self.sandbox.is_none_or(|sandbox| {
            sandbox.init.start <= self.job.began
                && self.home().is_some_and(is_its_only_home)
                && self
                    .index
                    .members(self.mark)
                    .all(|member| self.holds(member))
        })
    }

    /// Whether the process is of the job that the caller means.
    fn counts(self, home: Option<&Home>, process: &Process) -> bool {
        let is_above = || {
            (self.sandbox)
                .is_some_and(|it| self.index.encloses((process.id, &process.nesting), it.init))
        };
        home.is_none_or(|home| self.holds(process) || (!home.is_certain && is_above()))
    }

    /// The members that count for the caller, although they are outside its sandbox.
    pub fn outside(self) -> usize {
        let home = self.home();
        if self.sandbox.is_none() || home.is_some_and(|home| home.is_certain) {
            return 0;
        }
        let members = self.index.members(self.mark);
        let outside = members.filter(|member| member.nesting.is_known() && !self.holds(member));
        outside.filter(|member| self.counts(home, member)).count()
    }

    pub fn live_owners(self) -> impl Iterator<Item = ProcessId> {
        let home = self.home();
        self.job.live_owners().filter(move |&id| {
            let owner = self.index.get(id).filter(|owner| owner.nesting.is_whole());
            owner.is_none_or(|owner| self.counts(home, owner))
        })
    }

    pub fn has_owner(self) -> bool {
        self.live_owners().next().is_some()
    }

    pub fn owner_state(self) -> OwnerState {
        self.job.owner_state_given(self.has_owner())
    }

    pub fn is_abandoned(self, now: BootTime) -> bool {
        self.owner_state() == OwnerState::Exited && self.job.is_past_its_gap(now)
    }

    pub fn launched_at(self) -> BootTime {
        self.home().map_or(self.job.launched_at, |home| home.at)
    }
}

impl Index {
    pub fn job_from(&self, sandbox: Option<Sandbox>, mark: MarkId) -> Option<JobFrom<'_>> {
        Some(JobFrom {
            job: self.job(mark)?,
            index: self,
            mark,
            sandbox,
        })
    }

    /// `None` once its first process has exited.
    pub fn sandbox(&self, namespace: u32) -> Option<Sandbox> {
        let init = *self.sandboxes.inits.get(&namespace)?;
        Some(Sandbox { namespace, init })
    }

    /// The innermost one.
    pub fn sandbox_of(&self, process: &Process) -> Option<Sandbox> {
        self.sandbox(process.nesting.namespaces().next_back()?)
    }

    /// The first process of each.
    pub fn sandbox_inits(&self) -> impl Iterator<Item = ProcessId> {
        self.sandboxes.inits.values().copied()
    }

    /// It also holds for a sandbox that was stored, and may have ended since.
    pub fn is_in(&self, sandbox: Sandbox, process: &Process) -> bool {
        sandbox.holds(process) && self.get(sandbox.init).is_some()
    }

    /// The processes whose nesting is yet to be read.
    pub fn unplaced(&self) -> impl Iterator<Item = ProcessId> {
        let pids = self.sandboxes.unplaced.iter();
        pids.filter_map(|&pid| Some(self.by_pid(pid)?.id))
    }

    /// Of a live process or a remembered one.
    pub fn nesting(&self, id: ProcessId) -> Option<&Nesting> {
        let live = self.get(id).map(|process| &process.nesting);
        live.or_else(|| self.ancestry.nesting(id))
    }

    /// 0 if it is not known.
    pub fn depth(&self, id: ProcessId) -> usize {
        self.nesting(id).map_or(0, Nesting::depth)
    }

    /// Whether the process, which may have exited, is in the namespace of `other` or above it.
    pub fn encloses(&self, (id, nesting): (ProcessId, &Nesting), other: ProcessId) -> bool {
        let Some(namespace) = nesting.namespaces().next_back() else {
            return nesting.is_known();
        };
        let is_around = self
            .nesting(other)
            .is_some_and(|it| it.pid_in(namespace).is_some());
        is_around
            && self
                .sandbox(namespace)
                .is_some_and(|it| it.pid_of(id, nesting).is_some())
    }

    /// Notes the namespaces in which the process has brought in the marks that it lacked `before`.
    /// It also gains one when a process above it is adopted.
    pub(super) fn note_launches(
        &mut self,
        process: &Process,
        before: &[Carried],
        sighting: Sighting,
    ) {
        if !process.nesting.is_known() {
            return;
        }
        let (born, is_exec) = (process.id.start, sighting == Sighting::Exec);
        let at = self
            .time
            .filter(|_| is_exec)
            .unwrap_or(BootTime::from_nanos(born));
        let marks = process.marks.iter().map(|carried| carried.mark);
        for mark in marks.filter(|&mark| before.iter().all(|old| old.mark != mark)) {
            let parent = self.get(process.parent);
            if !is_exec && parent.is_some_and(|parent| parent.carried(mark).is_some()) {
                continue;
            }
            let is_own_parent = |parent: &Process| {
                !process.has(Entry::SCANNED) || (parent.nesting.is_known() && !parent.is_init())
            };
            let is_certain = is_exec || parent.is_some_and(is_own_parent);
            let (Some(homes), inits) = (self.jobs.count_launch(mark), &self.sandboxes.inits) else {
                continue;
            };
            for namespace in process.nesting.namespaces() {
                let is_live = |home: &Home| {
                    inits
                        .get(&home.namespace)
                        .is_none_or(|init| init.coarse().start <= home.born)
                };
                let earlier = homes
                    .extract_if(.., |home| home.namespace == namespace)
                    .next();
                let earlier = earlier.filter(is_live);
                let was_certain = earlier.as_ref().is_some_and(|home| home.is_certain);
                if homes.len() == MAX_HOMES {
                    let ended = homes
                        .iter()
                        .position(|home| !inits.contains_key(&home.namespace) || !is_live(home));
                    homes.remove(ended.unwrap_or(0));
                }
                let is_certain = is_certain || was_certain;
                homes.push(Home {
                    namespace,
                    born,
                    at,
                    is_certain,
                    launches: earlier.map_or(0, |home| home.launches) + 1,
                });
            }
        }
    }

    pub(super) fn place(&mut self, id: ProcessId, nesting: Nesting) {
        let process = self.live.get_mut(&id.pid);
        if let Some(process) = process.filter(|it| it.id.matches(id) && !it.nesting.is_known()) {
            process.nesting = nesting;
            self.sandboxes.add(process);
            let process = process.clone();
            self.note_launches(&process, &[], Sighting::Snapshot);
        }
    }
}
