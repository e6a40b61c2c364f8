//! `processes.list` and `processes.wait`, and the shapes that other methods share.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::selection::selecting;
use super::{Basis, Patience, is_default, method};
use crate::config::MarkerName;
use crate::source::Usage;
use tracker_common::MAX_VALUE_BYTES;

/// A marker and its value, which together name a job.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobName {
    pub name: MarkerName,
    pub value: MarkerValue,
}

impl FromStr for JobName {
    type Err = String;

    fn from_str(entry: &str) -> Result<Self, String> {
        let (name, value) = entry
            .split_once('=')
            .ok_or("a marker and its value are given as NAME=VALUE")?;
        Ok(Self {
            name: name.parse()?,
            value: value.to_owned().try_into()?,
        })
    }
}

impl fmt::Display for JobName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}={}", &*self.name, &*self.value)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct MarkerValue(String);

impl TryFrom<String> for MarkerValue {
    type Error = String;

    fn try_from(value: String) -> Result<Self, String> {
        match value.len() {
            0 => Err("a marker's value cannot be empty".into()),
            1..=MAX_VALUE_BYTES if value.contains('\0') => {
                Err("a marker's value cannot hold NUL".into())
            }
            1..=MAX_VALUE_BYTES => Ok(Self(value)),
            _ => Err(format!(
                "a marker's value has at most {MAX_VALUE_BYTES} bytes"
            )),
        }
    }
}

impl std::ops::Deref for MarkerValue {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

selecting! {
    pub struct ListParams {
        #[serde(skip_serializing_if = "is_default")]
        pub usage: bool,
        #[serde(skip_serializing_if = "is_default")]
        pub unredacted: bool,
    }
}
method!(ListParams, "processes.list", ProcessList);

#[derive(Serialize, Deserialize)]
pub struct ProcessList {
    pub basis: Basis,
    /// Oldest first.
    pub processes: Vec<ProcessInfo>,
    /// False if the source failed to read something.
    pub complete: bool,
    /// A process that the caller may not see holds the selected port, or is in the selected cgroup.
    #[serde(default, skip_serializing_if = "is_default")]
    pub withheld: bool,
    /// The members of the selected job that are outside the caller's pid namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outside: usize,
    /// Why processes may be missing.
    #[serde(skip_serializing_if = "is_default")]
    pub cause: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessInfo {
    pub pid: u32,
    pub ppid: u32,
    pub uid: u32,
    #[serde(flatten)]
    pub whereabouts: Whereabouts,
    pub comm: String,
    pub command: Arc<str>,
    pub started: String,
    pub cgroup: Option<Arc<str>>,
    /// Outermost first.
    pub marks: Vec<MarkInfo>,
    /// It was started with a marker's value that is too long to make a mark.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value_too_long: bool,
    /// Only when it is asked for.
    #[serde(flatten)]
    pub usage: Option<Usage>,
}

/// What helps a person to pick a process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Whereabouts {
    /// The name of the uid beside it, or else that number.
    pub user: Arc<str>,
    /// Where it was started. `None` if that is not known, or is another user's.
    pub directory: Option<String>,
    /// The first process of the tmux pane that it was started in, while that lives.
    #[serde(skip_serializing_if = "is_default")]
    pub pane_pid: Option<u32>,
}

impl ProcessInfo {
    /// The command line, or `[comm]` if there is none.
    pub fn shown_command(&self) -> String {
        if self.command.is_empty() {
            format!("[{}]", self.comm)
        } else {
            self.command.to_string()
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MarkInfo {
    pub name: Arc<str>,
    pub value: Arc<str>,
    /// The job's id, unless the mark is another user's.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<String>,
    pub kept: bool,
    /// The pid whose exec brought the keep in.
    #[serde(skip_serializing_if = "is_default")]
    pub kept_by: Option<u32>,
    /// For a keep with a lifetime.
    #[serde(skip_serializing_if = "is_default")]
    pub kept_until: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WaitParams {
    pub pid: u32,
}
method!(WaitParams, "processes.wait", ExitStatus, |_| {
    Patience::UntilAnEvent
});

/// Both are null where the status is not known.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ExitStatus {
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}

impl From<Option<i32>> for ExitStatus {
    /// From a status as `wait` reports it.
    fn from(status: Option<i32>) -> Self {
        use std::os::unix::process::ExitStatusExt;
        let status = status.map(std::process::ExitStatus::from_raw);
        Self {
            exit_code: status.and_then(|status| status.code()),
            signal: status.and_then(|status| status.signal()),
        }
    }
}
