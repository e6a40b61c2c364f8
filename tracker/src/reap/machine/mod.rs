//! One reap, dry run or gate, from its first look to its verdict.
//!
//! ```text
//!                         .-> Stopping(TERM) -> Stopping(KILL) -.
//! Lingering -> Settling --+-> Closing -> Grouping --------------+-> Concluding
//!                         '-------------------------------------'
//! ```

mod conclusion;

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tracker_common::ProcessId;

use super::group::GroupWalk;
use super::plan::{Plan, hides_a_keep, own_excuse};
use super::settle::Youth;
use super::signals::Signals;
use super::survey::Snapshot;
use super::{
    Action, Backoff, Delivery, Evidence, Protection, ReapRequest, Signal, Step, Survey, View,
};
use crate::classify::server::is_container_monitor;
use crate::model::{BootTime, Credentials, Doubt, Process, Reading, Reason};
pub use conclusion::Finished;
use conclusion::Names;

/// How long processes get to go after KILL, or after their exit, before they count as stuck.
const FINAL_WAIT: Duration = Duration::from_secs(5);
/// How long a child that no scan finds gets to turn out to have been on its way out.
const CHILD_PATIENCE: Duration = Duration::from_secs(1);
/// The handles that are open at once.
const BATCH: usize = 128;
/// How often a gate or dry run looks again at what it could not read.
const SECOND_LOOKS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Stop,
    /// `survivors` lists what a reap would stop, in order.
    DryRun,
    /// Is anything left? The members of a process group can count too.
    Check {
        pgid: Option<u32>,
    },
}

enum Stage {
    New,
    /// The members get time to end by themselves.
    Lingering,
    /// Young members get time for the exec that may keep them.
    Settling(Youth),
    /// The time for KILL counts from the end of its first round.
    Stopping(Signal, Option<BootTime>),
    /// A round of that stage is going out. The list holds the rest of it, last first.
    Sending(Signal, Option<BootTime>, Vec<Process>),
    /// A gate waits until then for exited members to close their files.
    Closing(BootTime),
    Grouping(u32, GroupWalk),
    /// A launcher waits until then for a child that no look has found.
    Concluding(BootTime),
}

pub struct Reap {
    request: ReapRequest,
    goal: Goal,
    stage: Stage,
    survey: Survey,
    /// `None` while a look is due.
    snapshot: Option<Snapshot>,
    backoff: Backoff,
    signals: Signals,
    /// The members of the batch that is going out, as the plan saw them.
    aimed_at: HashMap<ProcessId, Process>,
    /// Since the plan was made, a caller has joined or a member been kept, so more may be left.
    is_plan_stale: bool,
    second_looks: u32,
    names: Names,
}

impl Reap {
    pub fn new(request: ReapRequest, goal: Goal) -> Self {
        Self {
            request,
            goal,
            stage: Stage::New,
            survey: Survey::default(),
            snapshot: None,
            backoff: Backoff::default(),
            signals: Signals::default(),
            aimed_at: HashMap::default(),
            is_plan_stale: false,
            second_looks: 0,
            names: Names::default(),
        }
    }

    /// Protects a caller that has asked for the same reap while this one runs.
    pub fn join(&mut self, protection: Protection) {
        self.request.protection.add(protection);
        self.is_plan_stale = true;
    }

    /// The pids that have had TERM, except in the middle of a round.
    pub fn terminated(&self) -> &[u32] {
        match self.stage {
            Stage::Sending(..) => &[],
            _ => &self.signals.terminated,
        }
    }

    pub fn step(&mut self, view: &View, evidence: &mut Evidence) -> Step<Finished> {
        if let Stage::New = self.stage {
            self.stage = Stage::Lingering;
            return Err(evidence.look_again(self.request.asked_at));
        }
        let mut snapshot = match self.snapshot.take() {
            Some(snapshot) => snapshot,
            None => {
                let snapshot = self.survey.look(&mut self.request, view, evidence)?;
                self.is_plan_stale = false;
                snapshot
            }
        };
        let step = self.advance(&mut snapshot, view, evidence);
        // The later stages catch up for other reasons than a new look.
        let is_final = matches!(self.stage, Stage::Grouping(..) | Stage::Concluding(_));
        if is_final || !matches!(step, Err(Action::CatchUp(_))) {
            self.snapshot = Some(snapshot);
        }
        step
    }

