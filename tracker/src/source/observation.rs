//! What each platform's process table yields.

use crate::config::Markers;
use crate::index::{Comm, TestName};
use crate::model::BootTime;
use tracker_common::ProcessId;

/// What lineage needs to know of one process.
#[derive(Clone, Debug)]
pub struct Observation {
    pub id: ProcessId,
    pub ppid: u32,
    /// The real uid if the environment holds a marker; else it may be the effective one.
    pub uid: u32,
    pub comm: Comm,
    pub kernel_thread: bool,
    /// All its threads are on their way out, though its files may still be open.
    pub ending: bool,
    /// Since its fork.
    pub has_execed: bool,
    pub image: Option<Image>,
    pub environment: Environment,
}

impl Observation {
    pub fn test(&self, markers: &Markers) -> Option<TestName> {
        let (Environment::Entries(entries) | Environment::Overwritten(entries)) = &self.environment
        else {
            return None;
        };
        let parts = entries.iter().filter_map(|entry| markers.label(entry));
        TestName::new(BootTime::of_birth(self.id), parts)
    }
}

/// The addresses at which an exec put its code, stack and environment. They are random, and only
/// forks share them, so they name that exec.
pub type Image = [u64; 3];

#[derive(Clone, Debug)]
pub enum Environment {
    /// The markers, keep entries and names of tests, in order. Nothing else leaves the reader.
    Entries(Vec<Vec<u8>>),
    /// It no longer parses, as after a new title. These are the entries that it still shows.
    Overwritten(Vec<Vec<u8>>),
    /// It has none, or we lack permission.
    Hidden,
    /// macOS shows it to nobody. An orphan has lost the parent through which it could be placed.
    #[cfg_attr(not(target_os = "macos"), allow(dead_code))]
    Withheld { is_orphan: bool },
    /// The read hung.
    Stuck,
}

impl Environment {
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn of(bytes: &[u8], markers: &Markers) -> Self {
        let mut start = 0;
        let mut entries = memchr::memchr_iter(0, bytes)
            .map(|end| &bytes[std::mem::replace(&mut start, end + 1)..end]);
        let parses = bytes.last().is_none_or(|&last| last == 0)
            && entries.all(|entry| entry.contains(&b'='));
        match parses {
            true => Self::Entries(markers.select(bytes)),
            false => Self::Overwritten(markers.select(bytes)),
        }
    }

    /// Whether it may hold a keep entry that it does not show.
    pub fn is_unread(&self) -> bool {
        !matches!(self, Self::Entries(_))
    }
}
