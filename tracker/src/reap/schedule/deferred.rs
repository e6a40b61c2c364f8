//! A reap that waits for a time, for processes to exit, or for its job to be orphaned.

use std::collections::BTreeSet;
use std::time::Duration;

use tracker_common::ProcessId;

use super::{RETRY, Readiness};
use crate::config::Markers;
use crate::model::{BootTime, Doubt, OpenFiles, Reading, Selector, SpareRule, Target, Trigger};
use crate::reap::owner::has_owner;
use crate::reap::{
    Evidence, Finished, Options, Protection, ReapCondition, ReapRequest, Step, Survey, View,
};

/// The keep deadlines that one reap schedules. Each of those reaps schedules the next ones.
const MAX_DEADLINES: usize = 8;
/// How often members that were left in use are looked at again.
const RECHECK: Duration = Duration::from_secs(15);

/// It names nothing by a mark, so it means the same to the next daemon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeferredReap {
    pub target: Target,
    /// With the spare rules themselves, so that a new configuration cannot make it touch more.
    pub options: Options,
    pub trigger: Trigger,
    pub protected: Vec<ProcessId>,
    pub awaited: Vec<ProcessId>,
    pub not_before: BootTime,
    /// Root named no user, and nobody had the job yet. Whose it is gets decided when it is due.
    pub any_user: bool,
    /// As in the request.
    pub last_launch: Option<BootTime>,
    /// The server that said the job had ended. It says so too when it stops, or loads the session
    /// anew, so it has to be there still, without the session's lock.
    pub witness: Option<ProcessId>,
}

impl DeferredReap {
    pub fn new(request: &ReapRequest, awaited: Vec<ProcessId>) -> Self {
        Self {
            target: request.target.clone(),
            options: request.options.clone(),
            trigger: request.trigger,
            protected: request.protection.ids().collect(),
            awaited,
            not_before: BootTime::default(),
            any_user: false,
            last_launch: request.last_launch,
            witness: None,
        }
    }

    /// The reap of the members that `request` has just left in use, for when that use has ended.
    pub fn after_use(request: &ReapRequest, in_use: Vec<ProcessId>, now: BootTime) -> Self {
        let mut reap = Self::new(request, Vec::new());
        (reap.options.only, reap.not_before) = (in_use, now + RECHECK);
        reap
    }

    pub fn awaits_the_end_of_a_use(&self) -> bool {
        !self.options.only.is_empty()
    }

    /// The reaps of the kept members that `request` has just left, for when their keeps run out.
    pub fn at_expiry(request: &ReapRequest, finished: &Finished, now: BootTime) -> Vec<Self> {
        let reaped_at = match request.options.condition {
            ReapCondition::KeepExpired { reaped_at, .. } => reaped_at,
            _ => now,
        };
        let reap_at = |&until: &BootTime| {
            let mut reap = Self::new(request, Vec::new());
            (reap.trigger, reap.not_before) = (Trigger::KeepExpired, until);
            let options = &mut reap.options;
            options.condition = ReapCondition::KeepExpired { reaped_at, until };
            if !options.unattended && !options.force && !options.spares_shared_servers() {
                options.spare.push(SpareRule::shared_servers());
            }
            (options.unattended, options.linger) = (true, Duration::ZERO);
            reap
        };
        let deadlines = finished.keep_deadlines.iter().take(MAX_DEADLINES);
        let mut reaps = Vec::from_iter(deadlines.map(reap_at));
        // What they needed has no keep of its own, and goes once they have.
        if let Some(mut last) = reaps
            .last()
            .cloned()
            .filter(|_| !finished.held_up.is_empty())
        {
            (last.options.condition, last.options.only) =
                (ReapCondition::Always, finished.held_up.clone());
            last.not_before = last.not_before + last.options.grace;
            reaps.push(last);
        }
        reaps
    }

    pub fn request(&self, target: Target, selector: Selector, now: BootTime) -> ReapRequest {
        ReapRequest {
            trigger: self.trigger,
            last_launch: self.last_launch,
            protection: Protection::of(self.protected.iter().copied()),
            ..ReapRequest::new(target, selector, self.options.clone(), now)
        }
    }

