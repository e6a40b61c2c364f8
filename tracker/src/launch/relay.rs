//! Stands between a command and whoever started it, as invisibly as a parent can.
//!
//! The command stays in our process group, so it has the terminal and gets the terminal's signals
//! by itself. Signals that a process sends to us are passed on, and we stop when it stops.

use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use libc::{
    SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2,
    SIGWINCH, c_int,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, getpgrp, getpid, getsid, kill_process, wait};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::source::signal_actions::{is_ignored, unblock, with_default_action};
use crate::source::{is_in_foreground, platform};

const RELAYED: [c_int; 10] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT,
];

pub struct Relay {
    signals: SignalDelivery<UnixStream, WithRawSiginfo>,
    /// The last Ctrl-C, or other SIGINT, while the command ran.
    pub interrupted_at: Option<Instant>,
    is_cut_short: Arc<AtomicBool>,
}

impl Relay {
    /// Call it before starting the command, so that no signal falls in between.
    pub fn new() -> io::Result<Self> {
        // An ignored signal stays ignored across exec, which is how `nohup` works. A caught one does not.
        let signals = RELAYED.into_iter().filter(|&signal| !is_ignored(signal));
        let (read, write) = UnixStream::pair()?;
        unblock(&[SIGCHLD]);
        let signals = signals.chain([SIGCHLD]);
        Ok(Self {
            signals: SignalDelivery::with_pipe(read, write, WithRawSiginfo, signals)?,
            interrupted_at: None,
            is_cut_short: Arc::default(),
        })
    }

    /// With this, another thread can make the deadline of every wait come at once.
    pub fn alarm(&self) -> impl FnOnce() + Send + use<> {
        let is_cut_short = self.is_cut_short.clone();
        move || {
            is_cut_short.store(true, Ordering::SeqCst);
            let _ = signal_hook::low_level::raise(SIGCHLD);
        }
    }

    /// Waits for the command, and collects the orphans that come to us. `None` at the deadline.
    pub fn wait(
        &mut self,
        command: &Child,
        deadline: Option<Instant>,
    ) -> io::Result<Option<ExitStatus>> {
        let command = Pid::from_child(command);
        loop {
            for origin in self.signals.pending() {
                if origin.si_signo == SIGINT {
                    self.interrupted_at = Some(Instant::now());
                }
                // A terminal signals the whole group, but tells only the session's leader of a hang-up.
                let from_terminal = platform::is_from_terminal(&origin);
                let hung_up =
                    matches!(origin.si_signo, SIGHUP | SIGCONT) && getsid(None) == Ok(getpid());
                let has_left_group = || {
                    rustix::process::getpgid(Some(command)).is_ok_and(|group| group != getpgrp())
                };
                if origin.si_signo != SIGCHLD
                    && (!from_terminal || hung_up || origin.si_signo == SIGALRM || has_left_group())
                {
                    send(command, origin.si_signo);
                }
            }
            let mut ended = None;
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                match status.stopping_signal() {
                    _ if pid != command => {}
                    Some(signal) => stop_with(signal),
                    None => ended = Some(ExitStatus::from_raw(status.as_raw())),
                }
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let is_due =
                self.is_cut_short.load(Ordering::SeqCst) || left.is_some_and(|left| left.is_zero());
            if ended.is_some() || is_due {
                return Ok(ended);
            }
            let timeout = left.and_then(|left| Timespec::try_from(left).ok());
            match poll(
                &mut [PollFd::new(self.signals.get_read(), PollFlags::IN)],
                timeout.as_ref(),
            ) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    /// Runs `work` here, and `hurry` on a thread of its own at each of the next two interrupts, with
    /// their number so far. Gives the result of the first, and those of the others.
    pub fn interruptibly<T: Send>(
        &mut self,
        work: impl FnOnce() -> T,
        hurry: impl Fn(u32) -> T + Sync,
    ) -> (T, Vec<T>) {
        let Ok((done, working)) = UnixStream::pair() else {
            return (work(), Vec::new());
        };
        let hurry = &hurry;
        thread::scope(|scope| {
            let watch = move || {
                let mut hurried = Vec::new();
                while self.await_interrupt(&done) && hurried.len() < 2 {
                    let count = hurried.len() as u32 + 1;
                    hurried
                        .extend(thread::Builder::new().spawn_scoped(scope, move || hurry(count)));
                }
                Vec::from_iter(hurried.into_iter().flat_map(|thread| thread.join()))
            };
            // With no room for a thread, nothing hurries it.
            let watcher = thread::Builder::new().spawn_scoped(scope, watch);
            let result = work();
            drop(working);
            let hurried = watcher.ok().and_then(|watcher| watcher.join().ok());
            (result, hurried.unwrap_or_default())
        })
    }

    /// False once `done` has been closed.
    fn await_interrupt(&mut self, done: &UnixStream) -> bool {
        loop {
            if self
                .signals
                .pending()
                .filter(|origin| origin.si_signo == SIGINT)
                .count()
                > 0
            {
                return true;
            }
            let mut ready =
                [self.signals.get_read(), done].map(|fd| PollFd::new(fd, PollFlags::IN));
            match poll(&mut ready, None) {
                Ok(_) if ready[1].revents().is_empty() => {}
                Err(rustix::io::Errno::INTR) => {}
                _ => return false,
            }
        }
    }
}

/// A shell goes on with its script after a Ctrl-C, unless its child has died of it.
pub fn die_of_interrupt() {
    with_default_action(SIGINT, || _ = signal_hook::low_level::raise(SIGINT));
}

/// Collects the children that have exited, which matters to nobody but pid 1 and a later scan.
pub fn collect_zombies() {
    while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
}

/// The command's pid is safe to signal for as long as we have not collected it.
fn send(command: Pid, signal: c_int) {
    if let Some(signal) = Signal::from_named_raw(signal) {
        let _ = kill_process(command, signal);
    }
}

/// Stops as the command did, so that a shell sees its job stop.
fn stop_with(signal: c_int) {
    if signal != libc::SIGSTOP {
        with_default_action(signal, || send(getpid(), signal));
    } else if is_in_foreground() {
        // With no shell watching, whoever stopped the command would continue it and not us.
        send(getpid(), signal);
    }
}
