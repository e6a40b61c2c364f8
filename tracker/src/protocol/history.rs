//! `jobs.history`

use serde::{Deserialize, Serialize};

use super::time::WallClock;
use super::{JobLabel, Verdict, is_default, method};
use crate::config::MarkerName;
use crate::model::{self, BootTime, Target, Trigger};
use crate::reap::schedule::DeferredReap;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryParams {
    #[serde(skip_serializing_if = "is_default")]
    pub limit: Option<u32>,
    /// Only the reaps of so long ago or since.
    #[serde(skip_serializing_if = "is_default")]
    pub since_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub marker_name: Option<MarkerName>,
    /// Only those that this user would be shown.
    #[serde(skip_serializing_if = "is_default")]
    pub uid: Option<u32>,
    /// Give `groups` in place of the reaps.
    #[serde(skip_serializing_if = "is_default")]
    pub by: Option<Grouping>,
}
method!(HistoryParams, "jobs.history", History);

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    /// Newest first.
    pub reaps: Vec<PastReap>,
    pub pending: Vec<PendingReap>,
    /// Those that stopped most processes first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub groups: Option<Vec<ReapGroup>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    Marker,
    User,
    Directory,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct ReapGroup {
    #[serde(flatten)]
    pub key: GroupKey,
    pub reaps: usize,
    pub processes: usize,
    pub freed_bytes: u64,
}

/// It has at most the member that the reaps are grouped by.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupKey {
    #[serde(skip_serializing_if = "is_default")]
    pub marker: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub uid: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub directory: Option<String>,
    pub report_only: bool,
}

/// What a reap is of, for whom and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    /// Exactly one of `job`, `under` and `selection`.
    pub job: Option<JobLabel>,
    /// That of the job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub id: Option<String>,
    pub under: Option<u32>,
    /// As `port 3000`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selection: Option<String>,
    /// The user whose rights it has.
    pub uid: u32,
    pub trigger: Trigger,
}

impl Subject {
    pub fn new(target: &Target, uid: u32, trigger: Trigger) -> Self {
        let (job, under, selection) = match target {
            Target::Job(job) => (Some(job.into()), None, None),
            Target::Subtree(root) => (None, Some(root.pid), None),
            Target::Chosen(chosen) => (None, None, Some(chosen.label.clone())),
        };
        let id = match target {
            Target::Job(job) => Some(job.id()),
            Target::Subtree(_) | Target::Chosen(_) => None,
        };
        Self {
            job,
            id,
            under,
            selection,
            uid,
            trigger,
        }
    }
}

/// What it is of.
impl std::fmt::Display for Subject {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match (&self.job, self.under, &self.selection) {
            (Some(job), ..) => job.fmt(formatter),
            (_, Some(pid), _) => write!(formatter, "under {pid}"),
            (.., selection) => selection.as_deref().unwrap_or_default().fmt(formatter),
        }
    }
}

/// The state database holds these as they are, so members may be added but never changed.
#[derive(Serialize, Deserialize)]
pub struct PastReap {
    pub time: String,
    #[serde(flatten)]
    pub subject: Subject,
    /// A policy in `report` mode signalled nothing, and `survivors` is what it would have stopped.
    pub report_only: bool,
    /// Its lists are cut; `omitted` counts the entries that went.
    pub result: Verdict,
    pub omitted: usize,
    /// How many processes it stopped, or would have. Where it is missing, the lists tell.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopped: Option<usize>,
    /// What the trigger alone does not say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub why: Option<String>,
}

impl PastReap {
    pub fn processes(&self) -> usize {
        let listed = || {
            model::Verdict::from(self.result.clone())
                .stopped_or_to_stop()
                .len()
        };
        self.stopped.unwrap_or_else(|| listed() + self.omitted)
    }
}

#[derive(Serialize, Deserialize)]
pub struct PendingReap {
    #[serde(flatten)]
    pub subject: Subject,
    /// The pids whose exit it waits for.
    pub awaits: Vec<u32>,
    pub not_before: Option<String>,
    /// The pids that it comes back for, once they are no longer in use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_use: Vec<u32>,
}

impl From<&DeferredReap> for PendingReap {
    fn from(reap: &DeferredReap) -> Self {
        let time = Some(reap.not_before)
            .filter(|&time| time != BootTime::default() && !reap.awaits_the_end_of_a_use());
        Self {
            subject: Subject::new(&reap.target, reap.options.rights.uid, reap.trigger),
            awaits: reap.awaited.iter().map(|id| id.pid).collect(),
            in_use: reap.options.only.iter().map(|id| id.pid).collect(),
            not_before: time.map(|time| WallClock::now().format(time.nanos())),
        }
    }
}
