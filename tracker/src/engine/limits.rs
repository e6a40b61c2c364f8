//! The limits in policies: finds the jobs that are over one, and stops or reports their largest branch.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::Notify;
use tracker_common::{MarkId, ProcessId};

use super::{Engine, Refusal, Task, job_key, locked, sweep_request};
use crate::config::{ASSISTANT_MARKER, AutoReap};
use crate::model::{JobKey, Verdict};
use crate::reap::Goal;
use crate::reap::schedule::{Runaway, Sizes, policy_of};
use crate::source::Tracking;

/// Between two looks at the jobs' resident sizes: at least, at most, and as a multiple of a look.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const PAUSE_PER_LOOK: u32 = 50;
const PAUSE_PER_JUDGEMENT: u32 = 10;
/// When the history is told again of a branch that is still there.
const REPORT_AGAIN: Duration = Duration::from_secs(3600);
const MAX_REPORTED: usize = 64;

#[derive(Default)]
pub struct Limiter {
    /// The live jobs that have seemed to be over a limit.
    suspects: Mutex<HashMap<MarkId, Suspect>>,
    pub reconfigured: Notify,
}

#[derive(Default)]
struct Suspect {
    is_being_judged: bool,
    not_before: Option<Instant>,
    blocked: Option<Blocked>,
    /// The roots of the branches that the history was last told of, and when.
    reported: HashMap<Option<ProcessId>, Instant>,
}

#[derive(Clone)]
pub struct Blocked {
    /// Why nothing is stopped. It may name whatever that user can see.
    pub why: String,
    pub told_to: u32,
}

impl Suspect {
    fn takes_a_report(&mut self, root: Option<ProcessId>) -> bool {
        self.reported.retain(|_, at| at.elapsed() < REPORT_AGAIN);
        if self.reported.contains_key(&root) {
            return false;
        } else if self.reported.len() == MAX_REPORTED {
            self.reported.clear();
        }
        self.reported.insert(root, Instant::now());
        true
    }
}

impl Engine {
    /// The jobs that are over a limit which cannot be enforced, with the reason.
    pub fn blocked_limits(&self, tracking: &Tracking) -> Vec<(MarkId, JobKey, Blocked)> {
        let suspects = locked(&self.limiter.suspects);
        let blocked = |(&mark, suspect): (&MarkId, &Suspect)| {
            Some((mark, job_key(tracking, mark)?, suspect.blocked.clone()?))
        };
        suspects.iter().filter_map(blocked).collect()
    }

