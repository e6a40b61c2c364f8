//! What one MCP server remembers: whose notices are its own, and what its jobs run.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use serde_json::{Value, json};

use super::reply::NOTICE_BYTES;
use crate::background::notice::Notice;
use crate::background::program::Program;
use crate::background::record::Record;
use crate::background::spec::{JobSpec, Work};
use crate::background::{Client, Restart, Standing, StopOptions};
use crate::client::Backend;

const MOST_UPDATED: usize = 1024;
const MOST_PROGRAMS: usize = 64;

pub struct Session {
    pub client: Client,
    socket: Option<PathBuf>,
    inbox: Option<String>,
    memory: Mutex<Memory>,
}

/// Newest first.
#[derive(Default)]
struct Memory {
    /// The ids of the jobs whose watches it has changed.
    updated: VecDeque<String>,
    /// By job id. The store keeps no secret, so only this can restart a finished job that had one.
    programs: VecDeque<(String, Program)>,
}

impl Session {
    pub fn new(socket: Option<PathBuf>, inbox: Option<String>) -> Result<Self> {
        Ok(Self {
            client: Client::for_session(socket.clone())?,
            socket,
            inbox,
            memory: Mutex::default(),
        })
    }

    /// Made anew for each call, since the daemon may come and go.
    pub fn backend(&self) -> Result<Backend> {
        Backend::connect(self.socket.as_deref())
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn start(&self, spec: JobSpec) -> Result<Record> {
        let program = match &spec.work {
            Work::Command(program) => Some(program.clone()),
            Work::Adopted(_) => None,
        };
        let inbox = self.inbox.clone();
        let job = self.client.start(JobSpec { inbox, ..spec })?;
        if let Some(program) = program {
            let programs = &mut self.memory().programs;
            programs.truncate(MOST_PROGRAMS - 1);
            programs.push_front((job.id.clone(), program));
        }
        Ok(job)
    }

    pub fn restart(&self, name: &str, restart: &Restart) -> Result<Record> {
        let remembered = |wanted: &str| {
            let programs = &self.memory().programs;
            let (_, program) = programs.iter().find(|(id, _)| id == wanted)?;
            Some(program.clone())
        };
        let (old, job) = self.client.restart(name, restart, remembered)?;
        if let Some((id, program)) = self.memory().programs.iter_mut().find(|(id, _)| *id == old) {
            id.clone_from(&job.id);
            restart.amend(program)?;
        }
        Ok(job)
    }

    /// From now on the job's notices ride along on this server's results, whoever started it.
    pub fn follow_notices_of(&self, job: &Record) {
        let updated = &mut self.memory().updated;
        if !updated.contains(&job.id) {
            updated.truncate(MOST_UPDATED - 1);
            updated.push_front(job.id.clone());
        }
    }

    fn has_started(&self, notice: &Notice) -> bool {
        notice.scope.session.is_some() && self.client.standing_of_notice(notice) == Standing::Own
    }

    /// As many notices as a reply has room for, if any wait.
    pub fn take_notices(&self) -> Option<Value> {
        let is_own = |notice: &Notice| {
            self.inbox.is_some() && notice.inbox == self.inbox
                || self.has_started(notice)
                || (notice.id.as_ref()).is_some_and(|id| self.memory().updated.contains(id))
        };
        let queue = self.client.notices();
        let (mut reader, mut notices, mut bytes, mut more) =
            (queue.reader(is_own), Vec::new(), 0, true);
        while more && bytes < NOTICE_BYTES {
            let keep = |Notice {
                            name,
                            id,
                            attention,
                            message,
                            ..
                        }: &Notice| {
                let notice =
                    json!({"name": name, "id": id, "attention": attention, "message": message});
                bytes += notice.to_string().len();
                notices.push(notice);
                Ok(())
            };
            more = reader.take(1, keep).unwrap_or(false);
        }
        (!notices.is_empty()).then(|| json!({"notices": notices, "more": more}))
    }

    /// Stops the jobs that end with the server, so that they are gone by the time it is.
    pub fn end(&self) {
        let listed = self
            .client
            .list(true)
            .into_iter()
            .flat_map(|listing| listing.jobs);
        let own = listed.filter(|it| it.standing == Standing::Own);
        let (kept, ending): (Vec<_>, Vec<_>) = own.map(|it| it.job).partition(|job| job.kept);
        std::thread::scope(|scope| {
            for job in ending.iter().filter(|job| !job.is_finished()) {
                scope.spawn(|| self.client.stop(&job.id, StopOptions::default()));
            }
        });
        // Without an inbox, nobody is left to whom these were addressed.
        if self.inbox.is_none() {
            let is_stale = |notice: &Notice| {
                self.has_started(notice)
                    && kept.iter().all(|job| Some(&job.id) != notice.id.as_ref())
            };
            let _ = self.client.notices().discard(is_stale);
        }
    }
}
