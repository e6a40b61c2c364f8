//! Stopping a job: through its supervisor, or else without it.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::control::Request;
use super::job::Job;
use super::lookup::Access;
use super::record::{EndReason, Record, Status, StoppedBy};
use super::{Client, Pace};
use crate::daemon;
use crate::protocol::{DEFAULT_GRACE, Outcome};

/// Beyond the graces.
const STOP_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StopOptions {
    pub grace: Duration,
    pub include_kept: bool,
    pub force: bool,
    #[serde(skip)]
    pub linger: Duration,
}

impl Default for StopOptions {
    fn default() -> Self {
        Self {
            grace: DEFAULT_GRACE,
            include_kept: false,
            force: false,
            linger: Duration::ZERO,
        }
    }
}

impl StopOptions {
    pub fn check(&self) -> Result<()> {
        daemon::grace(Some(self.grace.as_millis() as u64))?;
        Ok(())
    }

    /// How long a client waits for the supervisor to be done with a stop.
    pub fn patience(&self) -> Duration {
        self.grace.saturating_mul(2).saturating_add(STOP_PATIENCE)
    }
}

impl Client {
    /// Returns once the job is gone, or has outlasted the reap.
    pub fn stop(&self, name: &str, options: StopOptions) -> Result<Record> {
        options.check()?;
        let mut job = self.find(name, Access::Change)?;
        if job.record.supervisor_pid.is_some()
            && self.ask(&mut job, &Request::Stop(options)).is_ok()
        {
            let patience = options.patience();
            let (began, mut pace) = (Instant::now(), Pace::default());
            self.refresh(&mut job)?;
            while job.record.status == Status::Terminating && began.elapsed() < patience {
                pace.pause();
                self.refresh(&mut job)?;
            }
            if job.record.cleanup.is_some()
                && !matches!(job.record.status, Status::Running | Status::Terminating)
            {
                return Ok(job.record);
            }
        }
        self.refresh(&mut job)?;
        let is_clean = job.record.outcome() == Some(Outcome::Clean);
        let has_nothing_left = is_clean && !options.include_kept && !options.force
            || job.record.reason == Some(EndReason::SpawnError);
        if job.record.is_finished() && has_nothing_left {
            return Ok(job.record);
        }
        self.stop_without_supervisor(job, options)
    }

    /// For a job whose supervisor is gone or does not answer.
    fn stop_without_supervisor(&self, mut job: Job, options: StopOptions) -> Result<Record> {
        let (is_ours, dir) = (!job.is_supervised(), job.dir.clone());
        let mut apply = |change: &dyn Fn(&mut Record)| -> Result<Record> {
            if is_ours {
                self.amend(&mut job, change)?;
            } else {
                // A slow supervisor may have seen the end by now, and it knows the exit status.
                match self.find(&job.record.id, Access::Read) {
                    Ok(latest) if latest.record.is_finished() => job = latest,
                    _ => change(&mut job.record),
                }
            }
            Ok(job.record.clone())
        };
        let record =
            apply(&|record| record.stopped_by = record.stopped_by.or(Some(StoppedBy::Request)))?;
        let cleanup = self.members.reap(&Job { dir, record }, options);
        let record = apply(&|record| {
            record.cleanup = Some(cleanup.clone());
            if cleanup.outcome == Outcome::Survivors {
                record.note_kill_timeout()
            } else {
                record.finish()
            }
        })?;
        Ok(Record {
            cleanup: Some(cleanup),
            ..record
        })
    }
}
