//! The process that looks after one job: it holds the pipes, keeps the record true, and reaps the
//! job when its command ends or a stop is asked for.

mod begin;
mod capture;
mod events;
pub(super) mod handover;
mod spawn;
mod successor;

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec};

use self::capture::Capture;
use self::events::{Event, Events};
use self::successor::Successor;
use super::control::{self, Caller, Reply, Request};
use super::job::Job;
use super::members::Members;
use super::notice::{self, Notice};
use super::record::{Record, Status, StoppedBy};
use super::spec::JobSpec;
use super::store::Store;
use super::terminal::Recorder;
use super::{Refused, StopOptions};
use crate::launch::Meter;
use crate::protocol::Outcome;

/// Shorter than the usual grace, so that the reap of an outer job does not kill the supervisor
/// before that has dealt with its own job.
const GRACE_WHEN_SIGNALLED: Duration = Duration::from_secs(3);
const MOST_REAPS: usize = 8;
/// How often a reap that left processes is tried again.
const REAP_RETRY: Duration = Duration::from_secs(30);
const WRITE_RETRY: Duration = Duration::from_secs(1);
const MOST_UNSENT_NOTICES: usize = 100;

/// The whole life of `tracker bg supervise`.
pub fn run(socket: Option<PathBuf>) -> Result<()> {
    let inherited = crate::source::detach::take_inherited()?;
    let (spec, store) =
        handover::receive().context("`bg supervise` is run by `bg start` and `bg adopt`")?;
    let mut begun =
        Members::new(socket).and_then(|members| begin::begin(spec, store, inherited, members));
    if let Ok(supervisor) = &mut begun {
        supervisor.flush();
        // A process that ended before its adoption is never reported as running.
        let Record {
            adopted, identity, ..
        } = &supervisor.job.record;
        if *adopted && identity.is_none() {
            while matches!(
                supervisor.job.record.status,
                Status::Running | Status::Terminating
            ) {
                supervisor.step()?;
            }
        }
    }
    // The job goes on even if the client has gone.
    let _ = control::send(
        io::stdout(),
        &Reply::of(begun.as_ref().map(|supervisor| &supervisor.job.record)),
    );
    begun?.supervise()
}

struct Supervisor {
    store: Store,
    job: Job,
    /// Held until the job has finished, and its last record and notice are written.
    lock: Option<File>,
    members: Members,
    capture: Capture,
    stdin: Option<OwnedFd>,
    events: Events,
    /// What a restart starts again. It can hold secrets, so it stays in this process.
    spec: Option<JobSpec>,
    successor: Option<Successor>,
    /// Watches the limits, until the first reap.
    meter: Option<Meter>,
    has_exited: bool,
    /// Signalled, so it stays no longer than the job.
    is_dismissed: bool,
    reaps: usize,
    reap_again_at: Option<Instant>,
    /// Those of the last reap, which a second try has to keep.
    stop_options: StopOptions,
    /// What a full disk has kept from being written so far.
    is_unsaved: bool,
    unsent: VecDeque<Notice>,
    write_again_at: Option<Instant>,
}

impl Supervisor {
    fn new(
        store: Store,
        job: Job,
        lock: File,
        members: Members,
        capture: Capture,
        stdin: Option<OwnedFd>,
        events: Events,
    ) -> Self {
        Self {
            store,
            job,
            lock: Some(lock),
            members,
            capture,
            stdin,
            events,
            spec: None,
            successor: None,
            meter: None,
            has_exited: false,
            is_dismissed: false,
            reaps: 0,
            reap_again_at: None,
            stop_options: StopOptions::default(),
            is_unsaved: true,
            unsent: VecDeque::new(),
            write_again_at: None,
        }
    }

