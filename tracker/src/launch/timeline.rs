//! Records when each process of a job began and ended, from the stream of events.

use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use foldhash::{HashMap, HashSet};

use super::JobLaunch;
use crate::client::{Backend, Watcher};
use crate::engine::locked;
use crate::protocol::{ExitStatus, ProcessChange, StreamEvent, SubscribeParams};

const MAX_SPANS: usize = 200_000;
const MAX_COMMAND_BYTES: usize = 512;
/// How long the last events get to come in.
const PATIENCE: Duration = Duration::from_secs(2);

/// One process. Its times are in microseconds since boot.
pub struct Span {
    pub pid: u32,
    pub ppid: u32,
    pub start_us: u64,
    /// `None` if it still runs.
    pub end_us: Option<u64>,
    pub comm: String,
    /// That of its last program, redacted.
    pub command: Option<String>,
    pub status: ExitStatus,
}

#[derive(Default)]
pub struct Recording {
    pub spans: Vec<Span>,
    /// Why processes may be missing.
    pub gap: Option<String>,
}

#[derive(Default)]
struct Progress {
    recording: Recording,
    /// The positions of the spans that have not ended.
    open: HashMap<(u32, u64), usize>,
    ended: HashSet<u32>,
    is_over: bool,
}

pub struct Timeline {
    progress: Arc<(Mutex<Progress>, Condvar)>,
    sees_every_exec: bool,
}

impl Timeline {
    /// Returns once no later event can be missed.
    pub fn start(launch: &Arc<JobLaunch>) -> Result<Self> {
        let timeline = Self {
            progress: Arc::default(),
            sees_every_exec: launch.sees_every_exec(),
        };
        let (ready, is_ready) = mpsc::channel();
        let (launch, shared) = (launch.clone(), timeline.progress.clone());
        let record = move || {
            let (progress, changed) = &*shared;
            let ended = subscribe(
                &launch,
                || _ = ready.send(Ok(())),
                |event| {
                    locked(progress).note(event);
                    changed.notify_all();
                    Ok(())
                },
            );
            if let Err(error) = ended {
                let mut progress = locked(progress);
                (progress.is_over, progress.recording.gap) = (true, Some(format!("{error:#}")));
                let _ = ready.send(Err(error));
            }
        };
        thread::Builder::new()
            .name("timeline".into())
            .spawn(record)?;
        let subscribed = is_ready.recv().unwrap_or_else(|error| Err(anyhow!(error)));
        subscribed.context("cannot trace the job")?;
        Ok(timeline)
    }

    /// Waits for the exits of those that have `ended`, and of all others but those that are `left`.
    pub fn finish(self, ended: &[u32], left: &HashSet<u32>) -> Recording {
        let (progress, changed) = &*self.progress;
        let ended = if self.sees_every_exec { ended } else { &[] };
        let is_behind = |progress: &mut Progress| {
            let is_caught_up = progress.open.keys().all(|(pid, _)| left.contains(pid))
                && (ended.iter()).all(|pid| progress.ended.contains(pid) || left.contains(pid));
            !(is_caught_up || progress.is_over)
        };
        let waited = changed.wait_timeout_while(locked(progress), PATIENCE, is_behind);
        let (mut progress, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        progress.is_over = true;
        let mut recording = std::mem::take(&mut progress.recording);
        let gap = match (self.sees_every_exec, wait.timed_out()) {
            (false, _) => Some("without the probes, one that lives under 200 ms is seldom seen"),
            (true, true) => Some("the last events did not come"),
            (true, false) => None,
        };
        recording.gap = recording.gap.or(gap.map(String::from));
        recording
    }
}

fn subscribe(
    launch: &JobLaunch,
    ready: impl FnOnce(),
    receive: impl FnMut(StreamEvent) -> Result<()>,
) -> Result<()> {
    let params = SubscribeParams {
        marker: Some(launch.job.clone()),
        uid: None,
    };
    match &launch.watcher {
        Watcher::Daemon(socket) => {
            Backend::connect(socket.as_deref())?.subscribe(params, ready, receive)
        }
        Watcher::OwnProbes(local) => local.subscribe(params, ready, receive),
        Watcher::Nobody => launch.scanner()?.subscribe(params, ready, receive),
    }
}

impl Progress {
    fn note(&mut self, event: StreamEvent) {
        match event {
            _ if self.is_over => {}
            StreamEvent::Lost { .. } => self.recording.gap = Some("events were lost".into()),
            StreamEvent::Fork(change) | StreamEvent::Exec(change) | StreamEvent::Exit(change) => {
                self.note_change(change)
            }
            StreamEvent::Move(_) | StreamEvent::Rename(_) => {}
        }
    }

    fn note_change(&mut self, change: ProcessChange) {
        let ProcessChange {
            pid,
            ppid,
            start_us,
            end_us,
            exit_code,
            signal,
            ..
        } = change;
        let (key, spans) = ((pid, start_us), &mut self.recording.spans);
        let position = self.open.remove(&key).unwrap_or(spans.len());
        if position == MAX_SPANS {
            self.recording.gap = Some(format!("it holds only the first {MAX_SPANS}"));
            self.ended.extend(end_us.map(|_| pid));
            return;
        }
        let cut =
            |command: Arc<str>| command[..command.floor_char_boundary(MAX_COMMAND_BYTES)].into();
        let earlier = spans.get_mut(position).filter(|_| end_us.is_some());
        let span = Span {
            pid,
            ppid,
            start_us,
            end_us,
            comm: change.comm,
            command: (change.command.map(cut)).or(earlier.and_then(|span| span.command.take())),
            status: ExitStatus { exit_code, signal },
        };
        match spans.get_mut(position) {
            Some(known) => *known = span,
            None => spans.push(span),
        }
        match end_us {
            Some(_) => _ = self.ended.insert(pid),
            None => _ = self.open.insert(key, position),
        }
    }
}
