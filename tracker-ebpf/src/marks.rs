//! The records of marks and their owners.

use tracker_common::{
    Doubts, Entry, Found, MAX_NESTED_MARKS, MarkId, MarkRecord, ProcessId, repeat,
};

use crate::hold::{holding, mark_key, user_key};
use crate::maps::{
    CHARGED, Counter, IF_ABSENT, MARKS, OWNERS, REFUNDED, Scratch, add, count_of, get, send_mark,
    settings,
};

/// Stores and announces the mark that the exec in `scratch` has just brought in.
#[inline(never)]
pub fn record(scratch: &mut Scratch, found: Found) {
    let Scratch {
        event,
        exec,
        mark_event: announced,
        slot,
        is_contained,
        ..
    } = scratch;
    let entry = &mut event.entry;
    let mut doubts = Doubts::default();
    if entry.flags & (Entry::UNSTORED | Entry::PARTIAL) != 0 {
        // It may have inherited the value from a process that nobody has examined.
        doubts.scanned = 1;
    }
    let overflowed = entry.flags & Entry::UNSTORED != 0
        && Counter::UnstoredProcesses.get() | Counter::HeldBackEntries.get() != 0;
    doubts.incomplete = u8::from(overflowed || found == Found::MarkTooDeep);
    doubts.owner_unknown = doubts.scanned | u8::from(found != Found::Mark);

    announced.ownership.mark = exec.mark;
    announced.ownership.owner = match doubts.owner_unknown {
        0 if exec.marker.launcher_owns == 0 || *is_contained != 0 => entry.id(),
        0 => entry.parent_id(),
        _ => ProcessId::default(),
    };
    announced.record.began = crate::now();
    announced.record.lost_events = 0;
    announced.record.doubts = doubts;
    announced.record.value = exec.value;

    let (mark, ownership) = (&exec.mark, &announced.ownership);
    if get(&MARKS, mark).is_none() {
        charge(*slot, mark.uid, || {
            MARKS.insert(mark, &announced.record, IF_ABSENT).is_ok()
        });
    }
    let owner_is_stored = ownership.owner.pid == 0
        || get(&OWNERS, ownership).is_some()
        || charge(*slot, mark.uid, || {
            OWNERS.insert(ownership, 0, IF_ABSENT).is_ok()
        })
        || get(&OWNERS, ownership).is_some();
    match get(&MARKS, mark) {
        Some(_) => {
            if !owner_is_stored {
                doubts.owner_unknown = 1;
                Counter::UnstoredMarks.add();
            }
            change_record(*slot, mark, |record| add_doubts(record, doubts));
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
pub fn add_doubts(record: &mut MarkRecord, doubts: Doubts) {
    if doubts.scanned != 0 {
        record.doubts.scanned = 1;
    }
    if doubts.owner_unknown != 0 {
        record.doubts.owner_unknown = 1;
    }
    if doubts.incomplete != 0 {
        record.doubts.incomplete = 1;
    }
    if doubts.ownerless != 0 {
        record.doubts.ownerless = 1;
    }
}

/// Runs `store` if the user has room for another record, and counts the record if it was stored.
#[inline(always)]
fn charge(slot: u32, uid: u32, store: impl Fn() -> bool) -> bool {
    let within_share = || {
        let Some(charged) = count_of(&CHARGED, uid) else {
            return false;
        };
        let refunded = get(&REFUNDED, &uid).map_or(0, |refunded| *refunded);
        let held = charged.wrapping_sub(refunded) as i64;
        let stored = held < i64::from(settings().records_per_user) && store();
        if stored {
            add(charged, 1);
        }
        stored
    };
    // A user whose counts are being deleted holds nothing. This is one more that they may hold.
    holding(slot, user_key(uid), within_share).unwrap_or_else(&store)
}

#[inline(always)]
fn change_record(slot: u32, mark: &MarkId, change: impl FnOnce(&mut MarkRecord)) {
    holding(slot, mark_key(mark), || get(&MARKS, mark).map(change));
}

#[inline(always)]
fn for_each_record(scratch: &Scratch, change: impl Fn(&mut MarkRecord) + Copy) {
    repeat::<MAX_NESTED_MARKS>(u32::from(scratch.event.entry.mark_count), move |index| {
        let carried = &scratch.event.entry.marks[index % MAX_NESTED_MARKS];
        change_record(scratch.slot, &carried.mark, change);
        true
    });
}

/// The process in `scratch` has no place in the map, so its jobs can never be known to be empty.
#[inline(never)]
pub fn flag_incomplete(scratch: &Scratch) {
    for_each_record(scratch, |record| record.doubts.incomplete = 1);
}

/// Readers only ask whether the count has changed, so a racing increment does no harm.
#[inline(always)]
pub fn count_lost_event(scratch: &Scratch) {
    for_each_record(scratch, |record| {
        record.lost_events = record.lost_events.wrapping_add(1)
    });
}
