//! Adds what a process has used to the totals of its jobs.
//!
//! The run that deletes the process's entry does that, so it happens once, even while an upgrade has
//! two sets of programs attached. The kernel's figures are not final then: the process has yet to
//! give up its memory, and its last time slice is not booked. So the rest is added when it is freed.

use core::hint::black_box;

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::{Array, HashMap};
use aya_ebpf::programs::BtfTracePointContext;
use tracker_common::{MAX_NESTED_MARKS, MarkId, Totals, repeat};

use crate::maps::{IF_ABSENT, MARKS, Scratch, add, get, value};
use crate::task::Task;

/// A process whose place is taken before it is freed loses only that rest.
const PLACES: u32 = 2048;

#[map]
static TOTALS: HashMap<MarkId, Totals> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
/// Since when `TOTALS` has missed no exit.
#[map]
static COUNTED_SINCE: Array<u64> = Array::with_max_entries(1, 0);
#[map]
static UNFREED: Array<Unfreed> = Array::with_max_entries(PLACES, 0);

static NOTHING: Totals = Totals {
    cpu_nanos: 0,
    read_bytes: 0,
    written_bytes: 0,
    processes: 0,
};

/// A member of a job between its exit and the end of its `task_struct`.
#[repr(C)]
struct Unfreed {
    /// 0 while the place is empty, or is being written.
    start: u64,
    counted: Totals,
    /// The part of the counted time that is the leader's.
    leader_nanos: u64,
    mark_count: u64,
    marks: [MarkId; MAX_NESTED_MARKS],
}

/// What is known at the exit of its last thread. Others that are just ending are missing.
#[inline(always)]
pub fn note_use(used: &mut Totals, thread: Task) {
    *used = thread.used_by_released_threads();
    add_to(used, &thread.leader().used());
    if !thread.is_leader() {
        add_to(used, &thread.used());
    }
    used.processes = 1;
}

#[inline(always)]
fn add_to(sum: &mut Totals, part: &Totals) {
    sum.cpu_nanos += part.cpu_nanos;
    sum.read_bytes += part.read_bytes;
    sum.written_bytes += part.written_bytes;
}

/// `scratch` holds the process's use, and its first `marks` marks.
#[inline(never)]
pub fn count_exit(scratch: &mut Scratch, leader: Task, marks: u32) -> Option<()> {
    let place = value(&UNFREED, leader.tgid() % PLACES)?;
    place.start = 0;
    black_box(());
    (place.counted, place.leader_nanos) = (scratch.used, leader.used().cpu_nanos);
    place.mark_count = marks.into();
    repeat::<MAX_NESTED_MARKS>(marks, |index| {
        let mark = &scratch.event.entry.marks[index % MAX_NESTED_MARKS].mark;
        place.marks[index % MAX_NESTED_MARKS] = *mark;
        // A user's share of the records is their share of the totals too.
        if get(&TOTALS, mark).is_none() && get(&MARKS, mark).is_some() {
            let _ = TOTALS.insert(mark, &NOTHING, IF_ABSENT);
            if get(&TOTALS, mark).is_none()
                && let Some(since) = value(&COUNTED_SINCE, 0)
            {
                *since = crate::now();
            }
        }
        count(mark, &scratch.used);
        true
    });
    place.start = leader.start();
    Some(())
}

#[inline(always)]
fn count(mark: &MarkId, used: &Totals) {
    if let Some(totals) = get(&TOTALS, mark) {
        add(&mut totals.cpu_nanos, used.cpu_nanos);
        add(&mut totals.read_bytes, used.read_bytes);
        add(&mut totals.written_bytes, used.written_bytes);
        // The compiler would turn an add of 0 into an instruction that Linux 5.10 lacks.
        if used.processes != 0 {
            add(&mut totals.processes, used.processes);
        }
    }
}

#[btf_tracepoint(function = "sched_process_free")]
fn on_free(context: BtfTracePointContext) -> u32 {
    count_the_rest(Task::argument(&context, 0));
    0
}

#[inline(always)]
fn count_the_rest(task: Task) -> Option<()> {
    let place = value(&UNFREED, task.tgid() % PLACES)?;
    (task.is_leader() && place.start == task.start()).then_some(())?;
    let (all, counted) = (task.used_by_released_threads(), &place.counted);
    // The leader can be released while it still runs, so each of the two can be the later figure.
    let by_the_leader = task.used().cpu_nanos.saturating_sub(place.leader_nanos);
    let rest = Totals {
        cpu_nanos: by_the_leader.max(all.cpu_nanos.saturating_sub(counted.cpu_nanos)),
        read_bytes: all.read_bytes.saturating_sub(counted.read_bytes),
        written_bytes: all.written_bytes.saturating_sub(counted.written_bytes),
        processes: 0,
    };
    (*black_box(&place.start) == task.start()).then_some(())?;
    place.start = 0;
    repeat::<MAX_NESTED_MARKS>(place.mark_count as u32, |index| {
        count(&place.marks[index % MAX_NESTED_MARKS], &rest);
        true
    });
    Some(())
}
