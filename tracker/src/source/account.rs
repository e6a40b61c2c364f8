//! A job's totals: what the probes have counted of its exited members, and what the live ones show.

use tracker_common::{MarkId, Totals};

use super::{Tracking, Usage};
use crate::model::{JobUsage, Sandbox};

/// It is taken before the live members are read. A member that it has counted is then ending, and
/// so gives no reading.
pub struct Account {
    exited: Totals,
    is_complete: bool,
    /// Otherwise a part of the job is out of sight, and only live members count.
    pub is_whole_job: bool,
    earlier: JobUsage,
}

impl Tracking {
    /// As seen from `sandbox`.
    pub fn account(&self, mark: MarkId, sandbox: Option<Sandbox>) -> Account {
        let job = self.index.job_from(sandbox, mark);
        let job = job.filter(|it| it.is_all_in_sight()).map(|it| it.job);
        let counted = job.and_then(|_| self.counted(mark));
        Account {
            exited: counted.map(|(totals, _)| totals).unwrap_or_default(),
            is_complete: (job.zip(counted))
                .is_some_and(|(job, (_, since))| job.has_lineage() && since <= job.began),
            is_whole_job: job.is_some(),
            earlier: job.map(|job| job.usage).unwrap_or_default(),
        }
    }
}

impl Account {
    /// `live` has a reading for each member that gave one.
    pub fn total(&self, live: &[&Usage]) -> JobUsage {
        let (sum, exited) = (Usage::total(live.iter().copied()), self.exited);
        let counted = JobUsage {
            cpu_ms: exited.cpu_nanos / 1_000_000 + sum.cpu_ms,
            peak_memory_bytes: Usage::certain_memory(live.iter().copied()).sum(),
            read_bytes: exited.read_bytes + sum.own_io.read_bytes,
            written_bytes: exited.written_bytes + sum.own_io.written_bytes,
            processes: exited.processes + live.len() as u64,
            complete: self.is_complete,
        };
        let usage = self.earlier.merge(counted);
        if self.is_complete {
            return usage;
        }
        // The kernel adds a child's figures to those of the parent that collects it.
        usage.merge(JobUsage {
            cpu_ms: sum.cpu_ms + sum.collected_cpu_ms,
            read_bytes: sum.family_io.read_bytes,
            written_bytes: sum.family_io.written_bytes,
            ..counted
        })
    }
}
