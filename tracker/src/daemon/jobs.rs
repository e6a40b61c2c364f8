//! `jobs.check` and `jobs.reap`.

use std::time::Duration;

use super::describe::Excerpt;
use super::quota::Permit;
use super::selection::NamedJob;
use super::tasks::Aim;
use super::{Caller, Service};
use crate::engine::Task;
use crate::model::{self, JobKey, Rights, Target};
use crate::protocol::{
    CheckParams, DEFAULT_GRACE, JobName, ReapParams, RpcError, ShownPlan, Verdict,
};
use crate::reap::{Goal, Launcher, Options};
use crate::source::SharedTracking;

/// The processes of one verdict that `describe` adds.
const MAX_DESCRIBED: usize = 4096;
/// Those that `leftovers` describes.
const MAX_LEFTOVERS: usize = 256;
/// The processes of a search that a deferred reap stores.
const MAX_DEFERRED_CHOICE: usize = 1024;
const MAX_SPARE_RULES: usize = 64;
const MAX_RULE_BYTES: usize = 1024;

pub fn grace(millis: Option<u64>) -> Result<Duration, RpcError> {
    within_a_day(
        "a grace",
        millis.map_or(DEFAULT_GRACE, Duration::from_millis),
    )
}

pub fn linger(millis: u64) -> Result<Duration, RpcError> {
    within_a_day("a linger", Duration::from_millis(millis))
}

/// Root can get another user's job without having named them.
fn note_if_anothers(caller: Caller, params: &ReapParams, task: &Task, verdict: &mut Verdict) {
    if let Target::Job(JobKey { uid, .. }) = task.request.target
        && caller.is_root()
        && params.uid.is_none()
        && params.job.is_none()
        && uid != 0
    {
        verdict.add_remark(format!(
            "root has no such job, so this is that of uid {uid}"
        ));
    }
}

/// Those that change what is told of the reap, and not what it stops.
fn take_record_params(Task { request, .. }: &mut Task, params: &ReapParams) {
    request.leftovers = if params.leftovers { MAX_LEFTOVERS } else { 0 };
    request.trigger = params.limit.map_or(request.trigger, Into::into);
}

fn within_a_day(what: &str, wait: Duration) -> Result<Duration, RpcError> {
    match wait > Duration::from_secs(24 * 3600) {
        true => Err(RpcError::params(format!("{what} is at most 24 hours"))),
        false => Ok(wait),
    }
}

impl Service {
    /// With the spare rules of the marker's configuration, and those that the caller names.
    pub fn options(
        &self,
        rights: Rights,
        marker: Option<&str>,
        params: &ReapParams,
    ) -> Result<Options, RpcError> {
        let named = &params.spare;
        if named.len() > MAX_SPARE_RULES || named.iter().any(|name| name.len() > MAX_RULE_BYTES) {
            return Err(RpcError::params(format!(
                "at most {MAX_SPARE_RULES} spare rules of {MAX_RULE_BYTES} bytes each"
            )));
        }
        let unattended = params.unattended || params.when_orphaned;
        let spare = (self.config()).spare_rules_for(marker, named, unattended, params.force);
        Ok(Options {
            rights,
            grace: grace(params.grace_ms)?,
            linger: linger(params.linger_ms)?,
            include_kept: params.include_kept,
            force: params.force,
            unattended,
            spare: spare.map_err(RpcError::params)?,
            ..Options::default()
        })
    }

    pub async fn check(
        &self,
        caller: Caller,
        params: CheckParams,
        turn: Option<Permit>,
    ) -> Result<Verdict, RpcError> {
        if params
            .pgid
            .is_some_and(|pgid| pgid == 0 || pgid > i32::MAX as u32)
        {
            return Err(RpcError::params("pgid is a positive process group id"));
        }
        // A gate that keep cannot pass is not passed by a spare rule, or by being in use, either.
        let reap = ReapParams {
            grace_ms: Some(0),
            include_kept: params.include_kept,
            force: params.force || params.include_kept,
            ..params.selection().into()
        };
        let options = |marker: Option<&str>| {
            self.options(
                caller.rights,
                marker.filter(|_| !params.include_kept),
                &reap,
            )
        };
        let Aim { task, bounds } = self.aim(caller, &reap, options).await?;
        drop(turn);
        let goal = Goal::Check { pgid: params.pgid };
        let mut verdict = Verdict::from(self.engine.inspect(task.clone(), goal).await);
        bounds.apply(&mut verdict);
        if bounds.has_found_any {
            self.confirm_clean(caller, &reap.selection(), &mut verdict)
                .await;
        }
        (verdict.terminated, verdict.killed) = (None, None);
        note_if_anothers(caller, &reap, &task, &mut verdict);
        self.note_if_unseen(caller, &task, &mut verdict).await;
        if params.describe {
            self.add_processes(caller, &task.tracking, &mut verdict)
                .await;
        }
        Ok(verdict)
    }

