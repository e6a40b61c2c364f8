//! What a reap or check found, and the one rule by which two findings become one.

use std::collections::BTreeMap;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::{Doubt, Excuse, Nesting, Rights};

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Clean,
    Pending,
    Unknown,
    Survivors,
}

/// How far an answer can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    Lineage,
    #[default]
    Scan,
}

/// Why a member is still there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    Running,
    #[serde(rename = "not permitted")]
    NotPermitted,
    Stuck,
    Kept,
    Spared,
    Protected,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Left {
    /// 0, and null in JSON, for a process that the caller may not see.
    #[serde(serialize_with = "unless_zero", deserialize_with = "or_zero")]
    pub pid: u32,
    pub reason: Reason,
    /// For a member that does not count against `clean`, the sentence of its excuse.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
}

fn unless_zero<S: serde::Serializer>(pid: &u32, serializer: S) -> Result<S::Ok, S::Error> {
    std::num::NonZero::new(*pid).serialize(serializer)
}

fn or_zero<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

impl Left {
    /// It holds what was selected, and the caller may not see it.
    pub fn withheld(from: Rights) -> Self {
        let why = match from.sandbox {
            Some(_) => "a process of another user, or outside this pid namespace",
            None => "another user's process",
        };
        Self {
            why: Some(why.into()),
            ..Self::new(0, Reason::NotPermitted)
        }
    }

    /// It stands for the members that are outside the caller's pid namespace.
    pub fn outside(count: usize) -> Self {
        let noun = if count == 1 { "process" } else { "processes" };
        Self {
            why: Some(format!("{count} {noun} outside this pid namespace")),
            ..Self::new(0, Reason::NotPermitted)
        }
    }

    pub fn new(pid: u32, reason: Reason) -> Self {
        let why = None;
        Self { pid, reason, why }
    }

    pub fn excused(pid: u32, excuse: &Excuse) -> Self {
        let (reason, why) = (excuse.reason(), Some(excuse.to_string()));
        Self { pid, reason, why }
    }
}

/// A process as it was just before a reap's first signal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leftover {
    pub pid: u32,
    pub uid: Option<u32>,
    /// Always redacted.
    pub command: String,
    /// Where it was started.
    pub directory: Option<String>,
    pub ports: Vec<u16>,
    /// The test that started it.
    pub test: Option<String>,
}

/// Whose a process is, and about how much memory its end frees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    pub uid: u32,
    pub memory_bytes: u64,
}

/// The outcome is no member of it, so it cannot disagree with the lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub basis: Basis,
    pub survivors: Vec<Left>,
    /// The members that do not count against `clean`.
    pub spared: Vec<Left>,
    /// The pids that got TERM, and those that got KILL.
    pub terminated: Vec<u32>,
    pub killed: Vec<u32>,
    pub names: BTreeMap<u32, String>,
    /// Of those pids, the ones in a pid namespace. Nothing else tells that once they are gone.
    pub nestings: BTreeMap<u32, Nesting>,
    /// Of those pids, as far as they are known.
    pub holdings: BTreeMap<u32, Holding>,
    /// The first few of those that were signalled, or are survivors.
    pub leftovers: Vec<Leftover>,
    /// About what those held that were stopped.
    pub freed_bytes: u64,
    /// The members outside the caller's pid namespace. One survivor stands for them all.
    pub outside: usize,
    pub doubts: Vec<Doubt>,
    /// What the reader should know besides. It does not change the outcome.
    pub remark: Option<String>,
}

impl Verdict {
    pub fn unknown(doubt: Doubt) -> Self {
        Self {
            doubts: vec![doubt],
            ..Self::default()
        }
    }

    pub fn add_remark(&mut self, remark: impl std::fmt::Display) {
        self.remark = Some(match &self.remark {
            Some(earlier) => format!("{earlier}; {remark}"),
            None => remark.to_string(),
        });
    }

