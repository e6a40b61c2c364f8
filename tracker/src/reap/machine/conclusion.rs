//! What a reap says at its end.

use std::collections::{BTreeMap, BTreeSet};

use tracker_common::ProcessId;

use super::{Goal, Reap};
use crate::model::{
    BootTime, Doubt, Excuse, Holding, Left, Leftover, Need, Nesting, Process, Reading, Reason,
    Verdict,
};
use crate::reap::plan::Plan;
use crate::reap::signals::MAX_LISTED;
use crate::reap::survey::Snapshot;
use crate::reap::{Children, Evidence, ReapRequest, Step, View};

/// The members that a later reap is told to come back for.
const MAX_HELD_UP: usize = 1024;
/// The names in one verdict.
const MAX_NAMES: usize = 1024;

pub struct Finished {
    pub verdict: Verdict,
    /// When the keeps of those left run out.
    pub keep_deadlines: BTreeSet<BootTime>,
    /// The members that were left in use, or because another needs them.
    pub held_up: Vec<ProcessId>,
    pub is_any_in_use: bool,
    /// An unwanted member was left for the sake of another process.
    pub was_blocked: bool,
}

impl Reap {
    /// Reads the names that the index lacks, as it does after a rebuild.
    pub(super) fn learn_names(&mut self, plan: &Plan, evidence: &mut Evidence) -> Step<()> {
        let members = plan
            .stop
            .iter()
            .chain(&plan.awaited)
            .chain(plan.left.iter().map(|(left, _)| left));
        let nameless = members.filter(|member| member.comm.is_empty());
        let ids = nameless.take(MAX_NAMES).map(|member| member.id);
        for (id, reading) in ids.clone().zip(evidence.programs.all(ids)?) {
            if let Reading::Known(program) = reading {
                (self.names.comms).insert(id.pid, program.details.comm.text().into());
            }
        }
        Ok(())
    }

    /// Reads what cannot be told of the members once they have gone.
    pub(super) fn portray(&mut self, plan: &Plan, evidence: &mut Evidence) -> Step<()> {
        let members = plan.stop.iter().take(MAX_LISTED);
        let ids = (members.map(|member| member.id)).filter(|_| self.request.leftovers > 0);
        for (id, reading) in ids.clone().zip(evidence.portraits.all(ids)?) {
            if let Reading::Known(portrait) = reading {
                self.names.holdings.insert(id.pid, portrait.holding);
                self.names.leftovers.extend(portrait.leftover.clone());
            }
        }
        Ok(())
    }

    pub(super) fn conclude(
        &mut self,
        snapshot: &Snapshot,
        deadline: BootTime,
        view: &View,
        evidence: &mut Evidence,
    ) -> Step<Finished> {
        let mut verdict = self.verdict(snapshot, view, evidence)?;
        if self.request.launcher.misses_a_child(&verdict, evidence)? {
            if view.now < deadline {
                return Err(self.pause(view.now, evidence));
            }
            verdict.doubts.push(Doubt::UnfoundChild);
        }
        let ReapRequest {
            launcher,
            options,
            selector,
            ..
        } = &self.request;
        let left = snapshot.plan.left.iter();
        let held_up = left.clone().filter(|(_, excuse)| match excuse {
            Excuse::Needed(_, need) => *need != Need::Descendant,
            excuse => matches!(excuse, Excuse::InUse(_)),
        });
        let was_blocked = left.clone().any(|(_, excuse)| excuse.blocks_the_reap());
        let kept = left.filter(|(_, excuse)| *excuse == Excuse::Kept);
        let keeps = kept.filter_map(|(process, _)| process.carried(selector.mark()?));
        Ok(Finished {
            verdict: launcher.conclude(verdict, options.include_kept, evidence)?,
            keep_deadlines: keeps
                .filter_map(|carried| BootTime::of_keep(carried.kept_until))
                .collect(),
            held_up: held_up
                .take(MAX_HELD_UP)
                .map(|(member, _)| member.id)
                .collect(),
            is_any_in_use: snapshot.plan.is_any_in_use(),
            was_blocked,
        })
    }

