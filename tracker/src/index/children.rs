//! The children of one process, oldest first.

use std::collections::BTreeSet;

use tracker_common::ProcessId;

/// Most processes have at most one, and even the smallest tree has room for eleven.
#[derive(Default)]
pub enum Children {
    #[default]
    None,
    One(ProcessId),
    Many(BTreeSet<ProcessId>),
}

impl Children {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::None)
    }

    pub fn insert(&mut self, child: ProcessId) {
        match self {
            Self::None => *self = Self::One(child),
            Self::One(first) => *self = Self::Many(BTreeSet::from([*first, child])),
            Self::Many(all) => _ = all.insert(child),
        }
    }

    pub fn remove(&mut self, child: ProcessId) {
        let is_last = match self {
            Self::None => false,
            Self::One(only) => *only == child,
            Self::Many(all) => all.remove(&child) && all.is_empty(),
        };
        if is_last {
            *self = Self::None;
        }
    }

    /// Those that were born at or after `start`.
    pub fn since(&self, start: u64) -> impl DoubleEndedIterator<Item = ProcessId> {
        let (one, many) = match self {
            Self::None => (None, None),
            Self::One(only) => (Some(*only).filter(|only| only.start >= start), None),
            Self::Many(all) => (None, Some(all.range(ProcessId::new(0, start)..))),
        };
        one.into_iter().chain(many.into_iter().flatten().copied())
    }
}
