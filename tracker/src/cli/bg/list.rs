//! `tracker bg list`

use anyhow::Result;
use serde_json::json;

use super::Bg;
use crate::background::{Listed, Standing};
use crate::cli::output::{print, say};
use crate::cli::text::{Column, Cut, Page, Table, columns};

/// Enough characters of a session's id to tell whose jobs belong together.
const SHOWN_OF_SESSION: usize = 6;

impl Bg {
    pub(super) fn list(&self, all: bool) -> Result<()> {
        let listing = self.client.list(all)?;
        listing.warnings.iter().for_each(say);
        match &listing.jobs[..] {
            jobs if self.json || jobs.is_empty() => {
                self.report(&json!({"jobs": jobs}), "no background jobs")?;
            }
            jobs => print(&table(&Page::stdout(), jobs))?,
        }
        if listing.running_elsewhere > 0 && !self.json {
            let count = listing.running_elsewhere;
            say(format_args!(
                "running in other projects: {count}; --all lists them"
            ));
        }
        Ok(())
    }
}

pub fn table(page: &Page, jobs: &[Listed]) -> String {
    let has_other_projects = jobs.iter().any(|it| it.standing == Standing::OtherProject);
    let needs_ids = jobs.iter().any(|it| it.standing > Standing::Project);
    Table::new(jobs)
        .column(Column::text("NAME").elided(Cut::End, 24), |it| {
            it.job.name.clone()
        })
        .column(Column::text("ID").if_any(), |it| {
            needs_ids.then(|| it.job.id.clone())
        })
        .column(
            Column::text("PROJECT").elided(Cut::Start, 12).if_any(),
            |it| it.job.scope.project.clone().filter(|_| has_other_projects),
        )
        .column(Column::text("SESSION").optional(1).if_any(), |it| {
            let session = it.job.scope.session.as_ref()?;
            Some(session.chars().take(SHOWN_OF_SESSION).collect::<String>())
        })
        .column(columns::PID.optional(2), |it| {
            it.job.pid.map(|pid| pid.to_string())
        })
        .column(Column::number("TIME").optional(3), |it| {
            page.between(&it.job.started, it.job.ended.as_deref())
        })
        .column(Column::text("STATUS").elided(Cut::End, 20), |it| {
            it.job.summary()
        })
        .column(columns::DIRECTORY.optional(4), |it| it.job.dir.clone())
        .column(Column::COMMAND, |it| it.job.command.clone())
        .render(page)
}
