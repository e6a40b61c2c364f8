//! The program that the daemon runs to change a value. It is attached to nothing.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracker_common::{Edit, Entry, MarkId, action, edited};

use crate::hold::{exclusively, mark_key, user_key};
use crate::maps::{CHARGED, MARKS, PROCESSES, REFUNDED, count_of, get, value};
use crate::marks::add_doubts;

#[map]
static EDIT: Array<Edit> = Array::with_max_entries(1, 0);

// Not aya's `raw_tracepoint`, which drops the result. Before 6.1, a program of that type that uses
// our kind of hash map makes the kernel warn, which some hosts turn into a panic.
#[unsafe(no_mangle)]
#[cfg_attr(not(feature = "older-kernels"), unsafe(link_section = "raw_tp"))]
#[cfg_attr(feature = "older-kernels", unsafe(link_section = "socket"))]
fn edit(_context: *mut core::ffi::c_void) -> u32 {
    let Some(edit) = value(&EDIT, 0) else {
        return edited::FAILED;
    };
    let (entry, mark) = (&edit.entry, &edit.mark);
    let outcome = match edit.action {
        action::AMEND_ENTRY => exclusively(entry.pid, || amend_entry(entry, edit.execs_before)),
        action::DELETE_ENTRY => exclusively(entry.pid, || delete_entry(entry)),
        // Only the daemon deletes a record, and each doubt has its own byte.
        action::ADD_DOUBTS => Some(get(&MARKS, mark).map_or(edited::OUTDATED, |record| {
            add_doubts(record, edit.doubts);
            edited::DONE
        })),
        action::DELETE_RECORD => exclusively(mark_key(mark), || delete_record(mark)),
        action::REFUND => Some(refund(mark.uid, edit.records)),
        _ => Some(edited::FAILED),
    };
    edit.outcome = outcome.unwrap_or(edited::BUSY);
    edit.outcome
}

#[inline(always)]
fn stored(entry: &Entry) -> Option<&'static mut Entry> {
    get(&PROCESSES, &entry.pid).filter(|stored| stored.start == entry.start)
}

#[inline(always)]
fn amend_entry(entry: &Entry, execs_before: u32) -> u32 {
    let Some(stored) = stored(entry).filter(|stored| stored.execs == execs_before) else {
        return edited::OUTDATED;
    };
    if stored.flags & !entry.flags & Entry::PARTIAL != 0 {
        // The daemon has read the environment, which makes up for an exec that was lost.
        stored.exec_stamp = 0;
    }
    crate::store_exec(entry, stored);
    edited::DONE
}

#[inline(always)]
fn delete_entry(entry: &Entry) -> u32 {
    match stored(entry) {
        None => edited::OUTDATED,
        Some(_) if PROCESSES.remove(entry.pid).is_err() => edited::FAILED,
        Some(_) => {
            crate::room::count(entry.uid, -1);
            edited::DONE
        }
    }
}

#[inline(always)]
fn delete_record(mark: &MarkId) -> u32 {
    match get(&MARKS, mark) {
        None => edited::OUTDATED,
        Some(_) => MARKS.remove(mark).map_or(edited::FAILED, |()| edited::DONE),
    }
}

#[inline(always)]
fn refund(uid: u32, records: i64) -> u32 {
    let Some(refunded) = count_of(&REFUNDED, uid) else {
        return edited::FAILED;
    };
    *refunded = refunded.wrapping_add_signed(records);
    let holds_nothing = || get(&CHARGED, &uid).is_some_and(|charged| *charged == *refunded);
    if holds_nothing() {
        // Makes room for other users. The next refund tries again.
        exclusively(user_key(uid), || {
            if holds_nothing() && CHARGED.remove(uid).is_ok() {
                let _ = REFUNDED.remove(uid);
            }
            edited::DONE
        });
    }
    edited::DONE
}
