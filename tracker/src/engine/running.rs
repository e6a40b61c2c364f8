//! Carries reaps through, whatever becomes of whoever asked for them.

use std::sync::{Arc, Mutex};

use anyhow::anyhow;
use foldhash::HashMap;
use tokio::sync::watch;

use super::quota::Quota;
use super::{Engine, Host, Refusal, Report, Task, locked};
use crate::model::{Basis, Outcome, Selector, Target, Verdict};
use crate::reap::{Finished, Goal, Options, Reap, ReapRequest};
use crate::source;

/// The processes of a reap that the history describes.
pub const RECORDED_LEFTOVERS: usize = 16;

#[derive(Default)]
pub struct Progress {
    /// The pids of the first round of TERM.
    pub terminated: Option<Vec<u32>>,
    pub verdict: Option<Verdict>,
}

struct InFlight {
    reap: Arc<Mutex<Reap>>,
    progress: watch::Receiver<Progress>,
}

pub struct Running {
    reaps: Mutex<HashMap<(Selector, Options), InFlight>>,
    quota: Quota,
}

impl Default for Running {
    fn default() -> Self {
        Self {
            reaps: Mutex::default(),
            quota: Quota::new(1024, "running reaps"),
        }
    }
}

/// A reap under way.
#[derive(Clone)]
pub struct Started {
    progress: watch::Receiver<Progress>,
    joined: bool,
}

impl Started {
    /// Waits until `get` finds something.
    pub async fn wait<T>(&mut self, get: impl Fn(&Progress) -> Option<T>) -> Result<T, Refusal> {
        let reached = self.progress.wait_for(|now| get(now).is_some()).await;
        let found = reached.ok().and_then(|progress| get(&progress));
        Ok(found.ok_or_else(|| anyhow!("the reap was cut short"))?)
    }

    async fn verdict(&mut self) -> Result<Verdict, Refusal> {
        self.wait(|progress| progress.verdict.clone()).await
    }
}

impl Engine {
    /// A gate or a dry run, which nobody joins and nothing records.
    pub async fn inspect(&self, task: Task, goal: Goal) -> Verdict {
        let reap = Mutex::new(Reap::new(task.request.clone(), goal));
        self.run(&task, &reap, |_| {}).await.verdict
    }

    pub async fn reap(self: &Arc<Self>, task: Task) -> Result<Verdict, Refusal> {
        if task.request.protection.doubt.is_some() {
            // It signals nothing, and must not hold up the same reap of another caller.
            return Ok(self.inspect(task, Goal::Stop).await);
        }
        let started = self.start(&task)?;
        self.see_through(task, started).await
    }

    async fn run(&self, task: &Task, reap: &Mutex<Reap>, sent: impl FnMut(&[u32])) -> Finished {
        let mut host = self.host_for(&task.tracking, &task.request);
        let mut finished = host.run(reap, sent).await;
        if finished.verdict.basis == Basis::Scan && finished.verdict.remark.is_none() {
            finished.verdict.remark = self.facts.table().caveat();
        }
        finished
    }

    /// Starts the reap on a task of its own, or joins one of the same processes, user and options.
    pub(super) fn start(self: &Arc<Self>, task: &Task) -> Result<Started, Refusal> {
        let key = (task.request.selector, task.request.options.clone());
        let mut reaps = locked(&self.running.reaps);
        if let Some(InFlight { reap, progress }) = reaps.get(&key) {
            locked(reap).join(task.request.protection.clone());
            let (progress, joined) = (progress.clone(), true);
            return Ok(Started { progress, joined });
        }
        let permit = self.running.quota.take(key.1.rights.uid, 1)?;
        let mut task = task.clone();
        task.request.leftovers = task.request.leftovers.max(self.recorded_leftovers());
        let reap = Arc::new(Mutex::new(Reap::new(task.request.clone(), Goal::Stop)));
        let (report, progress) = watch::channel(Progress::default());
        let in_flight = InFlight {
            reap: reap.clone(),
            progress: progress.clone(),
        };
        reaps.insert(key.clone(), in_flight);
        let engine = self.clone();
        tokio::spawn(async move {
            let note_first_round = |pids: &[u32]| {
                if !pids.is_empty() && report.borrow().terminated.is_none() {
                    report.send_modify(|progress| progress.terminated = Some(pids.into()));
                }
            };
            let finished = engine.run(&task, &reap, note_first_round).await;
            locked(&engine.running.reaps).remove(&key);
            let verdict = engine.follow_up(&task.request, finished).await;
            engine.record(&task.request, verdict.clone(), false).await;
            report.send_modify(|progress| progress.verdict = Some(verdict));
            drop(permit);
        });
        let joined = false;
        Ok(Started { progress, joined })
    }

    pub(super) async fn see_through(
        self: &Arc<Self>,
        mut task: Task,
        mut started: Started,
    ) -> Result<Verdict, Refusal> {
        let verdict = started.verdict().await?;
        if !started.joined || verdict.outcome() != Outcome::Clean {
            return Ok(verdict);
        }
        // The reap that we joined may have taken its last look before our request.
        task.request.asked_at = source::now();
        let mut verdict = verdict.merge(self.start(&task)?.verdict().await?);
        // That one may have been joined too, and so know nothing of our doubts.
        verdict.doubts.extend(task.request.doubts);
        Ok(verdict)
    }

    pub(super) fn recorded_leftovers(&self) -> usize {
        self.store.as_ref().map_or(0, |_| RECORDED_LEFTOVERS)
    }

    pub(super) async fn record(&self, request: &ReapRequest, verdict: Verdict, report_only: bool) {
        let marker = match &request.target {
            Target::Job(job) => self.config().marker(&job.name).map(|it| it.name.clone()),
            Target::Subtree(_) | Target::Chosen(_) => None,
        };
        let report = Report {
            reap: request.note(),
            marker,
            began: request.asked_at,
            verdict,
            report_only,
        };
        self.journal.record(report).await;
    }
}
