//! The maps and constants, and safe ways into them. The loader sets the sizes given as 1.

use core::hint::black_box;
use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST};
use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_RING_SIZE};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};
use tracker_common::{
    Carried, Counters, Entry, Exec, LabelEvent, MarkEvent, MarkId, MarkRecord, Meta, Ownership,
    ProcessEvent, RING_ALARM, Rules, Settings, Totals, held_back, kind,
};

use crate::environment::Window;
use crate::marks;
use crate::task::Task;

pub const IF_ABSENT: u64 = BPF_NOEXIST as u64;
const MAX_USERS: u32 = 16_384;

#[map]
pub static PROCESSES: HashMap<u32, Entry> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
pub static MARKS: HashMap<MarkId, MarkRecord> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
pub static OWNERS: HashMap<Ownership, u8> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
/// By uid, the marks and owners ever stored. Only the probes write it.
#[map]
pub static CHARGED: HashMap<u32, u64> = HashMap::with_max_entries(MAX_USERS, BPF_F_NO_PREALLOC);
/// By uid, how many of those are gone again. Only the editor writes it.
#[map]
pub static REFUNDED: HashMap<u32, u64> = HashMap::with_max_entries(MAX_USERS, BPF_F_NO_PREALLOC);
#[map]
static COUNTERS: Array<Counters> = Array::with_max_entries(1, 0);
#[map]
static HELD_BACK: Array<u64> = Array::with_max_entries(held_back::KINDS, 0);
/// Only the daemon uses it.
#[map]
static META: Array<Meta> = Array::with_max_entries(1, 0);
#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);
/// The daemon changes the rules by filling the slot that is not in use, then making it the active one.
#[map]
pub static RULES: Array<Rules> = Array::with_max_entries(2, 0);
#[map]
static ACTIVE_RULES: Array<u32> = Array::with_max_entries(1, 0);
/// One slot a program, since they can preempt each other.
#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

// SAFETY: it is plain data, for which zero is valid.
#[unsafe(no_mangle)]
static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// `black_box` stops the compiler from folding in the zeros that the loader replaces.
#[inline(always)]
pub fn settings() -> &'static Settings {
    black_box(&SETTINGS)
}

#[inline(always)]
pub fn rules() -> Option<&'static Rules> {
    RULES.get(*ACTIVE_RULES.get(0)?)
}

/// Working memory, for what does not fit on a 512-byte stack.
#[repr(C)]
pub struct Scratch {
    pub event: ProcessEvent,
    pub exec: Exec,
    pub mark_event: MarkEvent,
    pub label_event: LabelEvent,
    pub used: Totals,
    pub window: Window,
    pub slot: u32,
    /// 1 if the process of this exec owns its marks, whatever their markers say.
    pub is_contained: u32,
}

#[inline(always)]
pub fn scratch(slot: u32) -> Option<&'static mut Scratch> {
    // SAFETY: the slot belongs to the run that holds it.
    let scratch = unsafe { &mut *SCRATCH.get_ptr_mut(slot)? };
    scratch.slot = slot;
    Some(scratch)
}

#[inline(always)]
pub fn value<V>(array: &Array<V>, index: u32) -> Option<&'static mut V> {
    // SAFETY: the values are plain data, and live as long as the program.
    array.get_ptr_mut(index).map(|value| unsafe { &mut *value })
}

#[inline(always)]
pub fn get<K, V>(map: &HashMap<K, V>, key: &K) -> Option<&'static mut V> {
    // SAFETY: the values are plain data, and nobody frees one that a probe holds.
    map.get_ptr_mut(key).map(|value| unsafe { &mut *value })
}

/// A user's count, which begins at 0.
#[inline(always)]
pub fn count_of(map: &HashMap<u32, u64>, uid: u32) -> Option<&'static mut u64> {
    get(map, &uid).or_else(|| {
        let _ = map.insert(uid, 0, IF_ABSENT);
        get(map, &uid)
    })
}