    /// One reap for both, if `later` differs only in when it was asked for and whom it protects.
    pub(super) fn merged_with(
        &self,
        later: &Self,
        is_gone: impl Fn(ProcessId) -> bool,
    ) -> Option<Self> {
        if self.target != later.target || self.merge_key() != later.merge_key() {
            return None;
        }
        let live = self.protected.iter().filter(|&&id| !is_gone(id));
        let protected = Protection::of(live.chain(&later.protected).copied());
        let mut merged = self.clone();
        merged.protected = protected.ids().collect();
        merged.last_launch = later.last_launch;
        let only = self.options.only.iter().filter(|&&id| !is_gone(id));
        merged.options.only = Vec::from_iter(BTreeSet::from_iter(
            only.chain(&later.options.only).copied(),
        ));
        merged.options.condition = self.options.condition.max(later.options.condition);
        Some(merged)
    }

    fn merge_key(&self) -> Self {
        let mut key = self.clone();
        key.protected.clear();
        key.last_launch = None;
        if self.awaits_the_end_of_a_use() {
            (key.options.only, key.not_before) = (vec![ProcessId::default()], BootTime::default());
        }
        if let ReapCondition::KeepExpired { reaped_at, .. } = &mut key.options.condition {
            *reaped_at = BootTime::default();
        }
        key
    }

    /// By an index that may be behind.
    pub(super) fn seems_to_wait(
        &self,
        markers: &Markers,
        view: &View,
        evidence: &mut Evidence,
    ) -> Step<bool> {
        let is_owned = match &self.target {
            Target::Job(job) if self.trigger == Trigger::WhenOrphaned => markers
                .mark(&job.name, &job.value, job.uid)
                .and_then(|mark| view.index.job_from(self.options.rights.sandbox, mark))
                .is_some_and(|job| job.has_owner()),
            _ => false,
        };
        Ok(is_owned || self.awaits_a_process(view.has_events(), view, evidence)?)
    }

    /// `view` is current for the selector of `request` at the first call, and `survey` is new.
    pub fn confirm(
        &self,
        (request, survey): (&mut ReapRequest, &mut Survey),
        view: &View,
        evidence: &mut Evidence,
    ) -> Step<Readiness> {
        let is_whole = view.has_events() && view.gap(None).is_none();
        let orphan = request.selector.mark();
        if request.is_overtaken(view.index) {
            return Ok(Readiness::Dropped);
        }
        if let (Some(witness), Target::Job(job)) = (self.witness, &self.target) {
            let is_loaded = |files: &OpenFiles| files.locks.iter().any(|name| **name == job.value);
            match evidence.files.one(witness)? {
                Reading::Known(Some(files)) if !is_loaded(files) => {}
                Reading::Known(_) | Reading::Absent => return Ok(Readiness::Dropped),
                Reading::Unreadable(_) => return Ok(Readiness::NotBefore(view.now + RETRY)),
            }
        }
        if self.awaits_the_end_of_a_use() {
            let plan = survey.look(request, view, evidence)?.plan;
            return Ok(match plan.stop.is_empty() {
                false => Readiness::Now,
                // Most such doubts are gone at the next look. One that stays must not cost a look a second.
                true if plan.has_passing_doubts() && view.now < self.not_before + RECHECK => {
                    Readiness::NotBefore(view.now + RETRY)
                }
                true if plan.is_any_in_use() || plan.has_passing_doubts() => {
                    Readiness::NotBefore(view.now + RECHECK)
                }
                true => Readiness::Dropped,
            });
        }
        let waits = self.awaits_a_process(is_whole, view, evidence)?
            || match orphan.filter(|_| self.trigger == Trigger::WhenOrphaned) {
                Some(_) if view.gaps(None).any(|gap| *gap == Doubt::EventsLost) => true,
                Some(_) => has_owner(request, view.index, evidence)? != Reading::Known(false),
                None => false,
            };
        Ok(match waits {
            true => Readiness::NotBefore(view.now + RETRY),
            false => Readiness::Now,
        })
    }

    fn awaits_a_process(&self, by_index: bool, view: &View, evidence: &mut Evidence) -> Step<bool> {
        for &id in &self.awaited {
            let lives = match by_index {
                true => view.index.get(id).is_some(),
                false => evidence.may_run(id)?,
            };
            if lives {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
