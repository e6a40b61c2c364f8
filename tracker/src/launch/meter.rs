//! Samples a job while its command runs, for its peak and its limits.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::JobLaunch;
use crate::client::{Link, LocalService, Watcher, parse, say};
use crate::engine::locked;
use crate::model::{JobLimits, JobUsage};
use crate::protocol::{Exceeded, Measurement, UsageParams};
use crate::reap::Children;
use crate::source;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The pause between two samples: at least, as a multiple of the time that one took, and at most.
type Pace = (Duration, u32, Duration);
const NEAR_A_LIMIT: Pace = (FIRST_PAUSE, 10, Duration::from_secs(5));
const FAR_FROM_A_LIMIT: Pace = (Duration::from_millis(250), 50, Duration::from_secs(5));
const FOR_A_PEAK: Pace = (FIRST_PAUSE, 50, Duration::from_secs(30));

pub struct Meter {
    launch: Arc<JobLaunch>,
    usage: Arc<Mutex<JobUsage>>,
    /// What our children had used before the job began.
    before: JobUsage,
    _stop: mpsc::Sender<()>,
}

impl Meter {
    /// Call it before starting the command. Its thread is never waited for, since a daemon can hang.
    pub fn start(
        launch: &Arc<JobLaunch>,
        limits: JobLimits,
        on_excess: impl FnOnce(Exceeded) + Send + 'static,
    ) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let usage = Arc::new(Mutex::default());
        let (mut sampler, shared) = (Sampler::new(launch.clone()), usage.clone());
        let goes_on = move |pause| stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
        let sample = move || sampler.watch(limits, &shared, goes_on).map(on_excess);
        match thread::Builder::new().name("meter".into()).spawn(sample) {
            // Only the peak is lost.
            Err(_) if limits.is_empty() => {}
            started => drop(started.context("cannot watch the job's limits")?),
        }
        Ok(Self {
            launch: launch.clone(),
            usage,
            before: source::usage_of_collected_children(),
            _stop: stop,
        })
    }

    /// Call it once the children that have exited are collected.
    pub fn finish(self) -> JobUsage {
        let (launch, before) = (self.launch, self.before);
        let mut usage = *locked(&self.usage);
        usage.complete = false;
        let is_worth_a_look =
            !matches!(launch.watcher, Watcher::Nobody) || source::has_any_child().unwrap_or(true);
        if is_worth_a_look && let Ok(last) = Sampler::new(launch.clone()).take(JobLimits::default())
        {
            usage = usage.merge(last.usage);
        }
        if launch.children == Children::Unrelated {
            return usage;
        }
        // The kernel's own sums know no peak but that of one process, and no count.
        let after = source::usage_of_collected_children();
        usage.merge(JobUsage {
            cpu_ms: after.cpu_ms.saturating_sub(before.cpu_ms),
            read_bytes: after.read_bytes.saturating_sub(before.read_bytes),
            written_bytes: after.written_bytes.saturating_sub(before.written_bytes),
            peak_memory_bytes: after.peak_memory_bytes
                * u64::from(after.peak_memory_bytes > before.peak_memory_bytes),
            processes: after.processes,
            complete: usage.complete,
        })
    }
}

/// Asks the job's watcher, and scans while that does not answer.
struct Sampler {
    launch: Arc<JobLaunch>,
    link: Option<Link>,
    scanner: Option<LocalService>,
}

impl Sampler {
    fn new(launch: Arc<JobLaunch>) -> Self {
        let (link, scanner) = (None, None);
        Self {
            launch,
            link,
            scanner,
        }
    }

    /// `goes_on` sleeps.
    fn watch(
        &mut self,
        limits: JobLimits,
        usage: &Mutex<JobUsage>,
        goes_on: impl Fn(Duration) -> bool,
    ) -> Option<Exceeded> {
        let mut pace = if limits.is_empty() {
            FOR_A_PEAK
        } else {
            FAR_FROM_A_LIMIT
        };
        let (mut pause, mut has_failed) = (FIRST_PAUSE, limits.is_empty());
        while goes_on(pause) {
            let began = Instant::now();
            match self.take(limits) {
                Ok(sample) => {
                    let mut usage = locked(usage);
                    *usage = usage.merge(sample.usage);
                    if sample.exceeded.is_some() {
                        return sample.exceeded;
                    }
                    if limits
                        .excess(2 * sample.memory_bytes, 2 * sample.processes)
                        .is_some()
                    {
                        pace = NEAR_A_LIMIT;
                    } else if pace == NEAR_A_LIMIT {
                        pace = FAR_FROM_A_LIMIT;
                    }
                }
                Err(_) if std::mem::replace(&mut has_failed, true) => {}
                Err(error) => say(format_args!(
                    "cannot check the job's limits for now: {error:#}"
                )),
            }
            let (shortest, factor, longest) = pace;
            pause = (began.elapsed() * factor).clamp(shortest, longest);
        }
        None
    }

    fn take(&mut self, limits: JobLimits) -> Result<Measurement> {
        let params = UsageParams {
            marker: self.launch.job.clone(),
            uid: None,
            limits,
        };
        if let Ok(sample) = self.launch.watcher.ask(&mut self.link, &params)? {
            return Ok(sample);
        }
        let scanner = self
            .scanner
            .take()
            .map_or_else(|| self.launch.scanner(), Ok)?;
        parse::<UsageParams>(&self.scanner.insert(scanner).call(&params)?)
    }
}
