//! Which part of a job a policy stops when the job is over a limit.
//!
//! A branch is a child of an owner, with its descendants. Only the largest is ever a candidate.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use tracker_common::{MarkId, ProcessId};

use crate::index::{Ancestor, Index, Job, OwnerState};
use crate::model::{Excess, JobLimits, Verdict};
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

/// By member: the memory that it has for certain, and what it may have beyond that.
pub type Sizes = HashMap<ProcessId, (u64, u64)>;

/// A job, or its part in one pid namespace, that is over a limit.
pub struct Runaway {
    pub excess: Excess,
    pub branch: Option<Branch>,
    /// The largest of the owners that are members, with its weight.
    owner: Option<(ProcessId, u64)>,
    knows_its_owners: bool,
    /// Another branch, or an owner, may be larger than it was measured to be.
    has_a_rival: bool,
    /// The member of the branch that has the most memory, or else that owner.
    largest: String,
}

impl Runaway {
    /// Anybody in a sandbox can bring the mark in there, which must end nothing outside. So what the
    /// owners in each pid namespace have started is judged alone.
    pub fn find(
        index: &Index,
        (mark, limits): (MarkId, JobLimits),
        sizes: &Sizes,
        is_an_assistants: impl Fn(MarkId) -> bool,
    ) -> Vec<Self> {
        let Some(job) = index.job(mark) else {
            return Vec::new();
        };
        let owners = HashSet::from_iter(job.launchers().chain(job.exited_owner));
        let mut nearest_owner = Upward::new(index, |id| owners.contains(&id).then_some(id));
        let mut parts: BTreeMap<Option<u32>, Vec<ProcessId>> = BTreeMap::new();
        for member in job.members().filter(|id| sizes.contains_key(id)) {
            let anchors = nearest_owner.nearest(member).into_iter().chain([member]);
            if let Some(nesting) = anchors
                .filter_map(|id| index.nesting(id))
                .find(|it| it.is_known())
            {
                let part = parts.entry(nesting.namespaces().next_back());
                part.or_default().push(member);
            }
        }

        let is_an_assistant = |id: ProcessId| {
            let marks = index.get(id).into_iter().flat_map(|it| it.marks.iter());
            let own = marks.filter(|carried| is_an_assistants(carried.mark));
            own.filter_map(|carried| index.job(carried.mark))
                .any(|job| job.launchers().any(|launcher| launcher == id))
        };
        let leaders = (job.members()).filter(|&id| {
            is_an_assistant(id) && leads_the_job(index, id, &owners, is_an_assistant)
        });
        let trunk = with_ancestors(index, owners.iter().copied().chain(leaders));
        // One that is known only as somebody's parent may have been an owner too.
        let bears_branches = |up: Ancestor| match up.exited {
            _ if trunk.contains(&up.id) => true,
            Some(exited) => {
                exited.uid.is_none() || (exited.was_owner && job.may_have_been_launched_by(up.id))
            }
            None => index.get(up.id).is_none_or(|it| it.carried(mark).is_none()),
        };
        let mut roots = Upward::new(index, |id| {
            (index.ancestors(id).next().is_none_or(bears_branches)).then_some(id)
        });
        let judge = |part: Vec<ProcessId>| {
            let excess = limits.excess(part.iter().map(|id| sizes[id].0).sum(), part.len())?;
            let root_of = |id| roots.nearest(id).filter(|_| !trunk.contains(&id));
            Self::of_part((index, job), (&part, excess), sizes, root_of)
        };
        parts.into_values().filter_map(judge).collect()
    }

