//! From a selection to a task for the engine.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tracker_common::{Entry, NANOS_PER_TICK, ProcessId};

use super::caller::no_such_process;
use super::selection::NamedJob;
use super::{Caller, Service};
use crate::engine::{Host, Task};
use crate::index::{Index, Process};
use crate::model::{Basis, BootTime, Chosen, JobKey, Left, Reason, Selector, Target};
use crate::protocol::{ReapParams, RpcError, Selection, ShownPlan, Verdict};
use crate::reap::{Options, Protection, ReapRequest, Spawns, Upward};
use crate::source::{self, SharedTracking, TrackingGuard};

/// A scan tells two processes with one pid apart only once the tick of their birth is over.
const TICK: Duration = Duration::from_nanos(NANOS_PER_TICK);

const WHOLE_HOST: &str =
    "what is under pid 1 or a kernel thread is the whole host or container, which is never reaped";

pub struct Aim {
    pub task: Task,
    pub bounds: Bounds,
}

/// What a search knows, and the reap of what it found does not.
#[derive(Default)]
pub struct Bounds {
    /// They are selected, although the reap is not about them.
    out_of_reach: Vec<Left>,
    outside: usize,
    /// The job or subtree that was searched has not been followed throughout.
    is_scanned: bool,
    is_job_unseen: bool,
    /// The search found something, so `clean` needs another.
    pub has_found_any: bool,
}

impl Bounds {
    pub fn apply(&self, verdict: &mut Verdict) {
        verdict.add_survivors(self.out_of_reach.clone());
        if self.outside > 0 {
            verdict.outside = self.outside;
            verdict.add_survivors(vec![Left::outside(self.outside)]);
        }
        if self.is_scanned {
            verdict.basis = Basis::Scan;
        }
        if self.is_job_unseen {
            verdict.note_unseen(None);
        }
    }
}

impl Service {
    /// `options` gives those of a reap of this marker.
    pub async fn aim(
        &self,
        caller: Caller,
        params: &ReapParams,
        options: impl Fn(Option<&str>) -> Result<Options, RpcError>,
    ) -> Result<Aim, RpcError> {
        let selection = params.selection();
        let is_a_whole_tree = selection
            == Selection {
                under: params.under,
                ..Selection::default()
            };
        if selection.is_empty() {
            return Err(RpcError::params(
                "give marker, job, under, cgroup, container, dir, port or file",
            ));
        } else if params.when_orphaned && !selection.is_a_whole_job() {
            return Err(RpcError::params(
                "when_orphaned goes with marker or job alone",
            ));
        } else if params.under.is_some_and(|pid| caller.is_init(pid))
            && !selection.names_a_job()
            && !selection.names_a_place()
        {
            return Err(RpcError::params(WHOLE_HOST));
        } else if params.under_start.is_some() && !is_a_whole_tree {
            return Err(RpcError::params("under_start goes with under alone"));
        }
        let job = self.named_job(caller, &selection).await?;
        let options = options(job.as_ref().map(|job| &*job.name))?;
        let task = match (job, params.under) {
            (Some(job), _) if selection.is_a_whole_job() => {
                self.task_for_job(caller, &job, options).await?
            }
            (_, Some(pid)) if is_a_whole_tree => {
                let start = params.under_start.as_deref();
                self.task_for_tree(caller, pid, start, options).await?
            }
            _ => return self.aim_at_chosen(caller, params, options).await,
        };
        let bounds = Bounds::default();
        Ok(Aim { task, bounds })
    }

    async fn aim_at_chosen(
        &self,
        caller: Caller,
        params: &ReapParams,
        options: Options,
    ) -> Result<Aim, RpcError> {
        let selection = params.selection();
        let (mut tracking, mut selected) = self.select(caller, &selection).await?;
        let is_provisional =
            |one: &&Process| one.id.pid != caller.pid && one.has_provisional_id(selected.at);
        if selected
            .processes(&tracking.index)
            .iter()
            .any(is_provisional)
        {
            drop(tracking);
            tokio::time::sleep(TICK).await;
            (tracking, selected) = self.select(caller, &selection).await?;
        }
        if let Some(pid) = params.under.filter(|_| selected.root.is_none()) {
            return Err(no_such_process(pid));
        }
        let (index, at) = (&tracking.index, selected.at);
        let is_whole_cgroup = selection.is_a_whole_cgroup();
        // As from `--cgroup /$UNIT` with an empty variable.
        if is_whole_cgroup && selected.cgroup.as_deref() == Some("/") {
            return Err(RpcError::params(
                "the root cgroup is the whole host, which is never reaped",
            ));
        }
        let plan = params.plan.as_ref();
        let mut was_shown =
            (plan.map(|plan| shown_by(plan, index, is_whole_cgroup))).transpose()?;
        let is_fair = |one: &&Process| {
            // A kept one is left in any case, and the reap has to know of it for what it needs.
            let is_allowed = was_shown.as_mut().is_none_or(|shown| shown(one.id))
                || (one.is_kept_at_all(at.nanos()) && !options.include_kept);
            is_allowed && !one.has_provisional_id(at)
        };
        let others = selected.processes(index).into_iter();
        let others = others.filter(|one| one.id.pid != caller.pid && caller.rights.reaches(one));
        let (chosen, unshown): (Vec<_>, Vec<_>) = others.partition(is_fair);
        drop(was_shown);
        let unshown = (unshown.iter()).map(|one| Left::new(one.id.pid, Reason::Running));
        let (view, mark) = (tracking.view(), selected.mark);
        let mut searched =
            (mark.map(Selector::Job).into_iter()).chain(selected.root.map(Selector::Subtree));
        let bounds = Bounds {
            out_of_reach: unshown
                .chain(selected.withheld.then(|| Left::withheld(caller.rights)))
                .collect(),
            outside: selected.outside,
            is_scanned: searched.any(|selector| view.basis(selector) == Basis::Scan),
            has_found_any: selected.found.as_ref().is_some_and(|ids| !ids.is_empty()),
            is_job_unseen: mark.is_some_and(|mark| index.job(mark).is_none()),
        };
        let target = Target::Chosen(Arc::new(Chosen {
            label: selection.to_string(),
            at,
            ids: chosen.iter().map(|process| process.id).collect(),
            cgroup: selected.cgroup,
            is_whole_cgroup,
        }));
        let mut request = ReapRequest::new(target, Selector::Chosen(at), options, at);
        request.doubts.extend(selected.doubt);
        (request.doubts).extend(
            mark.into_iter()
                .flat_map(|mark| view.doubts_about(Some(mark))),
        );
        let task = self.task_for(caller, tracking, request).await?;
        Ok(Aim { task, bounds })
    }

