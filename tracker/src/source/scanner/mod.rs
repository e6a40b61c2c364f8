//! The scanner: the process table as a source of the same events that the probes give.

mod chase;
mod images;
mod lineage;
mod observer;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod withheld;

use std::io::{self, ErrorKind};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::platform::{self, Table};
use super::{Environment, Gap, Observation};
use crate::config::Markers;
use crate::index::{Event, Index, Process, Sighting};
use crate::model::Doubt;
pub use images::Images;
pub use lineage::derive;
pub use observer::{Observer, PATIENCE};
use tracker_common::{Entry, NANOS_PER_TICK, ProcessId};

const MAX_GAPS: usize = 256;

/// What one pass read, by pid. A pid that is in neither is gone, or not ours to see.
#[derive(Default)]
pub struct Readings {
    pub seen: HashMap<u32, Observation>,
    pub failed: HashMap<u32, String>,
}

impl Readings {
    /// Returns whether the process was there and running.
    fn add(&mut self, pid: u32, reading: io::Result<Observation>) -> bool {
        self.seen.remove(&pid);
        match reading {
            Ok(observation) => !self.seen.entry(pid).insert_entry(observation).get().ending,
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => true,
            Err(error) => {
                self.failed.insert(pid, error.to_string());
                true
            }
        }
    }

    /// What makes the readings incomplete.
    pub fn gaps(&self) -> impl Iterator<Item = Gap> {
        let stuck = self
            .seen
            .values()
            .filter(|seen| matches!(seen.environment, Environment::Stuck));
        let stuck = stuck.map(|seen| Gap {
            uid: Some(seen.uid),
            doubt: Doubt::StuckEnvironment(seen.id),
        });
        let failed = self.failed.values().map(|cause| Gap {
            uid: None,
            doubt: Doubt::source(cause),
        });
        let mut users = HashSet::default();
        failed
            .chain(stuck)
            .filter(move |gap| users.insert(gap.uid))
            .take(MAX_GAPS)
    }

    /// Each after its parent.
    pub fn parents_first(mut self) -> Vec<Observation> {
        let mut ids: Vec<ProcessId> = self.seen.values().map(|seen| seen.id).collect();
        ids.sort_unstable();
        let mut ordered = Vec::with_capacity(ids.len());
        for id in ids {
            let (line_begins, mut pid) = (ordered.len(), id.pid);
            while let Some(observation) = self.seen.remove(&pid) {
                pid = observation.ppid;
                ordered.push(observation);
            }
            ordered[line_begins..].reverse();
        }
        ordered
    }
}

fn list(table: &Table) -> io::Result<Vec<u32>> {
    table.pids().or_else(|_| table.pids())
}

/// A subreaper whose every descendant belongs to one job.
pub struct Subreaper {
    pub pid: u32,
    /// The job's `NAME=VALUE`.
    pub entry: Vec<u8>,
    /// What it has read of its descendants' environments.
    pub images: Images,
}

pub struct Scanner {
    pub observer: Observer,
    subreaper: Option<Subreaper>,
    images: Images,
    /// Processes read within their birth tick. Another could get the same id, so what was learnt
    /// of them is not trusted on the next reading.
    unsettled: HashSet<ProcessId>,
    /// Processes whose parent could not be read. They inherit from it on the next reading.
    awaiting_parent: HashSet<ProcessId>,
    /// The pids of which it is not known whether they are kept: they could not be read, or a parent
    /// that they would inherit from could not.
    unread: HashSet<u32>,
    pub gaps: Vec<Gap>,
}

impl Scanner {
    pub fn new(table: Arc<Table>, markers: Arc<Markers>, subreaper: Option<Subreaper>) -> Self {
        Self {
            observer: Observer::new(table, markers),
            images: (subreaper.as_ref().map(|own| own.images.clone())).unwrap_or_default(),
            subreaper,
            unsettled: HashSet::default(),
            awaiting_parent: HashSet::default(),
            unread: HashSet::default(),
            gaps: Vec::new(),
        }
    }

    /// Brings the whole index up to date.
    pub async fn scan(&mut self, index: &mut Index) {
        let (table, began) = (&self.observer.table, platform::uptime());
        let newest = table.newest_pid();
        let gap = |error: io::Error| Gap {
            uid: None,
            doubt: Doubt::source(error),
        };
        let pids = match table
            .check()
            .or_else(|_| table.check())
            .and_then(|()| list(table))
        {
            Ok(pids) => pids,
            Err(error) => return self.gaps = vec![gap(error)],
        };
        let mut readings = self.observer.read(&pids).await;
        let chased = chase::newcomers(&self.observer, &mut readings, newest).await;
        self.gaps = readings.gaps().chain(chased.err().map(gap)).collect();
        let launcher = self.subreaper.as_ref().map(|launcher| launcher.pid);
        (self.gaps).extend(launcher.and_then(|pid| withheld::orphan_of(pid, &readings)));
        self.unread.clear();
        let known: Vec<u32> = index.processes().map(|process| process.id.pid).collect();
        self.apply(index, &known, readings, began);
        self.unsettled.retain(|&id| index.get(id).is_some());
        self.awaiting_parent.retain(|&id| index.get(id).is_some());
    }

