//! How a process ended, in the answer of `processes.why`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ExitStatus, MarkInfo, Subject, is_default};

#[derive(Serialize, Deserialize)]
pub struct Ended {
    pub time: String,
    #[serde(flatten)]
    pub status: ExitStatus,
    pub by: EndedBy,
    /// The same as a sentence.
    pub cause: String,
    /// The process that sent the signal, or that asked for the reap.
    pub sender: Option<SenderInfo>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reap: Option<Subject>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu_ms: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndedBy {
    Itself,
    Process,
    Reap,
    OomKiller,
    Kernel,
    Unknown,
}

/// Of a process that the caller may not see, it has only the uid.
#[derive(Serialize, Deserialize)]
pub struct SenderInfo {
    pub pid: Option<u32>,
    pub uid: u32,
    pub command: Option<Arc<str>>,
    pub jobs: Vec<MarkInfo>,
}
