//! `jobs.sweep`: reaps the orphaned jobs.

use futures_util::{StreamExt, stream};

use super::quota::Permit;
use super::{Caller, Service};
use crate::engine::{Task, job_key};
use crate::index::{OwnerState, Process};
use crate::model::{Doubt, Selector, Target, Trigger};
use crate::protocol::{JobLabel, ReapParams, RpcError, Sweep, SweepParams, SweptJob};
use crate::reap::{Options, ReapCondition, ReapRequest};
use crate::source;

/// The jobs that are reaped at once.
const WIDTH: usize = 256;

impl Service {
    pub async fn sweep(
        &self,
        caller: Caller,
        params: SweepParams,
        turn: Option<Permit>,
    ) -> Result<Sweep, RpcError> {
        caller.check_uid(params.uid)?;
        let named = params.marker_name.as_deref();
        let reap = ReapParams {
            grace_ms: params.grace_ms,
            include_kept: params.include_kept,
            force: params.force,
            unattended: true,
            spare: params.spare.clone(),
            ..ReapParams::default()
        };
        self.options(caller.rights, None, &reap)?;
        if let Some(name) = named.filter(|name| self.config().marker(name).is_none()) {
            return Err(RpcError::params(format!(
                "{name} is not a configured marker, so the owners of its jobs are not known"
            )));
        }
        let tracking = self.tracking.current_with_assistants(None).await;
        if let Some(cause) = tracking.gap(caller.scope()) {
            return Ok(Sweep::new(Vec::new(), Vec::new(), Some(cause.clone())));
        }
        let now = source::now();
        let (mut requests, mut skipped) = (Vec::new(), Vec::new());
        for (mark, state) in (caller.jobs(&tracking.index))
            .filter(|(mark, _)| params.uid.is_none_or(|uid| uid == mark.uid))
        {
            let counts =
                |one: &&Process| params.include_kept || !Selector::Job(mark).keeps(one, now);
            let oldest = state.members().find(counts).map(|oldest| oldest.id);
            let (Some(oldest), Some(job)) = (oldest, job_key(&tracking, mark)) else {
                continue;
            };
            let age_ms = now.nanos().saturating_sub(oldest.start) / 1_000_000;
            let orphaned_ms = now.since(state.job.disowned_at.unwrap_or(now)).as_millis() as u64;
            let label = JobLabel::from(&job);
            let chosen = named.is_none_or(|name| name == job.name);
            let was_shown = params
                .only
                .as_ref()
                .is_none_or(|only| only.contains(&label));
            match state.owner_state() {
                _ if !chosen || age_ms < params.older_than_ms => {}
                OwnerState::Alive | OwnerState::None => {}
                OwnerState::Unknown if state.job.doubts.ownerless != 0 => {}
                OwnerState::Unknown => skipped.push(label),
                OwnerState::Exited if orphaned_ms < params.older_than_ms => {}
                OwnerState::Exited if !was_shown || !state.is_abandoned(now) => {}
                OwnerState::Exited => {
                    let options = Options {
                        condition: ReapCondition::WhileOrphaned,
                        ..self.options(caller.rights, Some(&job.name), &reap)?
                    };
                    let ages = (job.id(), age_ms, orphaned_ms);
                    let mut request =
                        ReapRequest::new(Target::Job(job), Selector::Job(mark), options, now);
                    request.trigger = Trigger::Sweep;
                    request.asked_by = caller.remembered(&tracking.index);
                    requests.push((label, ages, request));
                }
            }
        }
        let protection = &self.protection_for(caller, tracking).await?;
        drop(turn);
        requests.sort_by_key(|&(_, (_, age_ms, _), _)| std::cmp::Reverse(age_ms));
        let (dry_run, describes) = (params.dry_run, params.dry_run && params.describe);
        let reaps = stream::iter(requests).map(
            |(job, (id, age_ms, orphaned_ms), mut request)| async move {
                request.protection = protection.clone();
                let tracking = self.tracking.clone();
                let mut result = self
                    .carry_out(Task { tracking, request }, dry_run)
                    .await?
                    .into();
                if describes {
                    self.add_processes(caller, &self.tracking, &mut result)
                        .await;
                }
                Ok(SweptJob {
                    job,
                    id,
                    age_ms,
                    orphaned_ms,
                    result: caller.verdict(result)?,
                })
            },
        );
        let jobs: Vec<Result<SweptJob, RpcError>> = reaps.buffered(WIDTH).collect().await;
        let jobs = jobs.into_iter().collect::<Result<Vec<_>, _>>()?;
        let unjudged = (!skipped.is_empty()).then_some(Doubt::UnknownOwners(skipped.len()));
        Ok(Sweep::new(jobs, skipped, self.doubt.clone().or(unjudged)))
    }
}
