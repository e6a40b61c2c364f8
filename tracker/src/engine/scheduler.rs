//! Runs the schedule of later reaps. Each deferred one is stored before it is acknowledged, and
//! stays stored until it has finished, so that the next daemon takes it up.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::anyhow;
use foldhash::{HashMap, HashSet};
use tokio::sync::watch;
use tracker_common::MarkId;

use super::quota::{Permit, Quota};
use super::{Engine, Host, Refusal, Task, job_key, locked, record};
use crate::config::AutoReap;
use crate::index::{Index, Job};
use crate::model::{Doubt, JobKey, Selector, Target, Trigger, Verdict};
use crate::reap::schedule::{
    Candidate, DeferredReap, Due, RETRY, Readiness, Schedule, Ticket, oldest_unkept, policy_of,
};
use crate::reap::{Finished, Goal, ReapRequest, Survey, whose_job};
use crate::source::{self, SharedTracking, platform};

/// The least time between two passes over the schedule.
const REST: Duration = Duration::from_millis(10);
/// Timers do not count a suspend, and deadlines do.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Scheduler {
    schedule: Mutex<Schedule>,
    quota: Quota,
    permits: Mutex<HashMap<Ticket, Permit>>,
    /// Changes with the schedule.
    changes: watch::Sender<()>,
    /// The tickets of an engine that has no store.
    unstored_tickets: AtomicI64,
    blocked: Mutex<HashSet<MarkId>>,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self {
            schedule: Mutex::default(),
            quota: Quota::new(4096, "deferred reaps"),
            permits: Mutex::default(),
            changes: watch::Sender::default(),
            unstored_tickets: AtomicI64::default(),
            blocked: Mutex::default(),
        }
    }
}

impl Scheduler {
    fn change(&self, change: impl FnOnce(&mut Schedule)) {
        change(&mut locked(&self.schedule));
        self.changes.send_replace(());
    }

    pub fn reconsider(&self) {
        locked(&self.blocked).clear();
        self.change(Schedule::forget_candidates);
    }
}

/// The answer to a reap that may go on after it.
pub enum Deferral {
    /// With the pids of the first round of TERM, if that has gone out.
    Pending(Vec<u32>),
    Finished(Box<Verdict>),
}

impl Engine {
    pub fn deferred_reaps(&self) -> Vec<Arc<DeferredReap>> {
        let schedule = locked(&self.scheduler.schedule);
        schedule.deferred().cloned().collect()
    }

    /// `reap` is what is stored of `task`. If it awaits nothing, it starts at once.
    pub async fn defer(
        self: &Arc<Self>,
        task: Task,
        reap: DeferredReap,
    ) -> Result<Deferral, Refusal> {
        let is_due = reap.awaited.is_empty() && reap.not_before <= source::now();
        let ticket = self.remember(reap, is_due).await?;
        if !is_due {
            return Ok(Deferral::Pending(Vec::new()));
        }
        let mut started = match self.start(&task) {
            Ok(started) => started,
            Err(refusal) => {
                self.forget(ticket).await;
                return Err(refusal);
            }
        };
        let (engine, running) = (self.clone(), started.clone());
        tokio::spawn(async move {
            let _ = engine.see_through(task, running).await;
            engine.forget(ticket).await;
        });
        let answer = started.wait(|progress| match &progress.terminated {
            Some(pids) => Some(Deferral::Pending(pids.clone())),
            None => progress
                .verdict
                .clone()
                .map(Box::new)
                .map(Deferral::Finished),
        });
        answer.await
    }

    /// Schedules the reaps of what this one left only for a while. The verdict says if that failed.
    pub(super) async fn follow_up(&self, request: &ReapRequest, finished: Finished) -> Verdict {
        let (now, mut verdict) = (source::now(), finished.verdict.clone());
        let is_for_a_limit = matches!(request.trigger, Trigger::MaxMemory | Trigger::MaxProcesses);
        if is_for_a_limit && request.options.unattended {
            // The job goes on, and only another sample can show that more has to be stopped.
            return verdict;
        }
        if let Err(error) = self
            .remember_all(request, DeferredReap::at_expiry(request, &finished, now))
            .await
        {
            verdict.add_remark(format_args!(
                "nothing will reap the kept processes when their keep runs out: {error}"
            ));
        }
        if request.options.unattended && finished.is_any_in_use {
            let later = DeferredReap::after_use(request, finished.held_up, now);
            if let Err(error) = self.remember_all(request, vec![later]).await {
                verdict.add_remark(format_args!(
                    "nothing will reap the processes in use when that use ends: {error}"
                ));
            }
        }
        if let (Trigger::MaxAge, Some(mark)) = (request.trigger, request.selector.mark()) {
            let tracking = self.tracking.lock().await;
            let mut blocked = locked(&self.scheduler.blocked);
            blocked.retain(|&other| {
                other != mark && tracking.index.job(other).is_some_and(Job::is_live)
            });
            blocked.extend(finished.was_blocked.then_some(mark));
        }
        verdict
    }

