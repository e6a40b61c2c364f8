//! Automatic reaps, for the markers whose configuration asks for them.

use std::time::Duration;

use foldhash::HashMap;
use tracker_common::{MarkId, ProcessId};

use super::{Agenda, Due, RETRY, Readiness};
use crate::config::{AutoReap, Config, Markers, Policy};
use crate::index::{Index, OwnerState};
use crate::model::{BootTime, JobKey, Nesting, Process, Selector, SpareRule, Target, Trigger};
use crate::reap::{Evidence, Options, ReapCondition, ReapRequest, Step, Survey, View};

/// The least time between two passes over the jobs, unless one of them comes due.
const REST: Duration = Duration::from_millis(200);
/// When a job is looked at again that a reap, or a report, has left as it was.
const AGAIN: Duration = Duration::from_secs(3600);

/// What makes a job a candidate. A job that shows another has to qualify anew.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ReapReason {
    /// Its last owner has exited.
    Orphaned(Option<ProcessId>),
    /// Its oldest unkept process, while an owner lives or if it needs none.
    Aging(ProcessId),
}

#[derive(Clone, Copy)]
pub struct Candidate {
    reason: ReapReason,
    due: BootTime,
    /// Until then, or with `None` for good, only its age can make the job due.
    delay_ends: Option<BootTime>,
}

/// The job's oldest unkept process, whose age is the job's.
pub fn oldest_unkept(index: &Index, mark: MarkId, now: BootTime) -> Option<ProcessId> {
    let mut members = index.members(mark);
    let oldest = members.find(|process| !Selector::Job(mark).keeps(process, now));
    oldest.map(|process| process.id)
}

/// `None` unless it asks for automatic reaps or reports of this job.
pub fn policy_of<'a>(
    config: &'a Config,
    markers: &Markers,
    index: &Index,
    mark: MarkId,
) -> Option<&'a Policy> {
    let marker = config.marker(markers.name(mark)?)?;
    let opts_out = marker.opts_out(index.job(mark)?.value.as_deref());
    (marker.policy.auto_reap != AutoReap::Off && !opts_out).then_some(&marker.policy)
}

impl Candidate {
    /// An owner that is not known for certain never makes a job a candidate, at any age.
    fn of(view: &View, mark: MarkId, policy: &Policy) -> Option<Self> {
        let job = view.index.job(mark)?;
        let oldest = oldest_unkept(view.index, mark, view.now)?;
        let too_old_at = policy.max_age.map(|age| BootTime::of_birth(oldest) + age);
        match job.owner_state() {
            OwnerState::Unknown => None,
            OwnerState::Alive | OwnerState::None => Some(Self {
                reason: ReapReason::Aging(oldest),
                due: too_old_at?,
                delay_ends: None,
            }),
            OwnerState::Exited => {
                let delay_ends = view.now + policy.delay;
                Some(Self {
                    reason: ReapReason::Orphaned(job.exited_owner),
                    due: too_old_at.map_or(delay_ends, |time| time.min(delay_ends)),
                    delay_ends: Some(delay_ends),
                })
            }
        }
    }

    pub fn request(
        &self,
        (job, mark): (JobKey, MarkId),
        policy: &Policy,
        spare: Vec<SpareRule>,
        now: BootTime,
    ) -> ReapRequest {
        let (trigger, condition) = match self.reason {
            ReapReason::Orphaned(_) => (Trigger::Orphaned, ReapCondition::WhileOrphaned),
            ReapReason::Aging(_) => (Trigger::MaxAge, ReapCondition::Always),
        };
        let options = Options {
            rights: policy.rights_for(mark),
            grace: policy.grace,
            unattended: true,
            spare,
            condition,
            ..Options::default()
        };
        ReapRequest {
            trigger,
            ..ReapRequest::new(Target::Job(job), Selector::Job(mark), options, now)
        }
    }

