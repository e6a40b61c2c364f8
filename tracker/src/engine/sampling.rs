//! Samples of what jobs use. Memory has no event, so a peak or a limit takes these.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tracker_common::{MarkId, ProcessId};

use super::Engine;
use crate::index::{Event, Process};
use crate::model::{Excess, JobLimits, JobUsage, Sandbox};
use crate::source::{Extent, SharedTracking, Usage};

/// Between two passes for the jobs' peaks: at least, at most, and as a multiple of a pass.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const PAUSE_PER_PASS: u32 = 2000;

pub struct Sample {
    /// The live members, oldest first, with their memory.
    pub members: Vec<(Process, u64)>,
    /// What members may have beyond that, where their shares could not be read.
    pub uncounted: HashMap<ProcessId, u64>,
    pub usage: JobUsage,
}

impl Sample {
    pub fn memory_bytes(&self) -> u64 {
        self.members.iter().map(|(_, bytes)| bytes).sum()
    }

    pub fn exceeds(&self, limits: JobLimits) -> Option<Excess> {
        limits.excess(self.memory_bytes(), self.members.len())
    }
}

impl Engine {
    /// Of the job as the index has it, and as it is seen from `sandbox`.
    pub async fn sample(
        &self,
        shared: &SharedTracking,
        (mark, sandbox): (MarkId, Option<Sandbox>),
        extent: Extent,
    ) -> Sample {
        let tracking = shared.lock().await;
        let (account, job) = (
            tracking.account(mark, sandbox),
            tracking.index.job_from(sandbox, mark),
        );
        // A launcher counts as a member of its job only so that its children do.
        let members = job.into_iter().flat_map(|job| job.members());
        let members = Vec::from_iter(
            members
                .filter(|it| it.id.pid != std::process::id())
                .cloned(),
        );
        drop(tracking);
        let readings = self.facts.usage.read(extent, members.iter()).await;
        let read = members.into_iter().zip(readings);
        let (members, live): (Vec<_>, Vec<_>) =
            read.filter_map(|(one, usage)| Some((one, usage?))).unzip();
        let usage = account.total(&Vec::from_iter(&live));
        if account.is_whole_job {
            (shared.lock().await.index).apply(Event::Measured(mark, usage));
        }
        let members = Vec::from_iter(members.into_iter().zip(Usage::certain_memory(live.iter())));
        let rough = members.iter().zip(&live).filter(|(_, read)| read.is_rough);
        Sample {
            uncounted: rough
                .map(|((one, bytes), read)| (one.id, read.memory_bytes - bytes))
                .collect(),
            members,
            usage,
        }
    }

    /// One that is over a limit is taken again, since members that fork or exit while they are read
    /// can make a page count twice.
    pub async fn sample_against(
        &self,
        shared: &SharedTracking,
        job: (MarkId, Option<Sandbox>),
        limits: JobLimits,
    ) -> Sample {
        let first = self.sample(shared, job, Extent::TOTALS).await;
        if first.exceeds(limits).is_none() {
            return first;
        }
        drop(shared.current(Some(job.0)).await);
        let is_exact = true;
        (self.sample(
            shared,
            job,
            Extent {
                is_exact,
                ..Extent::TOTALS
            },
        ))
        .await
    }

    /// The sum of the members' resident sizes, which the job's memory cannot exceed.
    pub(super) async fn memory_bound(&self, mark: MarkId) -> u64 {
        let tracking = self.tracking.lock().await;
        let members = tracking
            .index
            .job(mark)
            .into_iter()
            .flat_map(|job| job.members());
        let pids = Vec::from_iter(members.map(|id| id.pid));
        drop(tracking);
        let holdings = self.facts.usage.resident(&pids).await;
        holdings.iter().flatten().map(|it| it.memory_bytes).sum()
    }

    /// Runs for as long as the engine does.
    pub async fn sample_peaks(self: Arc<Self>) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            let tracking = self.tracking.lock().await;
            let live = tracking.index.jobs().filter(|(_, job)| job.is_live());
            let peaks = Vec::from_iter(live.map(|(mark, job)| (mark, job.usage.peak_memory_bytes)));
            drop(tracking);
            let began = Instant::now();
            for (mark, peak) in peaks {
                if self.memory_bound(mark).await > peak {
                    (self.sample(&self.tracking, (mark, None), Extent::default())).await;
                }
            }
            pause = (began.elapsed() * PAUSE_PER_PASS).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        }
    }
}
