//! Reports who sends a signal that can end a process. No membership depends on it.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::BtfTracePointContext;
use tracker_common::{SignalEvent, kind};

use crate::maps::{EVENTS, has_spare_room, value};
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

/// Timers and profilers signal all the time, so each target gets only so many reports a second.
const REPORTS_PER_SECOND: u32 = 16;
const PLACES: u32 = 1024;

#[map]
static REPORTED: Array<Reported> = Array::with_max_entries(PLACES, 0);

#[repr(C)]
struct Reported {
    second: u32,
    count: u32,
    /// The target, sender and signal of the last.
    last: u64,
}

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
    let reported = value(&REPORTED, target.pid % PLACES)?;
    let second = (time >> 30) as u32;
    if reported.second != second {
        (reported.second, reported.count, reported.last) = (second, 0, 0);
    }
    let this = u64::from(target.pid) << 40 | u64::from(sender_pid) << 8 | u64::from(signal);
    let is_news = reported.last != this && reported.count < REPORTS_PER_SECOND;
    ((is_news || signal == KILL) && has_spare_room()).then_some(())?;
    (reported.last, reported.count) = (this, reported.count + 1);
    let event = SignalEvent {
        kind: kind::SIGNAL,
        signal,
        target,
        time,
        sender_pid,
        sender_uid: crate::real_uid(),
    };
    EVENTS.output::<SignalEvent>(&event, 0).ok()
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
