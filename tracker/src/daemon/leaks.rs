//! `leaks.list`, and the leaks as other answers need them.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tracker_common::{Entry, ProcessId};

use super::describe::{Described, Excerpt};
use super::{Caller, Service};
use crate::classify::redact::HIDDEN;
use crate::config::assistant_of;
use crate::engine::{Host, job_key, sweep_request, unattended_request};
use crate::index::Process;
use crate::model::{Doubt, Excuse, LeakState, OriginKind, Selector, Target, Use};
use crate::protocol::time::WallClock;
use crate::protocol::{
    self, Basis, JobLabel, LeakList, LeaksParams, Place, RpcError, Selection, Whereabouts,
    sort_leaks,
};
use crate::reap::Plan;
use crate::reap::leaks::{FoundLeaks, Leak, Origin, Search, Source};
use crate::source::{self, Tracking, TrackingGuard, Usage};

/// A leak, or a part of one, with what an unattended reap makes of it.
pub struct Judged {
    pub leak: Leak,
    pub in_use: Option<Use>,
    /// Why it is no leak after all.
    pub wanted: Option<String>,
}

impl Service {
    /// Also gives the origins of the processes `asked`.
    pub async fn find_leaks(
        &self,
        caller: Caller,
        tracking: TrackingGuard,
        asked: Vec<ProcessId>,
    ) -> FoundLeaks {
        let markers = tracking.markers().clone();
        let visible = |process: &Process| caller.may_see(process);
        let mut search = Search::new(&tracking.index, &markers, visible, asked);
        let mut host = self.engine.host_holding(tracking, None);
        host.ask(|view, evidence| search.step(&markers, view, evidence))
            .await
    }

    /// Takes out of each leak what is kept or shared, as leaks of their own that are `wanted`.
    pub async fn judge_leaks(&self, caller: Caller, leaks: Vec<Leak>) -> Vec<Judged> {
        let selector = |leak: &Leak| match leak.origin.source {
            Source::Job(mark) if leak.state == LeakState::Orphaned => Selector::Job(mark),
            _ => Selector::Subtree(leak.first),
        };
        let selectors = Vec::from_iter(HashSet::from_iter(leaks.iter().map(selector)));
        let plans = self.plans(
            caller.rights.sandbox,
            &selectors,
            |tracking, config, selector| match selector {
                Selector::Job(mark) => sweep_request(tracking, config, mark),
                Selector::Subtree(id) => unattended_request(config, Target::Subtree(id), selector),
                Selector::Process(_) | Selector::Chosen(_) => None,
            },
        );
        let plans = plans.await;
        let by_pid = |plan: &Plan| -> HashMap<u32, Excuse> {
            (plan.left.iter().map(|(one, why)| (one.id.pid, why.clone()))).collect()
        };
        let excuses: HashMap<_, _> = plans.iter().map(|(&key, it)| (key, by_pid(it))).collect();
        let none = HashMap::default();
        let judged = leaks.into_iter().flat_map(|leak| {
            let excuses = excuses.get(&selector(&leak)).unwrap_or(&none);
            split(leak, excuses)
        });
        judged.collect()
    }

