//! The restart of a running job. Its own supervisor starts the next one, which so has the same
//! environment and is inside the same jobs, whoever asked.

use anyhow::{Context, Result, bail, ensure};

use super::{Supervisor, begin, handover};
use crate::background::control::{Caller, Reply};
use crate::background::notice::Notice;
use crate::background::record::StoppedBy;
use crate::background::spec::{JobSpec, Work};
use crate::background::{Refused, Restart};
use crate::client::Purpose;

/// A job that waits for this one to finish.
pub struct Successor {
    spec: JobSpec,
    caller: Caller,
}

impl Supervisor {
    pub(super) fn restart(&mut self, restart: Restart, caller: Caller) {
        match self.spec_of_successor(&restart) {
            Ok(spec) => {
                self.stop(StoppedBy::Request, restart.stop);
                self.successor = Some(Successor { spec, caller });
            }
            Err(error) => drop(caller.answer(&Reply::of(Err(&error)), None)),
        }
    }

    /// Fails for whatever is known to keep the job from starting, so that it is not stopped in vain.
    fn spec_of_successor(&self, restart: &Restart) -> Result<JobSpec> {
        let name = &self.job.record.name;
        let refuse = |why: &str| Refused::new(format!("the job `{name}` {why}"));
        ensure!(self.successor.is_none(), refuse("is being restarted"));
        if self.is_dismissed || self.job.record.stopped_by.is_some() {
            bail!(refuse("is being stopped"));
        }
        let mut spec = self.spec.clone().context(refuse("was adopted"))?;
        if let Work::Command(program) = &mut spec.work {
            restart.amend(program)?;
        }
        spec.watches.clone_from(&self.job.record.watches);
        begin::directory(&spec)?;
        let _ = self.members.link(Purpose::Start).hesitates()?;
        Ok(spec)
    }

    pub(super) fn abandon_restart(&mut self, cause: anyhow::Error) {
        if let Some(Successor { spec, caller }) = self.successor.take() {
            let error = cause.context(format!("`{}` was not started again", spec.name));
            let _ = caller.answer(&Reply::of(Err(&error)), None);
        }
    }

    /// Call it once the record says that this job has finished.
    pub(super) fn start_successor(&mut self) {
        let Some(Successor { spec, caller }) = self.successor.take() else {
            return;
        };
        let started = handover::fork(&spec, &self.store, self.members.socket())
            .with_context(|| format!("`{}` was stopped, and did not start again", spec.name));
        if started.is_err() && self.job.record.stopped_by.is_some() {
            self.unsent.extend(Notice::of_end(&self.job.record));
        }
        let _ = caller.answer(&Reply::of(started.as_ref()), None);
    }
}
