//! Who is stopped, in what order, and who is left and why.

use foldhash::HashMap;
use tracker_common::{Entry, ProcessId};

use super::launcher::Ruling;
use super::{ReapRequest, Upward, View};
use crate::index::Index;
use crate::model::{Doubt, Excuse, Need, Process, Reason, Selector};

#[derive(Default)]
pub struct Plan {
    /// Parents first, so that none restarts a child that it sees die.
    pub stop: Vec<Process>,
    pub left: Vec<(Process, Excuse)>,
    /// Never signalled, since they end by themselves once the others have.
    pub awaited: Vec<Process>,
    /// Left for now, since what would decide on them could not be read.
    pub undecided: Vec<(ProcessId, Doubt)>,
    /// Why one of `left` may not deserve it.
    pub doubt: Option<Doubt>,
}

/// What has been read of the members.
#[derive(Default)]
pub struct Findings {
    /// Those that have matched a spare rule, or been shared or in use, at any look.
    pub spared: HashMap<ProcessId, Excuse>,
    /// Those that may be such, which would cover their descendants too.
    pub maybe_spared: HashMap<ProcessId, Doubt>,
    /// Those that may have to be left for a reason of their own.
    pub unread: HashMap<ProcessId, Doubt>,
}

/// The reasons to leave a process that need no other process to be looked at.
pub fn own_excuse(request: &ReapRequest, view: &View, process: &Process) -> Option<Excuse> {
    let ProcessId { pid, .. } = process.id;
    if pid == 1
        || pid == view.own_pid
        || process.has(Entry::KERNEL_THREAD)
        || request.protection.covers(process.id)
    {
        return Some(Excuse::Protected);
    }
    if !may_be_kept(request, process) {
        return None;
    }
    // A descendant of the command that shows no mark is a member by that subtree.
    let selector = match request.launcher.command {
        Some(command) if !request.selector.includes(process, |_| false) => {
            Selector::Subtree(command)
        }
        _ => request.selector,
    };
    if selector.keeps(process, view.now) {
        return Some(Excuse::Kept);
    }
    let carried = process.carried(selector.mark()?)?;
    (request.options.unattended && carried.is_kept_elsewhere()).then_some(Excuse::KeptElsewhere)
}

fn may_be_kept(request: &ReapRequest, process: &Process) -> bool {
    !request.options.include_kept && !request.launcher.ran(process)
}

/// Whether the process has to be left because nobody could read what may keep it.
pub fn hides_a_keep(request: &ReapRequest, process: &Process) -> bool {
    may_be_kept(request, process) && process.has(Entry::KEEP_UNKNOWN)
}