    pub async fn leaks(&self, caller: Caller, params: LeaksParams) -> Result<LeakList, RpcError> {
        let mut selection = params.selection();
        caller.check_uid(selection.uid)?;
        let user = selection
            .uid
            .take_if(|_| selection.marker.is_none() && selection.job.is_none());
        let (wanted, doubt) = self.wanted_by(caller, &selection).await?;
        let tracking = match selection.is_empty() {
            true => self.tracking.current_with_assistants(caller.scope()).await,
            false => self.tracking.lock().await,
        };
        let gap = tracking.gap(caller.scope()).cloned();
        let has_lineage = tracking.sees_every_birth() && gap.is_none();
        let FoundLeaks {
            mut leaks,
            doubt: unread,
            ..
        } = self.find_leaks(caller, tracking, Vec::new()).await;
        let latest = source::now() - Duration::from_millis(params.older_than_ms);
        let is_selected = |one: &Process| wanted.as_ref().is_none_or(|it| it.contains(&one.id.pid));
        leaks.retain(|leak| leak.since <= latest && leak.members.iter().any(is_selected));
        let mut judged = self.judge_leaks(caller, leaks).await;
        judged.retain(|one| {
            (params.all || one.wanted.is_none()) && one.leak.members.iter().any(is_selected)
        });
        let mut members = judged.iter().flat_map(|one| &one.leak.members);
        let has_lineage = has_lineage && !members.any(|one| one.has(Entry::SCANNED));

        let mut leaks = self.show_leaks(caller, params.unredacted, judged).await;
        leaks.retain(|leak| user.is_none_or(|uid| uid == leak.uid));
        sort_leaks(&mut leaks, params.sort);
        let is_asked_for =
            |one: &Process| is_selected(one) && user.is_none_or(|uid| uid == one.uid);
        let zombies = self.zombie_parents(caller, is_asked_for).await;
        Ok(LeakList {
            basis: if has_lineage {
                Basis::Lineage
            } else {
                Basis::Scan
            },
            leaks,
            zombies,
            cause: gap.or(doubt).or(unread).map(|doubt| doubt.to_string()),
        })
    }

    /// The pids that are selected, or `None` for all, and why there may be more.
    async fn wanted_by(
        &self,
        caller: Caller,
        selection: &Selection,
    ) -> Result<(Option<HashSet<u32>>, Option<Doubt>), RpcError> {
        if selection.is_empty() {
            return Ok((None, None));
        }
        let (tracking, selected) = self.select(caller, selection).await?;
        if let Some(pid) = selection.under.filter(|_| selected.root.is_none()) {
            return Err(super::caller::no_such_process(pid));
        }
        let processes = selected.processes(&tracking.index);
        let pids = processes.iter().map(|process| process.id.pid).collect();
        drop(tracking);
        if selection.names_a_job() {
            // A name that is no marker had an index of its own.
            drop(self.tracking.current_with_assistants(caller.scope()).await);
        }
        Ok((Some(pids), selected.doubt))
    }

    async fn show_leaks(
        &self,
        caller: Caller,
        unredacted: bool,
        mut judged: Vec<Judged>,
    ) -> Vec<protocol::Leak> {
        let tracking = self.tracking.lock().await;
        let members = judged.iter().flat_map(|one| &one.leak.members);
        let excerpt = Excerpt::of(&tracking, caller, members);
        let origin = |one: &Judged| shown_origin(&tracking, caller, &one.leak.origin);
        let origins = Vec::from_iter(judged.iter().map(origin));
        // The plans were made with root's eyes.
        for usage in judged.iter_mut().filter_map(|one| one.in_use.as_mut()) {
            if matches!(*usage, Use::Client(pid, _) if self.visible(caller, &tracking.index, pid).is_none())
            {
                *usage = Use::Stranger;
            }
        }
        drop(tracking);
        let (sight, clock) = (self.sight(caller, unredacted), WallClock::now());
        let mut described = self.describe(&sight, excerpt).await;
        self.add_usage(&mut described).await;
        let live = described
            .iter()
            .filter(|one| one.fact.is_some() || one.fault.is_some());
        let by_id: HashMap<ProcessId, &Described> = live.map(|one| (one.process.id, one)).collect();
        let show = |(
            Judged {
                leak,
                in_use,
                wanted,
            },
            origin,
        )| {
            let members = leak.members.iter().filter_map(|one| by_id.get(&one.id));
            let members = Vec::from_iter(members.copied());
            let Described {
                process,
                fact,
                info,
                ..
            } = members.first()?;
            let usage = Usage::total(members.iter().filter_map(|one| one.info.usage.as_ref()));
            Some(protocol::Leak {
                pid: info.pid,
                pids: members.iter().map(|one| one.info.pid).collect(),
                state: leak.state,
                since: clock.format(leak.since.nanos()),
                origin,
                uid: info.uid,
                whereabouts: Whereabouts {
                    pane_pid: info.whereabouts.pane_pid.or(leak.origin.open_tmux_pane()),
                    ..info.whereabouts.clone()
                },
                command: sight.label(process, fact.as_deref()),
                memory_bytes: usage.memory_bytes,
                swap_bytes: usage.swap_bytes,
                cpu_ms: usage.cpu_ms,
                ports: usage.ports,
                in_use: in_use.map(|usage| usage.to_string()),
                wanted,
                place: Place::of(info.cgroup.as_deref()),
            })
        };
        judged.into_iter().zip(origins).filter_map(show).collect()
    }
}

