//! The tools that look beyond background jobs. They take only the user's own jobs, also as root.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::{Nothing, grace};
use super::tools::Call;
use crate::protocol::{JobName, LeaksParams, ReapParams, SortKey, SummaryParams, TreeParams};
use crate::source::client_path;

fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tree {
    /// The processes of this background job.
    name: Option<String>,
    /// The descendants of this process.
    pid: Option<u32>,
}

pub fn tree(call: &Call, Tree { name, pid }: Tree) -> Result<Value> {
    ensure!(
        name.is_none() || pid.is_none(),
        "give a name or a pid, not both"
    );
    let params = match name {
        Some(name) => {
            let marker = Some(call.session.client.mark_of(&name)?);
            TreeParams {
                marker,
                uid: Some(own_uid()),
                ..TreeParams::default()
            }
        }
        None => {
            let pid = pid.or_else(|| Some(std::os::unix::process::parent_id()));
            TreeParams {
                pid,
                hide_caller: true,
                ..TreeParams::default()
            }
        }
    };
    Ok(json!(call.session.backend()?.call(&params)?))
}

pub fn orphaned_jobs(call: &Call, _: Nothing) -> Result<Value> {
    let params = SummaryParams {
        uid: Some(own_uid()),
        orphaned: true,
        sort: SortKey::Rss,
        ..SummaryParams::default()
    };
    Ok(json!(call.session.backend()?.call(&params)?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Leaks {
    /// Only those that were started in this directory or below it, or are there now.
    dir: Option<PathBuf>,
    /// Only the one that listens on this port.
    port: Option<u16>,
    /// Also list what is kept, and shared servers.
    #[serde(default)]
    all: bool,
}

pub fn leaks(call: &Call, Leaks { dir, port, all }: Leaks) -> Result<Value> {
    let dir = dir.as_deref().map(client_path::directory).transpose()?;
    let params = LeaksParams {
        dir: dir.as_ref().map(|dir| dir.path.clone()),
        port,
        all,
        uid: Some(own_uid()),
        ..LeaksParams::default()
    };
    let list = call.session.backend()?.call(&params)?;
    if let Some(gone) =
        dir.filter(|dir| !dir.exists && list.leaks.is_empty() && list.cause.is_none())
    {
        bail!(
            "there is no directory {}, and no leak in one of that name",
            gone.path
        );
    }
    Ok(json!(list))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reap {
    /// The job's mark, as `NAME=VALUE`, from the `name` and `value` that `orphaned_jobs` gives.
    #[schemars(with = "Option<String>")]
    #[serde(default, deserialize_with = "parsed")]
    mark: Option<JobName>,
    /// Instead of a mark: the `pid` of one of the `leaks`.
    leak: Option<u32>,
    /// Only say what would be stopped.
    #[serde(default)]
    dry_run: bool,
    /// Also stop shared servers and processes that are in use. Ask the user first.
    #[serde(default)]
    force: bool,
    /// How long processes get between TERM and KILL: 5 by default.
    grace_seconds: Option<f64>,
}

fn parsed<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<JobName>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    (text.as_deref().map(str::parse).transpose()).map_err(serde::de::Error::custom)
}

pub fn reap(call: &Call, args: Reap) -> Result<Value> {
    ensure!(
        args.mark.is_some() != args.leak.is_some(),
        "give either a mark or a leak"
    );
    let mut backend = call.session.backend()?;
    let mut under_start = None;
    if let Some(pid) = args.leak {
        let (under, uid) = (Some(pid), Some(own_uid()));
        // This first, so that the process which is reaped is the one that is found to be a leak.
        let plan = backend.call(&ReapParams {
            under,
            dry_run: true,
            ..ReapParams::default()
        });
        let list = backend.call(&LeaksParams {
            under,
            uid,
            ..LeaksParams::default()
        })?;
        ensure!(
            list.leaks.iter().any(|leak| leak.pid == pid),
            "{pid} is not the pid of a leak of yours"
        );
        under_start = plan?.under_start;
    }
    let params = ReapParams {
        marker: args.mark,
        under: args.leak,
        under_start,
        uid: args.leak.is_none().then(own_uid),
        dry_run: args.dry_run,
        force: args.force,
        unattended: true,
        grace_ms: Some(grace(args.grace_seconds)?.as_millis() as u64),
        ..ReapParams::default()
    };
    Ok(json!(backend.reap(&params)?))
}
