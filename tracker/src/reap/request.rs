//! What is asked of one reap.

use std::sync::Arc;
use std::time::Duration;

use tracker_common::ProcessId;

use super::{Launcher, Protection};
use crate::index::{Index, JobFrom};
use crate::model::{
    BootTime, Doubt, Process, ReapNote, Remembered, Rights, SHARED_SERVERS, Selector, SpareRule,
    Target, Trigger,
};

#[derive(Clone)]
pub struct ReapRequest {
    pub target: Target,
    pub selector: Selector,
    pub options: Options,
    pub trigger: Trigger,
    /// The first look reflects everything that had finished by then.
    pub asked_at: BootTime,
    pub protection: Protection,
    /// Those that the request brings with it.
    pub doubts: Vec<Doubt>,
    pub launcher: Launcher,
    /// No owner shows that a job which has none is back. So a launch after this calls the reap off.
    pub last_launch: Option<BootTime>,
    /// How many members to describe before the first signal. With 0, their memory is not read either.
    pub leftovers: usize,
    /// For the record: the caller, and a sentence that says more than the trigger.
    pub asked_by: Option<Arc<Remembered>>,
    pub why: Option<String>,
}

impl ReapRequest {
    /// One that protects nobody, and knows nothing beyond the index.
    pub fn new(target: Target, selector: Selector, options: Options, asked_at: BootTime) -> Self {
        Self {
            target,
            selector,
            options,
            trigger: Trigger::Request,
            asked_at,
            protection: Protection::default(),
            doubts: Vec::new(),
            launcher: Launcher::default(),
            last_launch: None,
            leftovers: 0,
            asked_by: None,
            why: None,
        }
    }

    pub fn note(&self) -> ReapNote {
        ReapNote {
            target: self.target.clone(),
            rights: self.options.rights,
            trigger: self.trigger,
            why: self.why.clone(),
            asked_by: self.asked_by.clone(),
        }
    }

    /// Its job, as seen from its sandbox.
    pub(super) fn job<'a>(&self, index: &'a Index) -> Option<JobFrom<'a>> {
        index.job_from(self.options.rights.sandbox, self.selector.mark()?)
    }

    pub(super) fn reaches(&self, index: &Index, process: &Process) -> bool {
        (self.options.rights.sandbox).is_none_or(|sandbox| index.is_in(sandbox, process))
    }

    pub(super) fn is_overtaken(&self, index: &Index) -> bool {
        (self.job(index).zip(self.last_launch)).is_some_and(|(job, time)| time < job.launched_at())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    pub rights: Rights,
    pub grace: Duration,
    /// How long the members get to end by themselves, before the first signal.
    pub linger: Duration,
    pub include_kept: bool,
    /// It also stops what is shared or in use.
    pub force: bool,
    /// The product chose what to stop, so it leaves whatever anybody may want.
    pub unattended: bool,
    pub spare: Vec<SpareRule>,
    pub condition: ReapCondition,
    /// What an earlier reap left while it was in use. With any, the reap is only of these and of
    /// their descendants.
    pub only: Vec<ProcessId>,
}

impl Options {
    pub fn spares_shared_servers(&self) -> bool {
        self.spare.iter().any(|rule| rule.name == SHARED_SERVERS)
    }
}

/// How much of a job a reap that nobody is watching may touch. A job can come back to life, as a
/// conversation does when it is resumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ReapCondition {
    #[default]
    Always,
    /// Nothing, from the moment that the job has a live owner.
    WhileOrphaned,
    /// What an earlier reap left for a keep with a lifetime: such members as were born by then,
    /// and those born since under the deadline `until`.
    KeepExpired {
        reaped_at: BootTime,
        until: BootTime,
    },
}

impl ReapCondition {
    pub(super) fn holds(self, request: &ReapRequest, index: &Index, process: &Process) -> bool {
        match self {
            Self::Always => true,
            Self::WhileOrphaned => request.job(index).is_some_and(|job| !job.has_owner()),
            Self::KeepExpired { reaped_at, until } => (request.selector.mark())
                .and_then(|mark| process.carried(mark))
                .is_some_and(|carried| {
                    BootTime::of_keep(carried.kept_until) == Some(until)
                        || (carried.kept_until != 0 && BootTime::of_birth(process.id) <= reaped_at)
                }),
        }
    }
}
