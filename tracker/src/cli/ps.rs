//! `tracker ps`

use anyhow::Result;

use super::output::{Format, age, marks, say, table};
use super::{Global, exit};
use crate::protocol::{JobName, ListParams, ProcessInfo, ProcessList};

#[derive(clap::Args)]
pub struct Args {
    /// Only the processes of this job
    #[arg(long, value_name = "NAME=VALUE")]
    marker: Option<JobName>,
    /// Whose job is meant (root only)
    #[arg(long, requires = "marker")]
    uid: Option<u32>,
    /// Only those in this v2 cgroup or below it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<String>,
    /// Only this process and its descendants by birth
    #[arg(long, value_name = "PID")]
    under: Option<u32>,
    #[command(flatten)]
    format: Format,
}

pub fn run(
    global: &Global,
    Args {
        marker,
        uid,
        cgroup,
        under,
        format,
    }: Args,
) -> Result<u8> {
    let list = format.report(
        &mut global.backend()?,
        &ListParams {
            marker,
            uid,
            cgroup,
            under,
        },
        text,
    )?;
    if let Some(cause) = &list.cause {
        say(format_args!("processes may be missing: {cause}"));
    }
    Ok(if list.complete {
        exit::SUCCESS
    } else {
        exit::UNKNOWN
    })
}

fn text(list: &ProcessList) -> String {
    let row = |process: &ProcessInfo| {
        let command = if process.command.is_empty() {
            format!("[{}]", process.comm)
        } else {
            process.command.to_string()
        };
        let [pid, ppid, uid] =
            [process.pid, process.ppid, process.uid].map(|number| number.to_string());
        [
            pid,
            ppid,
            uid,
            age(&process.started),
            marks(&process.marks),
            command,
        ]
    };
    table(
        ["PID", "PPID", "UID", "AGE", "MARKS", "COMMAND"],
        list.processes.iter().map(row),
    )
}
