//! `tracker ps`

use anyhow::Result;

use super::output::{Format, Redaction, say};
use super::selector::SelectorArgs;
use super::text::{Column, Cut, Page, Table, columns, processes};
use super::{Global, exit, say_gap};
use crate::protocol::{ListParams, ProcessInfo, ProcessList};

#[derive(clap::Args)]
pub struct Args {
    /// Add memory, swap, CPU time and listening ports
    #[arg(long)]
    usage: bool,
    #[command(flatten)]
    redaction: Redaction,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    selector: SelectorArgs,
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    let mut backend = match args.selector.follows_descent() {
        true => global.backend()?,
        false => global.quiet_backend()?,
    };
    let params = ListParams {
        usage: args.usage,
        unredacted: args.redaction.no_redact,
        ..args.selector.resolve(&mut backend)?.into()
    };
    let list = args.format.report(&mut backend, &params, |list| {
        let rows = list.processes.iter().map(|process| &process.whereabouts);
        text(&Page::stdout().with_panes(rows), list)
    })?;
    if list.withheld {
        say(match params.port {
            Some(_) => "another user's process listens on that port",
            None => "it also holds processes that you may not see",
        });
    }
    if list.outside > 0 {
        let more = processes(list.outside);
        say(format_args!(
            "the job also has {more} outside this pid namespace"
        ));
    }
    if let Some(cause) = &list.cause {
        say_gap(cause);
    }
    Ok(if list.complete {
        exit::SUCCESS
    } else {
        exit::UNKNOWN
    })
}

pub(super) fn text(page: &Page, list: &ProcessList) -> String {
    let uids = list.processes.iter().map(|process| process.uid);
    let marks = Column::text("MARKS").elided(Cut::End, 24).if_any();
    Table::new(&list.processes)
        .column(columns::PID, |row| row.pid.to_string())
        .column(Column::number("PPID").optional(7), |row| {
            row.ppid.to_string()
        })
        .column(columns::user(page, uids, columns::USER), |row| {
            page.user(row.uid)
        })
        .column(columns::AGE.optional(3), |row| page.age(&row.started))
        .column(columns::MEMORY, |row| columns::memory(&row.usage))
        .column(columns::SWAP, |row| columns::swap(&row.usage))
        .column(columns::CPU, |row| columns::cpu(&row.usage))
        .column(columns::PORTS, |row| columns::ports(&row.usage))
        .column(Column::text("JOB").if_any().optional(2), |row| {
            columns::job_id(&row.marks)
        })
        .column(marks.optional(8), |row| {
            let too_long = row.value_too_long.then(|| "(value too long)".into());
            let words = columns::marks(&row.marks).into_iter().chain(too_long);
            words.reduce(|marks, note| format!("{marks} {note}"))
        })
        .column(columns::PANE.optional(4), |row| page.pane(&row.whereabouts))
        .column(columns::DIRECTORY.optional(1), |row| {
            row.whereabouts.directory.clone()
        })
        .column(Column::COMMAND, ProcessInfo::shown_command)
        .render(page)
}
