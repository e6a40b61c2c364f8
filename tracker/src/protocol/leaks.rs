//! `leaks.list`

use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::selection::selecting;
use super::{Basis, Place, SortKey, Whereabouts, is_default, method};
pub use crate::model::{LeakState, OriginKind};

selecting! {
    /// A leak is listed if any of its processes is selected.
    pub struct LeaksParams {
        /// Also what is kept, and shared servers.
        #[serde(skip_serializing_if = "is_default")]
        pub all: bool,
        /// Counted from a leak's `since`.
        #[serde(skip_serializing_if = "is_default")]
        pub older_than_ms: u64,
        /// By default, memory and swap together.
        #[serde(skip_serializing_if = "is_default")]
        pub sort: Option<SortKey>,
        #[serde(skip_serializing_if = "is_default")]
        pub unredacted: bool,
    }
}
method!(LeaksParams, "leaks.list", LeakList);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LeakList {
    pub basis: Basis,
    pub leaks: Vec<Leak>,
    pub zombies: Vec<ZombieParent>,
    /// Why leaks may be missing.
    #[serde(skip_serializing_if = "is_default")]
    pub cause: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leak {
    /// Its first process, which `under` takes.
    pub pid: u32,
    /// Oldest first, that one included.
    pub pids: Vec<u32>,
    pub state: LeakState,
    /// When it got into that state, or if that was not seen, when its first process started.
    pub since: String,
    pub origin: Origin,
    pub uid: u32,
    #[serde(flatten)]
    pub whereabouts: Whereabouts,
    /// That of its first process.
    pub command: Arc<str>,
    /// With shared pages counted once.
    pub memory_bytes: u64,
    pub swap_bytes: u64,
    pub cpu_ms: u64,
    pub ports: Vec<u16>,
    /// Who uses it, as a sentence.
    pub in_use: Option<String>,
    /// Only with `all`: why it is no leak after all, as a sentence.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wanted: Option<String>,
    #[serde(flatten)]
    pub place: Place,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub kind: OriginKind,
    /// An assistant's kind, a job's `NAME=VALUE`, a terminal's device, or the program that opened
    /// the pane, login or cron run.
    pub name: String,
    /// `None` if that cannot be told.
    pub ended: Option<bool>,
    /// The id of its job, if it is one of the caller's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub job: Option<String>,
}

/// A process that does not collect its children that have exited.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ZombieParent {
    pub pid: u32,
    pub command: Arc<str>,
    pub count: usize,
    #[serde(flatten)]
    pub place: Place,
}

/// The largest or oldest comes first.
pub fn sort_leaks(leaks: &mut [Leak], key: Option<SortKey>) {
    leaks.sort_by_cached_key(|leak| {
        let size = match key {
            None => leak.memory_bytes + leak.swap_bytes,
            Some(SortKey::Rss) => leak.memory_bytes,
            Some(SortKey::Swap) => leak.swap_bytes,
            Some(SortKey::Cpu) => leak.cpu_ms,
            Some(SortKey::Processes) => leak.pids.len() as u64,
            Some(SortKey::Age | SortKey::Name) => 0,
        };
        let name = (key == Some(SortKey::Name)).then(|| leak.command.clone());
        (Reverse(size), name, leak.since.clone(), leak.pid)
    });
}
