//! Reports who sends a signal that can end a process. No membership depends on it.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracker_common::{SignalEvent, kind};

use crate::allowance::{self, Kind};
use crate::maps::{has_spare_room, put};
use crate::task::{Task, peek};

const KILL: u32 = 9;
/// CHLD, CONT, the four that stop a process, URG and WINCH.
const HARMLESS: u64 = 0x7f << 17 | 1 << 28;
/// The tracepoint's results for a signal that is now pending.
const DELIVERED: u32 = 0;
const DELIVERED_WITHOUT_INFO: u32 = 4;
/// In the place of a `siginfo`: the current process sends the signal, or the kernel does.
const NO_INFO: u64 = 0;
const PRIVILEGED: u64 = 1;
const CODE_OFFSET: u32 = 8;
/// The codes of `kill`, `sigqueue` and `tgkill`.
const SENT_BY_A_PROCESS: [i32; 3] = [0, -1, -6];

#[btf_tracepoint(function = "signal_generate")]
fn on_signal(context: BtfTracePointContext) -> u32 {
    report(&context);
    0
}

#[inline(always)]
fn report(context: &BtfTracePointContext) -> Option<()> {
    let (signal, result): (u32, u32) = (context.arg(0), context.arg(4));
    let is_pending = result == DELIVERED || result == DELIVERED_WITHOUT_INFO;
    (is_pending && HARMLESS >> (signal % 64) & 1 == 0).then_some(())?;
    let target = Task::argument(context, 2).leader().id();
    let sender_pid = match is_from_a_process(context) {
        true => (bpf_get_current_pid_tgid() >> 32) as u32,
        false => 0,
    };
    let time = crate::now();
    // Timers and profilers signal all the time, but a process can be killed only once.
    match signal {
        KILL => has_spare_room(),
        _ => allowance::take(Kind::Signal, target.pid, time),
    }
    .then_some(())?;
    let event = SignalEvent {
        kind: kind::SIGNAL,
        signal,
        target,
        time,
        sender_pid,
        sender_uid: crate::real_uid(),
    };
    put(bytemuck::bytes_of(&event))
}

#[inline(always)]
fn is_from_a_process(context: &BtfTracePointContext) -> bool {
    // Not as an argument, which the verifier would take for a real pointer.
    match peek(context.as_ptr() as u64, 8) {
        NO_INFO => true,
        PRIVILEGED => false,
        info => {
            let code = peek(info, CODE_OFFSET) as i32;
            SENT_BY_A_PROCESS.into_iter().any(|known| known == code)
        }
    }
}
