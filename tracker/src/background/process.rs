//! One process that a job's record names, told apart from any later one with its pid.

use std::io::ErrorKind;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::record::Record;
use super::{Pace, Refused};
use crate::classify::redact;
use crate::source::Depth;
use crate::source::platform::{self, Handle, Table};
use tracker_common::ProcessId;

/// With a pid, a process id that can be stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    boot: String,
    /// Nanoseconds after that boot.
    start: u64,
}

pub struct HeldProcess {
    pub id: ProcessId,
    handle: Handle,
}

impl HeldProcess {
    /// `None` if no such process runs.
    pub fn open(pid: u32) -> Result<Option<Self>> {
        let id = match Table::host().identify(pid) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            id => id?,
        };
        // Looked at again, so that the handle is known to be of the process that was identified.
        let handle = Handle::open(id)?.filter(|_| !platform::is_gone(id));
        Ok(handle.map(|handle| Self { id, handle }))
    }

    /// `None` if the process that had this pid and identity has ended.
    pub fn reopen(pid: u32, identity: &Identity) -> Result<Option<Self>> {
        let was = ProcessId::new(pid, identity.start);
        let is_same_boot = identity.boot == platform::boot_id()?;
        Ok(Self::open(pid)?.filter(|process| is_same_boot && process.id.matches(was)))
    }

    /// Returns whether the process was still there.
    pub fn signal(&self, signal: Signal) -> Result<bool> {
        let pid = self.id.pid;
        (self.handle.signal(signal)).with_context(|| format!("cannot signal pid {pid}"))
    }

    pub fn identity(&self) -> Result<Identity> {
        Ok(Identity {
            boot: platform::boot_id()?,
            start: self.id.start,
        })
    }

    pub fn started(&self) -> SystemTime {
        SystemTime::now() - Duration::from_nanos(platform::uptime().saturating_sub(self.id.start))
    }

    /// Redacted.
    pub fn command(&self) -> String {
        let details = Table::host().details(self.id.pid, Depth::Full);
        details
            .map(|(_, details)| redact::command_line(&details.argv()))
            .unwrap_or_default()
    }

    pub fn check_owner(&self) -> Result<()> {
        let pid = self.id.pid;
        let owner = Table::host()
            .credentials(pid)
            .with_context(|| format!("cannot tell whose process {pid} is"))?;
        ensure!(
            owner.real == rustix::process::getuid().as_raw(),
            Refused::new(format!("process {pid} belongs to another user"))
        );
        Ok(())
    }

    pub fn has_ended(&self) -> bool {
        self.handle.has_ended()
    }

    pub fn wait(&self) {
        let mut pace = Pace::default();
        while !self.has_ended() {
            #[cfg(target_os = "linux")]
            self.handle.await_end();
            pace.pause();
        }
    }
}

/// [`Record::command_process`], if that is of this boot.
pub fn command_of(job: &Record) -> Result<Option<ProcessId>> {
    let Some((pid, identity)) = job.command_process() else {
        return Ok(None);
    };
    Ok((identity.boot == platform::boot_id()?).then(|| ProcessId::new(pid, identity.start)))
}

pub fn own_ancestor(pid: u32) -> Refused {
    Refused::new(format!("process {pid} is an ancestor of this one"))
}

/// Whether `pid` is this process or one above it, whose job would take in its own supervisor.
pub fn is_own_ancestor(pid: u32) -> bool {
    let table = Table::host();
    let parent = |&pid: &u32| table.parent(pid).ok().filter(|&parent| parent > 1);
    pid == 1
        || std::iter::successors(Some(std::process::id()), parent).any(|ancestor| ancestor == pid)
}
