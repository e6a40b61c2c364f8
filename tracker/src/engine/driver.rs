//! Performs the core's actions on a host: the real one, or the simulated one.

use std::io::{self, ErrorKind};
use std::sync::Mutex;

use tracker_common::ProcessId;

use super::locked;
use crate::model::{BootTime, Credentials, Reading};
use crate::reap::{Action, Delivery, Evidence, Finished, Reap, Signal, Step, View};

/// All that the core's actions need. From the end of one of its `async` methods to the start of
/// the next, nobody else changes the index.
pub trait Host {
    /// Whichever process had a pid when it was opened.
    type Handle;

    async fn with_view<T>(&mut self, look: impl FnOnce(&Self, &View) -> T) -> T;

    /// Waits until `time`, and makes the index reflect all that had finished by then.
    async fn catch_up(&mut self, time: BootTime);

    /// Answers every open question.
    async fn read(&mut self, evidence: &mut Evidence);

    /// `None` if no process has the pid.
    fn open(&self, id: ProcessId) -> io::Result<Option<Self::Handle>>;

    /// Brings these processes up to date in the index. Returns the pids for which that failed.
    async fn refresh(&mut self, ids: &[ProcessId]) -> Vec<u32>;

    fn credentials(&self, id: ProcessId) -> Reading<Credentials>;

    /// Returns whether the process was still there.
    fn send(&self, handle: &Self::Handle, signal: Signal) -> io::Result<bool>;

    /// Puts a signal that was sent on record.
    fn note_sent(&self, _: ProcessId, _: Signal) {}

    /// Runs a machine that signals nothing.
    async fn ask<T>(&mut self, mut machine: impl FnMut(&View, &mut Evidence) -> Step<T>) -> T {
        let mut evidence = Evidence::default();
        loop {
            match self.with_view(|_, view| machine(view, &mut evidence)).await {
                Ok(result) => return result,
                Err(Action::CatchUp(time)) => self.catch_up(time).await,
                Err(Action::Read | Action::Signal(..)) => self.read(&mut evidence).await,
            }
        }
    }

    /// Runs a reap to its end. Others may lock it meanwhile, to join it. After each round of TERM,
    /// `terminated` gets the pids so far.
    async fn run(&mut self, reap: &Mutex<Reap>, mut terminated: impl FnMut(&[u32])) -> Finished {
        let mut evidence = Evidence::default();
        loop {
            let step = |_: &Self, view: &View| locked(reap).step(view, &mut evidence);
            match self.with_view(step).await {
                Ok(finished) => return finished,
                Err(Action::CatchUp(time)) => {
                    terminated(locked(reap).terminated());
                    self.catch_up(time).await;
                }
                Err(Action::Read) => self.read(&mut evidence).await,
                Err(Action::Signal(signal, ids)) => self.signal(reap, signal, &ids).await,
            }
        }
    }

    /// The only place where a reap signals. The handles are opened before the processes are read
    /// again, so one that is then still the same process is the one that its handle names.
    async fn signal(&mut self, reap: &Mutex<Reap>, signal: Signal, ids: &[ProcessId]) {
        let handles: Vec<_> = ids.iter().map(|&id| self.open(id)).collect();
        let mut evidence = Evidence::default();
        let withheld = loop {
            let step = locked(reap).withheld(ids, &mut evidence);
            match step {
                Ok(withheld) => break withheld,
                Err(_) => self.read(&mut evidence).await,
            }
        };
        let unread = self.refresh(ids).await;
        let deliver = |host: &Self, view: &View| {
            let mut reap = locked(reap);
            reap.review_batch(view);
            for (&id, handle) in ids.iter().zip(handles) {
                let reread = match reap.is_for_a_user() {
                    _ if unread.contains(&id.pid) => {
                        Reading::Unreadable("whether it is kept cannot be told".into())
                    }
                    true => host.credentials(id).map(Some),
                    false => Reading::Known(None),
                };
                if !withheld.contains(&id) && reap.last_check(view, id, reread) {
                    let sent = handle.and_then(|handle| match handle {
                        Some(handle) => host.send(&handle, signal),
                        None => Ok(false),
                    });
                    if matches!(sent, Ok(true)) {
                        host.note_sent(id, signal);
                    }
                    reap.note(view, id, signal, delivery(sent));
                }
            }
        };
        self.with_view(deliver).await;
    }
}

fn delivery(sent: io::Result<bool>) -> Delivery {
    match sent {
        Ok(true) => Delivery::Sent,
        Ok(false) => Delivery::Gone,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Delivery::NotPermitted,
        Err(error) => Delivery::Failed(error.to_string().into()),
    }
}
