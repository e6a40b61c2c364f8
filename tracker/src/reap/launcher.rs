//! What `run` and `bg` know of their job beyond any index, and what follows from it.

use foldhash::HashMap;
use tracker_common::ProcessId;

use super::{Evidence, Step, Upward, View};
use crate::model::{Basis, BootTime, Doubt, Left, Outcome, Process, Reading, Reason, Verdict};

/// How the reaping process's own descendants relate to the job.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Children {
    #[default]
    Unrelated,
    /// Each is a member.
    Members,
    /// Besides, no member can stop being one, since the process is a subreaper.
    WholeJob,
}

/// A daemon's pass over the job. It knew more than a scan does, so what it left stays left.
#[derive(Clone)]
pub struct EarlierPass {
    pub verdict: Verdict,
    pub began: BootTime,
}

#[derive(Clone, Default)]
pub struct Launcher {
    pub children: Children,
    /// The command's own process. It is ended even if it is kept or spared.
    pub command: Option<ProcessId>,
    pub earlier: Option<EarlierPass>,
    /// What a reap of the job left running some time ago.
    pub left_before: Vec<(ProcessId, Reason)>,
    /// The command was adopted and got no mark, so it alone leads to its descendants.
    pub is_unmarked: bool,
}

/// What the earlier pass means for a member.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ruling {
    /// It is in that verdict already.
    Listed,
    /// It descends from one that was left.
    Below(ProcessId, Reason),
    /// It is an orphan born since, and may descend from one that was left.
    Uncertain,
}

impl Launcher {
    pub(super) fn ran(&self, process: &Process) -> bool {
        self.command == Some(process.id)
    }

    pub(super) fn rulings(&self, view: &View) -> impl FnMut(&Process) -> Option<Ruling> {
        let (index, own_pid, earlier) = (view.index, view.own_pid, self.earlier.as_ref());
        let left = earlier.into_iter().flat_map(|pass| pass.verdict.left());
        let listed: HashMap<u32, Reason> = left.map(|left| (left.pid, left.reason)).collect();
        let mut inherited = listed.clone();
        inherited.retain(|_, reason| matches!(reason, Reason::Kept | Reason::Spared));
        let began = earlier
            .filter(|_| !inherited.is_empty())
            .map(|pass| pass.began);
        let mut upward = Upward::new(index, move |id| {
            if let Some(&reason) = inherited.get(&id.pid) {
                return Some(Some(Ruling::Below(id, reason)));
            }
            let parent = index.ancestors(id).next();
            if parent.is_some_and(|parent| parent.id.pid != own_pid) {
                return None;
            }
            let began = ProcessId::new(0, began?.nanos()).coarse();
            Some((id.start >= began.start).then_some(Ruling::Uncertain))
        });
        move |process| match listed.get(&process.id.pid) {
            Some(Reason::Kept | Reason::Spared) | None if self.ran(process) => None,
            Some(_) => Some(Ruling::Listed),
            None => began.and_then(|_| upward.nearest(process.id).flatten()),
        }
    }

    /// The verdict, if looking at the process table could add nothing to it. A command that has
    /// ended is forgotten.
    pub fn verdict_without_a_look(
        &mut self,
        include_kept: bool,
        evidence: &mut Evidence,
    ) -> Step<Option<Verdict>> {
        if let Some(command) = self.command {
            if evidence.may_run(command)? {
                return Ok(None);
            }
            self.command = None;
        }
        let is_settled = match self.children {
            Children::Unrelated => self.earlier.is_some(),
            Children::Members => false,
            Children::WholeJob => self.is_childless(evidence)?,
        };
        let conclude = || self.conclude(Verdict::default(), include_kept, evidence);
        is_settled.then(conclude).transpose()
    }

    /// A subreaper with no child has nothing left of what it started.
    fn is_childless(&self, evidence: &mut Evidence) -> Step<bool> {
        Ok(self.children == Children::WholeJob
            && evidence.has_children.one(())? == &Reading::Known(false))
    }

    /// Whether a child is left that neither this pass nor the earlier one accounts for.
    pub(super) fn misses_a_child(&self, verdict: &Verdict, evidence: &mut Evidence) -> Step<bool> {
        let earlier = self.earlier.iter().flat_map(|pass| pass.verdict.left());
        Ok(self.children == Children::WholeJob
            && verdict.outcome() == Outcome::Clean
            && verdict.left().chain(earlier).next().is_none()
            && !self.is_childless(evidence)?)
    }

    /// The verdict on the job, given that of this pass.
    pub(super) fn conclude(
        &self,
        mut verdict: Verdict,
        include_kept: bool,
        evidence: &mut Evidence,
    ) -> Step<Verdict> {
        if let Some(EarlierPass { verdict: first, .. }) = &self.earlier {
            let mut first = first.clone();
            if self.is_childless(evidence)? {
                first.doubts.clear();
            }
            verdict = first.merge(verdict);
        }
        if let Some(command @ ProcessId { pid, .. }) = self.command
            && evidence.may_run(command)?
            && verdict.survivors.iter().all(|left| left.pid != pid)
        {
            let mut excused = verdict.spared.extract_if(.., |left| left.pid == pid);
            let reason = excused.next().map_or(Reason::Running, |left| left.reason);
            verdict.survivors.insert(0, Left::new(pid, reason));
        }
        if verdict.basis == Basis::Scan {
            let is_lost = self.is_unmarked && self.command.is_none();
            verdict.doubts.extend(is_lost.then_some(Doubt::NeverMarked));
            for &(id @ ProcessId { pid, .. }, reason) in &self.left_before {
                if verdict.left().all(|left| left.pid != pid) && evidence.may_run(id)? {
                    verdict.spared.push(Left::new(pid, reason));
                    verdict
                        .doubts
                        .extend(include_kept.then_some(Doubt::Unfound(id)));
                }
            }
        }
        Ok(verdict)
    }
}
