//! How the verdict of a reap or gate reads, and the plan that comes before a reap.

use foldhash::{HashMap, HashSet};

use super::text::{Column, Page, Table, Tone, columns, lines, list, processes, word};
use crate::protocol::{Basis, Left, Outcome, ProcessInfo, Reason, Verdict};
use crate::source::Usage;

/// The pids that a one-line summary spells out.
const MAX_NAMED: usize = 20;
const MAX_REASONS: usize = 8;
/// The pid of a process that the reader may not see.
pub const WITHHELD: u32 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    DryRun,
    /// The same, but the reap follows.
    Plan,
    /// A reap has ended, or a check has.
    Done,
}

/// `12 (sleep)`, not yet escaped.
pub fn name(verdict: &Verdict, pid: u32) -> String {
    match verdict.names.get(&pid) {
        Some(name) => format!("{pid} ({name})"),
        None if pid == WITHHELD => {
            let mut withheld = verdict.survivors.iter().filter(|left| left.pid == WITHHELD);
            let why = withheld.find_map(|left| left.why.clone());
            why.unwrap_or_else(|| "another user's process".into())
        }
        None => pid.to_string(),
    }
}

/// `12 (sleep), 13 (node)`, not yet escaped.
pub fn named(verdict: &Verdict, pids: &[u32]) -> String {
    let more = (pids.len() > MAX_NAMED).then(|| format!("and {} more", pids.len() - MAX_NAMED));
    let names = pids.iter().take(MAX_NAMED).map(|&pid| name(verdict, pid));
    Vec::from_iter(names.chain(more)).join(", ")
}

/// The first member that was left for each of the first few reasons, not yet escaped.
pub fn spared(verdict: &Verdict) -> Vec<String> {
    let mut seen = HashSet::default();
    let spared = verdict
        .spared
        .iter()
        .filter(|left| left.reason == Reason::Spared);
    let reasons = spared.filter_map(|left| Some((left.pid, left.why.as_ref()?)));
    let reasons = reasons
        .filter(|&(_, why)| seen.insert(why))
        .take(MAX_REASONS);
    reasons
        .map(|(pid, why)| format!("left {}: {why}", name(verdict, pid)))
        .collect()
}

pub fn tone(outcome: Outcome) -> Tone {
    match outcome {
        Outcome::Clean => Tone::Good,
        Outcome::Pending | Outcome::Unknown => Tone::Warning,
        Outcome::Survivors => Tone::Bad,
    }
}

/// A command that works alone has said already what a scan can miss.
pub fn for_stdout(verdict: &Verdict, stage: Stage, is_alone: bool) -> String {
    let rows = verdict.processes.iter().map(|process| &process.whereabouts);
    let page = Page::stdout().with_panes(rows);
    let may_miss = verdict.basis == Basis::Scan && verdict.outcome == Outcome::Clean;
    let caveat = "This rests on a scan, which can miss a process that hid its marker.";
    let caveat = (may_miss && !is_alone).then(|| page.toned(caveat, Tone::Faint));
    lines([text(&page, verdict, stage), caveat.unwrap_or_default()])
}

/// A row for each process, why some are left, and then the outcome or what the reap will free.
pub fn text(page: &Page, verdict: &Verdict, stage: Stage) -> String {
    let last = match stage {
        Stage::DryRun | Stage::Plan if !verdict.survivors.is_empty() => {
            let cause = verdict.cause.iter().map(|cause| page.prose(cause));
            lines(cause.chain([page.toned(&forecast(&[verdict], stage), Tone::Strong)]))
        }
        _ => page.toned(&outcome(verdict), tone(verdict.outcome)),
    };
    let table = table(page, &rows(verdict, stage, None));
    let spared = lines(spared(verdict).iter().map(|line| page.prose(line)));
    lines([table, spared, last])
}

/// One line that starts with the outcome's word, not yet escaped.
pub fn outcome(verdict: &Verdict) -> String {
    let (stopped, left) = (verdict.stopped().len(), verdict.spared.len());
    let detail = match verdict.outcome {
        Outcome::Survivors => Some(format!(
            "{} left",
            processes(verdict.survivors.len() + verdict.outside.saturating_sub(1))
        )),
        Outcome::Clean if verdict.unseen => None,
        Outcome::Clean if stopped > 0 => Some(format!("stopped {}", processes(stopped))),
        Outcome::Clean if left > 0 => Some(format!("{} left alone", processes(left))),
        Outcome::Clean => Some("nothing found".into()),
        Outcome::Pending => Some("the reap goes on in the background".into()),
        Outcome::Unknown => None,
    };
    match Vec::from_iter(detail.into_iter().chain(verdict.cause.clone())) {
        details if details.is_empty() => word(verdict.outcome),
        details => format!("{}: {}", word(verdict.outcome), details.join("; ")),
    }
}

