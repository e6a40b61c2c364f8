//! Processes by mark, and each job's owners.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::Effect;
use super::ended::EndedJobs;
use super::sandboxes::Home;
use crate::model::{BootTime, JobUsage, Nesting};
use tracker_common::{Carried, Doubts, MarkId, Ownership, ProcessId};

/// The users who each have a [`tombstone`] of their own. Past it, there is one for everybody.
const MAX_TOMBSTONES: usize = 4096;
const MAX_PAST_LAUNCHERS: usize = 64;
const EVERYBODY: u32 = u32::MAX;

/// Stands for all of a user's incomplete jobs that have been forgotten. It is a job, so that the
/// probes' map holds it for the next daemon. No marker has its tag.
fn tombstone(uid: u32) -> MarkId {
    MarkId {
        digest: 0,
        uid,
        marker: 0,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OwnerState {
    Alive,
    Exited,
    /// No process's exit ends the job.
    None,
    Unknown,
}

#[derive(Default)]
pub struct Job {
    /// `None` if the mark is known only from the processes that carry it.
    pub value: Option<Arc<[u8]>>,
    /// Nanoseconds since boot.
    pub began: u64,
    pub doubts: Doubts,
    /// The most that it has been found to have used.
    pub usage: JobUsage,
    /// The owner that exited last.
    pub exited_owner: Option<ProcessId>,
    /// The latest of those that have exited, and of those that would have been owners.
    past_launchers: VecDeque<ProcessId>,
    /// How often the mark was brought in by a process whose pid namespaces are known.
    pub(super) launches: u64,
    /// The last of the outermost owners that have exited.
    pub outermost_exited: Option<(ProcessId, Nesting)>,
    pub(super) homes: Vec<Home>,
    /// When the mark was last brought in.
    pub launched_at: BootTime,
    /// When an owner last went, or else when the job became known.
    pub disowned_at: Option<BootTime>,
    /// How long after that another owner may yet come.
    gap: Duration,
    owners: BTreeSet<ProcessId>,
    /// The live processes that would be owners, if the rules allowed it.
    passed_over: BTreeSet<ProcessId>,
    members: BTreeSet<ProcessId>,
    /// A scan found it on a process that may have had it from another user.
    may_be_inherited: bool,
    /// Its place in a queue of ended jobs.
    ended: Option<u64>,
}

impl Job {
    /// Oldest first, the kept ones included.
    pub fn members(&self) -> impl ExactSizeIterator<Item = ProcessId> {
        self.members.iter().copied()
    }

    pub fn is_live(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn live_owners(&self) -> impl ExactSizeIterator<Item = ProcessId> {
        self.owners.iter().copied()
    }

    /// The live owners, and then those that would be if the rules allowed it.
    pub fn launchers(&self) -> impl Iterator<Item = ProcessId> {
        self.owners.iter().chain(&self.passed_over).copied()
    }

    /// Whether the probes have followed it, without a gap, since it began.
    pub fn has_lineage(&self) -> bool {
        self.value.is_some() && self.doubts.scanned == 0 && self.doubts.incomplete == 0
    }

    pub fn owner_state(&self) -> OwnerState {
        self.owner_state_given(!self.owners.is_empty())
    }

    pub(super) fn owner_state_given(&self, has_owner: bool) -> OwnerState {
        if !self.has_lineage() || self.doubts.owner_unknown != 0 {
            OwnerState::Unknown
        } else if has_owner {
            OwnerState::Alive
        } else if self.doubts.ownerless != 0 {
            OwnerState::None
        } else {
            OwnerState::Exited
        }
    }

    /// Whether it has lost its last owner for good, as far as anybody can tell.
    pub fn is_abandoned(&self, now: BootTime) -> bool {
        self.owner_state() == OwnerState::Exited && self.is_past_its_gap(now)
    }

    pub(super) fn is_past_its_gap(&self, now: BootTime) -> bool {
        self.disowned_at.is_none_or(|time| time + self.gap <= now)
    }

    fn note_exit_of(&mut self, owner: ProcessId, nesting: &Nesting) {
        self.exited_owner = Some(owner);
        self.note_past_launcher(owner);
        let outermost = self.outermost_exited.as_ref();
        if nesting.is_known() && outermost.is_none_or(|(_, other)| nesting.depth() <= other.depth())
        {
            self.outermost_exited = Some((owner, nesting.clone()));
        }
    }

    fn note_past_launcher(&mut self, launcher: ProcessId) {
        if self.past_launchers.len() == MAX_PAST_LAUNCHERS {
            self.past_launchers.pop_front();
        }
        self.past_launchers.push_back(launcher);
    }

    /// Of a process that has exited, and that was an owner of some job.
    pub fn may_have_been_launched_by(&self, id: ProcessId) -> bool {
        self.past_launchers.len() == MAX_PAST_LAUNCHERS || self.past_launchers.contains(&id)
    }

    pub fn passes_over(&self, launcher: ProcessId) -> bool {
        self.passed_over.contains(&launcher)
    }
}

#[derive(Default)]
pub struct Jobs {
    by_mark: BTreeMap<MarkId, Job>,
    /// By the owner's pid.
    owned: BTreeSet<(u32, MarkId, ProcessId)>,
    ended: EndedJobs,
    /// Apart, since these may still run, and ordinary jobs must not push them out.
    ended_incomplete: EndedJobs,
    endings: u64,
    tombstones: BTreeSet<u32>,
}

impl Jobs {
    pub fn get(&self, mark: MarkId) -> Option<&Job> {
        self.by_mark.get(&mark)
    }

    pub fn all(&self) -> impl Iterator<Item = (MarkId, &Job)> {
        let jobs = self.by_mark.iter().map(|(&mark, job)| (mark, job));
        jobs.filter(|&(mark, _)| mark != tombstone(mark.uid))
    }

    pub fn has_forgotten_incomplete(&self, uid: u32) -> bool {
        self.tombstones.contains(&uid) || self.tombstones.contains(&EVERYBODY)
    }

    pub fn note_unknown_origin(&mut self, mark: MarkId) {
        if let Some(job) = self.by_mark.get_mut(&mark) {
            job.may_be_inherited = true;
        }
    }

    /// Only root changes a process's uid, so one of the two users is root, or a container's root.
    pub fn member_under_other_uid(&self, mark: MarkId) -> Option<ProcessId> {
        if self.get(mark).is_some_and(Job::has_lineage) {
            return None;
        }
        self.like(mark)
            .filter(|(other, job)| {
                let is_contained = other.uid != mark.uid && !job.homes.is_empty();
                job.may_be_inherited && (is_contained || (other.uid == 0) != (mark.uid == 0))
            })
            .find_map(|(_, job)| job.members().next())
    }

    pub fn like(&self, mark: MarkId) -> impl Iterator<Item = (MarkId, &Job)> {
        let users = self.by_mark.range(
            MarkId { uid: 0, ..mark }..=MarkId {
                uid: u32::MAX,
                ..mark
            },
        );
        users
            .map(|(&mark, job)| (mark, job))
            .filter(move |(other, _)| other.marker == mark.marker)
    }

    pub fn announce(
        &mut self,
        mark: MarkId,
        value: Option<Arc<[u8]>>,
        began: u64,
        doubts: Doubts,
        effects: &mut Vec<Effect>,
    ) {
        let job = self.by_mark.entry(mark).or_insert_with(|| Job {
            began,
            ..Job::default()
        });
        job.value = job.value.take().or(value);
        job.began = job.began.min(began);
        job.launched_at = job.launched_at.max(BootTime::from_nanos(began));
        job.doubts = job.doubts.union(doubts);
        self.changed(mark, effects);
    }

    /// Moves a process from the jobs of `before` to those of `after`.
    pub fn update(
        &mut self,
        id: ProcessId,
        before: &[Carried],
        after: &[Carried],
        effects: &mut Vec<Effect>,
    ) {
        for carried in after {
            let job = self.by_mark.entry(carried.mark).or_insert_with(|| Job {
                began: id.start,
                ..Job::default()
            });
            if carried.is_unfollowed() {
                job.doubts = job.doubts.union(Doubts::SCANNED);
            }
            if job.members.insert(id) && job.members.len() == 1 {
                self.changed(carried.mark, effects);
            }
        }
        for &Carried { mark, .. } in before {
            if after.iter().all(|carried| carried.mark != mark)
                && let Some(job) = self.by_mark.get_mut(&mark)
                && job.members.remove(&id)
                && job.members.is_empty()
            {
                self.changed(mark, effects);
            }
        }
    }

    pub fn note_usage(&mut self, mark: MarkId, usage: JobUsage) {
        if let Some(job) = self.by_mark.get_mut(&mark) {
            job.usage = job.usage.merge(usage);
        }
    }

    /// Counts a launch, and gives the homes to note it in.
    pub fn count_launch(&mut self, mark: MarkId) -> Option<&mut Vec<Home>> {
        let job = self.by_mark.get_mut(&mark)?;
        job.launches += 1;
        Some(&mut job.homes)
    }

    pub fn add_owner(
        &mut self,
        ownership: Ownership,
        (live, nesting): (bool, &Nesting),
        effects: &mut Vec<Effect>,
    ) {
        let Ownership { mark, owner } = ownership;
        match self.by_mark.get_mut(&mark) {
            Some(job) if job.passes_over(owner) => effects.push(Effect::Disowned(ownership)),
            Some(job) if live => {
                effects.extend(job.owners.insert(owner).then_some(Effect::Owned(ownership)));
                self.owned.insert((owner.pid, mark, owner));
            }
            Some(job) => {
                job.note_exit_of(owner, nesting);
                effects.push(Effect::Disowned(ownership));
            }
            None => effects.push(Effect::Disowned(ownership)),
        }
    }

    pub fn pass_over(&mut self, ownership: Ownership, effects: &mut Vec<Effect>) {
        let Ownership { mark, owner } = ownership;
        if let Some(job) = self.by_mark.get_mut(&mark)
            && job.owners.remove(&owner)
        {
            job.passed_over.insert(owner);
            effects.extend([Effect::Disowned(ownership), Effect::Job(mark)]);
        }
    }

    pub fn note_disowned(&mut self, mark: MarkId, now: BootTime, gap: Duration) {
        if let Some(job) = self.by_mark.get_mut(&mark) {
            (job.disowned_at, job.gap) = (Some(now), gap);
        }
    }

    /// Returns whether it was one, or would have been if the rules allowed it.
    pub fn remove_owner(
        &mut self,
        id: ProcessId,
        nesting: &Nesting,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let count = self.owned.len();
        let first = (
            id.pid,
            MarkId {
                digest: 0,
                uid: 0,
                marker: 0,
            },
            ProcessId::default(),
        );
        while let Some(&(pid, mark, owner)) = self.owned.range(first..).next()
            && pid == id.pid
        {
            self.owned.remove(&(pid, mark, owner));
            if let Some(job) = self.by_mark.get_mut(&mark) {
                if job.passed_over.remove(&owner) {
                    job.note_past_launcher(owner);
                    continue;
                }
                job.owners.remove(&owner);
                job.note_exit_of(owner, nesting);
            }
            effects.extend([
                Effect::Disowned(Ownership { mark, owner }),
                Effect::Job(mark),
            ]);
        }
        self.owned.len() < count
    }

    /// Keeps the queues of ended jobs in step with the job's members and doubts.
    fn changed(&mut self, mark: MarkId, effects: &mut Vec<Effect>) {
        effects.push(Effect::Job(mark));
        if mark == tombstone(mark.uid) {
            self.tombstones.insert(mark.uid);
            return;
        }
        let Some(job) = self.by_mark.get_mut(&mark) else {
            return;
        };
        let before = job.ended.take();
        if let Some(place) = before {
            self.ended.remove(mark.uid, place);
            self.ended_incomplete.remove(mark.uid, place);
        }
        if job.is_live() {
            return;
        }
        self.endings += 1;
        let place = *job.ended.insert(before.unwrap_or(self.endings));
        let queue = match job.doubts.incomplete {
            0 => &mut self.ended,
            _ => &mut self.ended_incomplete,
        };
        if let Some(oldest) = queue.add(place, mark) {
            self.forget(oldest, effects);
        }
    }

    fn forget(&mut self, mark: MarkId, effects: &mut Vec<Effect>) {
        let Some(job) = self.by_mark.remove(&mark) else {
            return;
        };
        for owner in job.owners.into_iter().chain(job.passed_over) {
            self.owned.remove(&(owner.pid, mark, owner));
            effects.push(Effect::Disowned(Ownership { mark, owner }));
        }
        effects.push(Effect::Job(mark));
        if job.doubts.incomplete != 0 {
            let fits =
                self.tombstones.len() < MAX_TOMBSTONES || self.tombstones.contains(&mark.uid);
            let tombstone = tombstone(if fits { mark.uid } else { EVERYBODY });
            self.announce(
                tombstone,
                Some(Arc::default()),
                job.began,
                Doubts::INCOMPLETE,
                effects,
            );
        }
    }
}
