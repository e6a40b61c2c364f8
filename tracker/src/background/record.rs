//! What is known about a job. [`Record`] is both the stored format and the `--json` output.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Refused;
use super::cleanup::Cleanup;
use super::notice::Attention;
use super::process::Identity;
use super::program::Recipe;
use super::scope::Scope;
use super::watch::Watch;
use crate::model::JobLimits;
use crate::protocol::{Exceeded, Outcome};

/// Of the record, and of every other file in a job's directory.
pub const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Running,
    Terminating,
    /// A reap ran its course, and processes are left.
    TerminateTimeout,
    Exited,
    Killed,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Terminating => "terminating",
            Self::TerminateTimeout => "terminate_timeout",
            Self::Exited => "exited",
            Self::Killed => "killed",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    Exit,
    Signal,
    SpawnError,
    KillTimeout,
    Lost,
}

/// How the command's own process ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoppedBy {
    Request,
    /// The process that the job was to end with has exited.
    EndsWith,
    /// The supervisor was signalled, as when the job around this one is reaped.
    Outside,
    Limit,
}

/// The attention that each kind of end gets.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OnEnd {
    pub on_success: Attention,
    pub on_failure: Attention,
    pub on_kill: Attention,
}

impl OnEnd {
    pub const DEFAULT: Self = Self {
        on_success: Attention::Turn,
        on_failure: Attention::Turn,
        on_kill: Attention::Context,
    };
}

impl Default for OnEnd {
    fn default() -> Self {
        Self::DEFAULT
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub id: String,
    pub name: String,
    /// The job's value of `TRACKER_JOB`.
    pub mark: String,
    /// Redacted, and for display only.
    pub command: String,
    pub dir: String,
    #[serde(flatten)]
    pub scope: Scope,
    /// It runs on a terminal.
    #[serde(default)]
    pub pty: bool,
    #[serde(default)]
    pub limits: JobLimits,
    /// The limit that ended the job.
    pub exceeded: Option<Exceeded>,
    /// `None` if the job cannot be restarted.
    pub recipe: Option<Recipe>,
    pub status: Status,
    pub reason: Option<EndReason>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub stopped_by: Option<StoppedBy>,
    /// Why the command did not start.
    pub error: Option<String>,
    /// Why some output is missing from the logs.
    pub log_error: Option<String>,
    /// What the last reap did.
    pub cleanup: Option<Cleanup>,
    pub pid: Option<u32>,
    /// Tells the command's process from a later one with its pid.
    pub identity: Option<Identity>,
    /// `None` once the job has no supervisor.
    pub supervisor_pid: Option<u32>,
    /// When the record was made. An adopted process `started` earlier.
    pub created: String,
    pub started: String,
    pub ended: Option<String>,
    pub adopted: bool,
    pub kept: bool,
    pub inbox: Option<String>,
    #[serde(flatten)]
    pub on_end: OnEnd,
    pub watches: Vec<Watch>,
}

/// RFC 3339 in UTC. The width is fixed, so these sort as text.
pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time.max(SystemTime::UNIX_EPOCH)).to_string()
}

impl Record {
    pub fn is_finished(&self) -> bool {
        matches!(self.status, Status::Exited | Status::Killed)
    }

    pub fn check_is_running(&self) -> Result<(), Refused> {
        match self.is_finished() {
            true => Err(Refused::new(format!(
                "the job `{}` has finished",
                self.name
            ))),
            false => Ok(()),
        }
    }

    /// The command's process, unless it is known to have ended: by then its id may be another's,
    /// since start times are coarse.
    pub(super) fn command_process(&self) -> Option<(u32, &Identity)> {
        let has_ended = self.exit_code.is_some() || self.signal.is_some();
        self.pid.zip(self.identity.as_ref()).filter(|_| !has_ended)
    }

    /// That of the last reap.
    pub fn outcome(&self) -> Option<Outcome> {
        self.cleanup.as_ref().map(|cleanup| cleanup.outcome)
    }

    pub fn note_exit(&mut self, exit: Exit) {
        (self.exit_code, self.signal) = match exit {
            Exit::Code(code) => (Some(code), None),
            Exit::Signal(signal) => (None, Some(signal)),
            Exit::Unknown => (None, None),
        };
    }

    pub fn note_kill_timeout(&mut self) {
        (self.status, self.reason) = (Status::TerminateTimeout, Some(EndReason::KillTimeout));
    }

    pub fn finish(&mut self) {
        let was_killed = self.signal.is_some() || self.stopped_by.is_some();
        self.status = if was_killed {
            Status::Killed
        } else {
            Status::Exited
        };
        self.reason = Some(match self {
            Self { error: Some(_), .. } => EndReason::SpawnError,
            Self {
                exit_code: Some(_), ..
            } => EndReason::Exit,
            Self {
                signal: Some(_), ..
            } => EndReason::Signal,
            _ => EndReason::Lost,
        });
        self.ended = Some(timestamp(SystemTime::now()));
        self.supervisor_pid = None;
    }

    pub fn attention_at_end(&self) -> Attention {
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
        let failure = self.on_end.on_failure.at_least_context();
        match (self.stopped_by, self.signal) {
            (Some(StoppedBy::Request | StoppedBy::EndsWith), _) => Attention::Context,
            (Some(StoppedBy::Limit), _) => failure,
            // A crash is the job's own failure, not a kill from outside.
            (None, Some(SIGABRT | SIGBUS | SIGFPE | SIGILL | SIGSEGV | SIGSYS | SIGTRAP)) => {
                failure
            }
            (Some(StoppedBy::Outside), _) | (None, Some(_)) => self.on_end.on_kill,
            (None, None) if self.exit_code == Some(0) => self.on_end.on_success,
            (None, None) => failure,
        }
    }

    /// The status for people, such as `exited with code 1`.
    pub fn summary(&self) -> String {
        let status = self.status.name();
        let mut text = match (self.reason, self.exit_code, self.signal) {
            (Some(EndReason::SpawnError), ..) => self.error.clone().unwrap_or_default(),
            (Some(EndReason::Lost), ..) => format!("{status}, exit status lost"),
            (Some(EndReason::Exit), Some(code), _) => format!("{status} with code {code}"),
            (Some(EndReason::Signal), _, Some(signal)) => {
                match signal_hook::low_level::signal_name(signal) {
                    Some(name) => format!("{status} by {name}"),
                    None => format!("{status} by signal {signal}"),
                }
            }
            _ => status.to_owned(),
        };
        if let Some(exceeded) = &self.exceeded {
            text += &format!("; {}", exceeded.why);
        }
        if !self.is_finished() && self.supervisor_pid.is_none() {
            text += ", supervisor gone";
        }
        if let Some(remark) = self
            .cleanup
            .as_ref()
            .and_then(|cleanup| cleanup.remark(self.stopped_by.is_some()))
        {
            text += &format!("; {remark}");
        }
        if let Some(error) = &self.log_error {
            text += &format!("; output lost: {error}");
        }
        text
    }
}
