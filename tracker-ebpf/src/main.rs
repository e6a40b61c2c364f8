//! The probes. They decide lineage and store it in the maps; events only tell the daemon.
//!
//! | hook | yields |
//! | --- | --- |
//! | `sched_process_fork` | the child's entry, a copy of its parent's |
//! | the same, in [`nest`] | its pids in its pid namespaces |
//! | `sched_process_exec` | new marks, their owners, keep state, and the [`label`] of a test |
//! | the same, in [`launch`] | the arguments and the working directory |
//! | `sched_process_exit` | the end of the entry, the exit status, and what its jobs have used |
//! | `sched_process_free`, in [`account`] | the rest of that use |
//! | `signal_generate`, in [`signal`] | who sent a signal |
//! | `cgroup_attach_task` | the new cgroup |
//! | `task_rename` | a hint to read the title again |
//!
//! The first three have [`standby`] copies. The daemon changes entries through the [`editor`].
//! The events of the last three have an [`allowance`], and the entries of each user their [`room`].
//!
//! The feature `older-kernels` changes only how they [loop](long_loop), their [`barrier`]s, and the
//! editor's type.
//!
//! Running a probe twice for one event changes nothing, so an upgrade can attach the new programs
//! before it detaches the old ones.
#![no_std]
#![no_main]
// The target has no atomic operations but the intrinsics.
#![feature(core_intrinsics)]
#![allow(internal_features)]
// Passing a record by value would copy it to the 512-byte stack.
#![allow(clippy::needless_borrows_for_generic_args)]

mod account;
mod allowance;
mod barrier;
mod editor;
mod environment;
mod exec_loops;
mod hold;
mod label;
mod launch;
mod long_loop;
mod maps;
mod marks;
mod nest;
mod room;
mod signal;
mod standby;
mod task;

use core::ffi::c_void;
use core::hint::black_box;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::{bpf_get_current_uid_gid, generated::bpf_ktime_get_boot_ns};
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::warn;
use tracker_common::{COPIES, Entry, ExitDetails, Hook, Keep, ProcessEvent, kind, slot};

use allowance::Kind;
use hold::Hold;
use maps::{Counter, PROCESSES, Scratch, offer, rules, scratch, send, settings};
use standby::Call;
use task::Task;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Defines the programs of a lineage hook, in the order of their copy numbers.
macro_rules! programs {
    ($hook:literal, $handle:ident: $($name:ident = $copy:literal),+) => {
        $(
            #[btf_tracepoint(function = $hook)]
            fn $name(context: BtfTracePointContext) -> u32 {
                $handle(context.as_ptr(), $copy);
                0
            }
        )+
        const _: () = assert!([$($copy),+].len() == COPIES as usize);
    };
}

programs!("sched_process_fork", on_fork: on_fork_0 = 0, on_fork_1 = 1, on_fork_2 = 2, on_fork_3 = 3);
programs!("sched_process_exec", on_exec: on_exec_0 = 0, on_exec_1 = 1, on_exec_2 = 2, on_exec_3 = 3);
programs!("sched_process_exit", on_exit: on_exit_0 = 0, on_exit_1 = 1, on_exit_2 = 2, on_exit_3 = 3);

#[inline(never)]
fn on_fork(context: *mut c_void, copy: u32) {
    let context = &BtfTracePointContext::new(context);
    let (parent, child) = (Task::argument(context, 0), Task::argument(context, 1));
    let call = Call {
        hook: Hook::Fork,
        thread: parent,
        child: child.tgid(),
        serial: child.thread_id(),
    };
    call.handle(copy, |scratch| {
        if !child.is_leader() {
            return None;
        }
        load_parent(scratch, parent);
        fork(context, scratch, copy)
    });
}

#[inline(never)]
fn load_parent(scratch: &mut Scratch, parent: Task) {
    let stored = load(&mut scratch.event, parent.leader());
    if let Some(stored) = stored.filter(|stored| unseen_execs(stored, parent) != 0) {
        // The daemon can still read the environment of the exec that was lost, but the child may
        // have shed it and lost its parent by then.
        stored.flags |= Entry::PARTIAL;
        scratch.event.entry.flags |= Entry::PARTIAL | Entry::PAST_UNKNOWN;
    }
}

/// `scratch` holds the parent's entry.
#[inline(always)]
fn fork(context: &BtfTracePointContext, scratch: &mut Scratch, copy: u32) -> Option<()> {
    let (parent, child) = (Task::argument(context, 0), Task::argument(context, 1));
    let entry = &mut scratch.event.entry;
    entry.become_child(child.tgid(), child.start());
    entry.uid = real_uid();
    entry.cgroup = child.cgroup();
    entry.exec_stamp = exec_stamp(child);
    if child.shares_memory_with(parent) {
        entry.flags |= Entry::SHARES_MEMORY;
    }
    // Read from memory, so that the verifier can merge the paths that lead here.
    if black_box(&entry.flags) & Entry::UNSTORED == 0 && !store_child(context, entry, copy) {
        entry.flags |= Entry::UNSTORED;
        marks::flag_incomplete(scratch);
    }
    let entry = &mut scratch.event.entry;
    if entry.flags & Entry::UNSTORED != 0 {
        // Whatever had this pid before must not lend the child its marks.
        let _ = PROCESSES.remove(entry.pid);
        entry.start = entry.id().coarse().start;
    }
    scratch.event.comm = child.comm();
    scratch.event.status = u32::from(child.pid_level() == 0) * ProcessEvent::ON_THE_HOST;
    send(scratch, kind::FORK)
}