    /// The jobs that are past their `max-age`, and that a reap had to leave.
    pub fn blocked_jobs(&self, index: &Index) -> Vec<MarkId> {
        let blocked = locked(&self.scheduler.blocked);
        let has_leftovers = |&mark: &MarkId| oldest_unkept(index, mark, source::now()).is_some();
        blocked.iter().copied().filter(has_leftovers).collect()
    }

    async fn remember_all(
        &self,
        after: &ReapRequest,
        reaps: Vec<DeferredReap>,
    ) -> Result<(), Refusal> {
        for reap in reaps {
            let is_awaited = matches!(
                after.trigger,
                Trigger::Request | Trigger::MaxMemory | Trigger::MaxProcesses
            );
            if self.store.is_none() && is_awaited {
                return Err(anyhow!("that takes a daemon").into());
            }
            self.remember(reap, false).await?;
        }
        Ok(())
    }

    async fn remember(&self, reap: DeferredReap, is_running: bool) -> Result<Ticket, Refusal> {
        let scheduler = &self.scheduler;
        let merge = || locked(&scheduler.schedule).merge(&reap, platform::is_gone);
        if let Some((ticket, merged)) = (!is_running).then(merge).flatten() {
            if let Some(store) = &self.store {
                store.update_pending(ticket, record::write(&merged)).await?;
            }
            return Ok(ticket);
        }
        let permit = scheduler.quota.take(reap.options.rights.uid, 1)?;
        let ticket = match &self.store {
            Some(store) => store.add_pending(record::write(&reap)).await?,
            None => scheduler.unstored_tickets.fetch_add(1, Ordering::Relaxed),
        };
        locked(&scheduler.permits).insert(ticket, permit);
        scheduler.change(|schedule| schedule.insert(ticket, reap, is_running));
        Ok(ticket)
    }

    async fn forget(self: &Arc<Self>, ticket: Ticket) {
        if let Some(store) = self.store.clone()
            && store.remove_pending(ticket).await.is_err()
        {
            // For as long as it is stored, the next daemon would run it once more.
            tokio::spawn(async move {
                while store.remove_pending(ticket).await.is_err() {
                    tokio::time::sleep(RETRY).await;
                }
            });
        }
        locked(&self.scheduler.permits).remove(&ticket);
        self.scheduler.change(|schedule| schedule.remove(ticket));
    }

    /// Takes up the reaps that an earlier daemon acknowledged.
    pub async fn restore_deferred(self: &Arc<Self>) {
        let Some(store) = &self.store else { return };
        // The store reports its own failures.
        for row in store.pending().await.unwrap_or_default() {
            match record::read(&row.record) {
                Ok(reap) if row.of_this_boot => {
                    let permit = self.scheduler.quota.take(reap.options.rights.uid, 1);
                    locked(&self.scheduler.permits).extend(permit.map(|permit| (row.id, permit)));
                    (self.scheduler).change(|schedule| schedule.insert(row.id, reap, false));
                }
                Ok(reap) => self.abandon(row.id, &reap, Doubt::Rebooted).await,
                Err(error) => store.report(&format!(
                    "the pending reap {} cannot be read, and will not run: {error}",
                    row.id
                )),
            }
        }
    }

    /// No acknowledged reap is dropped in silence.
    async fn abandon(self: &Arc<Self>, ticket: Ticket, reap: &DeferredReap, doubt: Doubt) {
        // Nothing is looked for, so any selector does.
        let (target, now) = (reap.target.clone(), source::now());
        let request = reap.request(target, Selector::Chosen(now), now);
        self.record(&request, Verdict::unknown(doubt), false).await;
        self.forget(ticket).await;
    }

    /// Returns once no deferred reap is left.
    pub async fn deferred_finished(&self) {
        let mut changes = self.scheduler.changes.subscribe();
        let _ = changes
            .wait_for(|()| self.deferred_reaps().is_empty())
            .await;
    }

    /// Runs for as long as the engine does.
    pub async fn run_schedule(self: Arc<Self>) {
        let mut changes = self.scheduler.changes.subscribe();
        let mut exits = self.tracking.lock().await.watch();
        loop {
            let mut host = self.host(&self.tracking, None);
            let markers = host.tracking().await.markers().clone();
            changes.mark_unchanged();
            exits.mark_unchanged();
            let (config, schedule) = (self.config(), &self.scheduler.schedule);
            let agenda = host
                .ask(|view, evidence| locked(schedule).poll(&config, &markers, view, evidence))
                .await;
            drop(host);
            for due in agenda.due {
                tokio::spawn(self.clone().run_due(due));
            }
            let wait = (agenda.wake_at).map(|time| time.since(source::now()).min(LONGEST_WAIT));
            tokio::select! {
                _ = changes.changed() => {}
                _ = exits.changed(), if agenda.follows_changes => {}
                () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {}
            }
            tokio::time::sleep(REST).await;
        }
    }

