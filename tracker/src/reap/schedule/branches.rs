//! Which part of a job a policy stops when the job is over a limit.
//!
//! A branch is a child of an owner, with its descendants. Only the largest is ever a candidate.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use tracker_common::{MarkId, ProcessId};

use crate::index::{Ancestor, Index, Job, OwnerState};
use crate::model::{Excess, JobLimits, Process, Verdict};
use crate::reap::Upward;

pub struct Branch {
    /// It may have exited.
    pub root: ProcessId,
    /// With their weights.
    members: Vec<(ProcessId, u64)>,
}

impl Branch {
    fn weight(&self) -> u64 {
        self.members.iter().map(|&(_, weight)| weight).sum()
    }

    /// Processes whose subtrees hold it, even if the index forgets the exited ones.
    pub fn tops(&self, index: &Index) -> Vec<ProcessId> {
        let members = self.members.iter().filter_map(|&(id, _)| index.get(id));
        let orphans = members.filter(|member| index.get(member.parent).is_none());
        (std::iter::once(self.root).chain(orphans.map(|member| member.id))).collect()
    }
}

/// A job that is over a limit.
pub struct Runaway {
    pub excess: Excess,
    pub branch: Option<Branch>,
    /// The largest of the owners that are members, with its weight.
    owner: Option<(ProcessId, u64)>,
    knows_its_owners: bool,
    /// The member of the branch that has the most memory, or else that owner.
    largest: String,
}

impl Runaway {
    /// `memory` has each member's. Anybody in a sandbox can bring the mark in there, which must end
    /// nothing outside. So what the owners in each pid namespace have started is judged alone.
    pub fn find(
        index: &Index,
        (mark, limits): (MarkId, JobLimits),
        memory: &HashMap<ProcessId, u64>,
        is_an_assistants: impl Fn(MarkId) -> bool,
    ) -> Option<Self> {
        let job = index.job(mark)?;
        let owners = HashSet::from_iter(job.launchers().chain(job.exited_owner));
        let mut nearest_owner = Upward::new(index, |id| owners.contains(&id).then_some(id));
        let mut parts: BTreeMap<Option<u32>, Vec<(&Process, u64)>> = BTreeMap::new();
        for member in index.members(mark) {
            let anchor = nearest_owner.nearest(member.id).unwrap_or(member.id);
            let namespace = (index.nesting(anchor)).and_then(|it| it.namespaces().next_back());
            let part = parts.entry(namespace).or_default();
            part.extend(memory.get(&member.id).map(|&bytes| (member, bytes)));
        }
        let (part, excess) = parts.into_values().find_map(|part| {
            let excess = limits.excess(part.iter().map(|&(_, bytes)| bytes).sum(), part.len())?;
            Some((part, excess))
        })?;

        let is_an_assistant = |member: &&Process| {
            let marks = member.marks.iter().map(|carried| carried.mark);
            let mut own = marks
                .filter(|&mark| is_an_assistants(mark))
                .filter_map(|it| index.job(it));
            own.any(|job: &Job| job.launchers().any(|id| id == member.id))
        };
        let assistants = index.members(mark).filter(is_an_assistant);
        let trunk = with_ancestors(
            index,
            owners.iter().copied().chain(assistants.map(|it| it.id)),
        );
        // One that is known only as somebody's parent may have been an owner too.
        let bears_branches = |up: Ancestor| match up.exited {
            _ if trunk.contains(&up.id) => true,
            Some(exited) => exited.was_owner || exited.uid.is_none(),
            None => index.get(up.id).is_none_or(|it| it.carried(mark).is_none()),
        };
        let mut roots = Upward::new(index, |id| {
            (index.ancestors(id).next().is_none_or(bears_branches)).then_some(id)
        });
        let (mut branches, mut owner) = (BTreeMap::<_, Vec<_>>::new(), None);
        for &(member, bytes) in &part {
            let weighed = (member.id, excess.limit.weight(bytes));
            match roots
                .nearest(member.id)
                .filter(|_| !trunk.contains(&member.id))
            {
                Some(root) => branches.entry(root).or_default().push(weighed),
                None => owner = owner.into_iter().chain([weighed]).max_by_key(|it| it.1),
            }
        }
        // Of equals, this gives the youngest.
        let branches = branches.into_iter();
        let branch = (branches.map(|(root, members)| Branch { root, members }))
            .max_by_key(Branch::weight)
            .filter(|branch| owner.is_none_or(|(_, weight)| weight <= branch.weight()));
        let members = branch.iter().flat_map(|branch| &branch.members);
        let (largest, _) = *members
            .max_by_key(|(id, _)| memory.get(id))
            .or(owner.as_ref())?;
        Some(Self {
            excess,
            branch,
            owner,
            knows_its_owners: job.owner_state() != OwnerState::Unknown,
            largest: format!("pid {} ({})", largest.pid, index.comm_of(largest).text()),
        })
    }

    /// What a reap of the branch is for.
    pub fn why(&self) -> String {
        let (excess, largest) = (self.excess, &self.largest);
        let of_the_branch = self.branch.as_ref().map(|branch| {
            let amount = excess.limit.amount(branch.weight());
            format!("; its largest branch has {amount}, and holds {largest}")
        });
        format!("{excess}{}", of_the_branch.unwrap_or_default())
    }