    pub async fn reap(
        &self,
        caller: Caller,
        params: ReapParams,
        turn: Option<Permit>,
    ) -> Result<Verdict, RpcError> {
        let options = |marker: Option<&str>| self.options(caller.rights, marker, &params);
        let Aim { mut task, bounds } = self.aim(caller, &params, options).await?;
        drop(turn);
        take_record_params(&mut task, &params);
        if params.is_deferred() {
            if matches!(&task.request.target, Target::Chosen(it) if it.ids.len() > MAX_DEFERRED_CHOICE)
            {
                return Err(RpcError::params(format!(
                    "a deferred reap is of a job, a subtree or at most {MAX_DEFERRED_CHOICE} processes"
                )));
            }
            let mut verdict = self.defer(caller, task.clone(), &params).await?;
            note_if_anothers(caller, &params, &task, &mut verdict);
            bounds.apply(&mut verdict);
            return Ok(verdict);
        }
        let verdict = self.carry_out(task.clone(), params.dry_run).await?;
        let mut verdict =
            Verdict::with_leftovers(verdict, |uid| params.leftovers && caller.speaks_for(uid));
        bounds.apply(&mut verdict);
        if bounds.has_found_any {
            self.confirm_clean(caller, &params.selection(), &mut verdict)
                .await;
        }
        note_if_anothers(caller, &params, &task, &mut verdict);
        self.note_if_unseen(caller, &task, &mut verdict).await;
        match &task.request.target {
            _ if !params.dry_run => return Ok(verdict),
            Target::Job(_) => {}
            Target::Subtree(root) => verdict.under_start = Some(root.start.to_string()),
            Target::Chosen(chosen) => {
                let stopped = verdict.survivors.iter().map(|left| left.pid);
                let stopped: foldhash::HashSet<u32> = stopped.collect();
                let all = chosen.ids.iter().map(|id| id.pid);
                let (pids, left) = all.partition(|pid| stopped.contains(pid));
                verdict.plan = Some(ShownPlan {
                    at: chosen.at.nanos().to_string(),
                    pids,
                    left,
                });
            }
        }
        if params.describe {
            self.add_processes(caller, &task.tracking, &mut verdict)
                .await;
        }
        Ok(verdict)
    }

    /// Describes those that a dry run or a gate has found.
    pub async fn add_processes(
        &self,
        caller: Caller,
        shared: &SharedTracking,
        verdict: &mut Verdict,
    ) {
        let tracking = shared.lock().await;
        let left = verdict.left().take(MAX_DESCRIBED);
        let live = left.filter_map(|left| tracking.index.by_pid(left.pid));
        let excerpt = Excerpt::of(&tracking, caller, live);
        drop(tracking);
        let mut described = self.describe(&self.sight(caller, false), excerpt).await;
        self.add_usage(&mut described).await;
        verdict.processes = described.into_iter().map(|one| one.info).collect();
    }

    pub async fn carry_out(&self, task: Task, dry_run: bool) -> Result<model::Verdict, RpcError> {
        Ok(match dry_run {
            true => self.engine.inspect(task, Goal::DryRun).await,
            false => self.engine.reap(task).await?,
        })
    }

    /// The reap of a job by the process that started it, which knows more than a request can say.
    pub async fn reap_own_job(
        &self,
        params: &ReapParams,
        job: &JobName,
        launcher: Launcher,
    ) -> Result<model::Verdict, RpcError> {
        let caller = Caller::this_process();
        let options = self.options(caller.rights, Some(&job.name), params)?;
        let job = NamedJob::new(job, None);
        let mut task = self.task_for_job(caller, &job, options).await?;
        task.request.launcher = launcher;
        take_record_params(&mut task, params);
        self.carry_out(task, params.dry_run).await
    }
}
