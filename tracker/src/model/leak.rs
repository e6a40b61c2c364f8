//! What is said of a leak.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeakState {
    /// Its origin has ended.
    Orphaned,
    /// Its origin is not known to have ended, but the command that started it has.
    Detached,
    /// An assistant that has lost its terminal.
    HungUp,
}

/// Where a process was started from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OriginKind {
    Assistant,
    Job,
    Pane,
    Terminal,
    Login,
    Cron,
}
