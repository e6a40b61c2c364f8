//! What the command line and the MCP server share: starting jobs, keeping their records current,
//! and asking their supervisors. Other files add an operation each.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::control::{self, Request};
use super::job::{Job, has_record};
use super::lookup::Access;
use super::members::{Members, job_name};
use super::notice::Notice;
use super::queue::Queue;
use super::record::{Record, Status};
use super::scope::Scope;
use super::spec::{JobSpec, Work};
use super::store::Store;
use super::supervisor::handover;
use super::watch::Change;
use super::{Pace, Refused, fresh_id, process};
use crate::client::{self, Purpose};
use crate::protocol::JobName;

/// How long a supervisor gets to write a job's last notice, once the record says it has ended.
const LAST_NOTICE_PATIENCE: Duration = Duration::from_secs(2);

pub struct Client {
    pub(super) store: Store,
    pub(super) members: Members,
    pub(super) scope: Scope,
    /// Held from a session's first job on.
    session_lock: Mutex<Option<File>>,
}

impl Client {
    pub fn new(socket: Option<PathBuf>) -> Result<Self> {
        Ok(Self {
            store: Store::of_user()?,
            members: Members::new(socket)?,
            scope: Scope::of_current_dir(),
            session_lock: Mutex::default(),
        })
    }

    /// One whose jobs have names of their own, and end with this process unless they are kept.
    pub fn for_session(socket: Option<PathBuf>) -> Result<Self> {
        let mut client = Self::new(socket)?;
        client.scope.session = Some(fresh_id()?);
        Ok(client)
    }

    pub fn notices(&self) -> Queue {
        self.store.notices()
    }

    pub fn start(&self, mut spec: JobSpec) -> Result<Record> {
        spec.scope.project.clone_from(&self.scope.project);
        self.assign_session(&mut spec)?;
        self.launch(&spec)
    }

    /// Makes the job that of the caller's session, or of none.
    pub(super) fn assign_session(&self, spec: &mut JobSpec) -> Result<()> {
        spec.scope.session.clone_from(&self.scope.session);
        if let Some(session) = &self.scope.session {
            let mut lock = self
                .session_lock
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            if lock.is_none() {
                *lock = Some(self.store.hold_session(session)?);
            }
            // The supervisor watches this process, so its job ends even if this one is killed.
            spec.ends_with = (!spec.keep).then(std::process::id);
        }
        Ok(())
    }

    pub(super) fn launch(&self, spec: &JobSpec) -> Result<Record> {
        if let Work::Adopted(adoption) = &spec.work
            && adoption.exit.is_none()
        {
            let pid = adoption.pid;
            ensure!(pid > 0, Refused::new("0 is no process's pid"));
            ensure!(!process::is_own_ancestor(pid), process::own_ancestor(pid));
        }
        if let Err(unavailable) = self.members.link(Purpose::Start).hesitates()? {
            client::say_if_daemon_is_lost(&unavailable);
            if spec.keep && matches!(spec.work, Work::Adopted(_)) {
                client::say(format_args!(
                    "only a daemon can keep a running process from the jobs that it is in"
                ));
            }
        }
        // Frees the name of a job that ended with no supervisor to say so.
        self.jobs(|record| record.name == spec.name)?;
        handover::fork(spec, &self.store, self.members.socket())
    }

    pub(super) fn jobs(&self, chosen: impl Fn(&Record) -> bool) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for mut job in self
            .store
            .read()?
            .0
            .into_iter()
            .filter(|job| chosen(&job.record))
        {
            match self.refresh(&mut job) {
                Ok(()) => jobs.push(job),
                Err(_) if !has_record(&job.dir) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(jobs)
    }

    pub fn mark_of(&self, name: &str) -> Result<JobName> {
        job_name(&self.find(name, Access::Read)?.record)
    }

    /// Brings the record up to date, from the processes themselves if the supervisor is gone.
    pub(super) fn refresh(&self, job: &mut Job) -> Result<()> {
        let (deadline, mut pace) = (Instant::now() + LAST_NOTICE_PATIENCE, Pace::default());
        loop {
            // In this order, since a supervisor saves before it lets go.
            let is_supervised = job.is_supervised();
            job.reload()?;
            match (is_supervised, job.record.is_finished()) {
                (true, true) if Instant::now() < deadline => pace.pause(),
                (true, _) | (false, true) => return Ok(()),
                (false, false) => break,
            }
        }
        if !self.members.may_be_running(job) {
            return self.amend(job, Record::finish);
        }
        job.record.supervisor_pid = None;
        if job.record.status == Status::Terminating {
            job.record.status = Status::Running;
        }
        Ok(())
    }

    /// Changes the record of an unfinished job that has no supervisor.
    pub(super) fn amend(&self, job: &mut Job, change: impl FnOnce(&mut Record)) -> Result<()> {
        let store = self.store.lock()?;
        job.reload()?;
        if !job.record.is_finished() {
            job.record.supervisor_pid = None;
            change(&mut job.record);
            // Even on a full disk the caller gets the truth, and the next one tries again.
            if job.save().is_ok() && job.record.is_finished() {
                Notice::of_end(&job.record).map(|notice| self.notices().push(&notice));
                drop(store);
                self.store.prune()?;
            }
        }
        Ok(())
    }

    pub(super) fn ask(
        &self,
        job: &mut Job,
        request: &Request,
    ) -> Result<(Record, Option<OwnedFd>)> {
        let error = match control::call(&job.dir, request) {
            Ok((reply, lent)) => return Ok((reply.into_result()?, lent)),
            Err(error) => error,
        };
        self.refresh(job)?;
        job.record.check_is_running()?;
        let name = &job.record.name;
        ensure!(
            job.record.supervisor_pid.is_some(),
            "the supervisor of `{name}` is gone, and its pipes with it"
        );
        Err(error).with_context(|| format!("the supervisor of `{name}` does not answer"))
    }

    pub fn update(&self, name: &str, change: Change) -> Result<Record> {
        let mut job = self.find(name, Access::Change)?;
        Ok(self.ask(&mut job, &Request::Update(change))?.0)
    }
}
