//! Reports the pids that a child has in its pid namespaces, since it may be gone before anybody
//! could read them. The daemon reads those that are not reported, so this has no standby.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracker_common::{NestEvent, kind};

use crate::maps::{has_spare_room, put};
use crate::task::{Task, offsets, peek};

/// A `struct upid` is a number and then a pointer.
const UPID_BYTES: u32 = 16;

#[btf_tracepoint(function = "sched_process_fork")]
fn on_nest(context: BtfTracePointContext) -> u32 {
    report(Task::argument(&context, 1));
    0
}

#[inline(always)]
fn report(child: Task) -> Option<()> {
    let depth = child.pid_level();
    if depth == 0 || depth as usize > NestEvent::MAX_DEPTH || !child.is_leader() {
        return None;
    }
    has_spare_room().then_some(())?;
    let (id, levels) = (child.id(), [[0; 2]; NestEvent::MAX_DEPTH]);
    let mut event = NestEvent {
        kind: kind::NEST,
        depth,
        id,
        levels,
    };
    let pid = child.pid_address();
    for (level, slot) in (1..=depth).zip(&mut event.levels) {
        let upid = offsets().pid_numbers + level * UPID_BYTES;
        let namespace = peek(pid, upid + offsets().upid_ns);
        let inode = peek(namespace, offsets().pid_namespace_inum);
        *slot = [inode as u32, peek(pid, upid) as u32];
    }
    put(bytemuck::bytes_of(&event))
}
