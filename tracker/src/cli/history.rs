//! `tracker history`

use std::time::Duration;

use anyhow::Result;

use super::output::Format;
use super::text::{Column, Cut, Page, Table, Tone, columns, lines, word};
use super::users::User;
use super::{Global, exit, jobs, verdict};
use crate::config::{MarkerName, parse_duration};
use crate::protocol::{
    Grouping, History, HistoryParams, PastReap, PendingReap, ReapGroup, Subject,
};

/// The processes that a row spells out.
const MAX_NAMED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// How many past reaps to show, newest first, or how many groups [default: 50]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<u32>,
    /// Only the reaps of the last DURATION, such as 24h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Only the reaps of this marker's jobs
    #[arg(long, value_name = "NAME")]
    marker: Option<MarkerName>,
    /// Only the reaps that this user asked for, or that touched their jobs or processes (root only)
    #[arg(long, visible_alias = "uid", value_name = "NAME")]
    user: Option<User>,
    /// Add the reaps up, to see who or what leaks most
    #[arg(long, value_name = "KEY")]
    by: Option<Grouping>,
    #[command(flatten)]
    format: Format,
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    let params = HistoryParams {
        limit: args.limit,
        since_ms: args.since.map(|since| since.as_millis() as u64),
        marker_name: args.marker,
        uid: args.user.map(|user| user.0),
        by: args.by,
    };
    let mut backend = global.backend_warning("only a daemon records reaps")?;
    let text = |history: &History| match args.by.zip(history.groups.as_deref()) {
        Some((by, found @ [_, ..])) => groups(&Page::stdout(), by, found),
        _ => text(&Page::stdout(), history),
    };
    args.format.report(&mut backend, &params, text)?;
    Ok(exit::SUCCESS)
}

pub(super) fn groups(page: &Page, by: Grouping, groups: &[ReapGroup]) -> String {
    let heading = match by {
        Grouping::Marker => Column::text("MARKER").elided(Cut::End, 16),
        Grouping::User => Column::text("USER").elided(Cut::End, 16),
        Grouping::Directory => Column::text("DIRECTORY").elided(Cut::Start, 16),
    };
    Table::new(groups)
        .column(heading, |ReapGroup { key, .. }| {
            (key.uid.map(|uid| page.user(uid)))
                .or(key.marker.clone())
                .or(key.directory.clone())
        })
        .column(Column::number("REAPS"), |group| group.reaps.to_string())
        .column(columns::PROCESSES, |group| group.processes.to_string())
        .column(FREED, |group| columns::any_size(group.freed_bytes))
        .column(Column::text("MODE").if_any(), |group| {
            group.key.report_only.then(|| "report only".to_owned())
        })
        .render(page)
}

const FREED: Column = Column::number("FREED").if_any();

struct Row<'a> {
    time: Option<&'a str>,
    subject: &'a Subject,
    outcome: (String, Tone),
    freed_bytes: u64,
    processes: String,
}

pub(super) fn text(page: &Page, history: &History) -> String {
    let pending = history.pending.iter().map(pending);
    let rows = Vec::from_iter(pending.chain(history.reaps.iter().map(past)));
    if rows.is_empty() {
        return "no reaps are on record".into();
    }
    let user = columns::user(
        page,
        rows.iter().map(|row| row.subject.uid),
        columns::USER.optional(2),
    );
    let target = |subject: &Subject| {
        subject
            .job
            .as_ref()
            .map_or_else(|| subject.to_string(), jobs::name)
    };
    let table = Table::new(&rows)
        .column(Column::text("TIME"), |row| {
            row.time.map(|time| page.time(time))
        })
        .column(Column::text("ID").if_any().optional(3), |row| {
            (row.subject.id.clone()).or_else(|| Some(row.subject.job.as_ref()?.id()))
        })
        .column(Column::text("TARGET").elided(Cut::End, 16), |row| {
            target(row.subject)
        })
        .column(user, |row| page.user(row.subject.uid))
        .column(Column::text("TRIGGER").optional(1), |row| {
            word(row.subject.trigger)
        })
        .column(Column::text("OUTCOME"), |row| row.outcome.clone())
        .column(FREED.optional(4), |row| columns::any_size(row.freed_bytes))
        .column(Column::text("PROCESSES").elided(Cut::End, 20), |row| {
            row.processes.clone()
        });
    let explained = history.reaps.iter().filter_map(|reap| {
        Some(page.prose(&format!(
            "{}: {}",
            page.time(&reap.time),
            reap.why.as_ref()?
        )))
    });
    lines([table.render(page)].into_iter().chain(explained))
}

fn pending(reap: &PendingReap) -> Row<'_> {
    let list = |pids: &[u32]| Vec::from_iter(pids.iter().map(u32::to_string)).join(", ");
    Row {
        time: reap.not_before.as_deref(),
        subject: &reap.subject,
        outcome: ("pending".into(), Tone::Warning),
        freed_bytes: 0,
        processes: match (&reap.awaits[..], &reap.in_use[..]) {
            ([], []) => String::new(),
            ([], pids) => format!("waits until {} is no longer in use", list(pids)),
            (pids, _) => format!("waits for {}", list(pids)),
        },
    }
}

fn past(reap: &PastReap) -> Row<'_> {
    let result = &reap.result;
    let name = |pid| match result.leftovers.iter().find(|one| one.pid == pid) {
        Some(one) => format!("{pid} ({})", one.command),
        None => verdict::name(result, pid),
    };
    let signalled = result.signalled().into_iter().map(name);
    let left = result.left();
    let left = left.map(|left| format!("{} {}", name(left.pid), word(left.reason)));
    let (mut unnamed, mut parts) = (reap.omitted, Vec::new());
    for (prefix, mut names) in [
        ("signalled ", Vec::from_iter(signalled)),
        ("left ", Vec::from_iter(left)),
    ] {
        unnamed += names.drain(names.len().min(MAX_NAMED)..).len();
        parts.extend((!names.is_empty()).then(|| format!("{prefix}{}", names.join(", "))));
    }
    let mut processes = parts.join("; ");
    if unnamed > 0 {
        // The record counts a process twice if it was cut from two lists.
        let has_kills = result.killed.as_ref().is_some_and(|pids| !pids.is_empty());
        let may_repeat = reap.omitted > 0 && has_kills;
        processes += &format!(
            ", and {}{unnamed} more",
            if may_repeat { "up to " } else { "" }
        );
    }
    let parts = [processes].into_iter().filter(|part| !part.is_empty());
    Row {
        time: Some(&reap.time),
        subject: &reap.subject,
        outcome: match reap.report_only {
            true if result.survivors.is_empty() && reap.why.is_some() => {
                ("blocked".into(), Tone::Warning)
            }
            true => ("report only".into(), Tone::Plain),
            false => (word(result.outcome), verdict::tone(result.outcome)),
        },
        freed_bytes: result.freed_bytes,
        processes: Vec::from_iter(parts.chain(result.cause.clone())).join("; "),
    }
}