    /// `view` is current for the job at the first call, and `survey` is new.
    pub fn confirm(
        &self,
        (request, survey): (&mut ReapRequest, &mut Survey),
        policy: &Policy,
        view: &View,
        evidence: &mut Evidence,
    ) -> Step<Readiness> {
        let Some(mark) = request.selector.mark() else {
            return Ok(Readiness::Dropped);
        };
        if view.gap(Some(mark.uid)).is_some() {
            return Ok(Readiness::NotBefore(view.now + RETRY));
        }
        if Self::of(view, mark, policy).is_none_or(|found| found.reason != self.reason) {
            return Ok(Readiness::Dropped);
        }
        let is_delayed = self.delay_ends.is_none_or(|end| view.now < end);
        let Some(max_age) = policy.max_age.filter(|_| is_delayed) else {
            return Ok(Readiness::Now);
        };
        // Members that are wanted do not age their job.
        let plan = survey.look(request, view, evidence)?.plan;
        let blocked = plan
            .left
            .iter()
            .filter(|(_, excuse)| excuse.blocks_the_reap());
        let unwanted = plan.stop.iter().chain(blocked.map(|(member, _)| member));
        let too_old_at = |member: &Process| BootTime::of_birth(member.id) + max_age;
        let (overdue, rest): (Vec<_>, Vec<_>) = unwanted.partition(|it| too_old_at(it) <= view.now);
        let next = rest.into_iter().map(too_old_at).chain(self.delay_ends);
        let next = next
            .fold(view.now + max_age, BootTime::min)
            .max(view.now + REST);
        let outermost = overdue
            .iter()
            .min_by_key(|it| (!it.nesting.is_known(), it.nesting.depth()));
        Ok(match outermost {
            Some(member) if member.nesting == Nesting::host() => Readiness::Now,
            // Anybody in a sandbox can give an old process the mark. That must end nothing outside.
            Some(member) if let Some(sandbox) = view.index.sandbox_of(member) => {
                request.options.rights.sandbox = Some(sandbox);
                let has_others = overdue.iter().any(|other| !sandbox.holds(other));
                Readiness::InPart(if has_others { view.now + RETRY } else { next })
            }
            None if plan.undecided.is_empty() => Readiness::NotBefore(next),
            _ => Readiness::NotBefore(view.now + RETRY),
        })
    }
}

#[derive(Default)]
pub struct Candidates {
    by_mark: HashMap<MarkId, Candidate>,
    rests_until: BootTime,
}

impl Candidates {
    pub fn poll(&mut self, config: &Config, markers: &Markers, view: &View, agenda: &mut Agenda) {
        let mut policies = config.markers.iter().map(|marker| &marker.policy);
        if policies.all(|policy| policy.auto_reap == AutoReap::Off) {
            return;
        }
        if view.now < self.rests_until {
            return agenda.wake_by(self.rests_until);
        }
        agenda.follows_changes = true;
        self.rests_until = view.now + REST;
        let mut earlier = std::mem::take(&mut self.by_mark);
        for (mark, _) in view.index.jobs().filter(|(_, job)| job.is_live()) {
            let Some(policy) = policy_of(config, markers, view.index, mark) else {
                continue;
            };
            let Some(found) = Candidate::of(view, mark, policy) else {
                next_expiry(view, mark).inspect(|&time| agenda.wake_by(time));
                continue;
            };
            let known = earlier.remove(&mark);
            let mut candidate = known
                .filter(|known| known.reason == found.reason)
                .unwrap_or(found);
            if candidate.due <= view.now {
                agenda.due.push(Due::Automatic(mark, candidate));
                candidate.due = view.now + AGAIN;
            }
            agenda.wake_by(candidate.due);
            self.rests_until = self.rests_until.min(candidate.due);
            self.by_mark.insert(mark, candidate);
        }
    }

    pub fn postpone(&mut self, mark: MarkId, tried: &Candidate, until: BootTime) {
        if let Some(candidate) = self.by_mark.get_mut(&mark)
            && candidate.reason == tried.reason
        {
            candidate.due = until;
        }
    }
}

/// When a keep in the job next runs out, which may make it a candidate.
fn next_expiry(view: &View, mark: MarkId) -> Option<BootTime> {
    let members = view.index.members(mark);
    let deadlines =
        members.filter_map(|member| BootTime::of_keep(member.carried(mark)?.kept_until));
    deadlines.filter(|&time| time > view.now).min()
}
