//! The one driver of the core. It owns the locks, handles, reads, timers and the store, and
//! decides nothing about who is signalled.

mod child;
mod driver;
mod limits;
mod live;
mod portraits;
pub mod quota;
mod record;
mod running;
mod sampling;
mod scheduler;
#[cfg(test)]
mod simulation;
pub mod store;
mod store_thread;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use futures_util::future::BoxFuture;
use tracker_common::MarkId;

use crate::config::{ASSISTANT_MARKER, Config};
use crate::model::{BootTime, JobKey, ReapNote, Selector, Target, Verdict};
use crate::reap::{Options, ReapRequest};
use crate::source::facts::Facts;
use crate::source::{SharedTracking, Tracking, TrackingGuard};
pub use child::{end_child, verdict_without_a_look};
pub use driver::Host;
pub use running::RECORDED_LEFTOVERS;
pub use scheduler::Deferral;
pub use store::Store;

/// Why the engine did not do what it was asked.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("a user may have at most {0} {1}")]
    Limit(usize, &'static str),
    #[error("several users have this job: choose one of {}", list(.0))]
    Ambiguous(Vec<u32>),
    #[error(transparent)]
    Store(#[from] store::StoreError),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

fn list(uids: &[u32]) -> String {
    Vec::from_iter(uids.iter().map(|uid| format!("uid {uid}"))).join(", ")
}

/// A request, and the index that its selector belongs to.
#[derive(Clone)]
pub struct Task {
    pub tracking: SharedTracking,
    pub request: ReapRequest,
}

/// A reap that has ended, for the log, the metrics and the history.
pub struct Report {
    pub reap: ReapNote,
    /// That of its job, if it is a configured one.
    pub marker: Option<String>,
    pub began: BootTime,
    pub verdict: Verdict,
    /// A policy signalled nothing: it is in `report` mode, or may not enforce a limit.
    pub report_only: bool,
}

pub trait Journal: Send + Sync {
    fn record(&self, report: Report) -> BoxFuture<'_, ()>;
}

pub struct Engine {
    tracking: SharedTracking,
    facts: Arc<Facts>,
    config: RwLock<Arc<Config>>,
    /// `None` for a command that works alone.
    store: Option<Arc<Store>>,
    journal: Arc<dyn Journal>,
    running: running::Running,
    scheduler: scheduler::Scheduler,
    limiter: limits::Limiter,
}

impl Engine {
    pub fn new(
        tracking: SharedTracking,
        facts: Arc<Facts>,
        config: Arc<Config>,
        store: Option<Arc<Store>>,
        journal: Arc<dyn Journal>,
    ) -> Self {
        Self {
            tracking,
            facts,
            config: RwLock::new(config),
            store,
            journal,
            running: running::Running::default(),
            scheduler: scheduler::Scheduler::default(),
            limiter: limits::Limiter::default(),
        }
    }

    pub fn config(&self) -> Arc<Config> {
        let config = self.config.read();
        config.unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set_config(&self, config: Arc<Config>) {
        *self.config.write().unwrap_or_else(PoisonError::into_inner) = config;
        self.scheduler.reconsider();
        self.limiter.reconfigured.notify_one();
    }

    /// The current index that knows the marker, and the mark that `uid` would bring in. A name that
    /// is not a configured marker gets a scan of its own.
    pub async fn index_for(
        &self,
        name: &str,
        value: &[u8],
        uid: u32,
    ) -> Result<(TrackingGuard, MarkId), Refusal> {
        let mut shared = self.tracking.clone();
        let mut markers = shared.lock().await.markers().clone();
        if markers.mark(name, value, uid).is_none() {
            let table = self.facts.table().clone();
            let scan = Tracking::scanning(table, &Config::of_marker(name), None)?;
            markers = Arc::clone(scan.markers());
            shared = SharedTracking::new(scan);
        }
        let mark = markers.mark(name, value, uid);
        let mark = mark.ok_or_else(|| anyhow::anyhow!("that is not a marker's name"))?;
        let mut tracking = shared.current(Some(mark)).await;
        if name == ASSISTANT_MARKER {
            tracking.find_assistants().await;
        }
        Ok((tracking, mark))
    }
}

/// `None` if the mark's value is not known, or its marker is no longer configured.
pub fn job_key(tracking: &Tracking, mark: MarkId) -> Option<JobKey> {
    Some(JobKey {
        value: tracking.index.job(mark)?.value.as_deref()?.into(),
        name: tracking.markers().name(mark)?.to_string(),
        uid: mark.uid,
    })
}

/// What a sweep by root would ask of the job.
pub fn sweep_request(tracking: &Tracking, config: &Config, mark: MarkId) -> Option<ReapRequest> {
    let target = Target::Job(job_key(tracking, mark)?);
    unattended_request(config, target, Selector::Job(mark))
}

pub fn unattended_request(
    config: &Config,
    target: Target,
    selector: Selector,
) -> Option<ReapRequest> {
    let marker = match &target {
        Target::Job(job) => Some(&*job.name),
        Target::Subtree(_) | Target::Chosen(_) => None,
    };
    let options = Options {
        unattended: true,
        spare: config.spare_rules_for(marker, &[], true, false).ok()?,
        ..Options::default()
    };
    Some(ReapRequest::new(
        target,
        selector,
        options,
        crate::source::now(),
    ))
}

/// Locks what holds no invariant that a panic could break.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