    /// That of this pass alone.
    fn verdict(&self, snapshot: &Snapshot, view: &View, evidence: &mut Evidence) -> Step<Verdict> {
        let (plan, signals, rights) = (&snapshot.plan, &self.signals, self.request.options.rights);
        let mut names = self.names.clone();
        let mut verdict = Verdict {
            basis: snapshot.basis,
            terminated: signals.terminated.clone(),
            killed: signals.killed.clone(),
            outside: snapshot.outside,
            doubts: snapshot.doubts.clone(),
            ..Verdict::default()
        };
        let needs_rights = self.goal == Goal::DryRun && !rights.is_root();
        let to_read = plan.stop.iter().filter(|_| needs_rights);
        let credentials = evidence.credentials.all(to_read.map(|member| member.id))?;
        let mut named = |process: &Process| {
            names.note(process);
            process.id.pid
        };
        let mut fault = None;
        for (position, member) in plan.stop.iter().enumerate() {
            let id = member.id;
            let reason = match (credentials.get(position), signals.faults.get(&id)) {
                (Some(Reading::Known(found)), _) if !rights.may_signal(found) => {
                    Reason::NotPermitted
                }
                _ if self.goal != Goal::Stop => Reason::Running,
                _ if signals.refused.contains(&id) => Reason::NotPermitted,
                (_, Some(doubt)) if !signals.has_had_one(id) => {
                    fault = Some(doubt);
                    continue;
                }
                _ => Reason::Stuck,
            };
            verdict.survivors.push(Left::new(named(member), reason));
        }
        for member in snapshot
            .closing
            .iter()
            .filter(|_| self.goal != Goal::DryRun)
        {
            verdict
                .survivors
                .push(Left::new(named(member), Reason::Stuck));
        }
        for pid in plan.awaited.iter().map(&mut named) {
            match self.awaits_a_monitor(plan) {
                true if self.goal == Goal::DryRun => {
                    verdict.survivors.push(Left::new(pid, Reason::Running))
                }
                true => verdict.survivors.push(Left::new(pid, Reason::Stuck)),
                false => verdict.spared.push(Left::excused(pid, &Excuse::Monitor)),
            }
        }
        // A launcher counts as a member of its job only so that its children do.
        let is_launcher = self.request.launcher.children != Children::Unrelated;
        for (member, excuse) in &plan.left {
            if !is_launcher || member.id.pid != view.own_pid {
                verdict.spared.push(Left::excused(named(member), excuse));
            }
        }
        names.add_to(&mut verdict);
        let outside = (snapshot.outside > 0).then(|| Left::outside(snapshot.outside));
        verdict.survivors.extend(outside);
        let undecided = plan.undecided.first().map(|(_, doubt)| doubt);
        let doubts = (fault.into_iter().chain(undecided)).chain(&plan.doubt);
        (verdict.doubts).extend(doubts.chain(&self.request.doubts).cloned());
        Ok(verdict)
    }
}

/// What has to be remembered of the processes in a verdict, since it names them by their pids.
#[derive(Clone, Default)]
pub(super) struct Names {
    comms: BTreeMap<u32, String>,
    nestings: BTreeMap<u32, Nesting>,
    holdings: BTreeMap<u32, Holding>,
    leftovers: Vec<Leftover>,
}

impl Names {
    pub fn note(
        &mut self,
        Process {
            id,
            comm,
            nesting,
            uid,
            ..
        }: &Process,
    ) {
        if self.comms.len() < MAX_NAMES && !comm.is_empty() {
            self.comms.insert(id.pid, comm.text().into());
        }
        if self.nestings.len() < MAX_LISTED && nesting.depth() > 0 {
            self.nestings.insert(id.pid, nesting.clone());
        }
        if self.holdings.len() < MAX_LISTED {
            let (uid, memory_bytes) = (*uid, 0);
            (self.holdings.entry(id.pid)).or_insert(Holding { uid, memory_bytes });
        }
    }

    fn add_to(mut self, verdict: &mut Verdict) {
        let stopped = verdict.stopped_or_to_stop();
        let is_a_survivor = |pid| verdict.survivors.iter().any(|left| left.pid == pid);
        (self.leftovers).retain(|one| stopped.contains(&one.pid) || is_a_survivor(one.pid));
        let freed = stopped.iter().filter_map(|pid| self.holdings.get(pid));
        verdict.freed_bytes = freed.map(|holding| holding.memory_bytes).sum();
        (verdict.names, verdict.nestings) = (self.comms, self.nestings);
        (verdict.holdings, verdict.leftovers) = (self.holdings, self.leftovers);
    }
}
