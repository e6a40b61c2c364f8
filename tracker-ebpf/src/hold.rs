//! Keeps the probes and the editor off each other's values.
//!
//! A probe writes down the key that it is about to use, then looks whether that key is being
//! edited. The editor writes down its key, then looks whether a probe holds it. Each write is a
//! barrier, so at least one of them sees the other. The editor gives way, and the daemon tries again.

use aya_ebpf::helpers::generated::bpf_get_smp_processor_id;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracker_common::{MarkId, slot};

use crate::barrier::{claim, publish};
use crate::long_loop::repeat_long;
use crate::maps::value;

/// The keys that one program uses on one CPU, or zeros.
#[repr(C)]
struct Holds {
    process: u32,
    child: u32,
    /// A mark or a user.
    other: u32,
    /// Written only for the barrier.
    unused: u32,
}

#[map]
static HOLDS: Array<Holds> = Array::with_max_entries(1, 0);
#[map]
static BEING_EDITED: Array<u32> = Array::with_max_entries(1, 0);
/// The editor's working memory: 1 if a probe holds the key that it looks for.
#[map]
static IS_HELD: Array<u32> = Array::with_max_entries(1, 0);

/// The keys of pids, marks and users lie in different ranges.
#[inline(always)]
pub fn mark_key(mark: &MarkId) -> u32 {
    mark.digest as u32 | 1 << 31
}

#[inline(always)]
pub fn user_key(uid: u32) -> u32 {
    uid & ((1 << 30) - 1) | 1 << 30
}

#[inline(always)]
fn read(word: &u32) -> u32 {
    // SAFETY: it comes from a reference.
    unsafe { core::ptr::read_volatile(word) }
}

#[inline(always)]
fn is_being_edited(key: u32) -> bool {
    BEING_EDITED
        .get(0)
        .is_some_and(|edited| read(edited) == key)
}

#[inline(always)]
fn holds(slot: u32) -> Option<&'static mut Holds> {
    // SAFETY: the helper takes no arguments. A probe stays on its CPU.
    value(
        &HOLDS,
        unsafe { bpf_get_smp_processor_id() } * slot::PER_CPU + slot,
    )
}

/// One run's sole use of its slot, and its hold on the entries of a process and of its new child.
pub struct Hold(&'static mut Holds);

impl Hold {
    /// Without a child, `child` is `pid`.
    #[inline(always)]
    pub fn take(slot: u32, pid: u32, child: u32) -> Option<Self> {
        let holds = holds(slot)?;
        // A kernel that let a run in beside a preempted one would give both the same scratch.
        if !claim(&mut holds.process, pid) {
            return None;
        }
        publish(&mut holds.child, child);
        let hold = Self(holds);
        wait_for_edits(hold.0).then_some(hold)
    }
}

/// Returns whether neither entry is being edited any more. An edit outlasts the wait only if its
/// CPU stands still, or is taken from it.
#[inline(never)]
fn wait_for_edits(holds: &mut Holds) -> bool {
    #[inline(always)]
    fn must_wait(pids: u64, _turn: u32) -> bool {
        is_being_edited(pids as u32) || is_being_edited((pids >> 32) as u32)
    }

    let pids = u64::from(read(&holds.child)) << 32 | u64::from(read(&holds.process));
    if must_wait(pids, 0) {
        repeat_long!([wait_all, wait_round, wait_turn], pids, must_wait);
        if must_wait(pids, 0) {
            return false;
        }
    }
    // What the editor wrote comes before what this run reads.
    publish(&mut holds.unused, 0);
    true
}

impl Drop for Hold {
    #[inline(always)]
    fn drop(&mut self) {
        publish(&mut self.0.child, 0);
        publish(&mut self.0.process, 0);
    }
}

/// Runs `work` with a hold on the values of a mark or a user, unless they are being deleted.
#[inline(always)]
pub fn holding<T>(slot: u32, key: u32, work: impl FnOnce() -> T) -> Option<T> {
    let holds = holds(slot)?;
    publish(&mut holds.other, key);
    let outcome = (!is_being_edited(key)).then(work);
    publish(&mut holds.other, 0);
    outcome
}

/// Returns whether there may be more places.
#[inline(always)]
fn look_for_holder(key: u64, place: u32) -> bool {
    let (key, Some(holds)) = (key as u32, HOLDS.get(place)) else {
        return false;
    };
    if (read(&holds.process) == key || read(&holds.child) == key || read(&holds.other) == key)
        && let Some(is_held) = value(&IS_HELD, 0)
    {
        *is_held = 1;
    }
    true
}

#[inline(never)]
fn look_for_holders(key: u32) {
    repeat_long!(
        [look_all, look_round, look_turn],
        key.into(),
        look_for_holder
    );
}

/// Runs `edit` while no probe can use `key`, unless one does now.
#[inline(always)]
pub fn exclusively(key: u32, edit: impl FnOnce() -> u32) -> Option<u32> {
    let (being_edited, is_held) = (value(&BEING_EDITED, 0)?, value(&IS_HELD, 0)?);
    *is_held = 0;
    publish(being_edited, key);
    look_for_holders(key);
    // What the last holder wrote comes before what the edit reads.
    publish(being_edited, key);
    let outcome = (read(is_held) == 0).then(edit);
    publish(being_edited, 0);
    outcome
}
