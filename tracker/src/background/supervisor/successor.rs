//! The restart of a running job. Its own supervisor starts the next one, which so has the same
//! environment and is inside the same jobs, whoever asked.

use anyhow::{Context, Result, bail, ensure};

use super::handover::{self, Origin, Plan};
use super::{Supervisor, begin};
use crate::background::control::{Caller, Reply};
use crate::background::notice::Notice;
use crate::background::record::StoppedBy;
use crate::background::{Refused, Restart};
use crate::client::Purpose;

/// A job that waits for this one to finish.
pub struct Successor {
    plan: Plan,
    caller: Caller,
}

impl Supervisor {
    pub(super) fn restart(&mut self, restart: Restart, caller: Caller) {
        match self.plan_again(&restart) {
            Ok(plan) => {
                self.stop(StoppedBy::Request, restart.stop);
                self.successor = Some(Successor { plan, caller });
            }
            Err(error) => drop(caller.answer(&Reply::of(Err(&error)), None)),
        }
    }

    /// Fails for whatever is known to keep the job from starting, so that it is not stopped in vain.
    fn plan_again(&self, restart: &Restart) -> Result<Plan> {
        let name = &self.job.record.name;
        let refuse = |why: &str| Refused::new(format!("the job `{name}` {why}"));
        ensure!(self.successor.is_none(), refuse("is being restarted"));
        if self.is_dismissed || self.job.record.stopped_by.is_some() {
            bail!(refuse("is being stopped"));
        }
        let mut plan = self.plan.clone().context(refuse("was adopted"))?;
        if let Origin::Command(program) = &mut plan.origin {
            restart.amend(program)?;
        }
        plan.watches.clone_from(&self.job.record.watches);
        begin::directory(&plan)?;
        let _ = self.members.link(Purpose::Start).hesitates()?;
        Ok(plan)
    }

    pub(super) fn abandon_restart(&mut self, cause: anyhow::Error) {
        if let Some(Successor { plan, caller }) = self.successor.take() {
            let error = cause.context(format!("`{}` was not started again", plan.name));
            let _ = caller.answer(&Reply::of(Err(&error)), None);
        }
    }

    /// Call it once the record says that this job has finished.
    pub(super) fn start_successor(&mut self) {
        let Some(Successor { plan, caller }) = self.successor.take() else {
            return;
        };
        let started = handover::fork(&plan, &self.store, self.members.socket())
            .with_context(|| format!("`{}` was stopped, and did not start again", plan.name));
        if started.is_err() && self.job.record.stopped_by.is_some() {
            self.unsent.extend(Notice::of_end(&self.job.record));
        }
        let _ = caller.answer(&Reply::of(started.as_ref()), None);
    }
}