impl Plan {
    /// It takes time in proportion to the members and their ancestors, however deep the tree is.
    pub fn new(
        request: &ReapRequest,
        view: &View,
        findings: &Findings,
        members: Vec<Process>,
    ) -> Self {
        let (index, mut plan) = (view.index, Self::default());
        let Findings {
            spared,
            maybe_spared,
            unread,
        } = findings;
        let mut under_spared = Upward::new(index, |id| spared.get_key_value(&id));
        let mut under_unread = Upward::new(index, |id| maybe_spared.get(&id));
        let mut line_start = Upward::new(index, |id| start_of_line(request, index, id));
        let mut earlier = request.launcher.rulings(view);
        let oldest_spared = spared.keys().map(|id| id.start).min();
        for process in members {
            let id = process.id;
            let mut may_descend_from_spared = |born| {
                let start = line_start.nearest(id).flatten();
                index.get(id).is_some() && start.is_some_and(|start| start.start >= born)
            };
            let spared_above = (!spared.is_empty()).then(|| under_spared.nearest(id));
            let below = |root: ProcessId| Some(Excuse::Needed(root.pid, Need::Descendant));
            let excuse = match (earlier(&process), own_excuse(request, view, &process)) {
                (Some(Ruling::Listed), _) => continue,
                (_, Some(excuse)) => Some(excuse),
                _ if request.launcher.ran(&process) => None,
                (Some(Ruling::Below(_, Reason::Kept)), _) => Some(Excuse::Kept),
                (Some(Ruling::Below(root, _)), _) => below(root),
                _ if let Some((&root, excuse)) = spared_above.flatten() => match root == id {
                    true => Some(excuse.clone()),
                    false => below(root),
                },
                (ruling, _)
                    if ruling == Some(Ruling::Uncertain)
                        || oldest_spared.is_some_and(&mut may_descend_from_spared) =>
                {
                    plan.doubt.get_or_insert(Doubt::MayBeSpared(id));
                    Some(Excuse::Uncertain)
                }
                _ => None,
            };
            let inherited = !maybe_spared.is_empty() && !request.launcher.ran(&process);
            let doubt = (inherited.then(|| under_unread.nearest(id)).flatten()).or(unread.get(&id));
            match (excuse, doubt) {
                (Some(excuse), _) => plan.left.push((process, excuse)),
                (None, Some(doubt)) => plan.undecided.push((id, doubt.clone())),
                _ if hides_a_keep(request, &process) => {
                    plan.undecided.push((id, Doubt::KeepUnknown(id)));
                }
                (None, None) => plan.stop.push(process),
            }
        }
        // A scan gives a parent and its child one start time, and pids wrap.
        let depth_in_tick = |id: ProcessId| {
            let ancestors = index.ancestors(id);
            ancestors.take_while(|up| up.id.start >= id.start).count()
        };
        let order = |process: &Process| (process.id.start, depth_in_tick(process.id), process.id);
        plan.stop.sort_by_cached_key(order);
        plan
    }

    /// Whether anything is left that is, or may be, unwanted.
    pub fn has_leftovers(&self) -> bool {
        !(self.stop.is_empty() && self.awaited.is_empty() && self.undecided.is_empty())
    }

    /// Whether another look may decide on a member that this one could not.
    pub fn has_passing_doubts(&self) -> bool {
        self.undecided.iter().any(|(_, doubt)| !doubt.is_lasting())
    }

    pub fn is_any_in_use(&self) -> bool {
        let mut excuses = self.left.iter().map(|(_, excuse)| excuse);
        excuses.any(|excuse| matches!(excuse, Excuse::InUse(_)))
    }
}

