//! `events.subscribe`, after which the connection carries `events.event` notifications.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{JobName, MarkInfo, SourceName, is_default, method};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SubscribeParams {
    #[serde(skip_serializing_if = "is_default")]
    pub marker: Option<JobName>,
    #[serde(skip_serializing_if = "is_default")]
    pub uid: Option<u32>,
}
method!(SubscribeParams, "events.subscribe", Subscribed);

#[derive(Serialize, Deserialize)]
pub struct Subscribed {
    pub source: SourceName,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum StreamEvent {
    Fork(ProcessChange),
    Exec(ProcessChange),
    Exit(ProcessChange),
    Move(ProcessChange),
    Rename(ProcessChange),
    /// The subscriber or the daemon fell behind.
    Lost {
        count: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub struct ProcessChange {
    /// When the daemon passed it on.
    pub time: String,
    pub pid: u32,
    /// The parent by birth.
    pub ppid: u32,
    pub uid: u32,
    pub comm: String,
    pub marks: Vec<MarkInfo>,
    /// Microseconds since boot: its birth, and for an exit that too.
    #[serde(default)]
    pub start_us: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub end_us: Option<u64>,
    /// For an exec or rename, if the process lived long enough to be read. For an exit, as it was started.
    #[serde(skip_serializing_if = "is_default")]
    pub command: Option<Arc<str>>,
    /// For a move, likewise.
    #[serde(skip_serializing_if = "is_default")]
    pub cgroup: Option<Arc<str>>,
    #[serde(skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub signal: Option<i32>,
}
