//! `processes.why`: who started a process, and what a reap would do to it.

use std::collections::hash_map::Entry as Slot;
use std::sync::Arc;

use foldhash::HashMap;

use super::describe::{Described, Excerpt};
use super::leaks::{Judged, shown_origin};
use super::quota::Permit;
use super::{Caller, Service};
use crate::engine::job_key;
use crate::index::{Ancestor, Index, OwnerState, Process};
use crate::model::{BootTime, Rights, Selector, Target, Verdict};
use crate::protocol::time::WallClock;
use crate::protocol::{
    AncestorInfo, Basis, Explanation, Explanations, Fate, JobLabel, LeakPlace, Left, Origin, Place,
    ReapParams, Reason, RpcError, WhyParams,
};
use crate::reap::{Goal, ReapRequest};
use crate::source::facts::FRESH;
use tracker_common::{Entry, MarkId, ProcessId};

/// The processes that are explained for one port, and the ancestors of each.
const MAX_EXPLAINED: usize = 16;
const MAX_ANCESTORS: usize = 256;

/// A job, and the dry runs of its reaps.
struct Preview {
    job: JobLabel,
    id: String,
    owner: OwnerState,
    plan: Verdict,
    unattended_plan: Verdict,
}

impl Service {
    pub async fn why(
        &self,
        caller: Caller,
        params: WhyParams,
        turn: Option<Permit>,
    ) -> Result<Explanations, RpcError> {
        let asked_at = crate::source::now();
        let (ids, has_others, cause) = match (params.pid, params.port, &params.file) {
            (Some(pid), None, None) => {
                let tracking = self.tracking.current_for(caller.scope()).await;
                let found = tracking.index.by_pid(pid).map(|process| process.id);
                let gap = tracking
                    .missing_processes(caller.scope())
                    .filter(|_| found.is_none());
                (Vec::from_iter(found), false, gap.map(ToString::to_string))
            }
            (None, Some(_), None) | (None, None, Some(_)) => self.holders(caller, &params).await,
            _ => return Err(RpcError::params("give one of pid, port and file")),
        };
        let mut tracking = self.tracking.lock().await;
        tracking.find_assistants().await;
        let excerpt = Excerpt::of(
            &tracking,
            caller,
            ids.iter().filter_map(|&id| tracking.index.get(id)),
        );
        drop(tracking);
        let sight = self.sight(caller, params.unredacted);
        let mut found = self.describe(&sight, excerpt).await;
        let more = found.drain(MAX_EXPLAINED.min(found.len())..).count();
        self.add_usage(&mut found).await;
        // A dry run waits for young members.
        drop(turn);

        let ids = Vec::from_iter(found.iter().map(|one| one.process.id));
        let (mut origins, mut leaks) = self.origins(caller, &ids).await;
        let (mut processes, mut previews) = (Vec::new(), HashMap::default());
        for Described { process, info, .. } in found {
            let mut jobs: Vec<Fate> = Vec::new();
            for mark in process
                .marks
                .iter()
                .map(|carried| carried.mark)
                .filter(|&mark| caller.owns(mark) || caller.uid() == info.uid)
            {
                if let Slot::Vacant(slot) = previews.entry(mark) {
                    slot.insert(self.preview(caller, mark, asked_at).await?);
                }
                jobs.extend(
                    previews[&mark]
                        .as_ref()
                        .map(|preview| preview.fate(info.pid)),
                );
            }
            for fate in &mut jobs {
                caller.hide_foreign_value(&mut fate.job);
                fate.id.take_if(|_| !caller.speaks_for(fate.job.uid));
            }
            let parent = self
                .tracking
                .lock()
                .await
                .index
                .ancestors(process.id)
                .next();
            let parent = parent.map(|up| up.id).unwrap_or_default();
            processes.push(Explanation {
                place: Place::of(info.cgroup.as_deref()),
                basis: if process.has(Entry::SCANNED) {
                    Basis::Scan
                } else {
                    Basis::Lineage
                },
                ancestors: self.line_from(caller, parent, params.unredacted).await,
                jobs,
                origin: origins.remove(&process.id),
                leak: leaks.remove(&process.id),
                left: self.left_by_name(caller, process.id, asked_at).await?,
                process: info,
                ended: None,
            });
        }
        if let Some(pid) = params.pid.filter(|_| processes.is_empty()) {
            // It may have ended since we looked.
            drop(self.tracking.current_for(caller.scope()).await);
            processes = self.explain_ended(caller, pid, params.unredacted).await;
        }
        Ok(Explanations {
            processes,
            more,
            withheld: has_others,
            cause,
        })
    }

