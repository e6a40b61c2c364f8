//! `jobs.usage`

use serde::{Deserialize, Serialize};

use super::{JobName, is_default, method};
use crate::model::{JobLimits, JobUsage, Limit};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UsageParams {
    pub marker: JobName,
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: JobLimits,
}
method!(UsageParams, "jobs.usage", Measurement);

#[derive(Serialize, Deserialize)]
pub struct Measurement {
    pub usage: JobUsage,
    /// Of the live members.
    pub memory_bytes: u64,
    pub processes: usize,
    pub exceeded: Option<Exceeded>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exceeded {
    pub limit: Limit,
    /// It names the largest process.
    pub why: String,
}
