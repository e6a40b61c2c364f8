//! The TOML configuration, checked and merged with the built-in markers.

mod compiled;
mod file;
mod marker;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::classify::assistant;
use crate::classify::server::Server;
use crate::model::{SHARED_SERVERS, SpareRule};
pub use compiled::{Markers, padded};
pub use file::ConfigError;
#[cfg(all(any(fuzzing, test), target_os = "linux"))]
pub use file::parse;
pub use marker::{
    ASSISTANT_MARKER, AutoReap, DEFAULT_GRACE, JOB_MARKER, KEEP_VARIABLE, Marker, OnChange, Owner,
    Policy, assistant_of,
};
pub use values::{MarkerName, parse_duration, parse_size};

/// Read by the daemon when no file is named, and by commands that work alone.
pub const DEFAULT_PATH: &str = "/etc/tracker/tracker.toml";

/// Those of pytest and of cargo-nextest.
const TEST_VARIABLES: [&str; 3] = [
    "PYTEST_CURRENT_TEST",
    "NEXTEST_BINARY_ID",
    "NEXTEST_TEST_NAME",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum SourceChoice {
    /// The probes if they load, else the process table
    #[default]
    Auto,
    Ebpf,
    Procfs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub processes: u32,
    pub marks: u32,
    pub ring_bytes: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            processes: 262_144,
            marks: 65_536,
            ring_bytes: 2 << 20,
        }
    }
}

/// What the daemon reads once, when it starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Startup {
    pub socket: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub pin_dir: Option<PathBuf>,
    pub source: SourceChoice,
    pub metrics_addr: Option<SocketAddr>,
    pub limits: Limits,
}

#[derive(Debug)]
pub struct Config {
    pub startup: Startup,
    pub markers: Vec<Marker>,
    /// Their values together name the test that started a process.
    pub test_variables: Vec<String>,
    pub spare_rules: Vec<SpareRule>,
    pub servers: Vec<Arc<Server>>,
    assistant_tables: Vec<assistant::Rule>,
    assistants: OnceLock<assistant::Rules>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            startup: Startup::default(),
            markers: marker::built_in(),
            test_variables: TEST_VARIABLES.map(String::from).into(),
            spare_rules: Vec::new(),
            servers: Vec::new(),
            assistant_tables: Vec::new(),
            assistants: OnceLock::new(),
        }
    }
}

impl Config {
    /// Reads `path`, or else the default file if there is one that we may read.
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        match path {
            Some(path) => file::read(path),
            None => Self::load_if_present(DEFAULT_PATH.as_ref()),
        }
    }

    /// Any other failure is an error: the defaults lack the file's keep entries and spare rules.
    fn load_if_present(path: &Path) -> Result<Self, ConfigError> {
        use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
        // With no descriptor left, an open fails even if there is no such file.
        let opened = path.metadata().and_then(|_| std::fs::File::open(path));
        match opened.map(drop).map_err(|error| error.kind()) {
            Err(NotFound | NotADirectory | PermissionDenied) => Ok(Self::default()),
            _ => file::read(path),
        }
    }

    /// One that looks for nothing but this marker, under the default rules.
    pub fn of_marker(name: &str) -> Self {
        Self {
            markers: vec![Marker::plain(name)],
            ..Self::default()
        }
    }

    pub fn assistants(&self) -> &assistant::Rules {
        self.assistants
            .get_or_init(|| assistant::Rules::new(&self.assistant_tables))
    }

    pub fn marker(&self, name: &str) -> Option<&Marker> {
        self.markers.iter().find(|marker| marker.name == name)
    }

    /// Adds a marker with the default rules, unless it is there.
    pub fn track(&mut self, name: &str) -> &mut Marker {
        let found = self.markers.iter().position(|marker| marker.name == name);
        let position = found.unwrap_or_else(|| {
            self.markers.push(Marker::plain(name));
            self.markers.len() - 1
        });
        &mut self.markers[position]
    }

    /// One sentence for each policy that can never reap anything.
    pub fn idle_policies(&self, knows_owners: bool) -> Vec<String> {
        let cause = |marker: &Marker| match marker.policy.auto_reap {
            AutoReap::Off => None,
            _ if !knows_owners => Some("without the probes no job's owner is known"),
            _ if marker.owner == Owner::None
                && marker.policy.max_age.is_none()
                && marker.policy.limits.is_empty() =>
            {
                Some("its jobs have no owner, so they need a max-age")
            }
            _ => None,
        };
        let sentence = |marker: &Marker| {
            let (name, cause) = (&marker.name, cause(marker)?);
            Some(format!("auto-reap of {name} cannot act: {cause}"))
        };
        self.markers.iter().filter_map(sentence).collect()
    }

    /// The rules of the marker's configuration, and those that are named. `unattended` reaps have
    /// a default. With `force`, shared servers are spared only if that rule is named.
    pub fn spare_rules_for(
        &self,
        marker: Option<&str>,
        named: &[String],
        unattended: bool,
        force: bool,
    ) -> Result<Vec<SpareRule>, String> {
        let configured = marker.and_then(|name| self.marker(name)?.policy.spare.as_ref());
        let default = (unattended && configured.is_none()).then_some(SHARED_SERVERS);
        let standing = configured.into_iter().flatten().map(String::as_str);
        let standing = (standing.chain(default)).filter(|&name| !force || name != SHARED_SERVERS);
        let names: BTreeSet<&str> = standing.chain(named.iter().map(String::as_str)).collect();
        names
            .into_iter()
            .map(|name| self.spare_rule(name))
            .collect()
    }

    /// A configured rule, the built-in one, or one that `name` spells out.
    pub fn spare_rule(&self, name: &str) -> Result<SpareRule, String> {
        let configured = self
            .spare_rules
            .iter()
            .find(|rule| rule.name == name)
            .cloned();
        configured.or_else(|| SpareRule::from_name(name)).ok_or_else(|| {
            format!("no spare rule is named {name:?}: use shared-servers, executable:NAME, cgroup:/PATH or a configured one")
        })
    }
}
