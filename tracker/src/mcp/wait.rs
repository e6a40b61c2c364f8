//! The tool that blocks, and the wait that ends a start.

use std::time::Duration;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::{NameOrNumber, seconds};
use super::jobs::{labelled, view};
use super::tools::Call;
use crate::background::log::{Cursor, Streams};
use crate::background::{WaitOutcome, WaitQuery};

/// Below the minute after which common clients give up on a call.
const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const TERMINAL_HINT: &str = "The job has printed nothing. Many programs hold back their output \
unless they have a terminal: start it with `pty`, or call `restart` with `pty`.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    name: String,
    /// Text to look for in each line. Without it or a port, wait for the job to end.
    pattern: Option<String>,
    /// Read the pattern as a regular expression.
    #[serde(default)]
    regex: bool,
    #[serde(default)]
    stream: Streams,
    /// Only lines after this cursor of an earlier result count.
    #[schemars(with = "Option<String>")]
    after: Option<Cursor>,
    /// Wait until a process of the job listens on this port: a number, or "any".
    #[serde(alias = "for_port", alias = "wait_for_port")]
    port: Option<NameOrNumber>,
    /// 30 by default. Keep it below your own limit for a tool call.
    timeout_seconds: Option<f64>,
}

pub fn wait(call: &Call, args: Wait) -> Result<Value> {
    let query = WaitQuery {
        streams: args.stream,
        after: args.after.unwrap_or_default(),
        ..query(
            args.pattern,
            args.regex,
            args.port.as_ref(),
            args.timeout_seconds,
        )?
    };
    await_job(call, &args.name, &query)
}

pub fn query(
    pattern: Option<String>,
    regex: bool,
    port: Option<&NameOrNumber>,
    timeout_seconds: Option<f64>,
) -> Result<WaitQuery> {
    let query = WaitQuery {
        pattern,
        regex,
        port: port.map(|port| port.parse()).transpose()?,
        timeout: Some(seconds("timeout_seconds", timeout_seconds, DEFAULT_WAIT)?),
        ..WaitQuery::default()
    };
    query.check().map(|()| query)
}

pub fn await_job(call: &Call, name: &str, query: &WaitQuery) -> Result<Value> {
    let awaited = call.session.client.wait(name, query, call.is_wanted)?;
    let lines = Vec::from_iter(awaited.lines.into_iter().map(labelled));
    Ok(json!({
        "outcome": awaited.outcome,
        "line": awaited.line.map(labelled),
        "cursor": awaited.cursor,
        "port": awaited.port,
        "ports": query.port.map(|_| awaited.ports),
        "lines": (awaited.outcome != WaitOutcome::Matched).then_some(lines),
        "hint": awaited.may_need_terminal.then_some(TERMINAL_HINT),
        "job": view(&awaited.job),
    }))
}
