//! `tracker hook`
//!
//! An end-of-session hook also fires while the assistant lives on and uses the session's MCP
//! servers, as after `/clear`. So no end reason starts a reap: each schedules one for when the
//! job's last owner has exited.

use std::io::Read;

use anyhow::Result;
use serde::Deserialize;

use super::output::{Format, say};
use super::{Global, UsageError, exit, reap};
use crate::client::Backend;
use crate::config::ASSISTANT_MARKER;
use crate::protocol::{ListParams, Outcome, ReapParams, Verdict};

const MAX_PAYLOAD_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Assistant {
    Claude,
    Codex,
    /// Whichever assistant runs the hook: all that it has started, marked or not
    #[value(name = "assistant")]
    Any,
}

#[derive(clap::Args)]
pub struct Args {
    /// The assistant, whose payload is on stdin
    assistant: Assistant,
    #[command(flatten)]
    options: reap::Options,
    #[command(flatten)]
    format: Format,
}

#[derive(Deserialize)]
struct Payload {
    session_id: String,
}

fn session_id() -> Result<String> {
    // One value, so that a host that leaves stdin open does not hold the hook up.
    let mut stdin =
        serde_json::Deserializer::from_reader(std::io::stdin().lock().take(MAX_PAYLOAD_BYTES));
    let payload = Payload::deserialize(&mut stdin)
        .map_err(|error| UsageError(format!("stdin is not a hook's JSON payload: {error}")))?;
    Ok(payload.session_id)
}

/// The value of the innermost assistant's job that this process is in.
fn own_assistant(backend: &mut Backend) -> Result<String> {
    let under = Some(std::process::id());
    let list = backend.call(&ListParams {
        under,
        ..ListParams::default()
    })?;
    let mut marks = list.processes.iter().take(1).flat_map(|own| &own.marks);
    let own = marks.rfind(|mark| &*mark.name == ASSISTANT_MARKER);
    let unknown = || UsageError("no assistant that tracker knows has started this hook".into());
    Ok(own.ok_or_else(unknown)?.value.to_string())
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    let session = (!matches!(args.assistant, Assistant::Any))
        .then(session_id)
        .transpose()?;
    let mut backend = global.backend()?;
    let value = session.map_or_else(|| own_assistant(&mut backend), Ok)?;
    let mut schedule = |marker| -> Result<Verdict> {
        let job = (format!("{marker}={value}").parse())
            .map_err(|error| UsageError(format!("session_id: {error}")))?;
        backend.reap(&ReapParams {
            marker: Some(job),
            when_orphaned: true,
            ..args.options.params()
        })
    };
    let result = match args.assistant {
        Assistant::Any => schedule(ASSISTANT_MARKER)?,
        Assistant::Claude => schedule("CLAUDE_CODE_SESSION_ID")?,
        // Subagents have threads of their own, so the session's id is better where Codex sets it.
        Assistant::Codex => match schedule("CODEX_SESSION_ID")? {
            result if result.outcome == Outcome::Pending || !result.signalled().is_empty() => {
                result
            }
            result => std::cmp::max_by_key(result, schedule("CODEX_THREAD_ID")?, |it| it.outcome),
        },
    };
    // The assistant reads a hook's stdout, so there is none unless it is asked for.
    if args.format.json {
        args.format.print(&result, |_| String::new())?;
    }
    if result.outcome == Outcome::Unknown {
        say(result.cause.unwrap_or_default());
        return Ok(exit::UNKNOWN);
    }
    Ok(exit::SUCCESS)
}
