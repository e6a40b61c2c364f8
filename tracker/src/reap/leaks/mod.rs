//! Finds the leaks: the processes that have an origin and have lost their parent by birth, each with
//! its descendants. Whether one is kept, shared or in use is for the plan of its reap to say.

mod origin;
mod orphans;
mod signs;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use tracker_common::ProcessId;

use super::Upward;
use super::{Action, Evidence, Step, View};
use crate::classify::origin::{is_ours, is_supervisor, opened_by};
use crate::classify::server::{is_container_helper, is_container_monitor};
use crate::config::{ASSISTANT_MARKER, JOB_MARKER, Markers};
use crate::index::Index;
use crate::model::{BootTime, Details, Doubt, LeakState, OriginKind, Process, Reading};
use origin::Origins;
pub use origin::{Origin, Panes, Source};
use orphans::Suspects;

#[derive(Clone)]
pub struct Leak {
    pub first: ProcessId,
    /// Oldest first.
    pub members: Vec<Process>,
    pub state: LeakState,
    pub since: BootTime,
    pub origin: Origin,
}

#[derive(Default)]
pub struct FoundLeaks {
    pub leaks: Vec<Leak>,
    /// Those of the processes that were asked about.
    pub origins: HashMap<ProcessId, Origin>,
    /// Why there may be more.
    pub doubt: Option<Doubt>,
}

/// One search. The index moves on while it waits for evidence, so whom it looks at is settled first.
pub struct Search {
    suspects: Suspects,
    /// The outermost process of each assistant.
    assistants: HashSet<ProcessId>,
    asked: Vec<ProcessId>,
    orphans: Option<HashSet<ProcessId>>,
    /// The orphans, by their [`Origins::only_source`].
    by_source: Option<BTreeMap<Option<ProcessId>, Vec<ProcessId>>>,
    /// Those that have to be read, oldest first.
    to_read: Option<Vec<ProcessId>>,
}

impl Search {
    /// For leaks that begin at one of the `visible` processes, and for the origins of those `asked`.
    pub fn new(
        index: &Index,
        markers: &Markers,
        visible: impl Fn(&Process) -> bool,
        asked: Vec<ProcessId>,
    ) -> Self {
        let jobs = index.jobs();
        let jobs = jobs.filter(|(mark, _)| markers.is_named(*mark, ASSISTANT_MARKER));
        let owners = jobs.filter_map(|(_, job)| index.get(job.launchers().next()?));
        Self {
            suspects: Suspects::among(index, index.processes().filter(|one| visible(one))),
            assistants: (owners.filter(|one| visible(one)).map(|one| one.id)).collect(),
            asked,
            orphans: None,
            by_source: None,
            to_read: None,
        }
    }

    pub fn step(
        &mut self,
        markers: &Markers,
        view: &View,
        evidence: &mut Evidence,
    ) -> Step<FoundLeaks> {
        let index = view.index;
        let orphans = match &mut self.orphans {
            Some(orphans) => orphans,
            unknown => unknown.insert(self.suspects.orphans(index, evidence)?),
        };
        let mut origins = Origins::new(view, markers, orphans);
        let ids = match &mut self.to_read {
            Some(ids) => ids,
            unknown => {
                let by_source = self.by_source.get_or_insert_with(|| {
                    let mut groups = BTreeMap::<_, Vec<_>>::new();
                    // By birth, as their records lie in memory.
                    let mut ids = Vec::from_iter(orphans.iter().copied());
                    ids.sort_unstable();
                    for one in ids.into_iter().filter_map(|id| index.get(id)) {
                        groups
                            .entry(origins.only_source(one))
                            .or_default()
                            .push(one.id);
                    }
                    groups
                });
                let sifted = by_source.iter().map(|(source, ids)| {
                    let passes =
                        source.map_or(Ok(true), |it| origins.passes_one_on(it, evidence))?;
                    Ok(if passes { &ids[..] } else { &[] })
                });
                // Every question is asked before the first is answered.
                let sifted: Step<Vec<_>> = Vec::from_iter(sifted).into_iter().collect();
                let others = self.assistants.iter().chain(&self.asked).copied();
                let ids = BTreeSet::from_iter(sifted?.into_iter().flatten().copied().chain(others));
                unknown.insert(ids.into_iter().collect())
            }
        };
        evidence.programs.all(ids.iter().copied())?;
        // By uid, when the newest began.
        let mut supervisors = HashMap::<u32, u64>::default();
        for id in ids.iter() {
            let program = evidence.programs.known(*id).map(|program| &program.details);
            supervisors.extend(
                program
                    .filter(|it| is_supervisor(it))
                    .map(|it| (it.uid, id.start)),
            );
        }
        let (mut found, mut firsts, mut has_questions) = (FoundLeaks::default(), Vec::new(), false);
        for process in ids.iter().filter_map(|&id| index.get(id)) {
            let id = process.id;
            let details = match evidence.programs.reading(id)? {
                Reading::Known(program) => program.details.clone(),
                Reading::Absent => continue,
                Reading::Unreadable(cause) => {
                    found.doubt = Some(Doubt::Source(cause.clone()));
                    continue;
                }
            };
            let lost_terminal = match self.assistants.contains(&id) {
                true => lost_terminal(index, id, &details, evidence),
                false => Ok(None),
            };
            let (Ok(origin), Ok(lost_terminal)) =
                (origins.of(process, &details, evidence), lost_terminal)
            else {
                has_questions = true;
                continue;
            };
            found.origins.extend(origin.map(|origin| (id, origin)));
            if let Some(terminal) = lost_terminal {
                let origin = origin.unwrap_or(terminal);
                firsts.push(Leak::new(
                    process,
                    LeakState::HungUp,
                    origin.ended_at,
                    origin,
                ));
            } else if let Some(origin) = origin.filter(|_| orphans.contains(&id))
                && !is_meant_to_stay(
                    (process, &details),
                    (&origin, supervisors.get(&details.uid).copied()),
                    (index, markers),
                    evidence,
                )
            {
                let left_at = index.exited(process.parent).and_then(|parent| parent.at);
                firsts.push(match origin.ended {
                    Some(true) => {
                        let since = origin.ended_at.max(left_at);
                        Leak::new(process, LeakState::Orphaned, since, origin)
                    }
                    _ => Leak::new(process, LeakState::Detached, left_at, origin),
                });
            }
        }
        if has_questions {
            return Err(Action::Read);
        }
        found.leaks = gather(index, firsts, orphans);
        Ok(found)
    }
}

