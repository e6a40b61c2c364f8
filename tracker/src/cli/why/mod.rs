//! `tracker why`

mod text;

use std::path::PathBuf;

use anyhow::Result;

use super::output::{Format, Redaction};
use super::text::Page;
use super::{Global, UsageError, exit_for_gap, selector, verdict};
use crate::client::Backend;
use crate::protocol::{Explanations, ReapParams, Selection, WhyParams};
pub(super) use text::text;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").args(["pid", "port", "file"]).required(true))]
pub struct Args {
    /// The process to explain, which may have ended
    pid: Option<u32>,
    /// The processes that listen on this TCP or UDP port
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// The processes that have this file, lock, pipe or device open
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    #[command(flatten)]
    redaction: Redaction,
    #[command(flatten)]
    format: Format,
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    let selection = Selection {
        under: args.pid,
        port: args.port,
        file: args.file.as_deref().map(selector::file).transpose()?,
        ..Selection::default()
    };
    let mut backend = global.backend_warning("ancestors that have exited are unknown")?;
    if selection.file.is_some() {
        selector::say_whose_are_searched();
    }
    let found = backend.call(&WhyParams {
        pid: args.pid,
        port: args.port,
        file: selection.file.clone(),
        unredacted: args.redaction.no_redact,
    })?;
    if found.processes.is_empty() && found.cause.is_none() {
        if found.withheld && args.format.json {
            args.format.print(&found, |_| String::new())?;
        }
        return Err(UsageError(nobody(&selection, found.withheld)).into());
    }
    args.format.print(&found, |found| {
        let rows = found.processes.iter().map(|one| &one.process.whereabouts);
        let stop = command_to_stop(&mut backend, &selection, found);
        text(&Page::stdout().with_panes(rows), found, stop)
    })?;
    Ok(exit_for_gap(found.cause.as_deref()))
}

fn nobody(selection: &Selection, is_withheld: bool) -> String {
    match (selection.port, &selection.file) {
        (Some(port), _) if is_withheld => {
            format!("another user's process listens on port {port}: root can see which")
        }
        (Some(port), _) => format!("no process listens on port {port}"),
        (_, Some(file)) => format!("no process that you may see has {} open", file.path),
        _ => format!(
            "no process that you may see has pid {}, and none that had it is on record",
            selection.under.unwrap_or_default()
        ),
    }
}

/// The reap with the fewest flags that stops the most of them, or `None` if no reap stops any.
/// Dry runs tell which that is, so it cannot disagree with what the reap then does.
fn command_to_stop(
    backend: &mut Backend,
    selection: &Selection,
    found: &Explanations,
) -> Option<String> {
    let command = match (selection.port, &selection.file) {
        (Some(port), _) => format!("tracker reap --port {port}"),
        (_, Some(file)) => format!("tracker reap --file {}", shlex::try_quote(&file.path).ok()?),
        _ => format!("tracker reap --under {}", selection.under?),
    };
    if found.processes.iter().all(|one| one.left.is_none()) {
        return Some(command);
    }
    let is_explained = |&pid: &u32| found.processes.iter().any(|one| one.process.pid == pid);
    let (mut most, mut best) = (0, None);
    for (flags, include_kept, force) in [
        ("", false, false),
        (" --include-kept", true, false),
        (" --force", false, true),
        (" --include-kept --force", true, true),
    ] {
        let plan = backend.call(&ReapParams {
            dry_run: true,
            include_kept,
            force,
            ..selection.clone().into()
        });
        let stopped = plan.map_or(0, |plan| {
            verdict::to_stop(&plan).filter(is_explained).count()
        });
        if stopped > most {
            (most, best) = (stopped, Some(format!("{command}{flags}")));
        }
        if most == found.processes.len() {
            break;
        }
    }
    best
}