/// The unwanted members, and the wanted ones if there are any.
fn split(leak: Leak, excuses: &HashMap<u32, Excuse>) -> impl Iterator<Item = Judged> + use<> {
    let cause = |member: &Process| root_cause(member.id.pid, excuses);
    // What only waits for a wanted descendant is left by a sweep, and is a leak nevertheless.
    let is_wanted = |member: &Process| {
        !excuses
            .get(&member.id.pid)
            .is_some_and(Excuse::blocks_the_reap)
            && cause(member).is_some_and(|it| {
                !matches!(it, Excuse::InUse(_) | Excuse::Uncertain | Excuse::Monitor)
            })
    };
    let (wanted, unwanted): (Vec<_>, Vec<_>) = leak.members.iter().cloned().partition(is_wanted);
    let in_use = unwanted.iter().find_map(|member| match cause(member)? {
        Excuse::InUse(usage) => Some(usage.clone()),
        _ => None,
    });
    let why = wanted
        .first()
        .and_then(cause)
        .filter(|&why| *why != Excuse::Protected);
    let part = |members: Vec<Process>, in_use, wanted| {
        let first = members.first()?.id;
        let leak = Leak {
            first,
            members,
            ..leak
        };
        Some(Judged {
            leak,
            in_use,
            wanted,
        })
    };
    let wanted = why.and_then(|why| part(wanted, None, Some(why.to_string())));
    part(unwanted, in_use, None).into_iter().chain(wanted)
}

/// The excuse of the member, or of the one for whose sake it is left.
fn root_cause(pid: u32, excuses: &HashMap<u32, Excuse>) -> Option<&Excuse> {
    let mut excuse = excuses.get(&pid)?;
    // The bound only guards against a circle.
    for _ in 0..excuses.len() {
        match excuse {
            Excuse::Needed(by, _) if let Some(next) = excuses.get(by) => excuse = next,
            _ => break,
        }
    }
    Some(excuse)
}

pub fn origin_kind(tracking: &Tracking, origin: &Origin) -> OriginKind {
    match origin.source {
        Source::Session(kind, ..) => kind,
        Source::Job(mark) => match tracking.markers().name(mark) {
            Some(name) if assistant_of(name, "").is_some() => OriginKind::Assistant,
            _ => OriginKind::Job,
        },
    }
}

pub fn shown_origin(tracking: &Tracking, caller: Caller, origin: &Origin) -> protocol::Origin {
    let (name, job) = match origin.source {
        Source::Session(_, name, _) => (name.text().into(), None),
        Source::Job(mark) => match job_key(tracking, mark) {
            Some(key) => {
                let mut label = JobLabel::from(&key);
                caller.hide_foreign_value(&mut label);
                let kind = assistant_of(&label.name, &label.value).map(String::from);
                (
                    kind.unwrap_or_else(|| label.to_string()),
                    caller.owns(mark).then(|| key.id()),
                )
            }
            None => (HIDDEN.into(), None),
        },
    };
    protocol::Origin {
        kind: origin_kind(tracking, origin),
        name,
        ended: origin.ended,
        job,
    }
}
