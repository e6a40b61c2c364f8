//! The records in the maps and on the ring.
//!
//! Pinned maps outlive the daemon, so these layouts are a stored format: any change to them needs a
//! new [`LAYOUT_VERSION`] and a migration.

use bytemuck::{Pod, Zeroable};

use super::{MAX_MARKERS, Secret, Value};

pub const LAYOUT_VERSION: u32 = 1;
pub const MAX_NESTED_MARKS: usize = 16;
/// The resolution of start times in procfs.
pub const NANOS_PER_TICK: u64 = 10_000_000;
/// Keep deadlines and lifetimes count tenths of a second.
pub const NANOS_PER_TENTH: u64 = 100_000_000;
/// The deadline, or lifetime, of a keep that never ends.
pub const FOREVER: u32 = u32::MAX;

/// A pid and its start time. Ordered oldest first.
///
/// The start time is in nanoseconds since boot. For a process whose birth the probes did not
/// record it is rounded down to a tick, by probes and scanner alike, so one process has one id.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct ProcessId {
    pub start: u64,
    pub pid: u32,
    padding: u32,
}

impl ProcessId {
    pub const fn new(pid: u32, start: u64) -> Self {
        Self {
            start,
            pid,
            padding: 0,
        }
    }

    /// The id that the process table shows.
    pub const fn coarse(self) -> Self {
        Self::new(self.pid, self.start - self.start % NANOS_PER_TICK)
    }

    /// Whether both name one process, when either may come from the process table.
    pub fn matches(self, other: Self) -> bool {
        self == other || self == other.coarse() || self.coarse() == other
    }
}

/// A mark: the keyed digest of its marker and value, and the real uid that brought it in.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct MarkId {
    pub digest: u64,
    pub uid: u32,
    /// The [`marker_tag`](super::marker_tag), which does not depend on the list of markers.
    pub marker: u32,
}

/// One mark on one process.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Carried {
    pub mark: MarkId,
    /// Tenths of a second since boot; 0 if not kept.
    pub kept_until: u32,
    /// The pid whose exec brought the keep in, and the flags below.
    pub origin: u32,
}

impl Carried {
    /// The probes have no record of how this mark began.
    pub const UNFOLLOWED: u32 = 1 << 31;
    /// While it carried this mark, the process was kept from those of another marker.
    pub const KEPT_ELSEWHERE: u32 = 1 << 30;
    pub const FLAGS: u32 = Self::UNFOLLOWED | Self::KEPT_ELSEWHERE;

    pub const fn is_kept(&self, now: u64) -> bool {
        self.kept_until as u64 > now / NANOS_PER_TENTH
    }

    pub const fn kept_by(&self) -> u32 {
        self.origin & !Self::FLAGS
    }

    pub const fn is_unfollowed(&self) -> bool {
        self.origin & Self::UNFOLLOWED != 0
    }

    pub const fn is_kept_elsewhere(&self) -> bool {
        self.origin & Self::KEPT_ELSEWHERE != 0
    }
}

/// The `TRACKER_KEEP` entry of a process's last exec. Descendants that show the same lifetime take
/// this deadline instead of starting their own.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Keep {
    pub lifetime: u32,
    pub until: u32,
    pub by: u32,
}

/// A process: the value of the `PROCESSES` map, whose key is the pid.
///
/// At 440 bytes it just fits the kernel's 512-byte allocation, with the map's own header.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Entry {
    pub start: u64,
    pub parent_start: u64,
    /// The id of its v2 cgroup.
    pub cgroup: u64,
    pub pid: u32,
    pub parent: u32,
    pub uid: u32,
    /// The execs since birth, so that a queued event cannot undo a newer entry.
    pub execs: u32,
    pub keep: Keep,
    pub flags: u8,
    /// The kernel's own number for the last exec that the probes saw, or 0. Only they write it.
    pub exec_stamp: u8,
    pub mark_count: u16,
    /// Outermost first.
    pub marks: [Carried; MAX_NESTED_MARKS],
}