#[inline(always)]
fn store_child(context: &BtfTracePointContext, entry: &Entry, copy: u32) -> bool {
    if !room::is_left_for(entry.uid) {
        Counter::HeldBackEntries.add();
        return false;
    }
    let stored = PROCESSES.insert(entry.pid, entry, 0);
    match stored {
        Ok(()) => room::count(entry.uid, 1),
        Err(errno) if Counter::UnstoredProcesses.add() == 0 && copy == 0 => {
            warn!(
                context,
                "the process map refused an entry with error {}", errno
            );
        }
        Err(_) => {}
    }
    stored.is_ok()
}

#[inline(never)]
fn on_exec(context: *mut c_void, copy: u32) {
    let thread = Task::argument(&BtfTracePointContext::new(context), 0);
    let call = Call {
        hook: Hook::Exec,
        thread,
        child: thread.tgid(),
        serial: thread.exec_id(),
    };
    call.handle(copy, |scratch| exec(scratch, thread));
}

#[inline(always)]
fn exec(scratch: &mut Scratch, thread: Task) -> Option<()> {
    let rules = rules()?;
    let stored = load(&mut scratch.event, thread.leader());
    if stored.is_none() && settings().only_descendants != 0 {
        return None;
    }
    if stored
        .as_ref()
        .is_some_and(|stored| unseen_execs(stored, thread) > 1)
    {
        scratch.event.entry.flags |= Entry::PAST_UNKNOWN;
    }
    scratch.event.entry.uid = real_uid();
    scratch.is_contained = is_contained(thread, scratch.event.entry.parent).into();
    scratch.exec.begin();
    scratch.label_event.time = 0;
    let complete = environment::examine(scratch, rules, thread.environment());
    exec_loops::apply_marker_keeps(scratch, rules);
    let entry = &mut scratch.event.entry;
    scratch.exec.apply_other_keeps(entry, now);
    entry.execs = entry.execs.saturating_add(1);
    entry.flags &= !(Entry::KERNEL_THREAD | Entry::SHARES_MEMORY);
    if !complete {
        entry.flags |= Entry::PARTIAL;
        Counter::PastLimit.add();
    }
    if let Some(stored) = stored {
        store_exec(entry, stored);
        stored.exec_stamp = exec_stamp(thread);
    }
    scratch.event.comm = thread.leader().comm();
    send(scratch, kind::EXEC)
}

/// Whether a container's runtime launched the process. Such a launcher exits while the work goes
/// on, and leaves it to a monitor outside the container.
#[inline(always)]
fn is_contained(thread: Task, launcher: u32) -> bool {
    let parent = thread.parent();
    let is_monitor = parent.tgid() != launcher && parent.tgid() != 1;
    thread.pid_level() != parent.pid_level() || is_monitor && !thread.shares_namespaces_with(parent)
}

/// In place: this cannot fail, and cannot undo a cgroup move on another CPU.
#[inline(always)]
fn store_exec(entry: &Entry, stored: &mut Entry) {
    if stored.uid != entry.uid {
        room::count(stored.uid, -1);
        room::count(entry.uid, 1);
    }
    copy_marks(entry, stored);
    (stored.mark_count, stored.keep) = (entry.mark_count, entry.keep);
    (stored.uid, stored.flags, stored.execs) = (entry.uid, entry.flags, entry.execs);
}

/// Tells a stamp from none.
const STAMPED: u8 = 1 << 7;

#[inline(always)]
fn exec_stamp(thread: Task) -> u8 {
    thread.exec_id() as u8 | STAMPED
}

/// The execs of `thread` that its entry does not reflect.
#[inline(always)]
fn unseen_execs(stored: &Entry, thread: Task) -> u8 {
    if stored.exec_stamp == 0 {
        return 0;
    }
    exec_stamp(thread).wrapping_sub(stored.exec_stamp) & !STAMPED
}

#[inline(never)]
fn on_exit(context: *mut c_void, copy: u32) {
    let thread = Task::argument(&BtfTracePointContext::new(context), 0);
    let call = Call {
        hook: Hook::Exit,
        thread,
        child: thread.tgid(),
        serial: thread.start() as u32,
    };
    call.handle(copy, |scratch| exit(scratch, thread));
}

