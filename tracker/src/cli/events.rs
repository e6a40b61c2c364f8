//! `tracker events`

use anyhow::Result;

use super::output::{Format, marks, print, say};
use super::{Global, exit};
use crate::classify::escape::printable;
use crate::protocol::{JobName, StreamEvent, SubscribeParams};

#[derive(clap::Args)]
pub struct Args {
    /// Only the processes of this job
    #[arg(long, value_name = "NAME=VALUE")]
    marker: Option<JobName>,
    /// Whose job is meant (root only)
    #[arg(long, requires = "marker")]
    uid: Option<u32>,
    #[command(flatten)]
    format: Format,
}

pub fn run(
    global: &Global,
    Args {
        marker,
        uid,
        format,
    }: Args,
) -> Result<u8> {
    let ready = || say("watching; press Ctrl-C to stop");
    let show = |event| {
        print(&if format.json {
            serde_json::to_string(&event)?
        } else {
            printable(&line(&event)).into()
        })
    };
    global
        .backend()?
        .subscribe(SubscribeParams { marker, uid }, ready, show)?;
    Ok(exit::SUCCESS)
}

fn line(event: &StreamEvent) -> String {
    let (kind, change) = match event {
        StreamEvent::Fork(change) => ("fork", change),
        StreamEvent::Exec(change) => ("exec", change),
        StreamEvent::Exit(change) => ("exit", change),
        StreamEvent::Move(change) => ("move", change),
        StreamEvent::Rename(change) => ("rename", change),
        StreamEvent::Lost { count } => return format!("lost {count} events"),
    };
    let detail = match (event, change.exit_code, change.signal) {
        (StreamEvent::Fork(_), ..) => format!("from {}", change.ppid),
        (StreamEvent::Move(_), ..) => format!("to {}", change.cgroup.as_deref().unwrap_or("?")),
        (_, Some(code), _) => format!("status {code}"),
        (_, _, Some(signal)) => format!("signal {signal}"),
        _ => change.command.as_deref().unwrap_or_default().into(),
    };
    let marks = if change.marks.is_empty() {
        String::new()
    } else {
        format!("  [{}]", marks(&change.marks))
    };
    let time = change
        .time
        .split_once('T')
        .map_or(&*change.time, |(_, time)| time);
    format!(
        "{time} {kind:<6} {:>7} {:<15} {detail}{marks}",
        change.pid, change.comm
    )
}
