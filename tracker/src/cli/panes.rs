//! `tracker panes`

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::output::{Format, Redaction};
use super::text::{Column, Cut, Page, Table, Tone, columns};
use super::{Global, exit, tmux};
use crate::protocol::{
    ClassifyParams, Leak, LeaksParams, NO_ASSISTANT, Pane, PaneKind, UNKNOWN_PANE,
};

#[derive(clap::Args)]
pub struct Args {
    /// The first process of each pane [default: every pane of your tmux server]
    #[arg(value_name = "PID")]
    pids: Vec<u32>,
    /// Print only the assistants, on one line, for a tmux status line
    #[arg(long, conflicts_with = "json")]
    status: bool,
    #[command(flatten)]
    redaction: Redaction,
    #[command(flatten)]
    format: Format,
}

/// The result of `panes.classify`, with what tmux knows and each pane's leaks.
#[derive(Serialize)]
#[cfg_attr(test, derive(serde::Deserialize))]
pub(super) struct Report {
    results: Vec<Row>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(serde::Deserialize))]
struct Row {
    #[serde(flatten)]
    pane: PaneKind,
    #[serde(flatten)]
    window: Option<Window>,
    /// The first process of each.
    leaks: Vec<u32>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(serde::Deserialize))]
struct Window {
    session: String,
    window: String,
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    let pane = |id, pane_pid| Pane {
        pane_id: Some(id),
        pane_pid,
    };
    let given = args
        .pids
        .iter()
        .map(|&pid| (pane(pid.to_string(), Some(pid)), None));
    let listed = |tmux::Pane {
                      pid,
                      id,
                      session,
                      window,
                  }| (pane(id, pid), Some(Window { session, window }));
    let (panes, windows): (_, Vec<_>) = match args.pids.is_empty() {
        true => tmux::panes()?.into_iter().map(listed).unzip(),
        false => given.unzip(),
    };
    let params = ClassifyParams {
        panes,
        unredacted: args.redaction.no_redact,
        usage: !args.status,
    };
    let mut backend = global.quiet_backend()?;
    let kinds = backend.call(&params)?.results;
    let leaks = match args.status {
        true => Vec::new(),
        false => {
            let list = backend.call(&LeaksParams::default())?;
            list.cause.as_deref().into_iter().for_each(super::say_gap);
            list.leaks
        }
    };
    let row = |((pane, window), asked): ((_, _), &Pane)| {
        let is_its =
            |leak: &&Leak| asked.pane_pid.is_some() && leak.whereabouts.pane_pid == asked.pane_pid;
        let leaks = leaks.iter().filter(is_its).map(|leak| leak.pid).collect();
        Row {
            pane,
            window,
            leaks,
        }
    };
    let results = kinds
        .into_iter()
        .zip(windows)
        .zip(&params.panes)
        .map(row)
        .collect();
    args.format
        .print(&Report { results }, |report| match args.status {
            true => status_line(report),
            false => text(&Page::stdout(), report),
        })?;
    Ok(exit::SUCCESS)
}

pub(super) fn text(page: &Page, report: &Report) -> String {
    let of_tmux = |heading| Column::text(heading).elided(Cut::End, 8).if_any();
    let evidence = |pane: &PaneKind| {
        let label = pane.evidence_label.as_deref().unwrap_or_default();
        pane.evidence_pid
            .map_or(String::new(), |pid| format!("{pid} {label}"))
    };
    let leaks = |row: &Row| match row.leaks.len() {
        0 => ("0".into(), Tone::Plain),
        number => (number.to_string(), Tone::Bad),
    };
    Table::new(&report.results)
        .column(of_tmux("SESSION"), |row| {
            row.window.as_ref().map(|window| window.session.clone())
        })
        .column(of_tmux("WINDOW"), |row| {
            row.window.as_ref().map(|window| window.window.clone())
        })
        .column(Column::text("PANE"), |row| row.pane.pane_id.clone())
        .column(Column::text("ASSISTANT").elided(Cut::End, 12), |row| {
            row.pane.agent_kind.to_string()
        })
        .column(columns::MEMORY, |row| columns::memory(&row.pane.usage))
        .column(columns::SWAP.optional(1), |row| {
            columns::swap(&row.pane.usage)
        })
        .column(columns::PORTS, |row| columns::ports(&row.pane.usage))
        .column(Column::number("LEAKS"), leaks)
        .column(Column::text("EVIDENCE").elided(Cut::Command, 16), |row| {
            evidence(&row.pane)
        })
        .render(page)
}

/// `claude codex:2`. It holds no text of any process, so tmux finds no format in it.
fn status_line(report: &Report) -> String {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for kind in report
        .results
        .iter()
        .map(|row| &*row.pane.agent_kind)
        .filter(|&kind| kind != NO_ASSISTANT)
    {
        *counts
            .entry(if kind == UNKNOWN_PANE { "?" } else { kind })
            .or_default() += 1;
    }
    let shown = counts.into_iter().map(|(kind, count)| {
        if count > 1 {
            format!("{kind}:{count}")
        } else {
            kind.into()
        }
    });
    shown.collect::<Vec<_>>().join(" ")
}