#[inline(always)]
fn exit(scratch: &mut Scratch, thread: Task) -> Option<()> {
    if thread.has_live_threads() {
        return None;
    }
    let (event, leader) = (&mut scratch.event, thread.leader());
    let mut marks = 0;
    if let Some(stored) = identify(event, leader) {
        let uid = stored.uid;
        marks = stored.mark_count;
        copy_marks(stored, &mut event.entry);
        // Two threads can both be last. The one that deletes the entry reports the exit.
        if PROCESSES.remove(event.entry.pid).is_err() {
            return lost_exit(leader);
        }
        room::count(uid, -1);
    }
    account::note_use(&mut scratch.used, thread);
    if marks != 0 {
        account::count_exit(scratch, leader, marks.into());
    }
    let event = &mut scratch.event;
    event.status = leader.exit_status();
    event.comm = leader.comm();
    event.entry.marks[0] = bytemuck::cast(ExitDetails {
        time: now(),
        cpu_nanos: scratch.used.cpu_nanos,
        uid: real_uid(),
        is_oom_victim: leader.is_oom_victim().into(),
    });
    send(scratch, kind::EXIT)
}

/// Counts an entry that a failed delete left behind, so that the daemon rebuilds.
fn lost_exit(leader: Task) -> Option<()> {
    maps::stored_entry(leader)?;
    Counter::LostEvents.add();
    None
}

#[btf_tracepoint(function = "cgroup_attach_task")]
fn on_migrate(context: BtfTracePointContext) -> u32 {
    migrate(&context);
    0
}

#[inline(always)]
fn migrate(context: &BtfTracePointContext) -> Option<()> {
    let leader = Task::argument(context, 2).leader();
    let Some(_hold) = Hold::take(slot::MOVE, leader.tgid(), leader.tgid()) else {
        Counter::LostEvents.add();
        return None;
    };
    let scratch = scratch(slot::MOVE)?;
    let (event, cgroup) = (&mut scratch.event, leader.cgroup());
    if let Some(stored) = identify(event, leader) {
        // The hook fires for v1 hierarchies too, and for a process whose exit is freeing its entry.
        if stored.cgroup == cgroup || !leader.has_live_threads() {
            return None;
        }
        stored.cgroup = cgroup;
    }
    event.entry.cgroup = cgroup;
    if !(allowance::take(Kind::Move, leader.tgid(), now()) && offer(scratch, kind::MOVE)) {
        Counter::HeldBackMoves.add();
    }
    Some(())
}

#[btf_tracepoint(function = "task_rename")]
fn on_rename(context: BtfTracePointContext) -> u32 {
    rename(&context);
    0
}

#[inline(always)]
fn rename(context: &BtfTracePointContext) -> Option<()> {
    let task = Task::argument(context, 0);
    // An exec renames the task before it has an environment, and reports the name itself.
    if !task.is_leader() || task.environment().end == 0 {
        return None;
    }
    let _hold = Hold::take(slot::RENAME, task.tgid(), task.tgid())?;
    let scratch = scratch(slot::RENAME)?;
    let stored = identify(&mut scratch.event, task);
    if let Some(stored) = stored.filter(|stored| unseen_execs(stored, task) != 0) {
        // The new name would hide from the daemon that an exec was lost.
        stored.flags |= Entry::PARTIAL;
    }
    allowance::take(Kind::Rename, task.tgid(), now()).then_some(())?;
    scratch.event.comm = task::new_name(context, 1);
    offer(scratch, kind::RENAME).then_some(())
}

/// Puts the process id into `event`, and returns the process's entry if the map has one.
#[inline(always)]
fn identify(event: &mut ProcessEvent, leader: Task) -> Option<&'static mut Entry> {
    let stored = maps::stored_entry(leader);
    let entry = &mut event.entry;
    (entry.pid, entry.mark_count) = (leader.tgid(), 0);
    (entry.start, entry.flags) = match &stored {
        Some(stored) => (stored.start, 0),
        None => (leader.id().coarse().start, Entry::UNSTORED),
    };
    stored
}

/// Like [`identify`], with all that is known of the process.
#[inline(always)]
fn load(event: &mut ProcessEvent, leader: Task) -> Option<&'static mut Entry> {
    let stored = identify(event, leader);
    let entry = &mut event.entry;
    match &stored {
        Some(stored) => {
            (entry.parent, entry.parent_start) = (stored.parent, stored.parent_start);
            (entry.cgroup, entry.execs, entry.keep) = (stored.cgroup, stored.execs, stored.keep);
            (entry.flags, entry.mark_count) = (stored.flags, stored.mark_count);
            copy_marks(stored, entry);
        }
        None => {
            let parent = leader.parent().id().coarse();
            (entry.parent, entry.parent_start) = (parent.pid, parent.start);
            (entry.cgroup, entry.execs, entry.keep) = (leader.cgroup(), 0, Keep::default());
        }
    }
    stored
}

/// Only the marks in use. A copy of the whole entry would become a call that moves single bytes.
#[inline(never)]
fn copy_marks(from: &Entry, to: &mut Entry) {
    for (from, to) in from.carried().iter().zip(&mut to.marks) {
        *to = *from;
        black_box(());
    }
}

fn real_uid() -> u32 {
    bpf_get_current_uid_gid() as u32
}

fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_boot_ns() }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses an endless loop, so a probe that could panic never loads.
    loop {}
}