/// The processes that a plan stops.
pub fn to_stop(plan: &Verdict) -> impl Iterator<Item = u32> {
    let running = plan
        .survivors
        .iter()
        .filter(|left| left.reason == Reason::Running);
    running.map(|left| left.pid)
}

/// What these plans stop and free together.
pub fn forecast(plans: &[&Verdict], stage: Stage) -> String {
    // Nested jobs share processes.
    let to_stop = HashSet::from_iter(plans.iter().flat_map(|plan| to_stop(plan)));
    let described = plans.iter().flat_map(|plan| &plan.processes);
    let usages = described.filter_map(|process| Some((process.pid, process.usage.as_ref()?)));
    let usages = HashMap::from_iter(usages);
    let total = |goes| {
        let part = usages
            .iter()
            .filter(|(pid, _)| to_stop.contains(pid) == goes);
        Usage::total(part.map(|(_, &usage)| usage))
    };
    let (mut freed, held) = (total(true), total(false));
    freed.ports.retain(|port| !held.ports.contains(port));
    let ports = match &freed.ports[..] {
        [] => String::new(),
        [port] => format!("port {port} and "),
        ports => format!("ports {} and ", list(ports)),
    };
    let memory = columns::memory_and_swap(freed.memory_bytes, freed.swap_bytes);
    let frees = match freed == Usage::default() {
        true => String::new(),
        false => format!(", and free {ports}about {memory}"),
    };
    let opening = match stage {
        Stage::DryRun => "dry run: a reap would",
        _ => "This will",
    };
    format!("{opening} stop {}{frees}.", processes(to_stop.len()))
}

pub struct Row<'a> {
    job: Option<&'a str>,
    pid: u32,
    state: (String, Tone),
    verdict: &'a Verdict,
    process: Option<&'a ProcessInfo>,
}

/// `job` is an id, for a table of several jobs.
pub fn rows<'a>(verdict: &'a Verdict, stage: Stage, job: Option<&'a str>) -> Vec<Row<'a>> {
    let killed = HashSet::from_iter(verdict.killed.iter().flatten());
    let stopped = verdict
        .stopped()
        .into_iter()
        .map(|pid| match killed.contains(&pid) {
            true => (pid, ("killed".into(), Tone::Warning)),
            false => (pid, ("terminated".into(), Tone::Plain)),
        });
    let state = |left: &Left| match (left.reason, stage) {
        (Reason::Running, Stage::DryRun) => "would stop".into(),
        (Reason::Running, Stage::Plan) => "to stop".into(),
        (reason, _) => word(reason),
    };
    let survivors = verdict
        .survivors
        .iter()
        .map(|left| (left.pid, (state(left), Tone::Bad)));
    let spared = verdict
        .spared
        .iter()
        .map(|left| (left.pid, (state(left), Tone::Plain)));
    let described = HashMap::from_iter(verdict.processes.iter().map(|one| (one.pid, one)));
    let row = |(pid, state)| Row {
        job,
        pid,
        state,
        verdict,
        process: described.get(&pid).copied(),
    };
    stopped.chain(survivors).chain(spared).map(row).collect()
}

/// Empty if there are no rows.
pub fn table(page: &Page, rows: &[Row]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let uids = rows.iter().filter_map(|row| Some(row.process?.uid));
    let user = columns::user(page, uids, columns::USER.optional(1)).if_any();
    let command = |row: &Row| match row.process {
        Some(process) => Some(process.shown_command()),
        None if row.pid == WITHHELD => Some(name(row.verdict, WITHHELD)),
        None => row.verdict.names.get(&row.pid).cloned(),
    };
    Table::new(rows)
        .column(Column::text("ID").if_any(), |row| row.job.map(String::from))
        .column(columns::PID, |row| {
            (row.pid != WITHHELD).then(|| row.pid.to_string())
        })
        .column(Column::text("STATE"), |row| row.state.clone())
        .column(user, |row| Some(page.user(row.process?.uid)))
        .column(columns::AGE.if_any().optional(3), |row| {
            Some(page.age(&row.process?.started))
        })
        .column(columns::MEMORY, |row| columns::memory(&row.process?.usage))
        .column(columns::SWAP.optional(2), |row| {
            columns::swap(&row.process?.usage)
        })
        .column(columns::PORTS, |row| columns::ports(&row.process?.usage))
        .column(columns::PANE.optional(4), |row| {
            page.pane(&row.process?.whereabouts)
        })
        .column(columns::DIRECTORY, |row| {
            row.process?.whereabouts.directory.clone()
        })
        .column(Column::COMMAND, command)
        .render(page)
}
