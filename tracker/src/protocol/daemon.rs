//! `daemon.*`

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::method;
use crate::classify::server::Server;
use crate::config::{Config, Marker, OnChange};
use crate::model::SpareRule;
pub use crate::source::SourceName;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PingParams {}
method!(PingParams, "daemon.ping", Pong);

#[derive(Serialize, Deserialize)]
pub struct Pong {
    pub ok: bool,
    pub pid: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MarkersParams {}
method!(MarkersParams, "daemon.markers", MarkerList);

#[derive(Serialize, Deserialize)]
pub struct MarkerList {
    pub markers: Vec<MarkerInfo>,
    pub spare_rules: Vec<SpareRule>,
    /// The configured shared servers.
    #[serde(default)]
    pub servers: Vec<Arc<Server>>,
    #[serde(default)]
    pub test_variables: Vec<String>,
    /// Whether the list's author reads each environment at its exec.
    #[serde(default)]
    pub sees_every_exec: bool,
}

#[derive(Serialize, Deserialize)]
pub struct MarkerInfo {
    pub name: String,
    /// Its keep entries, as `NAME=VALUE`.
    pub keep: Vec<String>,
    pub on_change: OnChange,
    /// The names of the spare rules of its every reap.
    pub spare: Option<Vec<String>>,
}

impl MarkerList {
    /// A configuration under which a scan leaves of `marker`'s jobs what this list's author would.
    pub fn config_for(&self, marker: &str) -> Config {
        let mut config = Config::default();
        config.spare_rules.clone_from(&self.spare_rules);
        config.servers.clone_from(&self.servers);
        config.test_variables.clone_from(&self.test_variables);
        let tracked = config.track(marker);
        if let Some(info) = self.markers.iter().find(|info| info.name == marker) {
            tracked.keep.clone_from(&info.keep);
            tracked.on_change = info.on_change;
            tracked.policy.spare.clone_from(&info.spare);
        }
        config
    }
}

impl From<&Config> for MarkerList {
    fn from(config: &Config) -> Self {
        let info = |marker: &Marker| MarkerInfo {
            name: marker.name.clone(),
            keep: marker.keep.clone(),
            on_change: marker.on_change,
            spare: marker.policy.spare.clone(),
        };
        Self {
            markers: config.markers.iter().map(info).collect(),
            spare_rules: config.spare_rules.clone(),
            servers: config.servers.clone(),
            test_variables: config.test_variables.clone(),
            sees_every_exec: false,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MetricsParams {}
method!(MetricsParams, "daemon.metrics", MetricsText);

#[derive(Serialize, Deserialize)]
pub struct MetricsText {
    /// In Prometheus's text format.
    pub text: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StatusParams {}
method!(StatusParams, "daemon.status", Status);

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub source: SourceName,
    /// False when the command works alone.
    pub agent: bool,
    pub pid: u32,
    pub version: String,
    pub started: String,
    pub processes: usize,
    pub jobs: usize,
    pub markers: Vec<String>,
    pub pinned: bool,
    pub lost_events: u64,
    pub skipped_runs: u64,
    pub lost_runs: u64,
    pub map_failures: u64,
    pub past_limit: u64,
    pub rebuilds: u64,
    /// The entries in the kernel's map of processes, and the room for them.
    pub map_entries: u32,
    pub map_capacity: u32,
    pub mark_entries: u32,
    pub mark_capacity: u32,
    pub pending_reaps: usize,
    /// It cannot see into the caller's pid namespace, and so answers no other method but a ping.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub refuses_caller: bool,
    /// Why the source is not the probes, and whatever else is amiss.
    pub warnings: Vec<String>,
}