/// A daemon does not know the ancestors that exited before it began. A line that breaks off inside
/// the job, later than the birth of a spared member, may lead to that member. This gives the last
/// known process if the line breaks off at `id`, and `Some(None)` if it is whole up to there.
fn start_of_line(request: &ReapRequest, index: &Index, id: ProcessId) -> Option<Option<ProcessId>> {
    let (live, Some(mark)) = (index.get(id), request.selector.mark()) else {
        return Some(None);
    };
    if live.is_some_and(|live| live.carried(mark).is_none()) {
        return Some(None);
    }
    let last_known = live.map_or(id, |live| live.parent);
    let breaks_off = index.ancestors(id).next().is_none();
    breaks_off.then_some(Some(last_known).filter(|known| known.pid != 0))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use bytemuck::Zeroable;
    use tracker_common::{Carried, FOREVER, MarkId};

    use super::*;
    use crate::index::{Comm, Event, Sighting};
    use crate::model::{BootTime, Target};
    use crate::reap::{Options, Protection};

    const MARK: MarkId = MarkId {
        digest: 1,
        uid: 0,
        marker: 1,
    };

    /// Members are (pid, parent, kept until), all born in one tick.
    fn index_of(members: impl IntoIterator<Item = (u32, u32, u32)>) -> Index {
        let mut index = Index::default();
        for (pid, parent, kept_until) in members {
            let mut entry = Entry {
                pid,
                parent,
                ..Entry::zeroed()
            };
            entry.add_marks(&[Carried {
                mark: MARK,
                kept_until,
                origin: 0,
            }]);
            let process = Process::new(&entry, Comm::default());
            index.apply(Event::Seen(process, Sighting::Snapshot));
        }
        index
    }

    fn id(pid: u32) -> ProcessId {
        ProcessId::new(pid, 0)
    }

    /// It is 5 tenths after boot. In `setting`, a pid follows `p` if it is protected, `s` if it is
    /// spared, `m` if it may be, `u` if it is unread and `c` if it is the command. `all` includes the kept.
    fn plan(members: &[(u32, u32, u32)], setting: &str) -> String {
        let index = index_of(members.iter().copied());
        let those = |letter| {
            let words = setting.split(' ');
            words.filter_map(move |word| Some(id(word.strip_prefix(letter)?.parse().ok()?)))
        };
        let options = Options {
            include_kept: setting.contains("all"),
            ..Options::default()
        };
        let now = BootTime::default() + Duration::from_millis(500);
        let mut request =
            ReapRequest::new(Target::Subtree(id(0)), Selector::Job(MARK), options, now);
        request.protection = Protection::of(those('p'));
        request.launcher.command = those('c').next();
        let findings = Findings {
            spared: those('s')
                .map(|id| (id, Excuse::Rule("s".into())))
                .collect(),
            maybe_spared: those('m').map(|id| (id, Doubt::EventsLost)).collect(),
            unread: those('u').map(|id| (id, Doubt::EventsLost)).collect(),
        };
        let view = View {
            index: &index,
            now,
            as_of: now,
            followed_since: None,
            follows_host: false,
            gaps: &[],
            closing: &[],
            own_pid: 99,
        };
        let members = index.members(MARK).cloned().collect();
        let plan = Plan::new(&request, &view, &findings, members);
        let stop = plan.stop.iter().map(|process| process.id.pid.to_string());
        let left =
            (plan.left.iter()).map(|(left, why)| format!("{}:{:?}", left.id.pid, why.reason()));
        let undecided = plan.undecided.iter().map(|(id, _)| format!("{}?", id.pid));
        Vec::from_iter(stop.chain(left).chain(undecided)).join(" ")
    }

    #[test]
    fn plans() {
        let kept = &[(2, 0, FOREVER), (3, 0, 6), (4, 0, 5)][..];
        let line = &[(2, 0, 0), (3, 2, 0), (4, 3, 0)][..];
        for (members, setting, expected) in [
            (&[(900, 0, 0), (7, 900, 0), (3, 7, 0)][..], "", "900 7 3"),
            (kept, "", "4 2:Kept 3:Kept"),
            (kept, "all", "2 3 4"),
            (kept, "c2", "2 4 3:Kept"),
            (kept, "c2 p2", "4 2:Protected 3:Kept"),
            (&[(1, 0, 0), (99, 1, 0)], "all", "1:Protected 99:Protected"),
            (line, "p3", "2 4 3:Protected"),
            (line, "all s3", "2 3:Spared 4:Spared"),
            (line, "s2 c2", "2 3:Spared 4:Spared"),
            (line, "m3", "2 3? 4?"),
            (line, "u3", "2 4 3?"),
            (line, "s2 m3", "2:Spared 3:Spared 4:Spared"),
        ] {
            assert_eq!(plan(members, setting), expected, "{setting}");
        }
    }

    #[test]
    fn a_deep_chain_is_walked_once() {
        let index = index_of((2..10_002).map(|pid| (pid, pid - 1, 0)));
        let visits = Cell::new(0);
        let mut upward = Upward::new(&index, |id| {
            visits.set(visits.get() + 1);
            (id.pid == 5000).then_some(())
        });
        let pids = (2..10_002).rev();
        let below = pids.filter(|&pid| upward.nearest(id(pid)).is_some());
        assert_eq!((below.count(), visits.get()), (5002, 10_001));
    }
}
