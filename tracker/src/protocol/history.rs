//! `jobs.history`

use serde::{Deserialize, Serialize};

use super::{JobLabel, Verdict, method};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryParams {
    pub limit: Option<u32>,
}
method!(HistoryParams, "jobs.history", History);

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    /// Newest first.
    pub reaps: Vec<PastReap>,
    pub pending: Vec<PendingReap>,
}

/// Why a reap ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Request,
    Sweep,
    Detach,
    WhenExits,
    WhenOrphaned,
    KeepExpired,
    Orphaned,
    MaxAge,
}

/// What a reap is of, for whom and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    /// Exactly one of `job` and `under`.
    pub job: Option<JobLabel>,
    pub under: Option<u32>,
    /// The user whose rights it has.
    pub uid: u32,
    pub trigger: Trigger,
}

/// The state database holds these as they are, so members may be added but never changed.
#[derive(Serialize, Deserialize)]
pub struct PastReap {
    pub time: String,
    #[serde(flatten)]
    pub subject: Subject,
    /// A policy in `report` mode signalled nothing, and `survivors` is what it would have stopped.
    pub report_only: bool,
    /// Its lists are cut; `omitted` counts the entries that went.
    pub result: Verdict,
    pub omitted: usize,
}

#[derive(Serialize, Deserialize)]
pub struct PendingReap {
    #[serde(flatten)]
    pub subject: Subject,
    /// The pids whose exit it waits for.
    pub awaits: Vec<u32>,
    pub not_before: Option<String>,
}
