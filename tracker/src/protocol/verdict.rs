//! A verdict as it is sent and stored.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::{Basis, JobLabel, Left, Leftover, Outcome, ProcessInfo, ShownPlan, is_default};
use crate::model::{self, Doubt};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub outcome: Outcome,
    pub basis: Basis,
    pub survivors: Vec<Left>,
    pub spared: Vec<Left>,
    /// The pids that got TERM, and those that then got KILL. A check has neither.
    #[serde(skip_serializing_if = "is_default")]
    pub terminated: Option<Vec<u32>>,
    #[serde(skip_serializing_if = "is_default")]
    pub killed: Option<Vec<u32>>,
    /// The `comm` of the pids above.
    #[serde(default, skip_serializing_if = "is_default")]
    pub names: std::collections::BTreeMap<u32, String>,
    #[serde(skip)]
    pub nestings: std::collections::BTreeMap<u32, model::Nesting>,
    /// The members outside the caller's pid namespace. One survivor with no pid stands for them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outside: usize,
    /// Why the outcome is unknown, or what else limits it.
    #[serde(skip_serializing_if = "is_default")]
    pub cause: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub under_start: Option<String>,
    /// For the reap that follows this dry run.
    #[serde(skip_serializing_if = "is_default")]
    pub plan: Option<ShownPlan>,
    /// With `describe`: the first 4,096 of the survivors and the spared, with their usage.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<ProcessInfo>,
    /// With the param of that name: some of those that were signalled or are survivors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leftovers: Vec<Leftover>,
    /// About what those held that were stopped, where that was read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub freed_bytes: u64,
    /// No process is known to have carried the mark.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unseen: bool,
}

impl Verdict {
    /// That of a reap which goes on.
    pub fn pending(basis: Basis, terminated: Vec<u32>) -> Self {
        let so_far = model::Verdict {
            basis,
            terminated,
            ..Default::default()
        };
        Self {
            outcome: Outcome::Pending,
            ..so_far.into()
        }
    }

    /// They are left out of a plain conversion, since not every reader may see them.
    pub fn with_leftovers(mut verdict: model::Verdict, is_shown: impl Fn(u32) -> bool) -> Self {
        let mut leftovers = std::mem::take(&mut verdict.leftovers);
        leftovers.retain(|one| one.uid.is_some_and(&is_shown));
        Self {
            leftovers,
            ..verdict.into()
        }
    }

    pub fn note_unseen(&mut self, similar: Option<JobLabel>) {
        let hint = similar.map(|job| format!("; a job that is running has a similar name: {job}"));
        let rest = self.cause.take().map(|cause| format!("; {cause}"));
        let (hint, rest) = (hint.unwrap_or_default(), rest.unwrap_or_default());
        (self.unseen, self.cause) = (true, Some(format!("no such job was seen{hint}{rest}")));
    }

    /// For processes that were selected, and that the reap was not allowed to be about.
    pub fn add_survivors(&mut self, mut more: Vec<Left>) {
        let listed = self.left().map(|left| left.pid).chain(self.signalled());
        let listed = HashSet::from_iter(listed);
        // Those with no pid stand for different processes.
        more.retain(|left| match left.pid {
            0 => !self.survivors.contains(left),
            pid => !listed.contains(&pid),
        });
        if !more.is_empty() {
            self.outcome = Outcome::Survivors;
        }
        self.survivors.extend(more);
    }

    pub fn add_remark(&mut self, remark: String) {
        let causes = Vec::from_iter(self.cause.take().into_iter().chain([remark]));
        self.cause = Some(causes.join("; "));
    }

    /// The survivors, then the spared.
    pub fn left(&self) -> impl Iterator<Item = &Left> {
        self.survivors.iter().chain(&self.spared)
    }

    /// The pids that got a signal, and are not left.
    pub fn stopped(&self) -> Vec<u32> {
        let left = HashSet::from_iter(self.left().map(|left| left.pid));
        let mut stopped = self.signalled();
        stopped.retain(|pid| !left.contains(pid));
        stopped
    }

    /// Every pid that got a signal, once.
    pub fn signalled(&self) -> Vec<u32> {
        let mut seen = HashSet::default();
        self.terminated
            .iter()
            .chain(&self.killed)
            .flatten()
            .copied()
            .filter(|&pid| seen.insert(pid))
            .collect()
    }
}

impl From<model::Verdict> for Verdict {
    fn from(verdict: model::Verdict) -> Self {
        let doubt = verdict.doubts.first().map(Doubt::to_string);
        let causes = Vec::from_iter(doubt.into_iter().chain(verdict.remark.clone()));
        Self {
            outcome: verdict.outcome(),
            basis: verdict.basis,
            survivors: verdict.survivors,
            spared: verdict.spared,
            terminated: Some(verdict.terminated),
            killed: Some(verdict.killed),
            names: verdict.names,
            nestings: verdict.nestings,
            outside: verdict.outside,
            cause: (!causes.is_empty()).then(|| causes.join("; ")),
            under_start: None,
            plan: None,
            processes: Vec::new(),
            leftovers: Vec::new(),
            freed_bytes: verdict.freed_bytes,
            unseen: false,
        }
    }
}

/// For the verdict of a reap that has ended.
impl From<Verdict> for model::Verdict {
    fn from(verdict: Verdict) -> Self {
        let (doubt, remark) = match verdict.outcome {
            Outcome::Unknown | Outcome::Pending => (Some(verdict.cause.unwrap_or_default()), None),
            // It may be a doubt, which has to outlast the survivors if a later pass stops them.
            Outcome::Survivors if !verdict.unseen => (verdict.cause, None),
            // Whoever knows better than a request that the job ran has no use for `unseen`.
            Outcome::Clean | Outcome::Survivors => {
                (None, verdict.cause.filter(|_| !verdict.unseen))
            }
        };
        Self {
            basis: verdict.basis,
            survivors: verdict.survivors,
            spared: verdict.spared,
            terminated: verdict.terminated.unwrap_or_default(),
            killed: verdict.killed.unwrap_or_default(),
            names: verdict.names,
            nestings: verdict.nestings,
            outside: verdict.outside,
            holdings: Default::default(),
            leftovers: verdict.leftovers,
            freed_bytes: verdict.freed_bytes,
            doubts: Vec::from_iter(doubt.map(|cause| Doubt::Reported(cause.into()))),
            remark,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Reason, Rights};

    #[test]
    fn a_doubt_outlasts_the_survivors_that_it_was_sent_with() {
        let sent = Verdict::from(model::Verdict {
            survivors: vec![Left::new(7, Reason::Running)],
            ..model::Verdict::unknown(Doubt::EventsLost)
        });
        let later = model::Verdict {
            terminated: vec![7],
            ..Default::default()
        };
        let merged = model::Verdict::from(sent).merge(later);
        assert_eq!(merged.outcome(), Outcome::Unknown);
    }

    #[test]
    fn survivors_without_a_pid_are_each_listed_once() {
        let mut verdict = Verdict::from(model::Verdict::default());
        let both = [Left::withheld(Rights::default()), Left::outside(2)];
        for left in both.iter().chain(&both) {
            verdict.add_survivors(vec![left.clone()]);
        }
        assert_eq!(verdict.survivors, both);
    }
}