impl Entry {
    pub const KERNEL_THREAD: u8 = 1;
    /// Born by `vfork` and not yet through its exec.
    pub const SHARES_MEMORY: u8 = 1 << 1;
    /// An exec's environment could not be examined in full; a scan has to complete the entry.
    pub const PARTIAL: u8 = 1 << 2;
    /// The map does not hold this process.
    pub const UNSTORED: u8 = 1 << 3;
    /// Read from the process table, so its birth and earlier execs were not seen.
    pub const SCANNED: u8 = 1 << 4;
    /// A lost run of a probe may have cost it a mark or a keep, and nothing can show that any more.
    pub const PAST_UNKNOWN: u8 = 1 << 5;
    /// No scan has been able to read the environment of its program, which may keep it.
    pub const KEEP_UNKNOWN: u8 = 1 << 6;
    /// It, or an ancestor, was started with a marker's value that is too long to make a mark.
    pub const LONG_VALUE: u8 = 1 << 7;

    pub const fn id(&self) -> ProcessId {
        ProcessId::new(self.pid, self.start)
    }

    pub const fn parent_id(&self) -> ProcessId {
        ProcessId::new(self.parent, self.parent_start)
    }

    pub fn carried(&self) -> &[Carried] {
        self.marks
            .get(..self.mark_count as usize)
            .unwrap_or(&self.marks)
    }
}

/// What is known of a mark as a whole. Each flag has its own byte, so writers need no lock.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Doubts {
    /// The probes did not see the mark begin.
    pub scanned: u8,
    pub owner_unknown: u8,
    /// A process that should carry the mark does not.
    pub incomplete: u8,
    /// The exit of no process ends the job.
    pub ownerless: u8,
}

impl Doubts {
    /// Those of a mark that was found by a scan.
    pub const SCANNED: Self = Self {
        scanned: 1,
        owner_unknown: 1,
        incomplete: 0,
        ownerless: 0,
    };
    pub const OWNERLESS: Self = Self {
        scanned: 0,
        owner_unknown: 0,
        incomplete: 0,
        ownerless: 1,
    };
    /// Those of a mark that may have processes which nobody knows of.
    pub const INCOMPLETE: Self = Self {
        incomplete: 1,
        ..Self::SCANNED
    };

    pub fn union(self, other: Self) -> Self {
        bytemuck::cast(bytemuck::cast::<_, u32>(self) | bytemuck::cast::<_, u32>(other))
    }
}

/// The value of the `MARKS` map, whose key is the [`MarkId`].
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct MarkRecord {
    /// Nanoseconds since boot.
    pub began: u64,
    /// Forks and execs of the mark's processes that did not fit on the ring.
    pub lost_events: u32,
    pub doubts: Doubts,
    pub value: Value,
}

/// The key of the `OWNERS` map, which is a set.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Ownership {
    pub mark: MarkId,
    pub owner: ProcessId,
}

/// The value of the `TOTALS` map, whose key is the [`MarkId`]: the sum of a job's exited members.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Totals {
    pub cpu_nanos: u64,
    /// From storage, and to it.
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub processes: u64,
}

/// The only value of the `COUNTERS` map. The probes alone write it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Counters {
    pub lost_events: u64,
    /// Processes that the `PROCESSES` map did not take.
    pub unstored_processes: u64,
    /// Marks and owners that their map, or their user's share of it, did not take.
    pub unstored_marks: u64,
    /// Execs with too many nested marks, too long a value, or an environment not read in full.
    pub past_limit: u64,
}

/// The places in the `HELD_BACK` map, which counts what the probes have refused a user who is past
/// their share. Unlike a loss, that calls for no rebuild.
pub mod held_back {
    /// Entries. The event of the fork says whose.
    pub const ENTRIES: u32 = 0;
    /// Events of moves to another cgroup. The entries have the new one.
    pub const MOVES: u32 = 1;
    pub const KINDS: u32 = 2;
}

/// The only value of the `META` map: what one daemon leaves for the next.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Meta {
    /// Zero until the maps are in use.
    pub secret: Secret,
    /// The lost runs of the pinned programs that a rebuild has made up for.
    pub lost_runs: u64,
    /// The tags of the markers that every entry has been examined for, then zeros.
    pub markers: [u32; MAX_MARKERS],
}

/// The probes wake the daemon from its nap when the ring is this full: one part in so many.
pub const RING_ALARM: u64 = 8;