    async fn run_due(self: Arc<Self>, due: Due) {
        let tried = match &due {
            Due::Deferred(_, reap) => self.try_deferred(reap).await,
            Due::Automatic(mark, candidate) => self.try_automatic(*mark, candidate).await,
        };
        let postpone = |time| (self.scheduler).change(|schedule| schedule.postpone(&due, time));
        match (tried, &due) {
            (Ok(Readiness::NotBefore(time) | Readiness::InPart(time)), _) => postpone(time),
            (Err(Refusal::Limit(..)), _) => postpone(source::now() + RETRY),
            (Ok(_), Due::Deferred(ticket, _)) => self.forget(*ticket).await,
            (Ok(_), Due::Automatic(..)) => {}
            (Err(error), Due::Deferred(ticket, reap)) => {
                self.abandon(*ticket, reap, Doubt::source(error)).await;
            }
            (Err(error), Due::Automatic(..)) => {
                tracing::error!("an automatic reap failed: {error}")
            }
        }
    }

    async fn try_deferred(self: &Arc<Self>, reap: &DeferredReap) -> Result<Readiness, Refusal> {
        let asked_at = source::now();
        let (guard, target, selector) = match &reap.target {
            Target::Job(job) => {
                let (guard, mut mark) = self.index_for(&job.name, &job.value, job.uid).await?;
                if reap.any_user {
                    let own = (mark, reap.options.rights.sandbox);
                    mark = whose_job(&guard.index, own, |_| true).map_err(Refusal::Ambiguous)?;
                }
                let (uid, job) = (mark.uid, job.clone());
                (
                    guard,
                    Target::Job(JobKey { uid, ..job }),
                    Selector::Job(mark),
                )
            }
            &Target::Subtree(root) => {
                let guard = self.tracking.current(None).await;
                // This daemon may know the root by a coarser id.
                let root = guard.index.get(root).map_or(root, |process| process.id);
                (guard, Target::Subtree(root), Selector::Subtree(root))
            }
            Target::Chosen(chosen) => {
                let guard = self.tracking.current(None).await;
                (guard, reap.target.clone(), Selector::Chosen(chosen.at))
            }
        };
        let tracking = SharedTracking::of(&guard);
        if let (Trigger::Orphaned | Trigger::MaxAge, Some(mark)) = (reap.trigger, selector.mark())
            && policy_of(&self.config(), guard.markers(), &guard.index, mark)
                .is_none_or(|policy| policy.auto_reap != AutoReap::On)
        {
            return Ok(Readiness::Dropped);
        }
        let (mut request, mut survey) =
            (reap.request(target, selector, asked_at), Survey::default());
        let readiness = (self.host_holding(guard, Some(selector)))
            .ask(|view, evidence| reap.confirm((&mut request, &mut survey), view, evidence))
            .await;
        if readiness == Readiness::Now {
            self.reap(Task { tracking, request }).await?;
        }
        Ok(readiness)
    }

    async fn try_automatic(
        self: &Arc<Self>,
        mark: MarkId,
        candidate: &Candidate,
    ) -> Result<Readiness, Refusal> {
        let mut host = self.host(&self.tracking, Some(Selector::Job(mark)));
        let asked_at = source::now();
        host.catch_up(asked_at).await;
        let (guard, config) = (host.tracking().await, self.config());
        let policy = policy_of(&config, guard.markers(), &guard.index, mark);
        let Some((policy, job)) = policy.zip(job_key(guard, mark)) else {
            return Ok(Readiness::Dropped);
        };
        let spare = config.spare_rules_for(Some(&job.name), &[], true, false);
        let spare = spare.map_err(anyhow::Error::msg)?;
        let mut request = candidate.request((job, mark), policy, spare, asked_at);
        request.leftovers = self.recorded_leftovers();
        let mut survey = Survey::default();
        let readiness = host
            .ask(|view, evidence| {
                candidate.confirm((&mut request, &mut survey), policy, view, evidence)
            })
            .await;
        drop(host);
        let tracking = self.tracking.clone();
        let task = Task { tracking, request };
        match policy.auto_reap {
            _ if !matches!(readiness, Readiness::Now | Readiness::InPart(_)) => {}
            AutoReap::On => _ = self.reap(task).await?,
            AutoReap::Report | AutoReap::Off => {
                let plan = self.inspect(task.clone(), Goal::DryRun).await;
                self.record(&task.request, plan, true).await;
            }
        }
        Ok(readiness)
    }
}
