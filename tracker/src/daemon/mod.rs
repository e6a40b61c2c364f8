//! The daemon: the socket, who may do what, and the reaps that nobody waits for.
//!
//! [`Service`] answers requests. The daemon serves it on a socket, and a command that works alone
//! makes one of its own, so both run the same code.

mod accept;
mod adopt;
mod caller;
mod cgroups;
mod connection;
mod deferred;
mod describe;
pub mod dispatch;
mod edge;
mod ended;
mod events;
mod follow;
mod framing;
mod history;
mod jobs;
mod leaks;
pub mod life;
mod listener;
mod metrics;
mod notify;
mod outlook;
mod overflow;
mod panes;
mod processes;
mod quota;
mod search;
mod selection;
mod sight;
mod status;
mod summary;
mod sweep;
mod tasks;
mod tree;
mod unseen;
mod usage;
mod why;
mod zombies;

use std::sync::{Arc, Mutex};

use crate::config::Config;
use crate::engine::{Engine, Store, locked};
use crate::model::Doubt;
use crate::source::facts::Facts;
use crate::source::platform::{self, Table};
use crate::source::{SharedTracking, Tracking};
pub use caller::Caller;
pub use events::Subscription;
pub use follow::follow;
#[cfg(all(any(fuzzing, test), target_os = "linux"))]
pub use framing::Framing;
pub use jobs::{grace, linger};

pub struct Service {
    pub tracking: SharedTracking,
    pub facts: Arc<Facts>,
    pub engine: Arc<Engine>,
    /// `None` for a command that works alone.
    store: Option<Arc<Store>>,
    metrics: metrics::Metrics,
    quotas: quota::Quotas,
    started: u64,
    sees_every_exec: bool,
    /// Why the source is not the probes.
    fallback: Option<String>,
    /// Why the last reload was refused.
    refused_reload: Mutex<Option<String>>,
    /// Why no answer of this service can be `clean`.
    doubt: Option<Doubt>,
}

impl Service {
    pub fn new(
        mut tracking: Tracking,
        table: Arc<Table>,
        config: Config,
        store: Option<Store>,
    ) -> Self {
        let config = Arc::new(config);
        tracking.configure(config.clone());
        tracking.placing.is_on = store.is_some();
        let sees_every_exec = tracking.sees_every_exec();
        let (tracking, facts) = (SharedTracking::new(tracking), Arc::new(Facts::new(table)));
        let (store, metrics) = (store.map(Arc::new), metrics::Metrics::default());
        let journal = Arc::new(history::Recorder {
            store: store.clone(),
            activity: metrics.activity.clone(),
        });
        let engine = Engine::new(
            tracking.clone(),
            facts.clone(),
            config,
            store.clone(),
            journal,
        );
        Self {
            tracking,
            facts,
            engine: Arc::new(engine),
            store,
            metrics,
            quotas: quota::Quotas::default(),
            started: platform::uptime(),
            sees_every_exec,
            fallback: None,
            refused_reload: Mutex::default(),
            doubt: None,
        }
    }

    pub fn doubting(self, doubt: Option<Doubt>) -> Self {
        Self { doubt, ..self }
    }

    pub fn doubt(&self) -> Option<&Doubt> {
        self.doubt.as_ref()
    }

    pub fn config(&self) -> Arc<Config> {
        self.engine.config()
    }
}
