//! The limits in policies: finds the jobs that are over one, and stops or reports their largest branch.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::Notify;
use tracker_common::{MarkId, ProcessId};

use super::{Engine, Refusal, Task, job_key, locked, sweep_request};
use crate::config::{ASSISTANT_MARKER, AutoReap, Policy};
use crate::model::{JobKey, Verdict};
use crate::reap::Goal;
use crate::reap::schedule::{Runaway, policy_of};
use crate::source::Tracking;

/// Between two looks at the jobs' resident sizes: at least, at most, and as a multiple of a look.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const PAUSE_PER_LOOK: u32 = 50;
const PAUSE_PER_JUDGEMENT: u32 = 10;
/// When the history is told again of a branch that is still there.
const REPORT_AGAIN: Duration = Duration::from_secs(3600);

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
    /// Why nothing is stopped.
    blocked: Option<String>,
    /// The root of the branch that the history was last told of, and when.
    reported: Option<(Option<ProcessId>, Instant)>,
}

impl Suspect {
    fn takes_a_report(&mut self, root: Option<ProcessId>) -> bool {
        let is_known = |(known, at): (_, Instant)| known == root && at.elapsed() < REPORT_AGAIN;
        let is_news = !self.reported.is_some_and(is_known);
        if is_news {
            self.reported = Some((root, Instant::now()));
        }
        is_news
    }
}

impl Engine {
    /// The jobs that are over a limit which cannot be enforced, with the reason.
    pub fn blocked_limits(&self, tracking: &Tracking) -> Vec<(MarkId, JobKey, String)> {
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
        let began = Instant::now();
        let rest = |blocked| {
            let pause = (began.elapsed() * PAUSE_PER_JUDGEMENT).min(LONGEST_PAUSE);
            self.change_suspect(mark, |suspect| {
                (suspect.not_before, suspect.blocked) = (Some(Instant::now() + pause), blocked);
            })
        };
        let Some((mut task, runaway, policy)) = self.find_runaway(mark).await else {
            rest(None);
            return Ok(());
        };
        let mut plan = match runaway.branch {
            Some(_) => self.inspect(task.clone(), Goal::DryRun).await,
            None => Verdict::default(),
        };
        let blocked = runaway.obstacle(&plan);
        let blocked =
            blocked.map(|it| format!("{}; nothing was stopped, since {it}", runaway.why()));
        task.request.why = Some(blocked.clone().unwrap_or_else(|| runaway.why()));
        if blocked.is_some() {
            (plan.survivors, plan.leftovers, plan.freed_bytes) = Default::default();
        } else if policy.auto_reap == AutoReap::On {
            self.change_suspect(mark, |suspect| suspect.blocked = None);
            return self.reap(task).await.map(drop);
        }
        rest(blocked);
        let root = runaway.branch.map(|branch| branch.root);
        if self.change_suspect(mark, |suspect| suspect.takes_a_report(root)) {
            self.record(&task.request, plan, true).await;
        }
        Ok(())
    }

    /// With the reap of its largest branch. `None` if the job is within its limits after all.
    async fn find_runaway(&self, mark: MarkId) -> Option<(Task, Runaway, Policy)> {
        let (config, shared) = (self.config(), &self.tracking);
        let tracking = shared.current(Some(mark)).await;
        let policy = policy_of(&config, tracking.markers(), &tracking.index, mark)?.clone();
        drop(tracking);
        let limits = policy.limits;
        let sample = self.sample_against(shared, (mark, None), limits).await;
        sample.exceeds(limits)?;
        let memory = HashMap::from_iter(sample.members.iter().map(|(one, bytes)| (one.id, *bytes)));
        let tracking = shared.current_with_assistants(Some(mark.uid)).await;
        if tracking.gap(Some(mark.uid)).is_some() {
            return None;
        }
        let is_an_assistants = |mark| tracking.markers().is_named(mark, ASSISTANT_MARKER);
        let runaway = Runaway::find(&tracking.index, (mark, limits), &memory, is_an_assistants)?;
        let mut request = sweep_request(&tracking, &config, mark)?;
        (request.trigger, request.leftovers) =
            (runaway.excess.limit.into(), self.recorded_leftovers());
        let options = &mut request.options;
        (options.rights, options.grace) = (policy.rights_for(mark), policy.grace);
        options.only = runaway
            .branch
            .iter()
            .flat_map(|it| it.tops(&tracking.index))
            .collect();
        let tracking = shared.clone();
        Some((Task { tracking, request }, runaway, policy))
    }
}