    /// Why nothing may be stopped, given the dry run of the branch's reap. To stop a lesser part of
    /// the branch would be to go on to something smaller.
    pub fn obstacle(&self, plan: &Verdict) -> Option<String> {
        if !self.knows_its_owners {
            return Some("the job's owner is not known".into());
        }
        let Some(branch) = &self.branch else {
            return Some(format!(
                "its owner, {}, is larger than any branch",
                self.largest
            ));
        };
        let stopped = plan.stopped();
        let members = branch.members.iter();
        let (go, stay): (Vec<_>, Vec<_>) = members.partition(|(id, _)| stopped.contains(&id.pid));
        let freed: u64 = go.iter().map(|(_, weight)| weight).sum();
        if 2 * freed > branch.weight() && self.owner.is_none_or(|(_, weight)| weight <= freed) {
            return None;
        }
        let weights = HashMap::from_iter(stay.iter().map(|(id, weight)| (id.pid, weight)));
        let left = plan.left().filter(|left| weights.contains_key(&left.pid));
        Some(match left.max_by_key(|left| weights[&left.pid]) {
            Some(left) => {
                let why = left.why.as_deref().unwrap_or("it may not be signalled");
                format!("pid {} has to be left: {why}", left.pid)
            }
            None => {
                (plan.doubts.first()).map_or("it has changed since".into(), ToString::to_string)
            }
        })
    }
}

fn with_ancestors(index: &Index, ids: impl Iterator<Item = ProcessId>) -> HashSet<ProcessId> {
    let mut all = HashSet::default();
    for id in ids {
        let line = std::iter::once(id).chain(index.ancestors(id).map(|up| up.id));
        line.take_while(|&id| all.insert(id)).for_each(drop);
    }
    all
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use tracker_common::{Carried, Doubts, Entry, Ownership};

    use super::*;
    use crate::index::{Comm, Event, Sighting};

    const MARK: MarkId = MarkId {
        digest: 1,
        uid: 0,
        marker: 1,
    };

    fn id(pid: u32) -> ProcessId {
        ProcessId::new(pid, pid.into())
    }

    /// Pid 1 and some others are owners, and some that are not have exited.
    #[test]
    fn the_choice_is_the_largest_branch_and_holds_no_owner() {
        for seed in 0..500 {
            let (mut random, mut index) = (fastrand::Rng::with_seed(seed), Index::default());
            let (mark, value, doubts) = (MARK, Some([].into()), Doubts::default());
            index.apply(Event::Marked {
                mark,
                value,
                began: 0,
                doubts,
            });
            let parents =
                Vec::from_iter((0..=12).map(|pid| random.u32(1..pid.max(2)) * u32::from(pid > 1)));
            for (pid, &parent) in (0..).zip(&parents).skip(1) {
                let (start, parent_start) = (pid.into(), parent.into());
                let mut entry = Entry {
                    pid,
                    start,
                    parent,
                    parent_start,
                    ..Entry::zeroed()
                };
                entry.add_marks(&[Carried {
                    mark,
                    ..Carried::zeroed()
                }]);
                index.apply(Event::Seen(
                    Process::new(&entry, Comm::default()),
                    Sighting::Fork,
                ));
            }
            let (mut owners, mut memory) = (Vec::new(), HashMap::default());
            for pid in 1..=12 {
                match random.u8(..8) * u8::from(pid > 1) {
                    0 => owners.push(pid),
                    1 | 2 => {
                        index.apply(Event::gone(id(pid)));
                        continue;
                    }
                    _ => {}
                }
                memory.insert(id(pid), 1 << random.u32(..20));
            }
            (owners.iter()).for_each(|&pid| {
                index.apply(Event::Owned(Ownership {
                    mark,
                    owner: id(pid),
                }))
            });

            let line = |pid| {
                std::iter::successors(Some(pid), |&pid| Some(parents[pid as usize]))
                    .take_while(|&pid| pid != 0)
            };
            let is_trunk = |pid: &u32| owners.iter().any(|&owner| line(owner).any(|up| up == *pid));
            let (mut weights, mut largest_owner) = (HashMap::<u32, u64>::default(), 0);
            for (member, &bytes) in &memory {
                match line(member.pid).take_while(|pid| !is_trunk(pid)).last() {
                    Some(root) => *weights.entry(root).or_default() += bytes,
                    None => largest_owner = largest_owner.max(bytes),
                }
            }
            let expected = weights
                .into_iter()
                .max_by_key(|&(root, weight)| (weight, root));
            let expected = expected.filter(|&(_, weight)| weight >= largest_owner);

            let total = memory.values().sum::<u64>();
            let find = |most| {
                let limits = JobLimits {
                    memory_bytes: Some(most),
                    processes: None,
                };
                Runaway::find(&index, (mark, limits), &memory, |_| false)
            };
            assert!(find(total).is_none(), "seed {seed}");
            let branch = find(total - 1).unwrap().branch;
            assert_eq!(
                branch.as_ref().map(|it| (it.root.pid, it.weight())),
                expected,
                "seed {seed}"
            );
            let tops = branch.iter().flat_map(|branch| branch.tops(&index));
            assert!(
                tops.flat_map(|top| index.subtree(top))
                    .all(|one| !is_trunk(&one.id.pid))
            );
        }
    }
}
