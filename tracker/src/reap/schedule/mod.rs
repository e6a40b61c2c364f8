//! The schedule of later reaps: deferred ones, those of expired keeps, and automatic ones.
//!
//! It goes by an index that may be behind, so what it calls due is confirmed on a current one
//! before anything is signalled.

mod automatic;
mod branches;
mod deferred;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tracker_common::MarkId;

use super::{Evidence, Step, View};
use crate::config::{Config, Markers};
use crate::model::BootTime;
use automatic::Candidates;
pub use automatic::{Candidate, oldest_unkept, policy_of};
pub use branches::{Runaway, Sizes};
pub use deferred::DeferredReap;

/// How often an exit is looked for where no event reports it.
pub const EXIT_POLL: Duration = Duration::from_millis(100);
/// When a reap that was due could not start.
pub const RETRY: Duration = Duration::from_secs(1);

/// Names a deferred reap in the schedule and in the store.
pub type Ticket = i64;

pub enum Due {
    Deferred(Ticket, Arc<DeferredReap>),
    Automatic(MarkId, Candidate),
}

/// What a current index says of a reap that seemed due.
#[derive(Debug, PartialEq, Eq)]
pub enum Readiness {
    Now,
    /// Now for some members, and not before then for the others.
    InPart(BootTime),
    NotBefore(BootTime),
    /// Its reason has gone.
    Dropped,
}

#[derive(Default)]
pub struct Agenda {
    pub due: Vec<Due>,
    /// When to ask again, if nothing else has changed.
    pub wake_at: Option<BootTime>,
    /// Whether an exit, or a change to a job, is a reason to ask again.
    pub follows_changes: bool,
}

impl Agenda {
    fn wake_by(&mut self, time: BootTime) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}

struct Slot {
    reap: Arc<DeferredReap>,
    /// `None` while it runs.
    next_try: Option<BootTime>,
}

#[derive(Default)]
pub struct Schedule {
    deferred: BTreeMap<Ticket, Slot>,
    candidates: Candidates,
}

impl Schedule {
    /// Each reap is handed out once, until it is postponed.
    pub fn poll(
        &mut self,
        config: &Config,
        markers: &Markers,
        view: &View,
        evidence: &mut Evidence,
    ) -> Step<Agenda> {
        let has_come = |slot: &&Slot| slot.next_try.is_some_and(|time| time <= view.now);
        let awaited = (self.deferred.values().filter(has_come)).flat_map(|slot| &slot.reap.awaited);
        (evidence.runs).all(awaited.copied().filter(|_| !view.has_events()))?;

        let mut agenda = Agenda::default();
        for (&ticket, slot) in &mut self.deferred {
            match slot.next_try {
                None => {}
                Some(time) if time > view.now => agenda.wake_by(time),
                Some(_) if !slot.reap.seems_to_wait(markers, view, evidence)? => {
                    slot.next_try = None;
                    agenda.due.push(Due::Deferred(ticket, slot.reap.clone()));
                }
                Some(_) if view.has_events() => agenda.follows_changes = true,
                Some(_) => agenda.wake_by(view.now + EXIT_POLL),
            }
        }
        self.candidates.poll(config, markers, view, &mut agenda);
        Ok(agenda)
    }

    /// `is_running`: the caller has started it, so it is only listed.
    pub fn insert(&mut self, ticket: Ticket, reap: DeferredReap, is_running: bool) {
        let next_try = (!is_running).then_some(reap.not_before);
        let reap = Arc::new(reap);
        self.deferred.insert(ticket, Slot { reap, next_try });
    }

    /// Adds `reap` to a waiting one that it would only repeat, if there is one.
    pub fn merge(
        &mut self,
        reap: &DeferredReap,
        is_gone: impl Fn(tracker_common::ProcessId) -> bool,
    ) -> Option<(Ticket, Arc<DeferredReap>)> {
        let slots = self.deferred.iter_mut();
        let mut waiting = slots.filter(|(_, slot)| slot.next_try.is_some());
        waiting.find_map(|(&ticket, slot)| {
            slot.reap = Arc::new(slot.reap.merged_with(reap, &is_gone)?);
            Some((ticket, slot.reap.clone()))
        })
    }

    pub fn postpone(&mut self, due: &Due, until: BootTime) {
        match due {
            Due::Automatic(mark, candidate) => self.candidates.postpone(*mark, candidate, until),
            Due::Deferred(ticket, _) => {
                if let Some(slot) = self.deferred.get_mut(ticket) {
                    slot.next_try = Some(until);
                }
            }
        }
    }

    pub fn remove(&mut self, ticket: Ticket) {
        self.deferred.remove(&ticket);
    }

    /// Under a new configuration, each job has to qualify anew.
    pub fn forget_candidates(&mut self) {
        self.candidates = Candidates::default();
    }

    /// Those that wait or run.
    pub fn deferred(&self) -> impl Iterator<Item = &Arc<DeferredReap>> {
        self.deferred.values().map(|slot| &slot.reap)
    }
}
