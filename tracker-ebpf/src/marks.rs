//! The records of marks and their owners.

use aya_ebpf::bindings::BPF_NOEXIST;
use tracker_common::{Doubts, Entry, Found, MAX_NESTED_MARKS, MarkRecord, ProcessId, repeat};

use crate::maps::{
    CHARGED, Counter, MARKS, OWNERS, REFUNDED, Scratch, get, increment, send_mark, settings,
};

const IF_ABSENT: u64 = BPF_NOEXIST as u64;

/// Stores and announces the mark that the exec in `scratch` has just brought in.
#[inline(never)]
pub fn record(scratch: &mut Scratch, found: Found) {
    let Scratch {
        event,
        exec,
        mark_event: announced,
        ..
    } = scratch;
    let entry = &mut event.entry;
    let mut doubts = Doubts::default();
    if entry.flags & (Entry::UNSTORED | Entry::PARTIAL) != 0 {
        // It may have inherited the value from a process that nobody has examined.
        doubts.scanned = 1;
    }
    let overflowed = entry.flags & Entry::UNSTORED != 0 && Counter::UnstoredProcesses.get() != 0;
    doubts.incomplete = u8::from(overflowed || found == Found::MarkTooDeep);
    doubts.owner_unknown = doubts.scanned | u8::from(found != Found::Mark);

    announced.ownership.mark = exec.mark;
    announced.ownership.owner = match (doubts.owner_unknown, exec.marker.launcher_owns) {
        (0, 0) => entry.id(),
        (0, _) => entry.parent_id(),
        _ => ProcessId::default(),
    };
    announced.record.began = crate::now();
    announced.record.lost_events = 0;
    announced.record.doubts = doubts;
    announced.record.value = exec.value;

    let (mark, ownership) = (&exec.mark, &announced.ownership);
    if get(&MARKS, mark).is_none() {
        charge(mark.uid, || {
            MARKS.insert(mark, &announced.record, IF_ABSENT).is_ok()
        });
    }
    let owner_is_stored = ownership.owner.pid == 0
        || get(&OWNERS, ownership).is_some()
        || charge(mark.uid, || OWNERS.insert(ownership, 0, IF_ABSENT).is_ok())
        || get(&OWNERS, ownership).is_some();
    match get(&MARKS, mark) {
        Some(record) => {
            if !owner_is_stored {
                doubts.owner_unknown = 1;
                Counter::UnstoredMarks.add();
            }
            add_doubts(record, doubts);
        }
        None => {
            if found != Found::MarkTooDeep {
                entry.disown_last_mark();
            }
            Counter::UnstoredMarks.add();
        }
    }
    send_mark(announced);
}

/// Sets flags and never clears one, which another CPU may be setting.
#[inline(always)]
fn add_doubts(record: &mut MarkRecord, doubts: Doubts) {
    if doubts.scanned != 0 {
        record.doubts.scanned = 1;
    }
    if doubts.owner_unknown != 0 {
        record.doubts.owner_unknown = 1;
    }
    if doubts.incomplete != 0 {
        record.doubts.incomplete = 1;
    }
}

/// Runs `store` if the user has room for another record, and counts the record if it was stored.
#[inline(always)]
fn charge(uid: u32, store: impl FnOnce() -> bool) -> bool {
    let charged = get(&CHARGED, &uid).or_else(|| {
        let _ = CHARGED.insert(uid, 0, IF_ABSENT);
        get(&CHARGED, &uid)
    });
    let Some(charged) = charged else {
        return false;
    };
    let refunded = get(&REFUNDED, &uid).map_or(0, |refunded| *refunded);
    let held = charged.wrapping_sub(refunded) as i64;
    let stored = held < i64::from(settings().records_per_user) && store();
    if stored {
        increment(charged);
    }
    stored
}

#[inline(always)]
fn for_each_record(entry: &Entry, change: impl Fn(&mut MarkRecord)) {
    repeat(u32::from(entry.mark_count), |index| {
        if let Some(record) = get(&MARKS, &entry.marks[index % MAX_NESTED_MARKS].mark) {
            change(record);
        }
        true
    });
}

/// The process of `entry` has no place in the map, so its jobs can never be known to be empty.
#[inline(always)]
pub fn flag_incomplete(entry: &Entry) {
    for_each_record(entry, |record| record.doubts.incomplete = 1);
}

/// Readers only ask whether the count has changed, so a racing increment does no harm.
#[inline(always)]
pub fn count_lost_event(entry: &Entry) {
    for_each_record(entry, |record| {
        record.lost_events = record.lost_events.wrapping_add(1)
    });
}
