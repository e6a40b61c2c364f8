//! Rations the events that a process can cause in a tight loop, and that decide no membership.
//!
//! Each process gets a few of a kind in a second. Past that they come out of the allowance of
//! whoever causes them, so a neighbour in the table cannot silence it.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::maps::{is_at_most_filled_to, value};

const PER_PROCESS: u32 = 16;
const PER_USER: u32 = 256;
const PROCESSES: u32 = 1024;
const USERS: u32 = 256;

#[derive(Clone, Copy)]
pub enum Kind {
    Signal,
    Rename,
    Move,
}
const KINDS: u32 = 3;

#[map]
static SPENT: Array<Spent> = Array::with_max_entries(KINDS * (PROCESSES + USERS), 0);

/// Runs on two CPUs can lose each other's counts, which only allows a few more.
#[repr(C)]
struct Spent {
    second: u32,
    count: u32,
}

/// Whether an event about the process `pid` may go on the ring. `now` is in nanoseconds.
#[inline(always)]
pub fn take(kind: Kind, pid: u32, now: u64) -> bool {
    let (first, second) = (kind as u32 * (PROCESSES + USERS), (now >> 30) as u32);
    let spend = |place: u32, most| {
        value(&SPENT, first + place).is_some_and(|spent| {
            if spent.second != second {
                (spent.second, spent.count) = (second, 0);
            }
            let has_any_left = spent.count < most;
            if has_any_left {
                spent.count += 1;
            }
            has_any_left
        })
    };
    (spend(pid % PROCESSES, PER_PROCESS) || spend(PROCESSES + crate::real_uid() % USERS, PER_USER))
        // Being few, they may go on after the other such events have used up their part.
        && is_at_most_filled_to(3)
}