/// The entry of this process, never that of an earlier one with its pid.
#[inline(always)]
pub fn stored_entry(leader: Task) -> Option<&'static mut Entry> {
    let id = leader.id();
    get(&PROCESSES, &id.pid).filter(|entry| entry.start == id.start || entry.id() == id.coarse())
}

#[inline(always)]
pub fn add(count: &mut u64, amount: u64) {
    // SAFETY: map values are aligned to eight bytes.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(count, amount) };
}

#[derive(Clone, Copy)]
pub enum Counter {
    LostEvents,
    UnstoredProcesses,
    UnstoredMarks,
    PastLimit,
    HeldBackEntries,
    HeldBackMoves,
}

impl Counter {
    #[inline(always)]
    fn count(self) -> Option<&'static mut u64> {
        let counters = || value(&COUNTERS, 0);
        Some(match self {
            Self::LostEvents => &mut counters()?.lost_events,
            Self::UnstoredProcesses => &mut counters()?.unstored_processes,
            Self::UnstoredMarks => &mut counters()?.unstored_marks,
            Self::PastLimit => &mut counters()?.past_limit,
            Self::HeldBackEntries => value(&HELD_BACK, held_back::ENTRIES)?,
            Self::HeldBackMoves => value(&HELD_BACK, held_back::MOVES)?,
        })
    }

    #[inline(always)]
    pub fn get(self) -> u64 {
        self.count().map_or(0, |count| *count)
    }

    /// Returns the count before.
    #[inline(always)]
    pub fn add(self) -> u64 {
        self.count().map_or(0, |count| {
            let before = *count;
            add(count, 1);
            before
        })
    }
}

/// Puts the event in `scratch` on the ring, or counts it as lost for the host and for each of its marks.
#[inline(never)]
pub fn send(scratch: &mut Scratch, kind: u32) -> Option<()> {
    if !offer(scratch, kind) {
        marks::count_lost_event(scratch);
        Counter::LostEvents.add();
    }
    Some(())
}

/// Returns `false` if the ring has refused the event in `scratch`.
#[inline(always)]
pub fn offer(scratch: &mut Scratch, kind: u32) -> bool {
    let event = &mut scratch.event;
    if event.entry.flags & Entry::UNSTORED != 0 && settings().only_descendants != 0 {
        return true;
    }
    event.kind = kind;
    let places = event.entry.mark_count as usize + usize::from(kind == kind::EXIT);
    let len = ProcessEvent::HEADER_BYTES + places * size_of::<Carried>();
    // Linux 6.1 loses a bound that is checked on a copy, so the length itself is bounded, last.
    let len = black_box(len).min(size_of::<ProcessEvent>());
    let record = bytemuck::bytes_of(event).get(..len);
    record.is_some_and(|record| put(record).is_some())
}

/// Puts a record on the ring. It wakes the daemon only just past the mark, since that is an interrupt.
#[inline(always)]
pub fn put(record: &[u8]) -> Option<()> {
    const LARGEST_RECORD: u64 = 2048;
    let mark = EVENTS.query(BPF_RB_RING_SIZE.into()) / RING_ALARM;
    let past = EVENTS.query(BPF_RB_AVAIL_DATA.into()).wrapping_sub(mark);
    let flags = u64::from(past < mark / 4 + LARGEST_RECORD) * u64::from(BPF_RB_FORCE_WAKEUP);
    EVENTS.output::<[u8]>(record, flags).ok()
}

#[inline(always)]
pub fn send_mark(event: &mut MarkEvent) {
    event.kind = kind::MARK;
    if put(bytemuck::bytes_of(event)).is_none() {
        Counter::LostEvents.add();
    }
}

/// Events that decide no membership get a quarter of the ring, so they cannot displace the others.
#[inline(always)]
pub fn has_spare_room() -> bool {
    is_at_most_filled_to(4)
}

#[inline(always)]
pub fn is_at_most_filled_to(part: u64) -> bool {
    EVENTS.query(BPF_RB_AVAIL_DATA.into()) <= EVENTS.query(BPF_RB_RING_SIZE.into()) / part
}
