//! A marker's rules and policy, and the built-in markers.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tracker_common::MarkId;

use crate::model::{JobLimits, Rights};

/// How long processes get between TERM and KILL.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(5);
/// Set by `tracker run` and `tracker bg`.
pub const JOB_MARKER: &str = "TRACKER_JOB";
/// That of assistants' own jobs. No variable sets it.
pub const ASSISTANT_MARKER: &str = "ASSISTANT";
/// Keeps a process from the marks of every marker.
pub const KEEP_VARIABLE: &str = "TRACKER_KEEP";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnChange {
    Nest,
    Release,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Owner {
    FirstProcess,
    Launcher,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AutoReap {
    Off,
    Report,
    On,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub auto_reap: AutoReap,
    /// How long a job is orphaned before it is reaped.
    pub delay: Duration,
    pub grace: Duration,
    /// The age at which a job is reaped although its owner lives.
    pub max_age: Option<Duration>,
    pub limits: JobLimits,
    /// Automatic reaps have root's rights, instead of those of the mark's user.
    pub as_root: bool,
    /// The spare rules of every reap of this marker. Without a list, unattended reaps use
    /// `shared-servers` and others use none.
    pub spare: Option<Vec<String>>,
}

impl Policy {
    /// Those of the mark's user, or marking a process would be a way to kill it as root.
    pub fn rights_for(&self, mark: MarkId) -> Rights {
        Rights::of_user(if self.as_root { 0 } else { mark.uid })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker {
    pub name: String,
    /// Whole entries, as `NAME=VALUE`.
    pub keep: Vec<String>,
    pub on_change: OnChange,
    pub owner: Owner,
    /// A job is a series of stages with an owner each, so it is orphaned only after the delay.
    pub stages: bool,
    /// With what the values of its tool begin. Any other is somebody's way to opt out.
    pub value_prefix: String,
    pub policy: Policy,
}

impl Marker {
    pub fn plain(name: &str) -> Self {
        let policy = Policy {
            auto_reap: AutoReap::Off,
            delay: Duration::from_secs(10),
            grace: DEFAULT_GRACE,
            max_age: None,
            limits: JobLimits::default(),
            as_root: false,
            spare: None,
        };
        Self {
            name: name.into(),
            keep: Vec::new(),
            on_change: OnChange::Nest,
            owner: Owner::FirstProcess,
            stages: false,
            value_prefix: String::new(),
            policy,
        }
    }

    /// A value that is not known opts out of nothing.
    pub fn opts_out(&self, value: Option<&[u8]>) -> bool {
        value.is_some_and(|value| !value.starts_with(self.value_prefix.as_bytes()))
    }

    /// How long a job can be without an owner and still go on.
    pub fn gap(&self) -> Duration {
        match self.stages {
            true => self.policy.delay,
            false => Duration::ZERO,
        }
    }
}

/// The kind of the assistant whose own job or session this is.
pub fn assistant_of<'a>(marker: &str, value: &'a str) -> Option<&'a str> {
    match marker {
        ASSISTANT_MARKER => value.split(':').next(),
        "CLAUDE_CODE_SESSION_ID" => Some("claude"),
        "CODEX_SESSION_ID" | "CODEX_THREAD_ID" => Some("codex"),
        "COPILOT_AGENT_SESSION_ID" => Some("copilot"),
        "PI_SESSION_ID" => Some("pi"),
        _ => None,
    }
}

pub fn built_in() -> Vec<Marker> {
    let owned_by = |owner, name| Marker {
        owner,
        ..Marker::plain(name)
    };
    let launched = |name| owned_by(Owner::Launcher, name);
    let of_a_runner = |name, prefix: &str| Marker {
        on_change: OnChange::Release,
        value_prefix: prefix.into(),
        ..launched(name)
    };
    let mut gitlab = launched("CI_JOB_ID");
    (gitlab.stages, gitlab.policy.delay) = (true, Duration::from_secs(30));
    vec![
        Marker::plain(JOB_MARKER),
        Marker::plain(ASSISTANT_MARKER),
        Marker {
            keep: vec!["COMMONLY_KEEP_PROCESS=1".into()],
            ..Marker::plain("COMMONLY_TURN_ID")
        },
        Marker::plain("_AUTOFORM_PROCESS_TOKEN"),
        Marker::plain("_AUTOFORM_LSP_SESSION_TOKEN"),
        launched("CLAUDE_CODE_SESSION_ID"),
        launched("CODEX_THREAD_ID"),
        launched("CODEX_SESSION_ID"),
        launched("COPILOT_AGENT_SESSION_ID"),
        launched("PI_SESSION_ID"),
        of_a_runner("RUNNER_TRACKING_ID", "github_"),
        of_a_runner("VSTS_PROCESS_LOOKUP_ID", "vsts_"),
        // Its steps are made to outlive the process that starts them.
        Marker {
            keep: vec!["BUILD_ID=dontKillMe".into()],
            on_change: OnChange::Release,
            ..owned_by(Owner::None, "JENKINS_NODE_COOKIE")
        },
        gitlab,
        Marker::plain("BUILDKITE_JOB_ID"),
        owned_by(Owner::None, "SLURM_JOB_ID"),
    ]
}
