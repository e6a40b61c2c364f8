//! `tracker jobs`

use anyhow::Result;

use super::output::{Format, Redaction, say};
use super::text::{Cell, Column, Cut, Page, Table, Tone, columns, list, size, word};
use super::users::User;
use super::{Global, UsageError, exit_for_gap};
use crate::config::{ASSISTANT_MARKER, assistant_of};
use crate::protocol::{JobLabel, JobSummary, SortKey, Summary, SummaryParams};

/// Which jobs `jobs` and `top` show.
#[derive(clap::Args)]
pub struct Filter {
    /// Only the jobs of this marker, or with this value of it
    #[arg(long, value_name = "NAME[=VALUE]")]
    marker: Option<String>,
    /// Only the jobs of this user, by name or uid (root only)
    #[arg(long, visible_alias = "uid", value_name = "NAME")]
    user: Option<User>,
    /// Only the jobs with something to reap whose owner has exited or is unknown
    #[arg(long)]
    orphaned: bool,
    #[command(flatten)]
    redaction: Redaction,
}

impl Filter {
    pub fn params(&self, sort: SortKey) -> Result<SummaryParams> {
        let mut params = SummaryParams {
            uid: self.user.map(|user| user.0),
            orphaned: self.orphaned,
            sort,
            unredacted: self.redaction.no_redact,
            ..SummaryParams::default()
        };
        let refuse = |error| UsageError(format!("--marker: {error}"));
        match &self.marker {
            Some(job) if job.contains('=') => params.marker = Some(job.parse().map_err(refuse)?),
            Some(name) => params.marker_name = Some(name.parse().map_err(refuse)?),
            None => {}
        }
        Ok(params)
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Put the largest or oldest first
    #[arg(long, value_name = "KEY", default_value = "age")]
    sort: SortKey,
    #[command(flatten)]
    format: Format,
}

/// What the want of a daemon means for a list of jobs.
pub const WITHOUT_DAEMON: &str = "owners are unknown, and a job can be missed";

pub fn run(global: &Global, args: Args) -> Result<u8> {
    let params = args.filter.params(args.sort)?;
    let mut backend = global.backend_warning(WITHOUT_DAEMON)?;
    let summary = args.format.report(&mut backend, &params, |summary| {
        let rows = summary.jobs.iter().map(|job| &job.whereabouts);
        text(&Page::stdout().with_panes(rows), summary)
    })?;
    summary.warnings.iter().for_each(say);
    Ok(exit_for_gap(summary.cause.as_deref()))
}

pub(super) fn text(page: &Page, summary: &Summary) -> String {
    match &Vec::from_iter(&summary.jobs)[..] {
        [] => "no jobs".into(),
        jobs => table(page, jobs),
    }
}

pub fn table(page: &Page, jobs: &[&JobSummary]) -> String {
    table_with_cpu(page, jobs, columns::CPU.optional(8), |job| {
        let bound = if job.totals.totals_complete { "" } else { "+" };
        Some(columns::cpu_time(job.totals.total_cpu_ms) + bound)
    })
}

pub fn table_with_cpu(
    page: &Page,
    jobs: &[&JobSummary],
    cpu_column: Column,
    cpu: impl Fn(&JobSummary) -> Option<String>,
) -> String {
    let user = columns::user(page, jobs.iter().map(|job| job.job.uid), columns::USER);
    let owner_pids = |job: &JobSummary| Some(list(&job.owner_pids)).filter(|pids| !pids.is_empty());
    let kept = |job: &JobSummary| {
        (job.kept > 0).then(|| format!("{} by {}", job.kept, list(&job.kept_by)))
    };
    Table::new(jobs)
        .column(Column::text("ID"), |job| job.id.clone())
        .column(NAME, |job| name(&job.job))
        .column(user, |job| page.user(job.job.uid))
        .column(Column::text("OWNER"), |job| owner(page, job))
        .column(Column::text("OWNER PID").if_any().optional(11), |job| {
            owner_pids(job)
        })
        .column(columns::AGE.optional(3), |job| page.age(&job.started))
        .column(columns::PROCESSES.optional(6), |job| {
            job.processes.to_string()
        })
        .column(Column::text("KEPT").if_any().optional(10), |job| kept(job))
        .column(columns::MEMORY, |job| size(job.usage.memory_bytes))
        .column(columns::SWAP.optional(2), |job| {
            columns::any_size(job.usage.swap_bytes)
        })
        .column(cpu_column, |job| cpu(job))
        .column(columns::PORTS.optional(1), |job| {
            columns::port_list(&job.usage.ports, job.usage.ports_incomplete)
        })
        .column(columns::PANE.optional(5), |job| page.pane(&job.whereabouts))
        .column(columns::CONTAINER.optional(9), |job| {
            columns::place(&job.place)
        })
        .column(columns::DIRECTORY.optional(4), |job| {
            job.whereabouts.directory.clone()
        })
        .column(Column::COMMAND, |job| job.label.clone())
        .render(page)
}

pub const NAME: Column = Column::text("JOB").elided(Cut::End, 12);

/// `NAME=VALUE`, but for an assistant's own job its kind: the rest of that value tells nothing.
pub fn name(job: &JobLabel) -> String {
    let kind = assistant_of(&job.name, &job.value).filter(|_| job.name == ASSISTANT_MARKER);
    kind.map_or_else(|| job.to_string(), String::from)
}

/// For an orphaned job, with how long it has been so.
fn owner(page: &Page, job: &JobSummary) -> Cell {
    let since = job
        .orphaned_since
        .as_ref()
        .map(|since| format!(" {}", page.age(since)));
    let tone = if job.orphaned { Tone::Bad } else { Tone::Plain };
    (word(job.owner) + &since.unwrap_or_default(), tone).into()
}
