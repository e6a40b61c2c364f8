//! Stopping a job and starting its command again, as a new job with the same name.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::control::Request;
use super::lookup::Access;
use super::program::{Program, Variables};
use super::record::Record;
use super::spec::{JobSpec, Work};
use super::{Client, Refused, StopOptions};
use crate::protocol::Outcome;

#[derive(Clone, Serialize, Deserialize)]
pub struct Restart {
    pub stop: StopOptions,
    /// These are added to the job's own, or replace them.
    pub env: Variables,
    /// Give the job a terminal, if it had none.
    pub pty: bool,
}

impl Restart {
    pub fn amend(&self, program: &mut Program) -> Result<()> {
        program.pty |= self.pty;
        (self.env.iter()).try_for_each(|(name, value)| program.env.set(name, value.clone()))
    }
}

impl Client {
    /// Returns the id of the old job, and the new one. `remembered` gives the program of a job's
    /// id, if the caller still knows it.
    pub fn restart(
        &self,
        name: &str,
        restart: &Restart,
        remembered: impl Fn(&str) -> Option<Program>,
    ) -> Result<(String, Record)> {
        restart.stop.check()?;
        let mut job = self.find(name, Access::Change)?;
        let cannot = format!("cannot restart `{}`", job.record.name);
        let Some(recipe) = job.record.recipe.clone() else {
            let why = match job.record.adopted {
                true => "it was adopted",
                false => "an earlier tracker started it",
            };
            bail!(Refused::new(format!(
                "{cannot}: {why}, so its exact command is not known. Use `stop` and `start`"
            )));
        };
        if job.record.supervisor_pid.is_some() {
            let asked = self.ask(&mut job, &Request::Restart(restart.clone()));
            self.refresh(&mut job)?;
            // Unless it has ended by itself just before the request, that was the answer.
            if asked.is_ok() || !job.record.is_finished() || job.record.stopped_by.is_some() {
                return Ok((job.record.id, asked?.0));
            }
        }

        let old = job.record;
        let mut program = match remembered(&old.id) {
            Some(program) => program,
            None => recipe.program(&old, &restart.env).context(cannot)?,
        };
        restart.amend(&mut program)?;
        if !old.is_finished() {
            let stopped = self.stop(&old.id, restart.stop)?;
            let summary = stopped.summary();
            ensure!(
                stopped.is_finished() && stopped.outcome() != Some(Outcome::Unknown),
                "`{}` was not started again: {summary}",
                old.name
            );
        }
        let mut spec = JobSpec {
            name: old.name,
            scope: old.scope,
            dir: Some(old.dir.into()),
            keep: old.kept,
            ends_with: recipe.ends_with()?,
            inbox: old.inbox,
            on_end: old.on_end,
            watches: old.watches,
            work: Work::Command(program),
        };
        if !(spec.scope.session.as_ref()).is_some_and(|session| self.store.is_live(session)) {
            self.assign_session(&mut spec)?;
        }
        Ok((old.id, self.launch(&spec)?))
    }
}