    /// Runs for as long as the engine does.
    pub async fn enforce_limits(self: Arc<Self>) {
        loop {
            let (config, began) = (self.config(), Instant::now());
            let tracking = self.tracking.lock().await;
            let (index, markers) = (&tracking.index, tracking.markers());
            let limited =
                index
                    .jobs()
                    .filter(|(_, job)| job.is_live())
                    .filter_map(|(mark, job)| {
                        let limits = policy_of(&config, markers, index, mark)?.limits;
                        (!limits.is_empty()).then_some((mark, (limits, job.members().len())))
                    });
            let limited = HashMap::from_iter(limited);
            drop(tracking);
            let mut suspects = Vec::new();
            for (mark, (limits, processes)) in limited {
                let memory = match limits.memory_bytes {
                    Some(_) => self.memory_bound(mark).await,
                    None => 0,
                };
                suspects.extend(limits.excess(memory, processes).map(|_| mark));
            }
            self.judge_all(&suspects);
            if config
                .markers
                .iter()
                .all(|marker| marker.policy.limits.is_empty())
            {
                self.limiter.reconfigured.notified().await;
                continue;
            }
            let pause = began.elapsed() * PAUSE_PER_LOOK;
            tokio::time::sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    /// Each on a task of its own, so that one job's grace or size holds up no other.
    fn judge_all(self: &Arc<Self>, marks: &[MarkId]) {
        let mut suspects = locked(&self.limiter.suspects);
        suspects.retain(|mark, suspect| suspect.is_being_judged || marks.contains(mark));
        for &mark in marks {
            let suspect = suspects.entry(mark).or_default();
            if suspect.is_being_judged || suspect.not_before > Some(Instant::now()) {
                continue;
            }
            suspect.is_being_judged = true;
            let engine = self.clone();
            tokio::spawn(async move {
                if let Err(error) = engine.judge(mark).await {
                    tracing::error!("a limit could not be enforced: {error}");
                }
                engine.change_suspect(mark, |suspect| suspect.is_being_judged = false);
            });
        }
    }

    fn change_suspect<T>(&self, mark: MarkId, change: impl FnOnce(&mut Suspect) -> T) -> T {
        change(locked(&self.limiter.suspects).entry(mark).or_default())
    }

    async fn judge(self: &Arc<Self>, mark: MarkId) -> Result<(), Refusal> {
        let (began, mut blocked, mut reaps) = (Instant::now(), None, Vec::new());
        let (runaways, policy) = self.find_runaways(mark).await.unzip();
        for (mut task, runaway) in runaways.into_iter().flatten() {
            let mut plan = match runaway.branch {
                Some(_) => self.inspect(task.clone(), Goal::DryRun).await,
                None => Verdict::default(),
            };
            task.request.why = Some(runaway.why());
            if let Some(obstacle) = runaway.obstacle(&plan) {
                let why = format!("{}; nothing was stopped, since {obstacle}", runaway.why());
                let told_to = task.request.options.rights.uid;
                task.request.why = Some(why.clone());
                blocked.get_or_insert(Blocked { why, told_to });
                (plan.survivors, plan.leftovers, plan.freed_bytes) = Default::default();
            } else if policy == Some(AutoReap::On) {
                let engine = self.clone();
                reaps.push(tokio::spawn(async move { engine.reap(task).await }));
                continue;
            }
            let root = runaway.branch.map(|branch| branch.root);
            if self.change_suspect(mark, |suspect| suspect.takes_a_report(root)) {
                self.change_suspect(mark, |suspect| suspect.blocked.clone_from(&blocked));
                self.record(&task.request, plan, true).await;
            }
        }
        let pause = (began.elapsed() * PAUSE_PER_JUDGEMENT).min(LONGEST_PAUSE);
        self.change_suspect(mark, |suspect| {
            (suspect.not_before, suspect.blocked) = (Some(Instant::now() + pause), blocked);
        });
        for reap in reaps {
            reap.await.map_err(anyhow::Error::from)??;
        }
        Ok(())
    }

    /// Each with the reap of its largest branch. `None` if the job is within its limits after all.
    async fn find_runaways(&self, mark: MarkId) -> Option<(Vec<(Task, Runaway)>, AutoReap)> {
        let (config, shared) = (self.config(), &self.tracking);
        let tracking = shared.current(Some(mark)).await;
        let policy = policy_of(&config, tracking.markers(), &tracking.index, mark)?.clone();
        drop(tracking);
        let limits = policy.limits;
        let sample = self.sample_against(shared, (mark, None), limits).await;
        sample.exceeds(limits)?;
        let uncounted = |id| sample.uncounted.get(&id).copied().unwrap_or(0);
        let sizes =
            (sample.members.iter()).map(|(one, bytes)| (one.id, (*bytes, uncounted(one.id))));
        let sizes = Sizes::from_iter(sizes);
        let tracking = shared.current_with_assistants(Some(mark.uid)).await;
        if tracking.gap(Some(mark.uid)).is_some() {
            return None;
        }
        let is_an_assistants = |mark| tracking.markers().is_named(mark, ASSISTANT_MARKER);
        let runaways = Runaway::find(&tracking.index, (mark, limits), &sizes, is_an_assistants);
        let mut request = sweep_request(&tracking, &config, mark)?;
        request.leftovers = self.recorded_leftovers();
        (request.options.rights, request.options.grace) = (policy.rights_for(mark), policy.grace);
        let with_task = |runaway: Runaway| {
            let (branch, mut request) = (runaway.branch.iter(), request.clone());
            request.trigger = runaway.excess.limit.into();
            request.options.only = branch.flat_map(|it| it.tops(&tracking.index)).collect();
            let tracking = shared.clone();
            (Task { tracking, request }, runaway)
        };
        Some((
            runaways.into_iter().map(with_task).collect(),
            policy.auto_reap,
        ))
    }
}
