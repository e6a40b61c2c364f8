//! `processes.why`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Basis, FileName, JobLabel, LeakState, Origin, Place, ProcessInfo, Reason, is_default, method,
};
use crate::index::OwnerState;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WhyParams {
    /// Exactly one of `pid`, `port` and `file`.
    #[serde(skip_serializing_if = "is_default")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "is_default")]
    pub file: Option<FileName>,
    #[serde(skip_serializing_if = "is_default")]
    pub unredacted: bool,
}
method!(WhyParams, "processes.why", Explanations);

#[derive(Serialize, Deserialize)]
pub struct Explanations {
    /// Oldest first. Several processes can share a port.
    pub processes: Vec<Explanation>,
    /// How many more share it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more: usize,
    /// A process that the caller may not see holds the port.
    #[serde(default, skip_serializing_if = "is_default")]
    pub withheld: bool,
    /// Why there may be others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Explanation {
    #[serde(flatten)]
    pub process: ProcessInfo,
    #[serde(flatten)]
    pub place: Place,
    /// `scan` if its birth was not seen, so that its parent may be one that adopted it.
    pub basis: Basis,
    /// By birth, nearest first.
    pub ancestors: Vec<AncestorInfo>,
    /// One for each of its marks, in their order. None once it has ended.
    pub jobs: Vec<Fate>,
    /// The nearest, if it has any.
    pub origin: Option<Origin>,
    /// The leak that it is in.
    #[serde(skip_serializing_if = "is_default")]
    pub leak: Option<LeakPlace>,
    /// Why a reap of its own subtree would leave it.
    #[serde(skip_serializing_if = "is_default")]
    pub left: Option<super::Left>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<super::Ended>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LeakPlace {
    /// The leak's first process.
    pub pid: u32,
    pub state: LeakState,
    pub since: String,
}

#[derive(Serialize, Deserialize)]
pub struct AncestorInfo {
    pub pid: u32,
    pub started: String,
    pub exited: bool,
    /// `None` if it is not known, or not the caller's to see.
    pub label: Option<Arc<str>>,
}

/// What a reap of one job would do to a process.
#[derive(Serialize, Deserialize)]
pub struct Fate {
    #[serde(flatten)]
    pub job: JobLabel,
    /// `None` for another user's job.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<String>,
    pub owner: OwnerState,
    /// `None` if that cannot be told.
    pub stopped: Option<bool>,
    /// Why it would be left.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<Reason>,
    /// The same as a sentence.
    #[serde(default, skip_serializing_if = "is_default")]
    pub why: Option<String>,
    /// Why an unattended reap would leave it, although a named one would not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_unattended: Option<String>,
}
