//! What must hold, judged by the world's truth alone. It shares no rule with the core.

use std::collections::BTreeSet;
use std::time::Duration;

use tracker_common::ProcessId;

use super::feed::Feed;
use super::world::{Proc, REAPER, World};
use crate::model::{Basis, BootTime, Outcome, Trigger, Verdict};
use crate::reap::{Goal, ReapCondition, ReapRequest, Signal};

/// The waits of a reap, and room for the simulated delays.
const LONGEST_BEYOND_GRACE: Duration = Duration::from_secs(60);
const MOST_LOOKS: u32 = 20_000;

/// The judge of one reap.
pub struct Judge {
    goal: Goal,
    request: ReapRequest,
    /// `None` for a job.
    root: Option<ProcessId>,
    /// In place of the root's subtree: these, and what they start from then on.
    pub chosen: Option<(Vec<ProcessId>, BootTime)>,
    /// The callers and their ancestors.
    pub protected: Vec<ProcessId>,
    /// Whether the caller's output goes to the pipe that some processes read.
    pub has_pipeline: bool,
    began: BootTime,
    looks: u32,
    /// The members when the index was last caught up.
    at_last_look: Vec<Proc>,
    /// An owner that the source has had its chance to report.
    pub known_owners: Vec<ProcessId>,
}

impl Judge {
    pub fn new(request: &ReapRequest, goal: Goal, root: Option<ProcessId>, now: BootTime) -> Self {
        Self {
            goal,
            request: request.clone(),
            root,
            chosen: None,
            protected: Vec::new(),
            has_pipeline: false,
            began: now,
            looks: 0,
            at_last_look: Vec::new(),
            known_owners: Vec::new(),
        }
    }

    fn is_member(&self, process: &Proc, world: &World) -> bool {
        let mut line = world.line(process);
        match (&self.chosen, self.root) {
            (Some((ids, at)), _) => (line.find(|up| BootTime::of_birth(up.id) < *at))
                .is_some_and(|there_then| ids.contains(&there_then.id)),
            (None, Some(root)) => line.any(|up| up.id == root),
            (None, None) => process.is_member,
        }
    }

    /// What a protected process goes on to start may be left.
    fn has_to_go(&self, process: &Proc, world: &World) -> bool {
        let is_new_work = |(ids, _): &(Vec<ProcessId>, _)| {
            !ids.contains(&process.id) && world.line(process).any(|up| self.is_protected(up))
        };
        self.is_member(process, world) && !self.chosen.as_ref().is_some_and(is_new_work)
    }

    fn is_protected(&self, process: &Proc) -> bool {
        process.id.pid <= REAPER
            || self.protected.contains(&process.id)
            || (self.has_pipeline && process.reads_caller)
    }

    fn is_command(&self, process: &Proc) -> bool {
        (self.request.launcher.command).is_some_and(|command| command.matches(process.id))
    }

    fn scene(&self, process: &Proc, world: &World) -> String {
        let ReapRequest {
            options, launcher, ..
        } = &self.request;
        let others: String = world.past.values().map(|one| format!("\n{one}")).collect();
        let (began, now, command, root) = (self.began, world.now, launcher.command, self.root);
        format!(
            "{process}\nfrom {began:?} to {now:?}, {options:?}, command {command:?}, root {root:?}{others}"
        )
    }

    pub fn look(&mut self, world: &World) {
        self.looks += 1;
        let limit = self.began + self.request.options.grace + LONGEST_BEYOND_GRACE;
        assert!(
            self.looks < MOST_LOOKS && world.now < limit,
            "the reap does not end"
        );
        let members = world.live.values().filter(|one| self.has_to_go(one, world));
        self.at_last_look = members.cloned().collect();
    }

    pub fn signal(&self, process: &Proc, signal: Signal, world: &World, feed: &Feed) {
        // A scan cannot tell an exec that keeps the name.
        let sees_execs = feed.followed_since.is_some();
        let (options, now) = (&self.request.options, world.now);
        let wrong =
            |what: &str| panic!("{signal:?} went to {what}: {}", self.scene(process, world));
        let is_shielded = !self.is_command(process);
        let is_spared = |one: &Proc| {
            let since = one.server_since.filter(|_| !options.spare.is_empty());
            since.is_some_and(|since| since < self.began || (sees_execs && one.id == process.id))
        };
        let parent = world
            .get(process.parent)
            .filter(|parent| parent.runs() && parent.is_followed && self.has_to_go(parent, world));
        let lives = |id: &ProcessId| world.get(*id).is_some_and(Proc::runs);
        let is_shared = |one: &Proc| one.server_since.is_some_and(|since| since < self.began);
        let is_used =
            |one: &Proc| one.is_in_use && !options.force && (options.unattended || is_shared(one));
        // A member that has had a signal needs nothing, and what has had one is past saving.
        let is_wanted = |one: &&Proc| {
            let has_been_kept =
                one.is_kept(now) && one.kept_at < self.began && !options.include_kept;
            (is_used(one) || has_been_kept)
                && one.is_followed
                && !self.is_hidden(one, world, feed)
                && !one.has_had_a_signal
                && self.has_to_go(one, world)
                && !self.is_protected(one)
                && !self.is_command(one)
                && self.request.launcher.earlier.is_none()
        };
        let is_needed_by = |wanted: &Proc| {
            wanted.reader == Some(process.id)
                || wanted.id == process.parent
                || (wanted.parent == process.id && options.unattended)
        };
        if self.goal != Goal::Stop {
            wrong("a process, from a gate or dry run");
        } else if !self.is_member(process, world) {
            wrong("a bystander");
        } else if self.is_protected(process) {
            wrong("a protected process");
        } else if options.rights.uid != 0 && options.rights.uid != process.uid {
            wrong("another user's process");
        } else if is_shielded && !options.include_kept && process.is_kept(now) {
            wrong("a kept process");
        } else if is_shielded && (is_spared(process) || parent.is_some_and(is_spared)) {
            wrong("a spared process");
        } else if is_shielded && is_used(process) {
            wrong("a process in use");
        } else if is_shielded
            && !process.has_had_a_signal
            && world.running().filter(is_wanted).any(is_needed_by)
        {
            wrong("a process that a wanted one needs");
        } else if signal == Signal::Kill && now < self.began + options.grace {
            wrong("a process before its grace was over");
        } else if options.condition == ReapCondition::WhileOrphaned
            && self.known_owners.iter().any(lives)
        {
            wrong("a member of a job that has an owner");
        } else if self.request.trigger == Trigger::KeepExpired
            && process.kept_until == 0
            && !options
                .only
                .iter()
                .any(|root| world.line(process).any(|up| up.id.matches(*root)))
        {
            wrong("a process that the earlier reap did not leave");
        }
    }

