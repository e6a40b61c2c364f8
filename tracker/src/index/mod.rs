//! The index of live processes: events in, answers out, with no I/O and no clock.
//!
//! Every look-up costs in proportion to its answer. Applying an event twice changes nothing, and an
//! event older than what the index holds is ignored, so a rebuild can replay what was queued.

mod adoption;
mod ancestry;
mod cgroups;
mod children;
mod deaths;
mod ended;
mod event;
mod jobs;
#[cfg(all(test, target_os = "linux"))]
mod replay;
mod runs;
mod sandboxes;
mod signals;
mod test_name;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::model::{BootTime, Death, Doubt, Exit, Launch, Remembered};
pub use crate::model::{Comm, Process};
pub use adoption::{Adoption, Direction};
use ancestry::Ancestry;
pub use ancestry::{Ancestor, Exited};
use cgroups::Cgroups;
pub use cgroups::UNKNOWN_CGROUP;
pub use deaths::Deaths;
#[cfg(target_os = "linux")]
pub use ended::MAX_ENDED;
pub use event::{Change, Effect, Event, Sighting};
use jobs::Jobs;
pub use jobs::{Job, OwnerState};
pub use runs::Runs;
pub use sandboxes::JobFrom;
use sandboxes::Sandboxes;
use signals::Signals;
pub use test_name::TestName;
use tracker_common::{Carried, MarkId, Ownership, ProcessId};

#[derive(Default)]
pub struct Index {
    live: HashMap<u32, Process>,
    ancestry: Ancestry,
    cgroups: Cgroups,
    jobs: Jobs,
    runs: Runs,
    sandboxes: Sandboxes,
    signals: Signals,
    deaths: Deaths,
    stamps: u64,
    /// When the events that come now are taken to have happened.
    time: Option<BootTime>,
    effects: Vec<Effect>,
}

