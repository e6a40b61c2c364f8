//! The list of tools. The comments on their arguments are what an assistant reads in the schemas.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use rmcp::handler::server::common::schema_for_input;
use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::session::Session;
use super::{host, jobs, start, wait};

pub struct Call<'a> {
    pub session: &'a Session,
    /// False once the client has cancelled the call.
    pub is_wanted: &'a dyn Fn() -> bool,
}

type Run = dyn Fn(&Call, Value) -> Result<Value> + Send + Sync;

pub struct Tool {
    pub listing: rmcp::model::Tool,
    pub run: Arc<Run>,
}

/// Clients decide by this whether to ask the user first.
#[derive(PartialEq)]
enum Effect {
    Reads,
    /// MCP calls every change destructive that does more than add.
    Destroys,
    /// It starts or feeds a command, which can do anything, anywhere.
    Runs,
}

fn tool<A: DeserializeOwned + JsonSchema + 'static>(
    name: &'static str,
    effect: Effect,
    run: fn(&Call, A) -> Result<Value>,
    description: &'static str,
) -> Result<Tool> {
    let schema = schema_for_input::<A>().map_err(|error| anyhow!(error))?;
    let hints = ToolAnnotations::new()
        .read_only(effect == Effect::Reads)
        .destructive(effect != Effect::Reads)
        .open_world(effect == Effect::Runs);
    Ok(Tool {
        listing: rmcp::model::Tool::new(name, description, schema).annotate(hints),
        run: Arc::new(move |call, arguments| {
            run(
                call,
                serde_path_to_error::deserialize(arguments).context("bad arguments")?,
            )
        }),
    })
}

pub fn all() -> Result<Vec<Tool>> {
    use Effect::{Destroys, Reads, Runs};
    [
        tool("start", Runs, start::start, "Start a command as a background job. Use this instead of `&` or `nohup`, and \
            keep the command in the foreground: what it leaves behind is stopped when it exits. You are not woken when \
            it ends, so pass `wait_for` or `wait_for_port`, or call `wait`. Set `pty` for a REPL, for a program that \
            takes keys, and for one that prints nothing. The job ends with this server unless `keep` is set."),
        tool("restart", Runs, start::restart, "Stop a job and start its command again, with the same name, directory \
            and variables. The new job has a new id and an empty log. Pass `wait_for` or `wait_for_port` to return \
            once it is ready."),
        tool("write", Runs, jobs::write, "Send text to a job's stdin, and optionally close it. To get the answer, pass the \
            returned cursor to `wait` or `output` as `after`. A terminal echoes the text into the output."),
        tool("adopt", Destroys, start::adopt, "Make a running process of this user a background job, so that `wait` and \
            `stop` work on it. Its output is not captured. It is killed when this server ends, unless `keep` is set."),
        tool("list", Reads, jobs::list, "List your background jobs and those that this project shares, the running ones first."),
        tool("output", Reads, jobs::output, "Read the last lines of a job's output. Do not poll with this: call `wait`."),
        tool("wait", Reads, wait::wait, "Block until a job prints a matching line, listens on a port, or ends. Use this \
            instead of sleeping or polling. Lines that were printed already count. After a timeout the job goes on, \
            and you can wait again."),
        tool("update", Destroys, jobs::update, "Change a running job's log watches. A match becomes a notice on a later tool \
            result and does not wake you: to block until a line appears, call `wait`."),
        tool("notices", Destroys, jobs::notices, "Take the notices about your jobs off their queue: ends and watch matches. \
            They also ride along on every other result. This never blocks: for that, call `wait`."),
        tool("signal", Destroys, jobs::signal, "Send a signal to a job's command, such as HUP to have it reload. To end \
            a job, call `stop` instead."),
        tool("stop", Destroys, jobs::stop, "Stop a job and every process it started, detached ones included. Returns once \
            they are gone. A kept or spared process is left, and can still hold a lock or a port."),
        tool("tree", Reads, host::tree, "List running processes with their memory, CPU and listening ports, detached \
            ones included: those of a background job, those under a pid, or with no argument those under you."),
        tool("orphaned_jobs", Reads, host::orphaned_jobs, "List this user's jobs that still have processes but no owner \
            known to be alive, largest first: what earlier sessions and commands may have leaked. If `owner` is \
            `unknown`, the job may be in use, so ask the user before you reap it."),
        tool("leaks", Reads, host::leaks, "List what this user's commands and sessions have left running, marked or \
            not, largest first, with its work, directory and ports. A person may have detached one on purpose, so \
            stop only what you started, and ask about the rest."),
        tool("reap", Destroys, host::reap, "Stop every process of one of this user's jobs, named by its mark, or of one \
            leak, except those that are in use: `spared` says why. Look first with `dry_run`. For a background job, call `stop` instead."),
        tool("clear", Destroys, jobs::clear, "Forget your finished jobs and delete their logs."),
    ]
    .into_iter()
    .collect()
}