    /// Whether the source cannot show that the member is wanted. A named reap goes on all the same.
    fn is_hidden(&self, member: &Proc, world: &World, feed: &Feed) -> bool {
        let shown = feed.index.get(feed.id_of(member));
        let is_shown =
            shown.is_some_and(|it| member.is_in_use || it.is_kept_at_all(world.now.nanos()));
        let mut line = world.line(member).take_while(|up| Some(up.id) != self.root);
        let is_scanned_subtree = self.root.is_some() && feed.followed_since.is_none();
        (!is_shown && !feed.gaps.is_empty() && !self.request.options.unattended)
            || (is_scanned_subtree && !line.all(Proc::runs))
    }

    fn has_excuse(&self, process: &Proc, world: &World, basis: Basis) -> bool {
        // Under a scan, a process that shares pid and tick with one that is left is left with it.
        let shares_an_id = |id: &ProcessId| id.coarse() == process.id.coarse();
        self.is_protected(process)
            || self.protected.iter().any(shares_an_id)
            || !self.is_command(process) && self.wanted(world, basis).iter().any(shares_an_id)
    }

    /// The processes that have had a reason of their own to be left, and all that they need.
    fn wanted(&self, world: &World, basis: Basis) -> BTreeSet<ProcessId> {
        let options = &self.request.options;
        // A verdict names only pids, so a process that its pass missed can be taken for one it left.
        let has_a_pid_that_was_left = |one: &Proc| {
            let passes = self.request.launcher.earlier.iter();
            (passes.flat_map(|pass| &pass.verdict.spared)).any(|left| left.pid == one.id.pid)
        };
        let has_own_reason = |one: &&Proc| {
            (!options.include_kept && one.is_kept(self.began))
                || (!one.is_followed && has_a_pid_that_was_left(one))
                || (!options.spare.is_empty() && world.has_served.contains(&one.id))
                || (one.is_in_use
                    && !options.force
                    && (options.unattended || world.has_served.contains(&one.id)))
        };
        let roots = world.past.values().filter(has_own_reason);
        let mut pending = Vec::from_iter(roots.map(|root| (root, true)));
        let mut reached = BTreeSet::new();
        while let Some((one, in_full)) = pending.pop() {
            if reached.insert((one.id, in_full)) {
                // A scan takes the children of an earlier process with that pid and tick for its own.
                let is_its = |child: &&Proc| match basis {
                    Basis::Lineage => child.parent == one.id,
                    Basis::Scan => child.parent.coarse() == one.id.coarse(),
                };
                let children = world.past.values().filter(|_| in_full).filter(is_its);
                pending.extend(children.map(|child| (child, true)));
                pending.extend(one.reader.map(|reader| (&world.past[&reader], true)));
                let parent = world.past.get(&one.parent).filter(|_| options.unattended);
                pending.extend(parent.map(|parent| (parent, false)));
            }
        }
        reached.into_iter().map(|(id, _)| id).collect()
    }

    pub fn verdict(&self, verdict: &Verdict, world: &World) {
        let is_blind = self.root.is_some() && verdict.basis == Basis::Scan;
        let is_partial = self.request.trigger == Trigger::KeepExpired;
        if verdict.outcome() != Outcome::Clean || is_blind || is_partial {
            return;
        }
        let pgid = match self.goal {
            Goal::Check { pgid } => pgid,
            Goal::Stop | Goal::DryRun => None,
        };
        let is_old = |one: &Proc| BootTime::of_birth(one.id) < self.began;
        let in_group = (world.running()).filter(|one| Some(one.group) == pgid && one.is_followed);
        // The walk of a group catches up after the last look at the job.
        let members = (self.at_last_look.iter()).filter(|one| pgid.is_none() || is_old(one));
        for then in members.chain(in_group.filter(|one| is_old(one))) {
            let now = &world.past[&then.id];
            let is_there = match then.runs() {
                true => now.runs() || self.request.launcher.earlier.is_none(),
                false => {
                    then.has_had_a_signal
                        && world
                            .live
                            .get(&then.id.pid)
                            .is_some_and(|one| one.id == then.id)
                }
            };
            assert!(
                !is_there || self.has_excuse(now, world, verdict.basis),
                "clean, with this member left: {}\n{verdict:?}",
                self.scene(now, world)
            );
        }
    }
}
