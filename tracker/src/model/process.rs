//! A process as the index holds it.

use std::borrow::Cow;
use std::sync::Arc;

use bytemuck::Zeroable;

use tracker_common::{Carried, Entry, Keep, MarkId, NANOS_PER_TENTH, NANOS_PER_TICK, ProcessId};

use super::{BootTime, Nesting};

/// A task's short name. It is bytes: it may hold anything but NUL, and end in half a character.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Comm([u8; 16]);

impl Comm {
    /// Takes the bytes before the first NUL, as far as they fit.
    pub fn new(bytes: &[u8]) -> Self {
        let mut comm = Self::default();
        for (slot, &byte) in comm
            .0
            .iter_mut()
            .zip(bytes.iter().take_while(|&&byte| byte != 0))
        {
            *slot = byte;
        }
        comm
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.bytes())
    }

    /// In place of a command line, as `ps` shows it.
    pub fn bracketed(&self) -> String {
        format!("[{}]", self.text())
    }

    pub fn is_empty(&self) -> bool {
        self.0[0] == 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub id: ProcessId,
    /// By birth. For a scanned process, the parent that it had when it was first seen.
    pub parent: ProcessId,
    /// As of its last fork or exec. Decisions about rights read the current one.
    pub uid: u32,
    pub cgroup: u64,
    /// Empty for a process known only from the maps.
    pub comm: Comm,
    pub execs: u32,
    /// Those of [`Entry`].
    pub flags: u8,
    pub keep: Keep,
    /// Outermost first.
    pub marks: Arc<[Carried]>,
    pub nesting: Nesting,
    /// Changes with every event for this process, which makes cached facts stale.
    pub stamp: u64,
}

impl Process {
    pub fn new(entry: &Entry, comm: Comm) -> Self {
        let marks = entry.carried();
        Self {
            id: entry.id(),
            parent: entry.parent_id(),
            uid: entry.uid,
            cgroup: entry.cgroup,
            comm,
            execs: entry.execs,
            flags: entry.flags,
            keep: entry.keep,
            // The empty default allocates nothing.
            marks: if marks.is_empty() {
                Arc::default()
            } else {
                marks.into()
            },
            nesting: Nesting::default(),
            stamp: 0,
        }
    }

    pub fn entry(&self) -> Entry {
        let mut entry = Entry {
            start: self.id.start,
            parent_start: self.parent.start,
            cgroup: self.cgroup,
            pid: self.id.pid,
            parent: self.parent.pid,
            uid: self.uid,
            execs: self.execs,
            keep: self.keep,
            flags: self.flags,
            ..Entry::zeroed()
        };
        entry.add_marks(&self.marks);
        entry
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Whether it is the first of its pid namespace, and so no sign of where a child came from.
    pub fn is_init(&self) -> bool {
        self.id.pid == 1 || self.nesting.led_namespace().is_some()
    }

    /// Whether a later process can still get the same id: a scan's start times are whole ticks.
    pub fn has_provisional_id(&self, now: BootTime) -> bool {
        self.has(Entry::SCANNED) && now.nanos() < self.id.start + NANOS_PER_TICK
    }

    pub fn carried(&self, mark: MarkId) -> Option<&Carried> {
        self.marks.iter().find(|carried| carried.mark == mark)
    }

    /// Whether anything keeps it: from one of its marks, or `TRACKER_KEEP` with no mark.
    pub fn is_kept_at_all(&self, now: u64) -> bool {
        u64::from(self.keep.until) > now / NANOS_PER_TENTH
            || self.marks.iter().any(|carried| carried.is_kept(now))
    }
}
