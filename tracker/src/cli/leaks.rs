//! `tracker leaks`

use std::time::Duration;

use anyhow::Result;

use super::output::{Format, Redaction};
use super::selector::SelectorArgs;
use super::text::{
    Cell, Column, Cut, Page, Table, Tone, columns, count, lines, paragraphs, processes, size, word,
};
use super::{Global, exit_for_gap};
use crate::config::parse_duration;
use crate::protocol::{
    Leak, LeakList, LeakState, LeaksParams, Origin, OriginKind, SortKey, ZombieParent,
};

/// What the want of a daemon means for a list of leaks.
pub const WITHOUT_DAEMON: &str = "a scan can miss a leak or its origin";
/// Of each kind, under the table.
const MAX_NOTES: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// Also list what is kept, and shared servers
    #[arg(long, short)]
    all: bool,
    /// Only what has been a leak for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    older_than: Option<Duration>,
    /// Put the largest or oldest first [default: by memory and swap together]
    #[arg(long, value_name = "KEY")]
    sort: Option<SortKey>,
    #[command(flatten)]
    redaction: Redaction,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    selector: SelectorArgs,
}

pub fn run(global: &Global, args: Args) -> Result<u8> {
    let mut backend = global.backend_warning(WITHOUT_DAEMON)?;
    let params = LeaksParams {
        all: args.all,
        older_than_ms: args.older_than.map_or(0, |age| age.as_millis() as u64),
        sort: args.sort,
        unredacted: args.redaction.no_redact,
        ..args.selector.resolve(&mut backend)?.into()
    };
    let list = args.format.report(&mut backend, &params, |list| {
        let rows = list.leaks.iter().map(|leak| &leak.whereabouts);
        text(&Page::stdout().with_panes(rows), list)
    })?;
    Ok(exit_for_gap(list.cause.as_deref()))
}

pub(super) fn text(page: &Page, list: &LeakList) -> String {
    let leaks = Vec::from_iter(&list.leaks);
    let notes = |what: &str, sentence: fn(&Leak) -> Option<&String>| {
        let note = |leak: &Leak| Some(format!("{} {what}: {}", leak.pid, sentence(leak)?));
        at_most(page, list.leaks.iter().filter_map(note).collect())
    };
    let summary = lines([
        page.toned(&totals(&leaks), Tone::Strong),
        notes("is in use", |leak| leak.in_use.as_ref()),
        notes("is wanted", |leak| leak.wanted.as_ref()),
        at_most(page, list.zombies.iter().map(zombies).collect()),
    ]);
    let table = (!leaks.is_empty()).then(|| table(page, &leaks));
    paragraphs([
        table.unwrap_or_default(),
        summary,
        page.fields(&next_steps(&list.leaks)),
    ])
}

fn at_most(page: &Page, notes: Vec<String>) -> String {
    let more = (notes.len() > MAX_NOTES)
        .then(|| format!("and {} more, which --json lists", notes.len() - MAX_NOTES));
    let notes = notes.into_iter().take(MAX_NOTES).chain(more);
    lines(notes.map(|note| page.prose(&note)))
}

fn zombies(parent: &ZombieParent) -> String {
    let place = columns::place(&parent.place).map(|place| format!(" in {place}"));
    let zombies = count(parent.count, "zombie", "zombies");
    let (pid, place) = (parent.pid, place.unwrap_or_default());
    format!(
        "{pid}{place} has not collected {zombies}: {}",
        parent.command
    )
}

/// What is wanted does not count.
pub fn totals(leaks: &[&Leak]) -> String {
    let leaks = Vec::from_iter(leaks.iter().filter(|leak| leak.wanted.is_none()));
    if leaks.is_empty() {
        return "no leaks".into();
    }
    let sum = |part: fn(&Leak) -> u64| {
        leaks
            .iter()
            .map(|leak| part(leak))
            .fold(0, u64::saturating_add)
    };
    format!(
        "{} of {}, with {}",
        count(leaks.len(), "leak", "leaks"),
        processes(leaks.iter().map(|leak| leak.pids.len()).sum()),
        columns::memory_and_swap(sum(|leak| leak.memory_bytes), sum(|leak| leak.swap_bytes)),
    )
}

/// What each command is for, and the command.
pub fn next_steps(leaks: &[Leak]) -> Vec<(&'static str, String)> {
    let unwanted = || leaks.iter().filter(|leak| leak.wanted.is_none());
    let Some(first) = unwanted().min_by_key(|leak| leak.in_use.is_some()) else {
        return Vec::new();
    };
    let mut steps = vec![
        (
            "To see where one came from:",
            format!("tracker why {}", first.pid),
        ),
        ("To stop it:", format!("tracker reap --under {}", first.pid)),
    ];
    if unwanted().any(|leak| leak.state == LeakState::Orphaned && leak.origin.job.is_some()) {
        steps.push((
            "To stop every orphaned job:",
            "tracker reap --orphaned".into(),
        ));
    }
    steps
}

pub fn table(page: &Page, leaks: &[&Leak]) -> String {
    table_with_cpu(page, leaks, columns::CPU.optional(5), |leak| {
        Some(columns::cpu_time(leak.cpu_ms))
    })
}

pub fn table_with_cpu(
    page: &Page,
    leaks: &[&Leak],
    cpu_column: Column,
    cpu: impl Fn(&Leak) -> Option<String>,
) -> String {
    let user = columns::user(page, leaks.iter().map(|leak| leak.uid), columns::USER);
    Table::new(leaks)
        .column(columns::PID, |leak| leak.pid.to_string())
        .column(Column::text("STATE"), |leak| state(leak))
        .column(Column::number("FOR").optional(1), |leak| {
            page.age(&leak.since)
        })
        .column(user, |leak| page.user(leak.uid))
        .column(columns::PROCESSES.optional(3), |leak| {
            leak.pids.len().to_string()
        })
        .column(columns::MEMORY, |leak| size(leak.memory_bytes))
        .column(columns::SWAP, |leak| columns::any_size(leak.swap_bytes))
        .column(cpu_column, |leak| cpu(leak))
        .column(columns::PORTS, |leak| {
            columns::port_list(&leak.ports, false)
        })
        .column(Column::text("ORIGIN").elided(Cut::End, 9), |leak| {
            origin(&leak.origin)
        })
        .column(columns::PANE.optional(2), |leak| {
            page.pane(&leak.whereabouts)
        })
        .column(columns::CONTAINER.optional(6), |leak| {
            columns::place(&leak.place)
        })
        .column(columns::DIRECTORY, |leak| {
            leak.whereabouts.directory.clone()
        })
        .column(Column::COMMAND, |leak| leak.command.to_string())
        .render(page)
}

fn state(leak: &Leak) -> Cell {
    match leak.state {
        _ if leak.wanted.is_some() => ("wanted".into(), Tone::Faint),
        LeakState::Detached => (word(leak.state), Tone::Warning),
        LeakState::Orphaned | LeakState::HungUp => (word(leak.state), Tone::Bad),
    }
    .into()
}

/// What tells most comes first, since the end may be cut.
pub fn origin(origin: &Origin) -> String {
    match (origin.kind, &origin.job) {
        (OriginKind::Job, Some(id)) => format!("job {id}"),
        (OriginKind::Assistant | OriginKind::Job, _) => origin.name.clone(),
        (OriginKind::Terminal, _) => origin.name.trim_start_matches("/dev/").into(),
        (kind, _) => word(kind),
    }
}