    /// Oldest first, whether the caller's own network shows that there is another, and why there
    /// may be more.
    async fn holders(
        &self,
        caller: Caller,
        params: &WhyParams,
    ) -> (Vec<ProcessId>, bool, Option<String>) {
        let (mut processes, cause) = self.all_for(caller).await;
        processes.retain(|process| process.id.pid != caller.pid);
        processes.sort_unstable_by_key(|process| process.id);
        let (holders, port) = (&self.facts.holders, params.port.unwrap_or_default());
        let found = match &params.file {
            Some(file) => holders.of_file(&processes, file.id()).await,
            None => holders.of_port_anywhere(&processes, port).await,
        };
        let tracking = self.tracking.lock().await;
        let mut visible = found.holders;
        visible.retain(|one| self.visible(caller, &tracking.index, one.id.pid).is_some());
        drop(tracking);
        let has_others =
            params.port.is_some() && holders.of_port(&visible, port, caller.pid).await.has_others;
        let cause = found.fault.map(|error| error.to_string()).or(cause);
        (
            visible.iter().map(|one| one.id).collect(),
            has_others,
            cause,
        )
    }

    /// The origins of the processes, and the leaks that they are in.
    async fn origins(
        &self,
        caller: Caller,
        ids: &[ProcessId],
    ) -> (HashMap<ProcessId, Origin>, HashMap<ProcessId, LeakPlace>) {
        let tracking = self.tracking.lock().await;
        let mut found = self.find_leaks(caller, tracking, ids.into()).await;
        (found.leaks).retain(|leak| leak.members.iter().any(|one| ids.contains(&one.id)));
        let (mut places, clock) = (HashMap::default(), WallClock::now());
        for Judged { leak, wanted, .. } in self.judge_leaks(caller, found.leaks).await {
            for id in leak
                .members
                .iter()
                .map(|one| one.id)
                .filter(|id| ids.contains(id))
            {
                found.origins.insert(id, leak.origin);
                let (pid, state, since) =
                    (leak.first.pid, leak.state, clock.format(leak.since.nanos()));
                places.extend(
                    wanted
                        .is_none()
                        .then_some((id, LeakPlace { pid, state, since })),
                );
            }
        }
        let tracking = self.tracking.lock().await;
        let shown =
            |id: &ProcessId| Some((*id, shown_origin(&tracking, caller, found.origins.get(id)?)));
        (ids.iter().filter_map(shown).collect(), places)
    }

    /// Why a reap of its own subtree would leave the process.
    async fn left_by_name(
        &self,
        caller: Caller,
        id: ProcessId,
        asked_at: BootTime,
    ) -> Result<Option<Left>, RpcError> {
        let options = self.options(caller.rights, None, &ReapParams::default())?;
        // Its descendants cannot change that, and may be the whole host.
        let request = ReapRequest::new(
            Target::Subtree(id),
            Selector::Process(id),
            options,
            asked_at,
        );
        let task = self
            .task_for(caller, self.tracking.lock().await, request)
            .await?;
        let plan = self.engine.inspect(task, Goal::DryRun).await;
        Ok(plan
            .left()
            .find(|left| left.reason != Reason::Running)
            .cloned())
    }

