//! The params of `jobs.reap` that make it go on after its answer.

use std::time::Duration;

use tracker_common::{MarkId, ProcessId};

use super::caller::no_such_process;
use super::{Caller, Service};
use crate::engine::{Deferral, Host, Task};
use crate::index::{Index, OwnerState};
use crate::model::{self, Doubt, Reading, Rights, Target, Trigger};
use crate::protocol::translate::{MAX_PID, as_clients_pid};
use crate::protocol::{PendingReap, ReapParams, RpcError, Verdict};
use crate::reap::schedule::DeferredReap;
use crate::reap::{Goal, ReapCondition, SessionHost, Survey, session_host};
use crate::source::{self, Tracking};

/// The owners that one reap names. It also waits for any that the index knows of.
const MAX_AWAITED: usize = 64;
/// How long a server that has ended a session gets to show that the session goes on.
const WITNESS_TIME: Duration = Duration::from_secs(8);

impl Service {
    pub fn pending_reaps(&self, caller: Caller, index: &Index) -> Vec<PendingReap> {
        let is_visible = |rights: Rights| {
            let init = rights.sandbox.and_then(|sandbox| index.get(sandbox.init));
            let is_inside =
                caller.rights.sandbox.is_none() || init.is_some_and(|it| caller.rights.reaches(it));
            is_inside && caller.speaks_for(rights.uid)
        };
        let reaps = self.engine.deferred_reaps().into_iter();
        let visible = reaps.filter(|reap| is_visible(reap.options.rights));
        visible.map(|reap| PendingReap::from(&*reap)).collect()
    }

    pub(super) async fn defer(
        &self,
        caller: Caller,
        mut task: Task,
        params: &ReapParams,
    ) -> Result<Verdict, RpcError> {
        let request = &mut task.request;
        let (selector, mark) = (request.selector, request.selector.mark());
        let mut host = self.engine.host(&task.tracking, Some(selector));
        // The caller's pipeline is protected as it is now.
        host.catch_up(request.asked_at).await;
        if let Some(doubt) = host
            .ask(|view, evidence| Survey::protect_pipeline(request, view, evidence))
            .await
        {
            return Ok(model::Verdict::unknown(doubt).into());
        }

        let tracking = host.tracking().await;
        let basis = tracking.view().basis(selector);
        let mut awaited = Vec::from_iter(match params.when_exits {
            Some(pid) => self.process_to_await(caller, tracking, pid)?,
            None => None,
        });
        let has_exited = params.when_exits.filter(|_| awaited.is_empty());
        let mut witness = None;
        request.trigger = match params.when_exits {
            Some(_) => Trigger::WhenExits,
            None => Trigger::Detach,
        };
        // Root may ask before the job has begun, and so before it is known whose it is.
        let is_unborn = |mark: MarkId| {
            let job = tracking.index.job(mark);
            job.is_none_or(|job| mark.uid != caller.uid() && !job.is_live())
        };
        let mut any_user = caller.is_root() && params.uid.is_none() && mark.is_some_and(is_unborn);
        if params.when_orphaned {
            let Some(job) =
                mark.and_then(|mark| tracking.index.job_from(caller.rights.sandbox, mark))
            else {
                // No process has ever carried the mark, as far as anybody knows.
                drop(host);
                return Ok(self.engine.inspect(task, Goal::DryRun).await.into());
            };
            awaited.extend(job.live_owners().take(MAX_AWAITED));
            request.trigger = Trigger::WhenOrphaned;
            request.options.condition = ReapCondition::WhileOrphaned;
            let (state, line) = (job.owner_state(), live_ancestors(tracking, caller));
            if matches!(state, OwnerState::Unknown | OwnerState::None) {
                match (
                    state,
                    host.ask(|_, evidence| session_host(&line, evidence)).await,
                ) {
                    (_, Reading::Known(SessionHost::Server(server))) => witness = Some(server),
                    (OwnerState::None, Reading::Known(_) | Reading::Absent) => {}
                    // The assistant that runs a hook for a job is certainly one of its owners.
                    (_, Reading::Known(SessionHost::Assistant(id))) => awaited.push(id),
                    _ => return Ok(model::Verdict::unknown(Doubt::UnknownOwner).into()),
                }
                any_user = false;
                if state == OwnerState::None || witness.is_some() {
                    request.last_launch = Some(source::now());
                }
            }
        }
        drop(host);

        let mut reap = DeferredReap::new(request, awaited);
        if let (true, Target::Job(job)) = (any_user, &mut reap.target) {
            (job.uid, reap.any_user) = (caller.uid(), true);
        }
        request.asked_at = source::now();
        if witness.is_some() {
            (reap.witness, reap.not_before) = (witness, request.asked_at + WITNESS_TIME);
        }
        let mut verdict = match self.engine.defer(task, reap).await? {
            Deferral::Pending(terminated) => Verdict::pending(basis, terminated),
            Deferral::Finished(verdict) => (*verdict).into(),
        };
        if let Some(pid) = has_exited {
            verdict.add_remark(format!(
                "no process has pid {pid}, so the reap did not wait"
            ));
        }
        Ok(verdict)
    }

    /// Anybody may wait for any process, as with a pidfd. `None` if it has exited already.
    fn process_to_await(
        &self,
        caller: Caller,
        tracking: &Tracking,
        pid: u32,
    ) -> Result<Option<ProcessId>, RpcError> {
        let (index, table) = (&tracking.index, self.facts.table());
        let found = index.by_pid(pid).map(|process| process.id);
        let inner = caller.rights.sandbox.zip(as_clients_pid(pid));
        let is_thread = || match inner {
            Some((sandbox, id)) => {
                let (mut inside, id) = (
                    index.processes().filter(|it| sandbox.holds(it)),
                    (index.depth(sandbox.init), id),
                );
                Ok(inside.any(|process| table.has_thread_numbered(process.id.pid, id)))
            }
            None => table.is_thread(pid).map_err(RpcError::internal),
        };
        let shown = inner.map_or(pid, |(_, pid)| pid);
        if shown == 0 || shown > MAX_PID {
            Err(no_such_process(pid))
        } else if found.is_none() && is_thread()? {
            Err(RpcError::params(format!(
                "{shown} is the id of a thread: give the pid of its process"
            )))
        } else if inner.map_or_else(
            || tracking.may_have_missed(pid),
            |_| tracking.missing_processes(caller.scope()).is_some(),
        ) {
            Err(RpcError::params(format!(
                "pid {pid} cannot be read, so its exit cannot be waited for"
            )))
        } else {
            Ok(found)
        }
    }
}

fn live_ancestors(tracking: &Tracking, caller: Caller) -> Vec<ProcessId> {
    let caller = caller.process(&tracking.index).into_iter();
    let line = caller.flat_map(|process| tracking.index.ancestors(process.id));
    let live = line.filter(|ancestor| ancestor.exited.is_none());
    live.map(|ancestor| ancestor.id).collect()
}
