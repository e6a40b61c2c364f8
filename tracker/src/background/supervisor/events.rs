//! Whatever can block happens on a thread of its own, and reaches the poll loop as an [`Event`].

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, mpsc};
use std::thread;

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use rustix::process::WaitOptions;
use signal_hook::iterator::Signals;

use crate::background::Pace;
use crate::background::cleanup::Cleanup;
use crate::background::control::{self, Caller, Request};
use crate::background::record::{Exit, StoppedBy};
use crate::protocol::Exceeded;
use crate::source::{Standby, signal_actions};

const MOST_WAITING: usize = 16;
/// For requests, signals, the process that the job ends with, and a reap.
const STANDBY_THREADS: usize = 4;

pub enum Event {
    Request(Request, Caller),
    Stop(StoppedBy),
    Exceeded(Exceeded),
    /// The command's own process has ended.
    Exited(Exit),
    Reaped(Cleanup),
}

#[derive(Clone)]
struct Sender {
    queue: mpsc::SyncSender<Event>,
    bell: Arc<UnixStream>,
}

impl Sender {
    fn send(&self, event: Event) {
        let _ = self.queue.send(event);
        let _ = (&*self.bell).write_all(&[0]);
    }
}

pub struct Events {
    sender: Sender,
    queue: mpsc::Receiver<Event>,
    bell: UnixStream,
    signals: Option<Signals>,
    standby: Standby,
}

impl Events {
    /// Signals are caught from here on, and wait for [`Self::listen`].
    pub fn new() -> io::Result<Self> {
        let ((sender, queue), (rung, bell)) =
            (mpsc::sync_channel(MOST_WAITING), UnixStream::pair()?);
        let caught = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM];
        let signals = Some(Signals::new(caught)?);
        signal_actions::unblock(&caught);
        Ok(Self {
            sender: Sender {
                queue: sender,
                bell: Arc::new(rung),
            },
            queue,
            bell,
            signals,
            standby: Standby::new(STANDBY_THREADS)?,
        })
    }

    pub fn spawn(&self, work: impl FnOnce() -> Event + Send + 'static) -> io::Result<()> {
        let sender = self.sender.clone();
        self.start(move || sender.send(work()))
    }

    /// For work that has a thread of its own, and may end with nothing to tell.
    pub fn reporter(&self) -> impl FnOnce(Event) + Send + use<> {
        let sender = self.sender.clone();
        move |event| sender.send(event)
    }

    fn start(&self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        (self.standby.run(Box::new(work)))
            .or_else(|work| thread::Builder::new().spawn(work).map(drop))
    }

    /// Starts taking requests and signals, and collecting `child` and the job's orphans.
    pub fn listen(&mut self, listener: UnixListener, mut child: Option<u32>) -> io::Result<()> {
        let sender = self.sender.clone();
        self.start(move || {
            let mut pace = Pace::default();
            loop {
                match control::accept(&listener) {
                    Ok((request, caller)) => sender.send(Event::Request(request, caller)),
                    Err(_) => pace.pause(),
                }
            }
        })?;
        let (sender, mut signals) = (self.sender.clone(), self.signals.take());
        self.start(move || {
            for signal in signals.iter_mut().flat_map(Signals::forever) {
                if signal != SIGCHLD {
                    sender.send(Event::Stop(StoppedBy::Outside));
                }
                while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                    if child
                        .take_if(|child| *child == pid.as_raw_pid() as u32)
                        .is_some()
                    {
                        let signal = status.terminating_signal().map(Exit::Signal);
                        let exit = status.exit_status().map(Exit::Code).or(signal);
                        sender.send(Event::Exited(exit.unwrap_or(Exit::Unknown)));
                    }
                }
            }
        })?;
        Ok(())
    }

    /// Readable when an event waits.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// Call it only when the bell is readable.
    pub fn take(&mut self) -> Option<Event> {
        self.bell.read_exact(&mut [0]).ok()?;
        self.queue.try_recv().ok()
    }
}