    /// The process and its ancestors, as far as the index has them.
    pub(super) async fn line_from(
        &self,
        caller: Caller,
        id: ProcessId,
        unredacted: bool,
    ) -> Vec<AncestorInfo> {
        let tracking = self.tracking.lock().await;
        let index = &tracking.index;
        let shown = |up: Ancestor| Some((up, caller.pid_of(up.id, index.nesting(up.id)?)?));
        let exited = index.exited(id);
        let line = std::iter::once(Ancestor { id, exited }).chain(index.ancestors(id));
        let line = line.take(MAX_ANCESTORS).filter_map(shown);
        let (line, pids): (Vec<Ancestor>, Vec<u32>) = line.unzip();
        let live = line
            .iter()
            .filter_map(|ancestor| tracking.index.get(ancestor.id));
        let live: Vec<Process> = live
            .filter(|process| caller.may_see(process))
            .cloned()
            .collect();
        let past = line.iter().filter(|ancestor| ancestor.exited.is_some());
        let mut past: HashMap<ProcessId, _> = past
            .filter_map(|ancestor| {
                Some((ancestor.id, past_label(&tracking.index, caller, ancestor)?))
            })
            .collect();
        drop(tracking);
        let facts = self.facts.of(&live, FRESH).await;
        let visible = live.iter().zip(facts).filter(|(process, fact)| {
            caller.sees(
                process,
                fact.as_ref().map_or(process.uid, |fact| fact.details.uid),
            )
        });
        let sight = self.sight(caller, unredacted);
        let mut labels: HashMap<ProcessId, _> = visible
            .map(|(process, fact)| (process.id, sight.label(process, fact.as_deref())))
            .collect();
        let clock = WallClock::now();
        (line.into_iter().zip(pids))
            .map(|(Ancestor { id, exited }, pid)| AncestorInfo {
                pid,
                started: clock.format(id.start),
                exited: exited.is_some(),
                label: labels.remove(&id).or(past.remove(&id)),
            })
            .collect()
    }

    /// The reap that root, or else the job's own user, would get by asking from where the caller is.
    /// `None` if the mark's marker is no longer configured.
    async fn preview(
        &self,
        caller: Caller,
        mark: MarkId,
        asked_at: BootTime,
    ) -> Result<Option<Preview>, RpcError> {
        let tracking = self.tracking.lock().await;
        let sandbox = caller.rights.sandbox;
        let (Some(job), Some(state)) = (
            job_key(&tracking, mark),
            tracking.index.job_from(sandbox, mark),
        ) else {
            return Ok(None);
        };
        let (label, id, owner) = (JobLabel::from(&job), job.id(), state.owner_state());
        let rights = match caller.owns(mark) {
            true => caller.rights,
            false => Rights {
                sandbox,
                ..Rights::of_user(mark.uid)
            },
        };
        let options = |unattended| {
            let params = ReapParams {
                unattended,
                ..ReapParams::default()
            };
            self.options(rights, Some(&job.name), &params)
        };
        let (options, unattended) = (options(false)?, options(true)?);
        let request = ReapRequest::new(Target::Job(job), Selector::Job(mark), options, asked_at);
        let task = self.task_for(caller, tracking, request).await?;
        let mut sweep = task.clone();
        sweep.request.options = unattended;
        Ok(Some(Preview {
            job: label,
            id,
            owner,
            plan: self.engine.inspect(task, Goal::DryRun).await,
            unattended_plan: self.engine.inspect(sweep, Goal::DryRun).await,
        }))
    }
}

/// What an exited ancestor ran.
fn past_label(index: &Index, caller: Caller, ancestor: &Ancestor) -> Option<Arc<str>> {
    let exited = ancestor
        .exited
        .filter(|it| it.uid.is_some_and(|uid| caller.speaks_for(uid)))?;
    let name = || (!exited.comm.is_empty()).then(|| exited.comm.bracketed().into());
    (caller.launched(index.launch(ancestor.id).map(AsRef::as_ref))).or_else(name)
}

impl Preview {
    fn fate(&self, pid: u32) -> Fate {
        let left = self.plan.left().find(|left| left.pid == pid);
        let stopped = left.map(|left| left.reason == Reason::Running);
        let unattended = self.unattended_plan.left().find(|left| left.pid == pid);
        Fate {
            job: self.job.clone(),
            id: Some(self.id.clone()),
            owner: self.owner,
            stopped,
            reason: left
                .map(|left| left.reason)
                .filter(|&reason| reason != Reason::Running),
            why: left.and_then(|left| left.why.clone()),
            left_unattended: (unattended.filter(|_| stopped == Some(true)))
                .and_then(|left| left.why.clone()),
        }
    }
}