impl Leak {
    fn new(first: &Process, state: LeakState, since: Option<BootTime>, origin: Origin) -> Self {
        // A scan learns of an origin's end only by looking, which says nothing of when it was.
        let since = since.filter(|_| !first.has(tracker_common::Entry::SCANNED));
        Self {
            first: first.id,
            members: Vec::new(),
            state,
            since: since.unwrap_or(BootTime::of_birth(first.id)),
            origin,
        }
    }
}

/// The terminal that an assistant still reads or writes, although it is its terminal no more.
fn lost_terminal(
    index: &Index,
    id: ProcessId,
    details: &Details,
    evidence: &mut Evidence,
) -> Step<Option<Origin>> {
    if details.terminal.is_some() {
        return Ok(None);
    }
    let leader = evidence.sessions.value(id)?.filter(|&&pid| pid != 0);
    let has_lost_its_leader = leader.is_some_and(|&pid| index.by_pid(pid).is_none());
    let terminal = evidence
        .traces
        .value(id)?
        .and_then(|traces| traces.terminal);
    let lost = terminal.filter(|&(_, is_closed)| is_closed || has_lost_its_leader);
    Ok(lost.map(|(name, _)| Origin::by_signs(OriginKind::Terminal, name, Some(true))))
}

/// Whether losing its parent is part of what the process is for.
fn is_meant_to_stay(
    (process, details): (&Process, &Details),
    (origin, supervised_until): (&Origin, Option<u64>),
    (index, markers): (&Index, &Markers),
    evidence: &Evidence,
) -> bool {
    let is_own_job = |mark| markers.is_named(mark, JOB_MARKER);
    let parent = index.by_pid(details.ppid).map(|parent| parent.id);
    let parent = parent.and_then(|parent| evidence.programs.known(parent));
    // One that was adopted into a background job leads it. Nothing ties it to its supervisor.
    let may_be_adopted = supervised_until.is_some_and(|newest| process.id.start <= newest);
    let leads_a_job = process.marks.iter().any(|carried| {
        let job = index
            .job(carried.mark)
            .filter(|_| may_be_adopted && is_own_job(carried.mark));
        job.is_some_and(|job| job.live_owners().any(|id| id == process.id))
    });
    let has_a_keeper = match origin.source {
        Source::Job(mark) => {
            is_own_job(mark) && parent.is_some_and(|parent| is_supervisor(&parent.details))
        }
        // A container that a person has started is its runtime's to list.
        Source::Session(..) => {
            is_container_monitor(details.comm) || is_container_helper(details.comm)
        }
    };
    let opens_sessions = opened_by(details.comm).is_some_and(|(kind, _)| kind != OriginKind::Pane);
    let is_in_a_job = matches!(origin.source, Source::Job(_));
    has_a_keeper || leads_a_job || is_ours(details) || (opens_sessions && !is_in_a_job)
}

/// Gives each leak its members. One below another of the same origin is part of that one.
fn gather(index: &Index, firsts: Vec<Leak>, orphans: &HashSet<ProcessId>) -> Vec<Leak> {
    let kinds: HashMap<ProcessId, _> = (firsts.iter())
        .map(|leak| (leak.first, (leak.origin.source, leak.state)))
        .collect();
    let mut limits = orphans.clone();
    limits.extend(kinds.keys());
    let mut above = Upward::new(index, |id| limits.contains(&id).then_some(id));
    let (joined, mut leaks): (Vec<_>, Vec<_>) = firsts.into_iter().partition(|leak| {
        let parent = index.ancestors(leak.first).next();
        let upper = parent.and_then(|parent| above.nearest(parent.id));
        upper.and_then(|upper| kinds.get(&upper)) == kinds.get(&leak.first)
    });
    joined
        .iter()
        .for_each(|leak| _ = limits.remove(&leak.first));
    for leak in &mut leaks {
        let members = index.subtree_unless(leak.first, |id| limits.contains(&id));
        leak.members.extend(members.cloned());
        leak.members.sort_unstable_by_key(|member| member.id);
    }
    leaks
}
