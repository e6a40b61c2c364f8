//! Which jobs a caller means. An id means its job anywhere, and a name only one of the caller's.

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::job::{Job, has_record};
use super::notice::Notice;
use super::record::Record;
use super::scope::Standing;
use super::{Client, Refused};

/// How many jobs an error names.
const MOST_NAMED: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Change,
}

#[derive(Serialize)]
pub struct Listed {
    #[serde(flatten)]
    pub job: Record,
    #[serde(skip)]
    pub standing: Standing,
}

pub struct Listing {
    /// Oldest first.
    pub jobs: Vec<Listed>,
    /// How many running jobs are left out, as another's.
    pub running_elsewhere: usize,
    /// One for each record that cannot be read.
    pub warnings: Vec<String>,
}

impl Client {
    fn standing(&self, job: &Record) -> Standing {
        self.store.standing(&self.scope, job)
    }

    /// A person at the shell may look at what the project's sessions run.
    fn reaches(&self, standing: Standing, access: Access) -> bool {
        match standing {
            Standing::Own | Standing::Project => true,
            Standing::OtherSession => access == Access::Read && self.scope.session.is_none(),
            Standing::OtherProject => false,
        }
    }

    /// The jobs that the caller can read by name, or `all`.
    pub fn list(&self, all: bool) -> Result<Listing> {
        let is_shown = |job: &Record| all || self.reaches(self.standing(job), Access::Read);
        let (stored, unreadable) = self.store.read()?;
        let damaged = unreadable.iter().filter(|(dir, _)| has_record(dir));
        let running = stored.iter().filter(|job| job.is_supervised());
        let listed = |job: Job| Listed {
            standing: self.standing(&job.record),
            job: job.record,
        };
        Ok(Listing {
            jobs: self.jobs(is_shown)?.into_iter().map(listed).collect(),
            running_elsewhere: running.filter(|job| !is_shown(&job.record)).count(),
            warnings: damaged.map(|(_, error)| format!("{error:#}")).collect(),
        })
    }

    /// The job with this id, or the one that this name means to the caller.
    pub(super) fn find(&self, name: &str, access: Access) -> Result<Job> {
        match self.find_once(name, access)? {
            // A restart may have started the next one while this one was read.
            job if job.record.is_finished() && job.record.id != name => {
                self.find_once(name, access)
            }
            job => Ok(job),
        }
    }

    fn find_once(&self, name: &str, access: Access) -> Result<Job> {
        let mut jobs = self.jobs(|job| job.name == name || job.id == name)?;
        if let Some(at) = jobs.iter().position(|job| job.record.id == name) {
            return Ok(jobs.swap_remove(at));
        }
        let newest_first = jobs.into_iter().rev();
        let mut jobs = Vec::from_iter(newest_first.map(|job| (self.standing(&job.record), job)));
        jobs.sort_by_key(|(standing, job)| {
            let is_of_this_session = *standing == Standing::Own && self.scope.session.is_some();
            let distance = (*standing).max(Standing::Project);
            (
                Reverse(is_of_this_session),
                distance,
                job.record.is_finished(),
                *standing,
            )
        });
        let Some(&(standing, ref best)) = jobs.first() else {
            bail!(Refused::new(format!("no job is named `{name}`")));
        };
        ensure!(
            self.reaches(standing, access),
            Refused::new(format!(
                "no job is named `{name}` here, but an id works from anywhere: {}",
                ids_and_places(jobs.iter())
            ))
        );
        let is_rival = |(its, job): &&(Standing, Job)| match standing {
            _ if *its != standing => false,
            Standing::Project => !job.record.is_finished(),
            _ => job.record.scope.session != best.record.scope.session,
        };
        let rivals = jobs[1..].iter().filter(is_rival);
        ensure!(
            rivals.clone().next().is_none(),
            Refused::new(format!(
                "several jobs are named `{name}`, so give an id: {}",
                ids_and_places(jobs[..1].iter().chain(rivals))
            ))
        );
        Ok(jobs.swap_remove(0).1)
    }

    /// Forgets the finished jobs with these names or ids. With none, it forgets the caller's, or `all`.
    pub fn clear(&self, names: &[String], all: bool) -> Result<Vec<Record>> {
        let farthest = |named: Standing| match self.scope.session {
            Some(_) => named,
            None => Standing::Project,
        };
        let mut ids = Vec::new();
        for name in names {
            let meant = self.find(name, Access::Change)?.record;
            let farthest = farthest(self.standing(&meant));
            let namesakes = self.jobs(|job| match meant.id == *name {
                true => job.id == *name,
                false => job.name == *name && self.standing(job) <= farthest,
            })?;
            let finished = namesakes.into_iter().filter(|job| job.record.is_finished());
            let before = ids.len();
            ids.extend(finished.map(|job| job.record.id));
            ensure!(
                ids.len() > before,
                Refused::new(format!("the job `{name}` is still running: stop it first"))
            );
        }
        if names.is_empty() {
            let jobs = self.jobs(|job| all || self.standing(job) <= farthest(Standing::Own))?;
            ids.extend(jobs.into_iter().map(|job| job.record.id));
        }
        self.store.clear(|job| ids.contains(&job.id))
    }

    /// That of the notice's job.
    pub fn standing_of_notice(&self, notice: &Notice) -> Standing {
        if notice.scope.project.is_some() {
            let is_live = |session: &str| self.store.is_live(session);
            return self.scope.standing_of(&notice.scope, true, is_live);
        }
        let job = notice.id.as_ref().and_then(|id| self.store.record(id));
        job.map_or(Standing::Project, |job| self.standing(&job))
    }
}

fn ids_and_places<'a>(jobs: impl Iterator<Item = &'a (Standing, Job)>) -> String {
    let mut named = Vec::from_iter(jobs.map(|(standing, Job { record, .. })| {
        let place = match (standing, &record.scope.project) {
            (Standing::OtherProject, Some(project)) => format!("in {project}"),
            _ if record.scope.session.is_some() => "of an MCP session".into(),
            _ => "in this project".into(),
        };
        format!("{} ({}, {place})", record.id, record.status.name())
    }));
    if named.len() > MOST_NAMED {
        let more = named.drain(MOST_NAMED..).count();
        named.push(format!("and {more} more"));
    }
    named.join(", ")
}