    pub fn outcome(&self) -> Outcome {
        if !self.survivors.is_empty() {
            Outcome::Survivors
        } else if !self.doubts.is_empty() {
            Outcome::Unknown
        } else {
            Outcome::Clean
        }
    }

    /// The survivors, then the spared.
    pub fn left(&self) -> impl Iterator<Item = &Left> {
        self.survivors.iter().chain(&self.spared)
    }

    /// A pid that got both signals comes twice.
    pub fn signalled(&self) -> impl Iterator<Item = u32> {
        self.terminated.iter().chain(&self.killed).copied()
    }

    /// The pids that were stopped, or that a dry run or a gate would stop.
    pub fn stopped_or_to_stop(&self) -> HashSet<u32> {
        let mut pids = HashSet::from_iter(self.signalled());
        for left in self.left() {
            match left.reason {
                Reason::Running => pids.insert(left.pid),
                _ => pids.remove(&left.pid),
            };
        }
        pids
    }

    /// One verdict for this pass over a job and a later one. The later has the last word on each
    /// process that it names. All else adds up, so a second pass never hides what the first found.
    pub fn merge(mut self, later: Self) -> Self {
        let left = later.left().map(|left| left.pid);
        let named: HashSet<u32> = later.signalled().chain(left).collect();
        let has_found_more = !(later.terminated.is_empty()
            && later.killed.is_empty()
            && later.outcome() == Outcome::Clean);
        if has_found_more || later.basis == Basis::Lineage {
            self.basis = later.basis;
        }
        for (ours, theirs) in [
            (&mut self.survivors, later.survivors),
            (&mut self.spared, later.spared),
        ] {
            ours.retain(|left| !named.contains(&left.pid));
            ours.extend(theirs);
        }
        self.terminated.extend(later.terminated);
        self.killed.extend(later.killed);
        self.names.extend(later.names);
        self.nestings.extend(later.nestings);
        self.holdings.extend(later.holdings);
        let is_new = |one: &Leftover| self.leftovers.iter().all(|known| known.pid != one.pid);
        let new = Vec::from_iter(later.leftovers.into_iter().filter(is_new));
        self.leftovers.extend(new);
        self.freed_bytes += later.freed_bytes;
        self.outside = self.outside.max(later.outside);
        self.doubts.extend(later.doubts);
        self.remark = self.remark.or(later.remark);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `L` is basis lineage and `?` a doubt. Before a pid, `t` is terminated, `s` stuck and `k` kept.
    fn verdict(words: &str) -> Verdict {
        let mut verdict = Verdict::default();
        for word in words.split_whitespace() {
            let pid = word[1..].parse().unwrap_or(0);
            let left = |reason| Left::new(pid, reason);
            match &word[..1] {
                "L" => verdict.basis = Basis::Lineage,
                "?" => verdict.doubts.push(Doubt::EventsLost),
                "t" => verdict.terminated.push(pid),
                "s" => verdict.survivors.push(left(Reason::Stuck)),
                _ => verdict.spared.push(left(Reason::Kept)),
            }
        }
        verdict
    }

    #[test]
    fn a_later_pass_hides_nothing() {
        for (first, later, merged, outcome) in [
            ("L t1", "", "L t1", Outcome::Clean),
            ("L t1 k2", "k3", "L t1 k2 k3", Outcome::Clean),
            ("L t1", "t2", "t1 t2", Outcome::Clean),
            ("t1", "L", "L t1", Outcome::Clean),
            ("L k1 k2", "t1", "t1 k2", Outcome::Clean),
            ("L", "?", "?", Outcome::Unknown),
            ("?", "L", "L ?", Outcome::Unknown),
            ("L s1", "", "L s1", Outcome::Survivors),
            ("k1 ?", "t1 s1", "t1 s1 ?", Outcome::Survivors),
        ] {
            let actual = verdict(first).merge(verdict(later));
            assert_eq!(actual, verdict(merged), "{first} then {later}");
            assert_eq!(actual.outcome(), outcome, "{first} then {later}");
        }
    }
}
