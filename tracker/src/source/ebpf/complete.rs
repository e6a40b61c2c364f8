//! Completes from the process table what the probes could not record: processes older than they
//! are, processes that did not fit in the map, and environments that they could not read.

use super::Probes;
use super::sys::If;
use crate::common::{Doubts, Entry};
use crate::index::{Event, Index, Process, Sighting};
use crate::source::scanner::{self, derive, newborn};
use crate::source::{Environment, Observation};

/// Each round takes in the children that the last round's processes had in the meantime.
const MAX_ROUNDS: usize = 16;

impl Probes {
    pub(super) async fn complete(&mut self, index: &mut Index) {
        let mut unread = Vec::new();
        for _ in 0..MAX_ROUNDS {
            let recorded = |pid: &u32| {
                self.maps.processes.get(pid).is_some_and(|entry| {
                    entry.flags & Entry::PARTIAL == 0
                        && index
                            .get(entry.id())
                            .is_none_or(|known| !known.has(Entry::UNSTORED))
                })
            };
            let pids: Vec<u32> = self
                .incomplete
                .iter()
                .copied()
                .filter(|pid| !recorded(pid))
                .collect();
            self.incomplete.clear();
            if pids.is_empty() {
                break;
            }
            let readings = self.observer.read(&pids).await;
            self.gaps.extend(readings.gaps());
            unread.extend(scanner::unread(&readings));
            let has_ended = |known: &&Process| {
                let seen = readings.seen.get(&known.id.pid);
                known.has(Entry::UNSTORED)
                    && seen.is_none_or(|seen| seen.ending || !seen.id.matches(known.id))
            };
            let read = pids.iter().filter(|pid| !readings.failed.contains_key(pid));
            let ended: Vec<_> = read
                .filter_map(|&pid| index.by_pid(pid))
                .filter(has_ended)
                .map(|known| known.id)
                .collect();
            // No drain before this: it could take the exit of a process that is yet to be written.
            let mut overtaken = Vec::new();
            for observation in readings.parents_first().iter().filter(|seen| !seen.ending) {
                let stored = self.maps.entry(observation.id);
                if stored.is_some_and(|stored| is_overtaken(&stored, index)) {
                    overtaken.push(observation.id);
                }
                self.write_back(index, stored, observation);
            }
            self.drain(index);
            // Their children may have been given a copy of the stale entry.
            let families = overtaken.iter().flat_map(|&id| index.subtree(id));
            let families: Vec<u32> = families.map(|member| member.id.pid).collect();
            self.examine_again(index, &families).await;
            // Only now, since their children's events must still find them.
            for id in ended {
                index.apply(Event::gone(id));
            }
        }
        self.incomplete.extend(unread);
    }

    fn write_back(&self, index: &mut Index, stored: Option<Entry>, observation: &Observation) {
        let id = observation.id;
        let current = stored.filter(|stored| !is_overtaken(stored, index));
        if let Some(entry) = current.filter(|entry| entry.flags & Entry::PARTIAL == 0) {
            return index.apply(Event::Seen(
                Process::new(&entry, observation.comm),
                Sighting::Snapshot,
            ));
        }
        let known = current.or_else(|| index.get(id).map(Process::entry));
        let base = known.unwrap_or_else(|| newborn(index, observation, observation.ppid != 1));
        let mut entry = derive(index, &self.observer.markers, base, observation);
        entry.cgroup = base.cgroup * u64::from(known.is_some());
        entry.flags &= !Entry::UNSTORED;
        if matches!(observation.environment, Environment::Stuck) {
            entry.flags |= Entry::PARTIAL;
        }
        if let Some(stored) = stored {
            entry.flags |= stored.flags & Entry::SCANNED;
            self.replace(&stored, &entry);
        } else {
            entry.flags |= Entry::SCANNED;
            let written = self.maps.processes.set(&id.pid, &entry, If::Absent).is_ok();
            if !written {
                entry.flags |= Entry::UNSTORED;
            }
            // Nothing followed this process until now, nor its children if the map is full.
            let doubts = if written {
                Doubts::SCANNED
            } else {
                Doubts::INCOMPLETE
            };
            for carried in entry.carried() {
                index.apply(Event::Marked {
                    mark: carried.mark,
                    value: None,
                    began: id.start,
                    doubts,
                });
            }
        }
        index.apply(Event::Seen(
            Process::new(&entry, observation.comm),
            Sighting::Snapshot,
        ));
    }

    /// Applies the rules once more to processes that have an entry.
    pub(super) async fn examine_again(&mut self, index: &mut Index, pids: &[u32]) {
        let readings = self.observer.read(pids).await;
        self.gaps.extend(readings.gaps());
        for observation in readings.parents_first() {
            let Some(stored) = self.maps.entry(observation.id) else {
                continue;
            };
            let mut entry = derive(index, &self.observer.markers, stored, &observation);
            (entry.cgroup, entry.flags) = (stored.cgroup, stored.flags);
            if entry.carried() != stored.carried() {
                self.replace(&stored, &entry);
            }
            index.apply(Event::Seen(
                Process::new(&entry, observation.comm),
                Sighting::Snapshot,
            ));
        }
    }

    /// Overwrites `stored`, unless its process has exited or execed since it was read.
    fn replace(&self, stored: &Entry, entry: &Entry) {
        let current = self.maps.entry(stored.id());
        if current.is_some_and(|current| current.execs == stored.execs) {
            let _ = self.maps.processes.set(&entry.pid, entry, If::Present);
        }
    }
}

/// Whether the process execed after we read it and before we wrote `stored`. The probe then had no
/// entry to change, so only the index has heard of that exec.
fn is_overtaken(stored: &Entry, index: &Index) -> bool {
    index
        .get(stored.id())
        .is_some_and(|known| known.has(Entry::UNSTORED) && known.execs > stored.execs)
}