    fn advance(
        &mut self,
        snapshot: &mut Snapshot,
        view: &View,
        evidence: &mut Evidence,
    ) -> Step<Finished> {
        let now = view.now;
        let concluding = || Stage::Concluding(now + CHILD_PATIENCE);
        loop {
            self.stage = match &mut self.stage {
                Stage::New | Stage::Lingering => {
                    let began = self.request.asked_at;
                    let end = began + self.request.options.linger;
                    if now < end && !snapshot.plan.stop.is_empty() {
                        // A look can be a scan of the whole host, and this wait can be long.
                        let next = self.backoff.next_look(now).max(now + now.since(began) / 8);
                        return Err(evidence.look_again(next.min(end)));
                    }
                    Stage::Settling(Youth::new(&snapshot.plan.stop, now))
                }
                Stage::Settling(youth) => {
                    if !youth.is_over(&self.request, &snapshot.plan.stop, now, evidence)? {
                        return Err(self.pause(now, evidence));
                    }
                    // A socket that closes between two reads looks like one that cannot be placed.
                    let mut doubts = snapshot.plan.undecided.iter().map(|(_, doubt)| doubt);
                    if self.goal != Goal::Stop
                        && self.second_looks < SECOND_LOOKS
                        && doubts.any(|doubt| matches!(doubt, Doubt::UnplacedPeer(_)))
                    {
                        self.second_looks += 1;
                        return Err(self.pause(now, evidence));
                    }
                    self.learn_names(&snapshot.plan, evidence)?;
                    self.portray(&snapshot.plan, evidence)?;
                    self.backoff = Backoff::default();
                    match self.goal {
                        Goal::Stop => {
                            Stage::Stopping(Signal::Term, Some(now + self.request.options.grace))
                        }
                        Goal::Check { .. } => Stage::Closing(now + FINAL_WAIT),
                        Goal::DryRun => concluding(),
                    }
                }
                &mut Stage::Stopping(signal, deadline) => {
                    let is_overdue = signal == Signal::Kill && deadline.is_some_and(|at| now >= at);
                    if self.has_nothing_to_do(snapshot, view, evidence)? || is_overdue {
                        concluding()
                    } else {
                        (self.signals.faults, self.signals.missed) = Default::default();
                        let members = snapshot.plan.stop.iter().rev();
                        let due = members.filter(|member| self.signals.is_due(member, signal));
                        Stage::Sending(signal, deadline, due.cloned().collect())
                    }
                }
                Stage::Sending(signal, _, rest) if !rest.is_empty() => {
                    let batch = rest.split_off(rest.len().saturating_sub(BATCH));
                    let ids = batch.iter().rev().map(|member| member.id).collect();
                    self.aimed_at = batch.into_iter().map(|one| (one.id, one)).collect();
                    return Err(Action::Signal(*signal, ids));
                }
                &mut Stage::Sending(signal, deadline, _) => {
                    return Err(self.end_round(signal, deadline, now, evidence));
                }
                &mut Stage::Closing(deadline) => {
                    if !snapshot.plan.stop.is_empty() {
                        // They are on their way out, and not what fails the gate.
                        snapshot.closing.clear();
                    } else if now < deadline
                        && (!snapshot.closing.is_empty()
                            || !snapshot.plan.awaited.is_empty()
                            || self.may_leave_in_error(&snapshot.plan))
                    {
                        return Err(self.pause(now, evidence));
                    }
                    match self.goal {
                        Goal::Check { pgid: Some(pgid) } => {
                            Stage::Grouping(pgid, GroupWalk::default())
                        }
                        _ => concluding(),
                    }
                }
                Stage::Grouping(pgid, walk) => {
                    let (group, doubts) =
                        walk.step(*pgid, self.request.options.rights, view, evidence)?;
                    self.add_group(snapshot, group, view, evidence)?;
                    snapshot.doubts.extend(doubts);
                    concluding()
                }
                &mut Stage::Concluding(deadline) => {
                    return self.conclude(snapshot, deadline, view, evidence);
                }
            };
        }
    }

    fn pause(&mut self, now: BootTime, evidence: &mut Evidence) -> Action {
        evidence.look_again(self.backoff.next_look(now))
    }

    fn has_nothing_to_do(
        &mut self,
        snapshot: &mut Snapshot,
        view: &View,
        evidence: &mut Evidence,
    ) -> Step<bool> {
        if snapshot.doubts.contains(&Doubt::CalledOff) || self.request.protection.doubt.is_some() {
            return Ok(true);
        }
        let is_refused = |member: &Process| self.signals.refused.contains(&member.id);
        if !snapshot.plan.stop.iter().all(is_refused)
            || snapshot.plan.has_passing_doubts()
            || self.awaits_a_monitor(&snapshot.plan)
            || self.may_leave_in_error(&snapshot.plan)
        {
            return Ok(false);
        }
        self.signals.add_lingering(snapshot, view.index, evidence)?;
        Ok(snapshot.closing.is_empty() && !snapshot.plan.has_passing_doubts())
    }

    /// A monitor is late only once nothing is left that could be its container.
    fn awaits_a_monitor(&self, plan: &Plan) -> bool {
        !plan.awaited.is_empty() && plan.stop.is_empty()
    }

    fn end_round(
        &mut self,
        signal: Signal,
        deadline: Option<BootTime>,
        now: BootTime,
        evidence: &mut Evidence,
    ) -> Action {
        let deadline = deadline.unwrap_or(now + FINAL_WAIT);
        if signal == Signal::Term && now >= deadline {
            (self.stage, self.backoff) = (Stage::Stopping(Signal::Kill, None), Backoff::default());
            return evidence.look_again(now);
        }
        self.stage = Stage::Stopping(signal, Some(deadline));
        match self.signals.missed {
            true => evidence.look_again(now),
            false => self.pause(now, evidence),
        }
    }

