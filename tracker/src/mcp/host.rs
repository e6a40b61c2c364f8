//! The tools that look beyond background jobs. They reach only the user's own, also for root.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::tools::{Call, seconds};
use crate::protocol::{DEFAULT_GRACE, JobName, ReapParams};

fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reap {
    /// The job's mark, as `NAME=VALUE`.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "parsed")]
    mark: JobName,
    /// Only say what would be stopped.
    #[serde(default)]
    dry_run: bool,
    /// How long processes get between TERM and KILL: 5 by default.
    grace_seconds: Option<f64>,
}

fn parsed<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<JobName, D::Error> {
    String::deserialize(deserializer)?
        .parse()
        .map_err(serde::de::Error::custom)
}

pub fn reap(call: &Call, args: Reap) -> Result<Value> {
    let params = ReapParams {
        marker: Some(args.mark),
        uid: Some(own_uid()),
        dry_run: args.dry_run,
        grace_ms: Some(seconds(args.grace_seconds, DEFAULT_GRACE)?.as_millis() as u64),
        ..ReapParams::default()
    };
    Ok(json!(call.session.backend()?.reap(&params)?))
}