    /// `root_of` gives `None` for an owner.
    fn of_part(
        (index, job): (&Index, &Job),
        (part, excess): (&[ProcessId], Excess),
        sizes: &Sizes,
        mut root_of: impl FnMut(ProcessId) -> Option<ProcessId>,
    ) -> Option<Self> {
        let (mut branches, mut owner) = (BTreeMap::<_, Vec<_>>::new(), None);
        let mut at_most = HashMap::<ProcessId, u64>::default();
        for &id in part {
            let ((bytes, uncounted), root) = (sizes[&id], root_of(id));
            *at_most.entry(root.unwrap_or(id)).or_default() +=
                excess.limit.weight(bytes + uncounted);
            let weighed = (id, excess.limit.weight(bytes));
            match root {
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
        let (largest, _) = *members.max_by_key(|(id, _)| sizes[id]).or(owner.as_ref())?;
        let has_a_rival = branch.as_ref().is_some_and(|branch| {
            at_most.remove(&branch.root);
            at_most.into_values().max() > Some(branch.weight())
        });
        Some(Self {
            excess,
            branch,
            owner,
            knows_its_owners: job.owner_state() != OwnerState::Unknown,
            has_a_rival,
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
        if self.has_a_rival {
            return Some(
                "the memory of some processes cannot be read, so the largest branch is not known"
                    .into(),
            );
        }
        let (stopped, left) = (
            plan.stopped_or_to_stop(),
            HashSet::from_iter(plan.left().map(|it| it.pid)),
        );
        // Members that have exited since the sample stand in nobody's way.
        let goes = |pid| stopped.contains(&pid) || (plan.doubts.is_empty() && !left.contains(&pid));
        let (go, stay): (Vec<_>, Vec<_>) = branch.members.iter().partition(|(id, _)| goes(id.pid));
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

/// Whether only wrappers and relaunches lie between an assistant and the job's owner. One that a
/// test run or another assistant's tool has started is part of that branch.
fn leads_the_job(
    index: &Index,
    assistant: ProcessId,
    owners: &HashSet<ProcessId>,
    is_an_assistant: impl Fn(ProcessId) -> bool,
) -> bool {
    let mut is_wrapped = false;
    for Ancestor { id, .. } in index.ancestors(assistant) {
        match is_an_assistant(id) {
            true if is_wrapped => return false,
            _ if owners.contains(&id) => break,
            true => {}
            false if index.children(id, 0).nth(1).is_some() => return false,
            false => is_wrapped = true,
        }
    }
    true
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
    use crate::index::{Comm, Event, Process, Sighting};

    const MARK: MarkId = MarkId {
        digest: 1,
        uid: 0,
        marker: 1,
    };

    fn id(pid: u32) -> ProcessId {
        ProcessId::new(pid, pid.into())
    }

    const INNER: MarkId = MarkId { digest: 2, ..MARK };

    /// `parents` is by pid, and all from pid 1 on are members.
    fn job_of(parents: &[u32]) -> Index {
        let mut index = Index::default();
        for mark in [MARK, INNER] {
            let (value, began, doubts) = (Some([].into()), 0, Doubts::default());
            index.apply(Event::Marked {
                mark,
                value,
                began,
                doubts,
            });
        }
        for (pid, &parent) in (0..).zip(parents).skip(1) {
            let (start, parent_start) = (pid.into(), parent.into());
            let mut entry = Entry {
                pid,
                start,
                parent,
                parent_start,
                ..Entry::zeroed()
            };
            entry.add_marks(&[MARK, INNER].map(|mark| Carried {
                mark,
                ..Carried::zeroed()
            }));
            let mut process = Process::new(&entry, Comm::default());
            process.nesting = crate::model::Nesting::host();
            index.apply(Event::Seen(process, Sighting::Fork));
        }
        index
    }

    /// The owner, pid 1, has a server, pid 2, and a test run, pid 3, with the children 4 and 5.
    fn server_and_test_run(owner_of_inner: u32) -> Index {
        let mut index = job_of(&[0, 0, 1, 1, 3, 3]);
        for (mark, owner) in [(MARK, id(1)), (INNER, id(owner_of_inner))] {
            index.apply(Event::Owned(Ownership { mark, owner }));
        }
        index
    }

    fn runaway(index: &Index, of_the_last: (u64, u64), has_an_assistant: bool) -> Runaway {
        let sizes =
            Sizes::from_iter(
                (1..)
                    .map(id)
                    .zip([(1, 0), (50, 0), (1, 0), (30, 0), of_the_last]),
            );
        let limits = JobLimits {
            memory_bytes: Some(10),
            processes: None,
        };
        Runaway::find(index, (MARK, limits), &sizes, |mark| {
            has_an_assistant && mark == INNER
        })
        .remove(0)
    }

    #[test]
    fn a_test_run_stays_one_branch_whatever_it_has_started() {
        let root = |index: &Index, has_one| runaway(index, (30, 0), has_one).branch.unwrap().root;
        assert_eq!(root(&server_and_test_run(5), true), id(3), "an assistant");
        let mut index = server_and_test_run(3);
        index.apply(Event::gone(id(3)));
        assert_eq!(root(&index, false), id(3), "a job of its own");
    }

    #[test]
    fn a_size_that_is_not_known_stops_no_smaller_branch() {
        let obstacle =
            |size| runaway(&server_and_test_run(5), size, false).obstacle(&Verdict::default());
        assert!(obstacle((0, 30)).unwrap().contains("cannot be read"));
        // The plan has none of the members, as when they have just exited.
        assert_eq!(obstacle((0, 10)), None);
    }

    /// Pid 1 and some others are owners, and some that are not have exited.
    #[test]
    fn the_choice_is_the_largest_branch_and_holds_no_owner() {
        for seed in 0..500 {
            let (mut random, mark) = (fastrand::Rng::with_seed(seed), MARK);
            let parents =
                Vec::from_iter((0..=12).map(|pid| random.u32(1..pid.max(2)) * u32::from(pid > 1)));
            let mut index = job_of(&parents);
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
                let sizes = Sizes::from_iter(memory.iter().map(|(&id, &bytes)| (id, (bytes, 0))));
                Runaway::find(&index, (mark, limits), &sizes, |_| false).pop()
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