impl Index {
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Seen(process, sighting) => {
                self.note_run(&process, sighting);
                self.see(process, sighting);
            }
            Event::Exited { id, comm, exit } => self.exit(id, comm, exit),
            Event::Moved { id, cgroup } => {
                if let Some(before) = self.get(id).map(|process| (process.id, process.cgroup)) {
                    self.cgroups.leave(before.1, before.0);
                    self.cgroups.join(cgroup, before.0);
                    // Learning where a process has been all along is no move.
                    let is_a_move = cgroup != UNKNOWN_CGROUP && !cgroups::is_named_by_path(cgroup);
                    let change = is_a_move.then_some(Change::Move);
                    self.update(id.pid, change, |process| process.cgroup = cgroup);
                }
            }
            Event::Renamed { id, comm } => {
                if self.get(id).is_some() {
                    self.update(id.pid, Some(Change::Rename), |process| process.comm = comm);
                }
            }
            Event::Marked {
                mark,
                value,
                began,
                doubts,
            } => {
                self.jobs
                    .announce(mark, value, began, doubts, &mut self.effects);
            }
            Event::Owned(ownership) => {
                let live = self.get(ownership.owner).is_some();
                let nesting = self.nesting(ownership.owner).cloned().unwrap_or_default();
                let owner = (live, &nesting);
                self.jobs.add_owner(ownership, owner, &mut self.effects);
            }
            Event::Launched(launch) => {
                if let Some(by) = self.get(launch.by).map(|process| process.id) {
                    self.ancestry.note_launch(Launch { by, ..launch });
                }
            }
            Event::Labelled(id, test) => {
                if let Some(process) = self.get(id) {
                    let (id, shown_by) = (process.id, (process.uid, process.nesting.depth()));
                    self.ancestry.note_test(id, TestName { shown_by, ..test });
                }
            }
            Event::Signalled(id, signal) => {
                if let Some(id) = self.get(id).map(|process| process.id) {
                    self.signals.note(id, signal);
                }
            }
            Event::Measured(mark, usage) => self.jobs.note_usage(mark, usage),
            Event::Placed(id, nesting) => self.place(id, nesting),
            Event::Named { id, comm } => {
                if self.get(id).is_some_and(|process| process.comm.is_empty()) {
                    self.update(id.pid, None, |process| process.comm = comm);
                }
            }
            Event::CgroupNamed { cgroup, path } => self.cgroups.name(cgroup, path),
        }
    }

    pub fn set_time(&mut self, now: BootTime) {
        self.time = Some(now);
    }

    /// Takes a launcher off the job's owners, for as long as it lives.
    pub fn pass_over(&mut self, ownership: Ownership) {
        self.jobs.pass_over(ownership, &mut self.effects);
    }

    /// The job is abandoned only if it gets no other owner within `gap`.
    pub fn note_disowned(&mut self, mark: MarkId, now: BootTime, gap: Duration) {
        self.jobs.note_disowned(mark, now, gap);
    }

    /// Those that have not been drained.
    pub fn effects(&self) -> &[Effect] {
        &self.effects
    }

    /// What the events since the last call have changed.
    pub fn drain_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.effects.drain(..)
    }

    /// Frees what a burst of events made the index reserve.
    pub fn shrink(&mut self) {
        self.effects.shrink_to(1024);
    }

    fn note_run(&mut self, process: &Process, sighting: Sighting) {
        let live = &self.live;
        let find = |id: ProcessId| live.get(&id.pid).filter(|found| found.id == id);
        self.runs.note_birth(process.id);
        match sighting {
            Sighting::Exec => self.runs.note_exec(process, |id| find(id).is_some()),
            // A server has marks, and has left the process that started it.
            Sighting::Fork if !process.marks.is_empty() => {
                if let Some(server) = find(process.parent).filter(|up| find(up.parent).is_none()) {
                    self.runs.note_fork((server, process.id), find);
                }
            }
            Sighting::Fork | Sighting::Snapshot => {}
        }
    }

    pub fn runs(&self) -> &Runs {
        &self.runs
    }

    fn see(&mut self, mut process: Process, sighting: Sighting) {
        let id = process.id;
        match self.live.get(&id.pid) {
            Some(known) if known.id == id => {
                if process.execs < known.execs {
                    return;
                }
                if sighting != Sighting::Snapshot {
                    // A move on another CPU can overtake the copy of the cgroup in this event.
                    process.cgroup = known.cgroup;
                }
                return self.see_again(process, sighting);
            }
            Some(known) if id < known.id && !id.matches(known.id) => return,
            Some(known) => self.exit(known.id, None, Exit::default()),
            None => {}
        }
        self.ancestry.add(id, process.parent);
        self.cgroups.join(process.cgroup, id);
        self.sandboxes.add(&process);
        self.jobs.update(id, &[], &process.marks, &mut self.effects);
        self.note_origins(&process, &[]);
        self.stamps += 1;
        process.stamp = self.stamps;
        let change = if sighting == Sighting::Exec {
            Change::Exec
        } else {
            Change::Fork
        };
        self.effects.push(Effect::Process(change, process.clone()));
        self.live.insert(id.pid, process);
    }

    fn see_again(&mut self, mut process: Process, sighting: Sighting) {
        let id = process.id;
        let Some(known) = self.live.get(&id.pid) else {
            return;
        };
        if process.cgroup != known.cgroup {
            self.cgroups.leave(known.cgroup, id);
            self.cgroups.join(process.cgroup, id);
        }
        if process.comm.is_empty() {
            process.comm = known.comm;
        }
        (process.parent, process.nesting) = (known.parent, known.nesting.clone());
        let execed = sighting == Sighting::Exec
            || process.execs > known.execs
            || (sighting == Sighting::Snapshot
                && process.comm != known.comm
                && !known.comm.is_empty());
        if process.marks != known.marks {
            let before = known.marks.clone();
            self.jobs
                .update(id, &before, &process.marks, &mut self.effects);
            self.note_origins(&process, &before);
            self.note_launches(&process, &before, sighting);
        }
        self.update(id.pid, execed.then_some(Change::Exec), |known| {
            *known = process
        });
    }

    /// A scan gives a mark the uid of the first process that shows it. That is right if its parent
    /// is the same user's. An orphan may have had the mark before it changed its uid.
    fn note_origins(&mut self, process: &Process, before: &[Carried]) {
        let is_new = |carried: &&Carried| before.iter().all(|old| old.mark != carried.mark);
        for carried in process
            .marks
            .iter()
            .filter(|carried| carried.is_unfollowed())
            .filter(is_new)
        {
            let mark = carried.mark;
            let vouches = |parent: &Process| {
                parent.carried(mark).is_some() || (parent.uid == mark.uid && !parent.is_init())
            };
            if !self.get(process.parent).is_some_and(vouches) {
                self.jobs.note_unknown_origin(mark);
            }
        }
    }

    /// For an id that turns out to be another process's now, which has nothing of the old one's.
    pub fn free_id(&mut self, id: ProcessId) {
        self.exit(id, None, Exit::default());
        self.ancestry.forget(id);
    }

    fn update(&mut self, pid: u32, change: Option<Change>, edit: impl FnOnce(&mut Process)) {
        let Some(process) = self.live.get_mut(&pid) else {
            return;
        };
        edit(process);
        self.stamps += 1;
        process.stamp = self.stamps;
        self.effects
            .extend(change.map(|change| Effect::Process(change, process.clone())));
    }

    fn exit(&mut self, id: ProcessId, comm: Option<Comm>, exit: Exit) {
        if self.get(id).is_none() {
            return;
        }
        let Some(mut process) = self.live.remove(&id.pid) else {
            return;
        };
        process.comm = comm.unwrap_or(process.comm);
        process.uid = exit.uid.unwrap_or(process.uid);
        let at = exit.at.or(self.time).unwrap_or_default();
        let death = Arc::new(Death {
            of: self.remember(process.clone()),
            signal: self.signals.take_cause(process.id, exit, at),
            at,
            exit,
        });
        self.sandboxes.remove(&process);
        self.cgroups.leave(process.cgroup, process.id);
        self.runs.note_exit(process.id);
        self.jobs
            .update(process.id, &process.marks, &[], &mut self.effects);
        let exited = Exited {
            comm: process.comm,
            uid: Some(process.uid),
            at: self.time,
            was_owner: (self.jobs).remove_owner(process.id, &process.nesting, &mut self.effects),
        };
        self.ancestry.remove(process.id, exited, &process.nesting);
        self.deaths.add(death.clone());
        self.effects
            .push(Effect::Process(Change::Exit(death), process));
    }

    pub fn len(&self) -> usize {
        self.live.len()
    }

    /// Every live process, in no order.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.live.values()
    }

    /// The process that has this pid now.
    pub fn by_pid(&self, pid: u32) -> Option<&Process> {
        self.live.get(&pid)
    }

    /// This very process, if it is live.
    pub fn get(&self, id: ProcessId) -> Option<&Process> {
        self.by_pid(id.pid).filter(|process| process.id.matches(id))
    }

    /// A job that is live, or ended and still remembered.
    pub fn job(&self, mark: MarkId) -> Option<&Job> {
        self.jobs.get(mark)
    }

    /// Live and remembered jobs.
    pub fn jobs(&self) -> impl Iterator<Item = (MarkId, &Job)> {
        self.jobs.all()
    }

    /// The jobs of every user that have the marker and value of `mark`.
    pub fn jobs_like(&self, mark: MarkId) -> impl Iterator<Item = (MarkId, &Job)> {
        self.jobs.like(mark)
    }

    /// Whether a job of this user that may still run has had to be forgotten. Any could be that one.
    pub fn has_forgotten_incomplete_job(&self, uid: u32) -> bool {
        self.jobs.has_forgotten_incomplete(uid)
    }

    /// Why the job may have members that do not carry its mark, although it is not incomplete.
    pub fn doubt_about(&self, mark: MarkId) -> Option<Doubt> {
        let has_forgotten = self.has_forgotten_incomplete_job(mark.uid);
        (self.jobs.member_under_other_uid(mark).map(Doubt::OtherUid))
            .or(has_forgotten.then_some(Doubt::ForgottenJob))
    }

    /// Oldest first.
    pub fn members(&self, mark: MarkId) -> impl Iterator<Item = &Process> {
        self.job(mark)
            .into_iter()
            .flat_map(Job::members)
            .filter_map(|id| self.by_pid(id.pid))
    }

    /// `root` and its live descendants by birth, each after its ancestors.
    pub fn subtree(&self, root: ProcessId) -> impl Iterator<Item = &Process> {
        self.subtree_unless(root, |_| false)
    }

    /// The same without the branches that begin at a process to `skip`.
    pub fn subtree_unless(
        &self,
        root: ProcessId,
        skip: impl Fn(ProcessId) -> bool,
    ) -> impl Iterator<Item = &Process> {
        self.ancestry
            .subtree(root, skip)
            .filter_map(|id| self.exactly(id))
    }

    /// The live children of `parent` that were born at or after `since`, oldest first.
    pub fn children(&self, parent: ProcessId, since: u64) -> impl Iterator<Item = &Process> {
        self.ancestry
            .children(parent, since)
            .filter_map(|id| self.exactly(id))
    }

    /// The live children of `parent`, and the heirs of those born since `since` that have exited.
    #[cfg(target_os = "linux")]
    pub fn heirs(&self, parent: ProcessId, since: u64) -> impl Iterator<Item = &Process> {
        let mut pending: Vec<ProcessId> = self.ancestry.children(parent, 0).collect();
        std::iter::from_fn(move || {
            loop {
                let id = pending.pop()?;
                match self.exactly(id) {
                    Some(heir) => return Some(heir),
                    None if id.start >= since => pending.extend(self.ancestry.children(id, 0)),
                    None => {}
                }
            }
        })
    }

    /// While this is on, a process that exits keeps its [`Self::heirs`], however long its line is.
    #[cfg(target_os = "linux")]
    pub fn keep_whole_lines(&mut self, on: bool) {
        self.ancestry.keeps_whole_lines = on;
    }

    /// The live parents of the job's members that are not members themselves.
    pub fn launchers(&self, mark: MarkId) -> impl Iterator<Item = &Process> {
        self.members(mark)
            .filter_map(|member| self.get(member.parent))
            .filter(move |parent| parent.carried(mark).is_none())
    }

    /// Ancestors by birth, nearest first: all that are live, and the exited ones still remembered.
    pub fn ancestors(&self, id: ProcessId) -> impl Iterator<Item = Ancestor> {
        self.ancestry.ancestors(id)
    }

    /// A process that has exited, for as long as it is remembered as an ancestor.
    pub fn exited(&self, id: ProcessId) -> Option<Exited> {
        self.ancestry.exited(id)
    }

    /// A remembered process, unless another has been seen with its pid since.
    pub fn exited_with_pid(&self, pid: u32) -> Option<ProcessId> {
        self.ancestry.exited_with_pid(pid)
    }

    /// Of a live process or a remembered one. It is empty if it is not known.
    pub fn comm_of(&self, id: ProcessId) -> Comm {
        let exited = || self.exited(id).unwrap_or_default().comm;
        self.get(id).map_or_else(exited, |process| process.comm)
    }

    /// The last exec of a live or remembered process, or else that of its parent before its birth.
    pub fn launch(&self, id: ProcessId) -> Option<&Arc<Launch>> {
        self.ancestry.launch(id)
    }

    /// The test of a live process's last exec that named one, or else that of its parent. It comes
    /// from an environment, so it does not pass to another user or into a sandbox.
    pub fn test(&self, process: &Process) -> Option<&Arc<TestName>> {
        let test = self.ancestry.test(process.id);
        test.filter(|test| test.shown_by == (process.uid, process.nesting.depth()))
    }

    pub fn remember(&self, process: Process) -> Remembered {
        let launch = self.launch(process.id);
        let launch = launch.filter(|it| it.is_current_for(&process)).cloned();
        Remembered { process, launch }
    }

    pub fn deaths(&self) -> &Deaths {
        &self.deaths
    }

    /// The processes of the cgroup at `path` alone, oldest first for each id that the path has.
    pub fn in_cgroup(&self, path: &str) -> impl Iterator<Item = &Process> {
        self.cgroups.at(path).filter_map(|id| self.by_pid(id.pid))
    }

    /// The processes of the cgroup at `path` and of those below it.
    pub fn under_cgroup(&self, path: &str) -> impl Iterator<Item = &Process> {
        let path = path.trim_end_matches('/');
        self.cgroups
            .at(path)
            .chain(self.cgroups.below(path))
            .filter_map(|id| self.by_pid(id.pid))
    }

    pub fn cgroup_path(&self, process: &Process) -> Option<&Arc<str>> {
        self.cgroups.path(process.cgroup)
    }

    /// The processes from which to learn the paths that [`Self::in_cgroup`] still lacks.
    pub fn without_cgroup_path(&self) -> impl Iterator<Item = &Process> {
        self.cgroups.unnamed().filter_map(|id| self.by_pid(id.pid))
    }

    fn exactly(&self, id: ProcessId) -> Option<&Process> {
        self.by_pid(id.pid).filter(|process| process.id == id)
    }
}

pub use cgroups::id_for_path as cgroup_id_for_path;