/// The first member of every record on the ring.
pub mod kind {
    pub const FORK: u32 = 1;
    pub const EXEC: u32 = 2;
    pub const EXIT: u32 = 3;
    pub const MOVE: u32 = 4;
    pub const RENAME: u32 = 5;
    pub const MARK: u32 = 6;
    pub const LAUNCH: u32 = 7;
    pub const NEST: u32 = 8;
    pub const SIGNAL: u32 = 9;
    pub const LABEL: u32 = 10;
}

/// A change to a process. Only the marks in use cross the ring.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ProcessEvent {
    pub kind: u32,
    /// For an exit, the status as `wait` reports it. For a fork, [`Self::ON_THE_HOST`] or 0.
    pub status: u32,
    pub comm: [u64; 2],
    pub entry: Entry,
}

impl ProcessEvent {
    /// The child is in the initial pid namespace. No exit status has this bit.
    pub const ON_THE_HOST: u32 = 1 << 31;
    pub const HEADER_BYTES: usize = size_of::<Self>() - MAX_NESTED_MARKS * size_of::<Carried>();
}

/// An exit carries no marks, and has this in the place of the first. All zeros if it is missing.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ExitDetails {
    /// Nanoseconds since boot.
    pub time: u64,
    pub cpu_nanos: u64,
    /// The real one.
    pub uid: u32,
    /// 1 if the out-of-memory killer had chosen it.
    pub is_oom_victim: u32,
}

/// A signal that can end a process was sent to it. It precedes that exit, unless the ring is busy.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SignalEvent {
    pub kind: u32,
    pub signal: u32,
    pub target: ProcessId,
    /// Nanoseconds since boot.
    pub time: u64,
    /// 0 for the kernel.
    pub sender_pid: u32,
    pub sender_uid: u32,
}

/// A variable that names a test. It precedes its exec's own event, unless the ring is busy.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct LabelEvent {
    pub kind: u32,
    /// The variable's place among those that name tests.
    pub position: u32,
    pub id: ProcessId,
    /// That of the exec's first label, in nanoseconds since boot.
    pub time: u64,
    /// Only the bytes up to its NUL cross the ring.
    pub value: [u8; LabelEvent::VALUE_BYTES],
}

impl LabelEvent {
    pub const VALUE_BYTES: usize = 256;
    pub const HEADER_BYTES: usize = core::mem::offset_of!(Self, value);
}

/// An exec brought a mark in. It precedes that exec's own event.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct MarkEvent {
    pub kind: u32,
    padding: u32,
    /// The owner's pid is 0 if it is not known.
    pub ownership: Ownership,
    pub record: MarkRecord,
}

/// What an exec runs, and where. It follows that exec's own event, unless the ring is busy.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct LaunchEvent {
    pub kind: u32,
    pub uid: u32,
    pub id: ProcessId,
    /// Nanoseconds since boot.
    pub time: u64,
    /// The name of the terminal whose session the process leads, or zeros.
    pub terminal: [u64; 2],
    pub directory_bytes: u16,
    /// 0 if the directory's path did not fit.
    pub has_directory: u16,
    /// Before it was cut to [`Self::COMMAND_BYTES`].
    pub command_bytes: u32,
    /// The names in the directory's path, last first, and then the arguments, each with its NUL.
    /// Only the bytes in use cross the ring.
    pub text: [u8; LaunchEvent::DIRECTORY_BYTES + LaunchEvent::COMMAND_BYTES],
}

impl LaunchEvent {
    pub const DIRECTORY_BYTES: usize = 512;
    pub const COMMAND_BYTES: usize = 512;
    pub const HEADER_BYTES: usize = core::mem::offset_of!(Self, text);
}

/// The pids of a child in a pid namespace. It follows that fork's own event, unless the ring is busy.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NestEvent {
    pub kind: u32,
    pub depth: u32,
    pub id: ProcessId,
    /// Each namespace's inode and the pid there, outermost first, without the initial one.
    pub levels: [[u32; 2]; NestEvent::MAX_DEPTH],
}

impl NestEvent {
    pub const MAX_DEPTH: usize = 6;
}

const _: () = assert!(size_of::<Entry>() == 440 && size_of::<MarkRecord>() == 280);