    /// Those of the last [`Action::Signal`] that must wait for the next look: their ids may have
    /// passed to readers of the caller's output. The driver asks once their handles are open.
    pub fn withheld(&self, ids: &[ProcessId], evidence: &mut Evidence) -> Step<Vec<ProcessId>> {
        let provisional = ids.iter().filter(|&&id| self.survey.is_provisional(id));
        let provisional: Vec<_> = provisional.copied().collect();
        (self.request.protection).possible_readers(&provisional, evidence)
    }

    /// Whether a member is left for what may have been read of a later process with its id.
    fn may_leave_in_error(&self, plan: &Plan) -> bool {
        plan.left.iter().any(|(member, excuse)| {
            self.survey.is_provisional(member.id)
                && (excuse.reason() == Reason::Spared
                    || self.request.protection.is_reader(member.id))
        })
    }

    /// Whether [`Self::last_check`] needs each process's credentials.
    pub fn is_for_a_user(&self) -> bool {
        !self.request.options.rights.is_root()
    }

    /// Call it once those of the last [`Action::Signal`] have been read again, before any is checked.
    /// One that turns out to be kept may need the others, even those that come before it.
    pub fn review_batch(&mut self, view: &View) {
        let mut batch = self.aimed_at.keys().filter_map(|&id| view.index.get(id));
        self.is_plan_stale |= batch.any(|one| own_excuse(&self.request, view, one).is_some());
    }

    /// Whether to signal a process of the last [`Action::Signal`]. The driver has opened a handle on
    /// its pid and then read it again, so if it is still the same process, the handle is its own.
    /// `reread` is unreadable if that failed, and holds its credentials where they are needed.
    pub fn last_check(
        &mut self,
        view: &View,
        id: ProcessId,
        reread: Reading<Option<Credentials>>,
    ) -> bool {
        let (request, signals) = (&self.request, &mut self.signals);
        let current = view.index.by_pid(id.pid).filter(|now| now.id == id);
        // Under a scan's coarse ids, another parent means another process.
        let both = current
            .zip(self.aimed_at.get(&id))
            .filter(|(now, then)| now.parent == then.parent);
        let (process, planned, credentials) = match (both, reread) {
            (Some((process, planned)), Reading::Known(found)) => (process, planned, found),
            (Some(_), Reading::Unreadable(cause)) => {
                signals.faults.insert(id, Doubt::Unreadable(id, cause));
                return false;
            }
            _ => {
                signals.missed = true;
                return false;
            }
        };
        // The spare rules were matched against what it was then.
        let shape = |process: &Process| (process.execs, process.comm, process.cgroup);
        // And so were the other rules. But no exec or new name may let a member dodge KILL.
        let may_be_a_server = process.execs != planned.execs
            && matches!(self.stage, Stage::Sending(Signal::Term, ..))
            && !request.options.force;
        if self.is_plan_stale
            || !self.survey.members.includes(request, view.index, process)
            || (!request.launcher.ran(process)
                && (may_be_a_server || is_container_monitor(process.comm)))
            || (!request.options.spare.is_empty() && shape(process) != shape(planned))
        {
            return false;
        }
        let rights = request.options.rights;
        if !rights.is_root() && !credentials.is_some_and(|found| rights.may_signal(&found)) {
            signals.refused.insert(id);
            self.survey.decided.insert(id);
            return false;
        }
        !hides_a_keep(request, process)
    }

    pub fn note(&mut self, view: &View, id: ProcessId, signal: Signal, delivery: Delivery) {
        let Some(process) = view.index.get(id) else {
            return;
        };
        if let Delivery::Sent = delivery {
            self.names.note(process);
            self.survey.decided.insert(id);
        }
        self.signals.note(process, signal, delivery);
    }

    fn add_group(
        &mut self,
        snapshot: &mut Snapshot,
        mut group: Vec<Process>,
        view: &View,
        evidence: &mut Evidence,
    ) -> Step<()> {
        let plan = &mut snapshot.plan;
        let listed = plan
            .stop
            .iter()
            .chain(&plan.awaited)
            .chain(plan.left.iter().map(|(left, _)| left));
        let listed: HashSet<_> = listed.map(|process| process.id).collect();
        group.retain(|process| !listed.contains(&process.id));
        let outside = group.extract_if(.., |process| !self.request.reaches(view.index, process));
        snapshot.outside += outside.count();
        let unread = self.request.protection.add_pipe_readers(&group, evidence)?;
        self.survey.findings.unread.extend(unread);
        let more = Plan::new(&self.request, view, &self.survey.findings, group);
        plan.stop.extend(more.stop);
        plan.left.extend(more.left);
        plan.undecided.extend(more.undecided);
        plan.doubt = plan.doubt.take().or(more.doubt);
        Ok(())
    }
}
