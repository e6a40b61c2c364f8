//! `tracker reap --orphaned`

use std::time::Duration;

use anyhow::Result;

use super::text::{
    Column, Cut, Page, Table, Tone, columns, count, lines, paragraphs, rough_span, word,
};
use super::verdict::{self, Stage};
use super::{Global, UsageError, exit_status, jobs, reap};
use crate::protocol::{Sweep, SweepParams, SweptJob};

pub fn orphaned(global: &Global, args: &reap::Args) -> Result<u8> {
    let marker_name = args.selector.marker.as_deref().map(str::parse).transpose();
    let options = args.options.params();
    let mut params = SweepParams {
        marker_name: marker_name.map_err(|error| {
            UsageError(format!(
                "with --orphaned, --marker takes only a name: {error}"
            ))
        })?,
        uid: args.selector.uid(),
        older_than_ms: args.older_than.map_or(0, |age| age.as_millis() as u64),
        only: None,
        grace_ms: options.grace_ms,
        dry_run: true,
        describe: true,
        include_kept: options.include_kept,
        force: options.force,
        spare: options.spare,
    };
    let on = |page: Page, sweep: &Sweep, stage| {
        let processes = sweep.jobs.iter().flat_map(|swept| &swept.result.processes);
        let page = page.with_panes(processes.map(|process| &process.whereabouts));
        text(&page, sweep, stage)
    };
    let mut backend = global.backend_warning(jobs::WITHOUT_DAEMON)?;
    let mut result = backend.call(&params)?;
    if !args.dry_run && !result.jobs.is_empty() {
        reap::confirm(args, || on(Page::stderr(), &result, Stage::Plan))?;
        params.only = Some(result.jobs.into_iter().map(|swept| swept.job).collect());
        (params.dry_run, params.describe) = (false, false);
        result = backend.call(&params)?;
    }
    let stage = if params.dry_run {
        Stage::DryRun
    } else {
        Stage::Done
    };
    args.format
        .print(&result, |result| on(Page::stdout(), result, stage))?;
    Ok(exit_status(result.outcome))
}

pub(super) fn text(page: &Page, sweep: &Sweep, stage: Stage) -> String {
    let mut notes = Vec::new();
    for SweptJob { id, result, .. } in &sweep.jobs {
        let own = verdict::spared(result)
            .into_iter()
            .chain(result.cause.clone());
        notes.extend(own.map(|line| format!("{id}: {line}")));
    }
    notes.extend(sweep.cause.iter().map(|cause| format!("unknown: {cause}")));
    if !sweep.skipped.is_empty() {
        let jobs = count(sweep.skipped.len(), "job", "jobs");
        notes.push(format!(
            "skipped {jobs} whose owner is unknown: see `tracker jobs`, and reap with --job ID"
        ));
    }
    let notes = lines(notes.iter().map(|note| page.prose(note)));
    match stage {
        _ if sweep.jobs.is_empty() => lines(["no job is known to be orphaned".into(), notes]),
        Stage::Done => lines([results(page, &sweep.jobs), notes]),
        Stage::DryRun | Stage::Plan => {
            let plans = Vec::from_iter(sweep.jobs.iter().map(|swept| &swept.result));
            let forecast = page.toned(&verdict::forecast(&plans, stage), Tone::Strong);
            lines([plan(page, &sweep.jobs, stage), notes, forecast])
        }
    }
}

fn job_table<'a>(page: &Page, jobs: &'a [SweptJob]) -> Table<'a, SweptJob> {
    let user = columns::user(page, jobs.iter().map(|swept| swept.job.uid), columns::USER);
    let span = |milliseconds| rough_span(Duration::from_millis(milliseconds));
    Table::new(jobs)
        .column(Column::text("ID"), |swept| swept.id.clone())
        .column(jobs::NAME, |swept| jobs::name(&swept.job))
        .column(user, |swept| page.user(swept.job.uid))
        .column(columns::AGE.optional(2), |swept| span(swept.age_ms))
        .column(Column::number("ORPHANED").optional(1), |swept| {
            span(swept.orphaned_ms)
        })
}

/// The jobs, and then their processes.
fn plan(page: &Page, jobs: &[SweptJob], stage: Stage) -> String {
    let overview = job_table(page, jobs)
        .column(Column::number("TO STOP"), |swept| {
            verdict::to_stop(&swept.result).count().to_string()
        })
        .column(Column::number("TO LEAVE"), |swept| {
            swept.result.spared.len().to_string()
        });
    let rows = jobs
        .iter()
        .flat_map(|swept| verdict::rows(&swept.result, stage, Some(&swept.id)));
    paragraphs([
        overview.render(page),
        verdict::table(page, &Vec::from_iter(rows)),
    ])
}

fn results(page: &Page, jobs: &[SweptJob]) -> String {
    job_table(page, jobs)
        .column(Column::text("OUTCOME"), |SweptJob { result, .. }| {
            (word(result.outcome), verdict::tone(result.outcome))
        })
        .column(
            Column::text("SIGNALLED").elided(Cut::End, 20),
            |SweptJob { result, .. }| verdict::named(result, &result.signalled()),
        )
        .render(page)
}
