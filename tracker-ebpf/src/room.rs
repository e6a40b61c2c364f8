//! Counts each user's entries, so that no user can fill the map of processes.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracker_common::Taken;

use crate::maps::{add, settings, value};

#[map]
static TAKEN: Array<Taken> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn is_left_for(uid: u32) -> bool {
    // Those probes send no event for a process that has no entry.
    settings().only_descendants != 0
        || value(&TAKEN, 0).is_none_or(|taken| taken.has_room_for(uid, settings().process_capacity))
}

#[inline(always)]
pub fn count(uid: u32, entries: i64) {
    if let Some(taken) = value(&TAKEN, 0) {
        taken.change_counts(uid, |count| add(bytemuck::cast_mut(count), entries as u64));
    }
}