    pub async fn protection_for(
        &self,
        caller: Caller,
        tracking: TrackingGuard,
    ) -> Result<Protection, RpcError> {
        let Some(id) = caller.process(&tracking.index).map(|process| process.id) else {
            return match tracking.may_have_missed(caller.pid) {
                true => Ok(Protection::unknown("the caller cannot be read".into())),
                false => Err(RpcError::params(
                    "the process that connected has exited, so its ancestors cannot be protected: connect again",
                )),
            };
        };
        let mut host = self.engine.host_holding(tracking, None);
        let protection = host.ask(|view, evidence| Protection::of_caller(view.index, id, evidence));
        let mut protection = protection.await;
        // A caller that came in from outside does not descend from it.
        protection.add(Protection::of(
            caller.rights.sandbox.map(|sandbox| sandbox.init),
        ));
        Ok(protection)
    }

    /// Adds to `request` whom the caller protects, and what this service doubts.
    pub async fn task_for(
        &self,
        caller: Caller,
        guard: TrackingGuard,
        mut request: ReapRequest,
    ) -> Result<Task, RpcError> {
        let tracking = SharedTracking::of(&guard);
        request.asked_by = caller.remembered(&guard.index);
        request.protection = self.protection_for(caller, guard).await?;
        request.doubts.extend(self.doubt.clone());
        Ok(Task { tracking, request })
    }

    /// For the job that the caller means, once its spawns have got through their execs.
    pub async fn task_for_job(
        &self,
        caller: Caller,
        job: &NamedJob,
        options: Options,
    ) -> Result<Task, RpcError> {
        let (name, value, uid, asked_at) = (&job.name, &job.value[..], job.uid, source::now());
        let found = (self.engine).index_for(name, value, uid.unwrap_or(caller.uid()));
        let (mut tracking, own) = found.await?;
        let mut spawning = None;
        if let Some(process) = caller.process(&tracking.index) {
            let mut spawns = Spawns::of(process.id, source::now());
            let mut host = (self.engine).host_holding(tracking, Some(Selector::Job(own)));
            spawning = host.ask(|view, evidence| spawns.step(view, evidence)).await;
            tracking = host.into_guard().await;
        }
        let mark = caller.resolve_mark(&tracking.index, own, uid)?;
        let target = Target::Job(JobKey {
            name: name.to_string(),
            value: value.into(),
            uid: mark.uid,
        });
        let mut request = ReapRequest::new(target, Selector::Job(mark), options, asked_at);
        request.doubts.extend(spawning);
        self.task_for(caller, tracking, request).await
    }

    async fn task_for_tree(
        &self,
        caller: Caller,
        pid: u32,
        start: Option<&str>,
        options: Options,
    ) -> Result<Task, RpcError> {
        let mut asked_at = source::now();
        let mut tracking = self.tracking.current(None).await;
        if (tracking.index.by_pid(pid)).is_some_and(|root| root.has_provisional_id(asked_at)) {
            drop(tracking);
            tokio::time::sleep(TICK).await;
            asked_at = source::now();
            tracking = self.tracking.current(None).await;
        }
        let root = self.find_root(caller, &tracking, pid);
        let root = root
            .filter(|root| start.is_none_or(|start| start == root.start.to_string()))
            .ok_or_else(|| no_such_process(pid))?;
        let live = tracking.index.get(root);
        if live.is_some_and(|root| root.has(Entry::KERNEL_THREAD)) {
            return Err(RpcError::params(WHOLE_HOST));
        }
        let (target, selector) = (Target::Subtree(root), Selector::Subtree(root));
        let request = ReapRequest::new(target, selector, options, asked_at);
        self.task_for(caller, tracking, request).await
    }
}

/// Tells whether a process was in the plan, or has been started since by one that it would stop.
fn shown_by<'a>(
    plan: &ShownPlan,
    index: &'a Index,
    takes_any_newborn: bool,
) -> Result<impl FnMut(ProcessId) -> bool + use<'a>, RpcError> {
    let at = plan.at.parse().map(BootTime::from_nanos);
    let at = at.map_err(|_| RpcError::params("plan is that of a dry run, as it was given"))?;
    let [stopped, left] = [&plan.pids, &plan.left].map(|pids| HashSet::from_iter(pids.clone()));
    let mut there_then = Upward::new(index, move |id| {
        (BootTime::of_birth(id) <= at).then_some(id)
    });
    Ok(move |id| {
        (takes_any_newborn && BootTime::of_birth(id) > at)
            || (there_then.nearest(id)).is_some_and(|found| {
                stopped.contains(&found.pid) || (found == id && left.contains(&id.pid))
            })
    })
}