    /// Outlasts the job while a kept process holds its pipes, which would otherwise get SIGPIPE,
    /// and while something waits for room on the disk.
    fn supervise(mut self) -> Result<()> {
        while !self.job.record.is_finished()
            || !self.is_dismissed
                && (self.write_again_at.is_some() || self.capture.open_pipes().next().is_some())
        {
            self.step()?;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        if let Some(event) = self.poll()? {
            self.handle(event);
        }
        let now = Instant::now();
        self.capture.tick(now);
        if self.reap_again_at.take_if(|at| *at <= now).is_some() {
            self.spawn_reap(StopOptions {
                linger: Duration::ZERO,
                ..self.stop_options
            });
        }
        self.write_again_at.take_if(|at| *at <= now);
        self.flush();
        Ok(())
    }

    /// Waits for output, an event or a deadline, and takes in the output.
    fn poll(&mut self) -> Result<Option<Event>> {
        let deadline = [
            self.capture.deadline(),
            self.reap_again_at,
            self.write_again_at,
        ]
        .into_iter()
        .flatten()
        .min();
        let timeout =
            deadline.map(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())));
        let pipes = self
            .capture
            .open_pipes()
            .map(|(stream, pipe)| (Some(stream), pipe));
        let (sources, mut polled): (Vec<_>, Vec<_>) = (pipes.chain([(None, self.events.bell())]))
            .map(|(source, fd)| (source, PollFd::from_borrowed_fd(fd, PollFlags::IN)))
            .unzip();
        let timeout = timeout.transpose()?;
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, timeout.as_ref()))?;
        let ready: Vec<_> = sources
            .into_iter()
            .zip(polled)
            .filter(|(_, fd)| !fd.revents().is_empty())
            .map(|(source, _)| source)
            .collect();
        let mut event = None;
        for source in ready {
            match source {
                Some(stream) => drop(self.capture.read(stream)),
                None => event = self.events.take(),
            }
        }
        Ok(event)
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Request(request, caller) => self.serve(request, caller),
            Event::Stop(by @ StoppedBy::Outside) => {
                self.is_dismissed = true;
                if !self.job.record.is_finished() {
                    self.stop(
                        by,
                        StopOptions {
                            grace: GRACE_WHEN_SIGNALLED,
                            ..StopOptions::default()
                        },
                    );
                }
            }
            _ if self.job.record.is_finished() => {}
            Event::Stop(by) => self.stop(by, StopOptions::default()),
            Event::Exceeded(_) if self.job.record.status != Status::Running => {}
            Event::Exceeded(exceeded) => {
                self.job.record.exceeded = Some(exceeded);
                self.stop(StoppedBy::Limit, StopOptions::default());
            }
            Event::Exited(exit) => {
                (self.has_exited, self.stdin) = (true, None);
                self.capture.terminal.iter_mut().for_each(Recorder::release);
                self.job.record.note_exit(exit);
                match self.job.record.status {
                    Status::Terminating => self.conclude(),
                    _ => self.reap(StopOptions {
                        linger: crate::launch::DEFAULT_LINGER,
                        ..StopOptions::default()
                    }),
                }
            }
            Event::Reaped(cleanup) => {
                self.reaps -= 1;
                self.job.record.cleanup = Some(cleanup);
                self.conclude();
            }
        }
    }

    fn serve(&mut self, request: Request, caller: Caller) {
        let lends = matches!(request, Request::LendStdin);
        let result = match (self.job.record.check_is_running(), request) {
            (Err(finished), _) => Err(finished.into()),
            (_, Request::Restart(restart)) => return self.restart(restart, caller),
            (_, Request::Stop(options)) => {
                self.stop(StoppedBy::Request, options);
                Ok(())
            }
            (_, Request::Update(change)) => self.capture.watches.change(change).map(|()| {
                self.job.record.watches = self.capture.watches.list();
                self.is_unsaved = true;
            }),
            (_, Request::LendStdin) => {
                let closed = format!("the stdin of `{}` is closed", self.job.record.name);
                self.stdin.as_ref().map(drop).context(Refused::new(closed))
            }
            (_, Request::CloseStdin) => {
                // Node's pipes are sockets, which a copy left with the old parent would hold open.
                if let Some(stdin) = self.stdin.take() {
                    let _ = rustix::net::shutdown(stdin, rustix::net::Shutdown::Write);
                }
                Ok(())
            }
        };
        self.flush();
        let reply = Reply::of(result.as_ref().map(|()| &self.job.record));
        let lent = self.stdin.as_ref().filter(|_| lends);
        let _ = caller.answer(&reply, lent.map(AsFd::as_fd));
    }

    fn stop(&mut self, by: StoppedBy, options: StopOptions) {
        self.abandon_restart(Refused::new("it was stopped meanwhile").into());
        if !self.has_exited {
            self.job.record.stopped_by.get_or_insert(by);
        }
        self.reap(options);
    }

    fn reap(&mut self, options: StopOptions) {
        (self.job.record.status, self.job.record.reason) = (Status::Terminating, None);
        (self.is_unsaved, self.meter) = (true, None);
        self.stop_options = options;
        self.spawn_reap(options);
    }

    fn spawn_reap(&mut self, options: StopOptions) {
        let (members, job) = (self.members.clone(), self.job.clone());
        if self.reaps < MOST_REAPS {
            match self
                .events
                .spawn(move || Event::Reaped(members.reap(&job, options)))
            {
                Ok(()) => (self.reaps, self.reap_again_at) = (self.reaps + 1, None),
                Err(_) => self.reap_again_at = Some(Instant::now() + WRITE_RETRY),
            }
        }
    }

    /// A job finishes once its command has ended and no reap has anything left to do.
    fn conclude(&mut self) {
        let record = &mut self.job.record;
        let Some(outcome) = record.outcome().filter(|_| self.reaps == 0) else {
            return;
        };
        if outcome == Outcome::Survivors {
            record.note_kill_timeout();
            let summary = record.summary();
            self.reap_again_at = Some(Instant::now() + REAP_RETRY);
            self.abandon_restart(anyhow!(summary));
        } else if self.has_exited {
            self.capture.finish();
            self.collect_notices();
            self.job.record.finish();
            if outcome == Outcome::Unknown {
                self.abandon_restart(anyhow!(self.job.record.summary()));
            }
            // An end that a restart brings about is no news.
            if self.successor.is_none() || self.job.record.stopped_by.is_none() {
                self.unsent.extend(Notice::of_end(&self.job.record));
            }
        }
        self.is_unsaved = true;
    }

    fn collect_notices(&mut self) {
        for (attention, event) in self.capture.events.drain(..) {
            if self.job.record.is_finished() {
                continue;
            }
            if let notice::Event::LogError { error } = &event {
                (self.job.record.log_error, self.is_unsaved) = (Some(error.clone()), true);
            }
            if self.unsent.len() < MOST_UNSENT_NOTICES {
                self.unsent
                    .push_back(Notice::new(Some(&self.job.record), attention, event));
            }
        }
    }

    /// Writes the record, then the notices, so that a notice never runs ahead of `list`.
    fn flush(&mut self) {
        self.collect_notices();
        if self.is_unsaved {
            self.is_unsaved = self.job.save().is_err();
        }
        // With the lock still held, so that a client that finds this job finished finds the next.
        if self.job.record.is_finished() {
            self.start_successor();
        }
        while self.write_again_at.is_none()
            && self
                .unsent
                .front()
                .is_some_and(|notice| self.store.notices().push(notice).is_ok())
        {
            self.unsent.pop_front();
        }
        if (self.is_unsaved || !self.unsent.is_empty()) && self.job.dir.exists() {
            self.write_again_at
                .get_or_insert(Instant::now() + WRITE_RETRY);
        }
        if self.job.record.is_finished() && !self.is_unsaved && self.lock.is_some() {
            let _ = self.store.prune();
            self.lock = None;
        }
    }
}
