//! `jobs.summary`.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::{Basis, JobLabel, JobName, Whereabouts, is_default, method};
use crate::config::MarkerName;
use crate::index::OwnerState;
use crate::model::JobUsage;
use crate::source::Usage;

/// Every filter that is given must hold.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SummaryParams {
    #[serde(skip_serializing_if = "is_default")]
    pub marker: Option<JobName>,
    #[serde(skip_serializing_if = "is_default")]
    pub marker_name: Option<MarkerName>,
    #[serde(skip_serializing_if = "is_default")]
    pub uid: Option<u32>,
    /// Only the jobs that have something to reap, and an owner that has exited or is unknown.
    #[serde(skip_serializing_if = "is_default")]
    pub orphaned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub sort: SortKey,
    #[serde(skip_serializing_if = "is_default")]
    pub unredacted: bool,
}
method!(SummaryParams, "jobs.summary", Summary);

/// The largest or oldest comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum SortKey {
    #[value(name = "memory", aliases = ["rss", "mem"])]
    Rss,
    Swap,
    Cpu,
    #[value(aliases = ["count", "procs"])]
    Processes,
    #[default]
    Age,
    Name,
}

impl SortKey {
    pub fn sort(self, jobs: &mut [JobSummary]) {
        let key = |job: &JobSummary| {
            let size = match self {
                Self::Rss => job.usage.memory_bytes,
                Self::Swap => job.usage.swap_bytes,
                Self::Cpu => job.totals.total_cpu_ms,
                Self::Processes => job.processes as u64,
                Self::Age | Self::Name => 0,
            };
            let JobLabel { name, value, uid } = job.job.clone();
            (
                Reverse(size),
                (self != Self::Name).then(|| job.started.clone()),
                name,
                value,
                uid,
            )
        };
        jobs.sort_by_cached_key(key);
    }
}

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub jobs: Vec<JobSummary>,
    /// Why jobs or processes may be missing.
    #[serde(skip_serializing_if = "is_default")]
    pub cause: Option<String>,
    /// Of processes that are in no job, although they were started with a marker.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSummary {
    #[serde(flatten)]
    pub job: JobLabel,
    pub id: String,
    /// The job's user, and the place of the process that gives the label.
    #[serde(flatten)]
    pub whereabouts: Whereabouts,
    pub basis: Basis,
    pub owner: OwnerState,
    /// The live owners, or else the one that exited last.
    pub owner_pids: Vec<u32>,
    /// Known to be so: never with an `unknown` owner.
    pub orphaned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub orphaned_since: Option<String>,
    pub started: String,
    /// The kept ones included.
    pub processes: usize,
    /// Those that are outside the caller's pid namespace, and in none of the other figures.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outside: usize,
    pub kept: usize,
    /// The pids whose execs brought the keeps in.
    pub kept_by: Vec<u32>,
    /// That of the process that tells most of it, whose cgroup also gives the container and pod.
    pub label: String,
    #[serde(flatten)]
    pub place: Place,
    /// Of the live processes together.
    #[serde(flatten)]
    pub usage: Usage,
    #[serde(flatten)]
    pub totals: JobTotals,
}

/// A job's usage with its exited members, under names that differ from those of the live ones'.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobTotals {
    pub total_cpu_ms: u64,
    pub total_processes: u64,
    pub peak_memory_bytes: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub totals_complete: bool,
}

impl From<JobUsage> for JobTotals {
    fn from(usage: JobUsage) -> Self {
        Self {
            total_cpu_ms: usage.cpu_ms,
            total_processes: usage.processes,
            peak_memory_bytes: usage.peak_memory_bytes,
            read_bytes: usage.read_bytes,
            written_bytes: usage.written_bytes,
            totals_complete: usage.complete,
        }
    }
}

/// What a cgroup's path says about where a process runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Place {
    #[serde(skip_serializing_if = "is_default")]
    pub container: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub pod: Option<String>,
}

impl Place {
    pub fn of(path: Option<&str>) -> Self {
        use crate::classify::cgroup::{container, pod};
        Self {
            container: path.and_then(container).map(String::from),
            pod: path.and_then(pod),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_puts_its_own_job_first() {
        let job = |name: &str, member: &str, value: serde_json::Value| {
            let mut job = serde_json::json!({
                "name": name, "value": "v", "id": "0", "uid": 0, "basis": "scan", "owner": "unknown",
                "owner_pids": [], "orphaned": false, "started": "2026", "processes": 1, "kept": 0,
                "kept_by": [], "label": "", "rss_bytes": 1, "swap_bytes": 1, "cpu_ms": 1, "ports": [],
            });
            job[member] = value;
            serde_json::from_value::<JobSummary>(job).unwrap()
        };
        let rows = [
            (SortKey::Rss, "memory_bytes", 2.into()),
            (SortKey::Swap, "swap_bytes", 2.into()),
            (SortKey::Cpu, "total_cpu_ms", 2.into()),
            (SortKey::Processes, "processes", 2.into()),
            (SortKey::Age, "started", "2025".into()),
            (SortKey::Name, "a", 0.into()),
        ];
        let mut jobs = rows
            .clone()
            .map(|(_, member, value)| job(member, member, value));
        for (key, first, _) in rows {
            key.sort(&mut jobs);
            assert_eq!(jobs[0].job.name, first);
        }
    }
}
