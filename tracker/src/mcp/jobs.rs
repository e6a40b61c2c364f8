//! The tools that read, feed, change and end background jobs.

use std::time::Duration;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::{NameOrNumber, Nothing, grace};
use super::tools::Call;
use crate::background::log::{Cursor, DEFAULT_LINES, Line, Stream, Streams};
use crate::background::record::Record;
use crate::background::watch::{Change, Watch};
use crate::background::{Listed, OutputQuery, Standing, StopOptions};

const WRITE_PATIENCE: Duration = Duration::from_secs(5);

pub fn view(job: &Record) -> Value {
    let Record {
        id,
        name,
        status,
        reason,
        exit_code,
        signal,
        pid,
        command,
        dir,
        started,
        ended,
        ..
    } = job;
    json!({
        "id": id, "name": name, "status": status, "summary": job.summary(), "reason": reason,
        "exit_code": exit_code, "signal": signal, "pid": pid, "command": command, "dir": dir,
        "started": started, "ended": ended, "kept": job.kept.then_some(true),
        "pty": job.pty.then_some(true),
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// Also list the jobs of other projects and sessions. Those are not yours to change.
    #[serde(default)]
    all: bool,
}

pub fn list(call: &Call, List { all }: List) -> Result<Value> {
    let mut listing = call.session.client.list(all)?;
    listing.jobs.reverse();
    listing
        .jobs
        .sort_by_key(|it| (it.job.is_finished(), it.standing));
    let jobs = listing.jobs.iter().map(|Listed { job, standing }| {
        let mut shown = view(job);
        shown["project"] = json!(job.scope.project);
        shown["belongs_to"] = json!(match standing {
            Standing::Own => "this session",
            Standing::Project => "this project",
            Standing::OtherSession => "another session",
            Standing::OtherProject => "another project",
        });
        shown
    });
    Ok(json!({"jobs": Vec::from_iter(jobs), "warning": listing.warnings.first()}))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Output {
    name: String,
    #[serde(default)]
    stream: Streams,
    /// How many of the last lines: 100 by default. A reply holds at most 2,000 lines and 50 KiB.
    lines: Option<usize>,
    /// Only lines that hold this text.
    filter: Option<String>,
    /// Read the filter as a regular expression.
    #[serde(default)]
    regex: bool,
    /// Only what came after this cursor of an earlier result.
    #[schemars(with = "Option<String>")]
    after: Option<Cursor>,
}

pub fn output(call: &Call, args: Output) -> Result<Value> {
    let (lines, after) = (
        args.lines.unwrap_or(DEFAULT_LINES),
        args.after.unwrap_or_default(),
    );
    let query = OutputQuery {
        streams: args.stream,
        lines,
        filter: args.filter,
        regex: args.regex,
        after,
    };
    let output = call.session.client.output(&args.name, &query)?;
    let mut value = serde_json::to_value(&output)?;
    value["lines"] = output.tail.lines.into_iter().map(labelled).collect();
    Ok(value)
}

pub fn labelled(line: Line) -> String {
    match line.stream {
        Stream::Stdout => line.text,
        Stream::Stderr => format!("[stderr] {}", line.text),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Write {
    name: String,
    /// Sent as it is, so end a line with a line break. On a terminal, that is Enter, and \u0003 is Ctrl-C.
    #[serde(default)]
    text: String,
    /// Then close the job's stdin, or on a terminal press Ctrl-D.
    #[serde(default)]
    close: bool,
}

pub fn write(call: &Call, Write { name, text, close }: Write) -> Result<Value> {
    Ok(json!(call.session.client.write(
        &name,
        text.as_bytes(),
        close,
        WRITE_PATIENCE
    )?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Update {
    name: String,
    /// First remove every watch. Together with `add`, this replaces them.
    #[serde(default)]
    clear: bool,
    /// The patterns of watches to remove.
    #[serde(default)]
    remove: Vec<String>,
    /// Watches to add. They see only later output.
    #[serde(default)]
    add: Vec<Watch>,
}

pub fn update(
    call: &Call,
    Update {
        name,
        clear,
        remove,
        add,
    }: Update,
) -> Result<Value> {
    let job = call
        .session
        .client
        .update(&name, Change { clear, remove, add })?;
    call.session.follow_notices_of(&job);
    Ok(json!({"name": job.name, "watches": job.watches}))
}

pub fn notices(call: &Call, _: Nothing) -> Result<Value> {
    Ok(call
        .session
        .take_notices()
        .unwrap_or(json!({"notices": [], "more": false})))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    name: String,
    /// A name such as HUP, INT or USR1, or its number.
    signal: NameOrNumber,
    /// Signal the command's whole process group, as Ctrl-C does. A shell's children need this.
    #[serde(default)]
    group: bool,
}

pub fn signal(call: &Call, args: Signal) -> Result<Value> {
    let client = &call.session.client;
    Ok(json!(client.signal(
        &args.name,
        args.signal.parse()?,
        args.group
    )?))
}

pub fn stop_options(grace_seconds: Option<f64>, force: bool) -> Result<StopOptions> {
    Ok(StopOptions {
        grace: grace(grace_seconds)?,
        force,
        ..StopOptions::default()
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    name: String,
    /// How long processes get between TERM and KILL: 5 by default.
    grace_seconds: Option<f64>,
    /// Also stop shared servers and processes that are in use. Ask the user first.
    #[serde(default)]
    force: bool,
}

pub fn stop(call: &Call, args: Stop) -> Result<Value> {
    let options = stop_options(args.grace_seconds, args.force)?;
    let job = call.session.client.stop(&args.name, options)?;
    Ok(json!({"job": view(&job), "cleanup": job.cleanup}))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Clear {
    /// Only these jobs. Without it, every finished job of this session.
    #[serde(default)]
    names: Vec<String>,
}

pub fn clear(call: &Call, Clear { names }: Clear) -> Result<Value> {
    let cleared = call.session.client.clear(&names, false)?;
    Ok(json!({"cleared": Vec::from_iter(cleared.iter().map(|job| &job.name))}))
}
