//! `agents.kind_for_panes` and `panes.classify`: which assistant runs in each pane.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Caller, Service};
use crate::classify::cgroup::pane_scope;
use crate::index::{Index, Process};
use crate::protocol::{
    ClassifyParams, KindParams, NO_ASSISTANT, Pane, PaneKind, PaneKinds, UNKNOWN_PANE,
};
use crate::source::facts::fault_of;
use crate::source::{Extent, Usage};

/// The members of all the panes of one request. The panes past it are `unknown`.
const MAX_MEMBERS: usize = 1 << 18;
/// Of one pane.
const USUAL_MEMBERS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// The oldest member of the pane's scope that has an assistant's name as a word.
    Word,
    /// The outermost descendant that runs an assistant.
    Program,
}

/// The processes that a request is about. Panes with one pid, or one scope, share their members.
#[derive(Default)]
struct Members {
    processes: Vec<Process>,
    /// By pid: where the pane's own process is in `processes`, and where its members are.
    panes: HashMap<u32, (usize, Range<usize>)>,
}

impl Members {
    fn of(index: &Index, caller: Caller, panes: &[Pane], rule: Rule) -> Self {
        let (mut members, mut scopes) = (Self::default(), HashMap::default());
        members
            .processes
            .reserve(index.len().min(USUAL_MEMBERS * panes.len()));
        for pane in panes.iter().filter_map(|pane| index.by_pid(pane.pane_pid?)) {
            let is_done = members.panes.contains_key(&pane.id.pid);
            if is_done || !caller.may_see(pane) || members.processes.len() >= MAX_MEMBERS {
                continue;
            }
            let range = match index
                .cgroup_path(pane)
                .filter(|path| rule == Rule::Word && pane_scope(path).is_some())
            {
                Some(path) => scopes
                    .entry(path)
                    .or_insert_with(|| members.add(caller, index.in_cgroup(path)))
                    .clone(),
                None => members.add(caller, index.subtree(pane.id)),
            };
            if let Ok(own) = members.processes[range.clone()]
                .binary_search_by_key(&pane.id, |process| process.id)
            {
                members
                    .panes
                    .insert(pane.id.pid, (range.start + own, range));
            }
        }
        members
    }

    /// Oldest first.
    fn add<'a>(
        &mut self,
        caller: Caller,
        processes: impl Iterator<Item = &'a Process>,
    ) -> Range<usize> {
        let start = self.processes.len();
        self.processes
            .extend(processes.filter(|process| caller.may_see(process)).cloned());
        self.processes[start..].sort_unstable_by_key(|process| process.id);
        start..self.processes.len()
    }
}

impl Service {
    pub async fn kind_for_panes(&self, caller: Caller, params: KindParams) -> PaneKinds {
        self.classify_panes(caller, params.panes, Rule::Word, (false, false))
            .await
    }

    pub async fn classify(&self, caller: Caller, params: ClassifyParams) -> PaneKinds {
        self.classify_panes(
            caller,
            params.panes,
            Rule::Program,
            (params.unredacted, params.usage),
        )
        .await
    }

    async fn classify_panes(
        &self,
        caller: Caller,
        panes: Vec<Pane>,
        rule: Rule,
        (unredacted, with_usage): (bool, bool),
    ) -> PaneKinds {
        let mut tracking = self.tracking.current_for(caller.scope()).await;
        let has_unnamed = rule == Rule::Word && tracking.name_cgroups().is_err();
        let members = Members::of(&tracking.index, caller, &panes, rule);
        let max_age = tracking.max_fact_age();
        let may_lack_members = has_unnamed || tracking.missing_processes(caller.scope()).is_some();
        drop(tracking);

        let facts = self.facts.try_of(&members.processes, max_age).await;
        let to_read = members.processes.iter().filter(|_| with_usage);
        let usage = self.facts.usage.read(Extent::LISTING, to_read).await;
        let sight = self.sight(caller, unredacted);
        let visible = |at: usize| {
            let (process, fact) = (&members.processes[at], facts[at].as_deref().ok()?);
            (caller.sees(process, fact.details.uid) && !sight.hides(fact))
                .then_some((process, fact))
        };
        let (config, tracking) = (self.config(), self.tracking.lock().await);
        let decide = |range: Range<usize>| {
            let mut readable = range.clone().filter_map(visible);
            let found = match rule {
                Rule::Word => readable.find_map(|(process, fact)| {
                    Some((Arc::from(fact.assistant_word()?), process, fact))
                }),
                Rule::Program => readable
                    .filter_map(|(process, fact)| {
                        Some((fact.assistant(config.assistants())?, process, fact))
                    })
                    .min_by_key(|(_, process, _)| tracking.index.ancestors(process.id).count()),
            };
            let is_unread = |at: usize| {
                let process = &members.processes[at];
                visible(at).is_some_and(|(_, fact)| fact.hung)
                    || (fault_of(&facts[at]).is_some() && caller.sees(process, process.uid))
            };
            let parts = (range.clone().filter(|_| with_usage)).filter(|&at| visible(at).is_some());
            let total = Usage::total(parts.filter_map(|at| usage[at].as_ref()));
            let kind = match found {
                Some((kind, process, fact)) => PaneKind {
                    evidence_pid: Some(process.id.pid),
                    evidence_label: (rule == Rule::Program)
                        .then(|| sight.label(process, Some(fact))),
                    ..bare(kind)
                },
                None if may_lack_members || range.clone().any(is_unread) => {
                    bare(UNKNOWN_PANE.into())
                }
                None => bare(NO_ASSISTANT.into()),
            };
            let usage = with_usage.then_some(total);
            PaneKind { usage, ..kind }
        };

        let mut decided = HashMap::default();
        let results = panes.into_iter().map(|Pane { pane_id, pane_pid }| {
            let pane = pane_pid.and_then(|pid| members.panes.get(&pid));
            let Some(((_, own), range)) =
                pane.and_then(|(own, range)| Some((visible(*own)?, range)))
            else {
                return PaneKind {
                    pane_id,
                    ..bare(UNKNOWN_PANE.into())
                };
            };
            let scope = own
                .details
                .cgroup
                .as_deref()
                .and_then(pane_scope)
                .map(String::from);
            PaneKind {
                pane_id,
                scope,
                ..decided
                    .entry(range.start)
                    .or_insert_with(|| decide(range.clone()))
                    .clone()
            }
        });
        PaneKinds {
            results: results.collect(),
        }
    }
}

fn bare(agent_kind: Arc<str>) -> PaneKind {
    PaneKind {
        pane_id: None,
        agent_kind,
        scope: None,
        evidence_pid: None,
        evidence_label: None,
        usage: None,
    }
}
