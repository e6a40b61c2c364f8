//! Changes to values that a probe may be using.
//!
//! When user space replaces or deletes a value of a hash map, the kernel hands its memory to the
//! next insert at once, and a probe that still points there would write into another process's
//! entry. So the daemon asks a program of ours to make the change, while no probe holds the value.

use bytemuck::{Pod, Zeroable};

use super::{Doubts, Entry, MarkId};

/// The only value of the `EDIT` map.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Edit {
    /// One of [`action`].
    pub action: u32,
    /// The execs of the entry that the change was worked out from.
    pub execs_before: u32,
    pub entry: Entry,
    pub mark: MarkId,
    /// What the share of the user of `mark` gets back.
    pub records: i64,
    pub doubts: Doubts,
    /// What the program last returned. Linux 5.10 drops that if a signal is pending.
    pub outcome: u32,
}

pub mod action {
    /// Takes the marks, keep, uid, flags and execs of `entry`.
    pub const AMEND_ENTRY: u32 = 1;
    pub const DELETE_ENTRY: u32 = 2;
    pub const ADD_DOUBTS: u32 = 3;
    pub const DELETE_RECORD: u32 = 4;
    pub const REFUND: u32 = 5;
}

/// What the program returns.
pub mod edited {
    pub const DONE: u32 = 1;
    /// A probe holds the value.
    pub const BUSY: u32 = 2;
    /// The value is gone, or its process has execed.
    pub const OUTDATED: u32 = 3;
    pub const FAILED: u32 = 4;
}