    /// Brings these processes up to date, and returns the pids that could not be read.
    pub async fn rescan(&mut self, index: &mut Index, pids: &[u32]) -> Vec<u32> {
        let began = platform::uptime();
        let mut wanted: HashSet<u32> = pids.iter().copied().collect();
        // What they inherit must not come from a parent whose id is another's by now.
        for process in pids.iter().filter_map(|&pid| index.by_pid(pid)) {
            for ancestor in index.ancestors(process.id) {
                if !self.unsettled.contains(&ancestor.id) || !wanted.insert(ancestor.id.pid) {
                    break;
                }
            }
        }
        let wanted = Vec::from_iter(wanted);
        let readings = self.observer.read(&wanted).await;
        self.gaps.extend(
            readings
                .gaps()
                .take(MAX_GAPS.saturating_sub(self.gaps.len())),
        );
        self.apply(index, &wanted, readings, began);
        let unread = pids.iter().filter(|pid| self.unread.contains(pid));
        unread.copied().collect()
    }

    fn apply(&mut self, index: &mut Index, asked: &[u32], readings: Readings, began: u64) {
        index.set_time(super::now());
        asked.iter().for_each(|pid| _ = self.unread.remove(pid));
        self.unread.extend(unread(&readings));
        for &pid in asked
            .iter()
            .filter(|pid| !readings.failed.contains_key(pid))
        {
            let Some(known) = index.by_pid(pid) else {
                continue;
            };
            match readings.seen.get(&pid) {
                Some(seen) if seen.id == known.id => {}
                // A member that is no longer ours to read is not gone.
                None if !known.marks.is_empty() && self.observer.table.hides(pid) => {
                    self.unread.insert(pid);
                }
                _ => index.apply(Event::gone(known.id)),
            }
        }
        let in_use = || {
            readings
                .seen
                .values()
                .filter_map(|seen| seen.image)
                .collect()
        };
        (readings.seen.values()).for_each(|seen| self.images.note(seen, &[], in_use));
        for mut observation in readings.parents_first() {
            let id = observation.id;
            self.images.restore(&mut observation);
            let subreaper = self.subreaper.as_ref();
            if let Some(subreaper) = subreaper.filter(|subreaper| subreaper.pid == id.pid) {
                observation.environment = Environment::Entries(vec![subreaper.entry.clone()]);
            }
            let was_unsettled = self.unsettled.remove(&id);
            let trusted = !self.awaiting_parent.remove(&id) && !was_unsettled;
            if was_unsettled && has_other_parent(index, &observation) {
                index.free_id(id);
            }
            if began < id.start + NANOS_PER_TICK {
                self.unsettled.insert(id);
            }
            let known = index.get(id).filter(|_| trusted);
            let known = known.map(|known| seen_again(known, &observation));
            // Pid 1 also takes in the orphans of processes that entered its namespace from outside.
            let inherits =
                observation.ppid != 1 || subreaper.is_some_and(|subreaper| subreaper.pid == 1);
            if known.is_none() && inherits && self.unread.contains(&observation.ppid) {
                self.unread.insert(id.pid);
                self.awaiting_parent.insert(id);
            }
            let base = known.unwrap_or_else(|| newborn(index, &observation, inherits));
            let entry = derive(
                |event| index.apply(event),
                &self.observer.markers,
                base,
                &observation,
            );
            index.apply(Event::Seen(
                Process::new(&entry, observation.comm),
                Sighting::Snapshot,
            ));
            if let Some(test) = observation.test(&self.observer.markers) {
                index.apply(Event::Labelled(id, test));
            }
        }
    }
}

fn has_other_parent(index: &Index, observation: &Observation) -> bool {
    let before = index
        .ancestors(observation.id)
        .next()
        .map(|parent| parent.id);
    before != parent_of(index, observation).map(|parent| parent.id)
}

fn parent_of<'a>(index: &'a Index, observation: &Observation) -> Option<&'a Process> {
    index
        .by_pid(observation.ppid)
        .filter(|parent| parent.id.coarse().start <= observation.id.start)
}

/// The pids whose state, and so whether they are kept, is not known.
pub fn unread(readings: &Readings) -> Vec<u32> {
    let stuck = readings
        .seen
        .values()
        .filter(|seen| matches!(seen.environment, Environment::Stuck));
    stuck
        .map(|seen| seen.id.pid)
        .chain(readings.failed.keys().copied())
        .collect()
}

/// The entry that a process would have got from its current parent.
pub fn newborn(index: &Index, observation: &Observation, inherits: bool) -> Entry {
    let id = observation.id;
    let parent = parent_of(index, observation);
    let mut entry = parent.map_or(bytemuck::Zeroable::zeroed(), Process::entry);
    entry.become_child(id.pid, id.start);
    if !inherits {
        (entry.mark_count, entry.keep) = Default::default();
    }
    entry.flags = Entry::SCANNED;
    // A fork is as kept as its parent. One with another name has only been adopted by it.
    let is_its_fork = |parent: &Process| !observation.has_execed && parent.comm == observation.comm;
    if !parent.is_some_and(|parent| is_its_fork(parent) && !parent.has(Entry::KEEP_UNKNOWN)) {
        entry.flags |= Entry::KEEP_UNKNOWN;
    }
    entry
}

/// The entry of a known process, which may have run a new program since it was last read.
fn seen_again(known: &Process, observation: &Observation) -> Entry {
    let mut entry = known.entry();
    let is_unread = match observation.environment {
        Environment::Overwritten(_) => true,
        Environment::Hidden | Environment::Withheld { .. } => known.comm != observation.comm,
        Environment::Entries(_) | Environment::Stuck => false,
    };
    if is_unread && observation.has_execed {
        entry.flags |= Entry::KEEP_UNKNOWN;
    }
    entry
}
