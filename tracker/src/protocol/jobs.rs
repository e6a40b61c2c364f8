//! `jobs.check`, `jobs.reap`, `jobs.sweep` and `jobs.adopt`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::selection::selecting;
use super::{Basis, JobName, Outcome, PATIENCE, Patience, ShownPlan, Verdict, is_default, method};
use crate::config::MarkerName;
use crate::model::{Doubt, JobKey, Limit};

pub use crate::config::DEFAULT_GRACE;

selecting! {
    pub struct CheckParams {
        #[serde(skip_serializing_if = "is_default")]
        pub pgid: Option<u32>,
        #[serde(skip_serializing_if = "is_default")]
        pub include_kept: bool,
        #[serde(skip_serializing_if = "is_default")]
        pub force: bool,
        /// Give the verdict its `processes`.
        #[serde(skip_serializing_if = "is_default")]
        pub describe: bool,
    }
}
method!(CheckParams, "jobs.check", Verdict);

selecting! {
    pub struct ReapParams {
        /// The `under_start` of a dry run, so that the reap is of the process that was shown.
        #[serde(skip_serializing_if = "is_default")]
        pub under_start: Option<String>,
        /// The same for every other selection that is not a whole job.
        #[serde(skip_serializing_if = "is_default")]
        pub plan: Option<ShownPlan>,
        /// Give the verdict of a dry run its `processes`.
        #[serde(skip_serializing_if = "is_default")]
        pub describe: bool,
        /// Give the verdict its `leftovers`.
        #[serde(skip_serializing_if = "is_default")]
        pub leftovers: bool,
        /// The limit that the job has gone over, which is the reap's trigger.
        #[serde(skip_serializing_if = "is_default")]
        pub limit: Option<Limit>,
        #[serde(skip_serializing_if = "is_default")]
        pub grace_ms: Option<u64>,
        #[serde(skip_serializing_if = "is_default")]
        pub dry_run: bool,
        #[serde(skip_serializing_if = "is_default")]
        pub include_kept: bool,
        #[serde(skip_serializing_if = "is_default")]
        pub force: bool,
        /// Leave what a policy would leave.
        #[serde(skip_serializing_if = "is_default")]
        pub unattended: bool,
        #[serde(skip_serializing_if = "is_default")]
        pub linger_ms: u64,
        #[serde(skip_serializing_if = "is_default")]
        pub spare: Vec<String>,
        #[serde(skip_serializing_if = "is_default")]
        pub detach: bool,
        #[serde(skip_serializing_if = "is_default")]
        pub when_exits: Option<u32>,
        /// Reap once the job's last owner has exited. That is unattended.
        #[serde(skip_serializing_if = "is_default")]
        pub when_orphaned: bool,
    }
}
method!(ReapParams, "jobs.reap", Verdict, |reap: &Self| {
    let grace = reap.grace_ms.map_or(DEFAULT_GRACE, Duration::from_millis);
    let linger = Duration::from_millis(reap.linger_ms);
    Patience::For(PATIENCE.saturating_add(grace).saturating_add(linger))
});

impl ReapParams {
    /// Whether the reap goes on after its answer.
    pub fn is_deferred(&self) -> bool {
        !self.dry_run && (self.detach || self.when_exits.is_some() || self.when_orphaned)
    }
}

/// A job as it is shown. A value that is not UTF-8 has replacement characters.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobLabel {
    pub name: String,
    pub value: String,
    pub uid: u32,
}

impl From<&JobKey> for JobLabel {
    fn from(job: &JobKey) -> Self {
        Self {
            name: job.name.clone(),
            value: String::from_utf8_lossy(&job.value).into(),
            uid: job.uid,
        }
    }
}

impl JobLabel {
    /// That of the job, unless its value is not UTF-8.
    pub fn id(&self) -> String {
        let (name, value, uid) = (self.name.clone(), self.value.clone().into(), self.uid);
        JobKey { name, value, uid }.id()
    }
}

impl std::fmt::Display for JobLabel {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}={}", self.name, self.value)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SweepParams {
    pub marker_name: Option<MarkerName>,
    pub uid: Option<u32>,
    pub older_than_ms: u64,
    /// The jobs of a dry run, so that no job is reaped that was not shown.
    pub only: Option<Vec<JobLabel>>,
    pub grace_ms: Option<u64>,
    pub dry_run: bool,
    /// Give each verdict of a dry run its `processes`.
    pub describe: bool,
    pub include_kept: bool,
    pub force: bool,
    pub spare: Vec<String>,
}
method!(SweepParams, "jobs.sweep", Sweep, |_| Patience::UntilDone);

#[derive(Serialize, Deserialize)]
pub struct Sweep {
    /// The worst of the jobs' outcomes.
    pub outcome: Outcome,
    pub jobs: Vec<SweptJob>,
    /// Jobs that are left alone because their owner is unknown. They make the outcome unknown.
    pub skipped: Vec<JobLabel>,
    #[serde(skip_serializing_if = "is_default")]
    pub cause: Option<String>,
}

impl Sweep {
    /// `doubt` says why there may be orphaned jobs beyond these.
    pub fn new(jobs: Vec<SweptJob>, skipped: Vec<JobLabel>, doubt: Option<Doubt>) -> Self {
        let outcomes = jobs.iter().map(|swept| swept.result.outcome);
        let worst = outcomes
            .chain(doubt.as_ref().map(|_| Outcome::Unknown))
            .max();
        Self {
            outcome: worst.unwrap_or(Outcome::Clean),
            jobs,
            skipped,
            cause: doubt.map(|doubt| doubt.to_string()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct SweptJob {
    pub job: JobLabel,
    pub id: String,
    /// That of its oldest unkept process.
    pub age_ms: u64,
    /// How long it has been without an owner.
    pub orphaned_ms: u64,
    pub result: Verdict,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdoptParams {
    pub marker: JobName,
    pub pid: u32,
    /// Keep them from the jobs that the process was in before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep: bool,
}
method!(AdoptParams, "jobs.adopt", Adopted);

#[derive(Serialize, Deserialize)]
pub struct Adopted {
    pub basis: Basis,
    pub pids: Vec<u32>,
}
