//! Plain `tracker`: this host at a glance. `top` watches the same.

use anyhow::Result;

use super::text::{Page, count, lines, paragraphs, size};
use super::{Global, exit_for_gap, jobs, leaks, output};
use crate::client::Backend;
use crate::config::ASSISTANT_MARKER;
use crate::index::OwnerState;
use crate::protocol::{
    JobSummary, Leak, LeakState, LeaksParams, SortKey, SummaryParams, Whereabouts,
};
use crate::source::host_memory::{self, Fill, HostMemory};

/// Of each table, so that the whole fits a screen of 24 lines.
const MAX_ROWS: usize = 3;

#[derive(Default)]
pub struct Overview {
    pub memory: Option<HostMemory>,
    pub leaks: Vec<Leak>,
    pub jobs: Vec<JobSummary>,
    /// Why something may be missing.
    pub cause: Option<String>,
    pub warnings: Vec<String>,
}

impl Overview {
    /// What narrows the jobs narrows the leaks too.
    pub fn fetch(backend: &mut Backend, filter: &SummaryParams) -> Result<Self> {
        let summary = backend.call(filter)?;
        let mut list = backend.call(&LeaksParams {
            uid: filter.uid,
            unredacted: filter.unredacted,
            ..LeaksParams::default()
        })?;
        let is_of_a_marker = filter.marker.is_some() || filter.marker_name.is_some();
        let ids = foldhash::HashSet::from_iter(summary.jobs.iter().map(|job| &job.id));
        list.leaks.retain(|leak| {
            let is_of_a_listed_job = leak.origin.job.as_ref().is_some_and(|id| ids.contains(id));
            (is_of_a_listed_job || !is_of_a_marker)
                && (leak.state == LeakState::Orphaned || !filter.orphaned)
        });
        Ok(Self {
            memory: host_memory::read(),
            leaks: list.leaks,
            jobs: summary.jobs,
            cause: summary.cause.or(list.cause),
            warnings: summary.warnings,
        })
    }

    pub fn whereabouts(&self) -> impl Iterator<Item = &Whereabouts> {
        let of_leaks = self.leaks.iter().map(|leak| &leak.whereabouts);
        of_leaks.chain(self.jobs.iter().map(|job| &job.whereabouts))
    }

    /// `memory 9.1G of 16G, swap 3.9G of 4.0G`
    pub fn host(&self) -> String {
        let Some(HostMemory { memory, swap }) = self.memory else {
            return "memory unknown".into();
        };
        let fill = |fill: Fill| format!("{} of {}", size(fill.used_bytes), size(fill.total_bytes));
        match swap.total_bytes {
            0 => format!("memory {}, no swap", fill(memory)),
            _ => format!("memory {}, swap {}", fill(memory), fill(swap)),
        }
    }
}

/// `7 jobs, 2 orphaned`
pub fn job_totals(jobs: &[&JobSummary], one: &str, many: &str) -> String {
    match (jobs.len(), jobs.iter().filter(|job| job.orphaned).count()) {
        (0, _) => format!("no {many}"),
        (all, 0) => count(all, one, many),
        (all, orphaned) => format!("{}, {orphaned} orphaned", count(all, one, many)),
    }
}

pub fn run(global: &Global) -> Result<u8> {
    let by_memory = SummaryParams {
        sort: SortKey::Rss,
        ..SummaryParams::default()
    };
    let overview = Overview::fetch(
        &mut global.backend_warning(leaks::WITHOUT_DAEMON)?,
        &by_memory,
    )?;
    output::print(&text(
        &Page::stdout().with_panes(overview.whereabouts()),
        &overview,
    ))?;
    overview.warnings.iter().for_each(output::say);
    Ok(exit_for_gap(overview.cause.as_deref()))
}

pub(super) fn text(page: &Page, overview: &Overview) -> String {
    // What an assistant that has ended left behind is listed as any other job.
    let is_an_assistant =
        |job: &&JobSummary| job.job.name == ASSISTANT_MARKER && job.owner != OwnerState::Exited;
    let (assistants, others): (Vec<_>, Vec<_>) = overview.jobs.iter().partition(is_an_assistant);
    let leaks = Vec::from_iter(&overview.leaks);
    let mut steps = leaks::next_steps(&overview.leaks);
    steps.truncate(2);
    steps.push((
        "To see more:",
        "tracker leaks, tracker top, tracker help".into(),
    ));
    paragraphs([
        section(
            page,
            job_totals(&assistants, "assistant", "assistants"),
            &assistants,
            jobs::table,
        ),
        section(
            page,
            job_totals(&others, "job", "jobs"),
            &others,
            jobs::table,
        ),
        section(page, leaks::totals(&leaks), &leaks, leaks::table),
        page.fields(&[vec![("This host uses:", overview.host())], steps].concat()),
    ])
}

fn section<T>(page: &Page, title: String, rows: &[T], table: fn(&Page, &[T]) -> String) -> String {
    let shown = &rows[..rows.len().min(MAX_ROWS)];
    let title = match rows.len() {
        0 => return page.prose(&title),
        1..=MAX_ROWS => format!("{title}:"),
        _ => format!("{title}; the largest:"),
    };
    lines([page.prose(&title), table(page, shown)])
}
