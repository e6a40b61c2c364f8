//! Completes from the process table what the probes could not record: processes older than they
//! are or than a marker, processes that did not fit in the map, and environments that they could
//! not read.
//!
//! A pid stays pending until it is recorded, so a call that is cancelled loses nothing.

use std::io;

use foldhash::{HashMap, HashSet};

use super::Probes;
use super::inherit::PendingMarks;
use super::write_back::{Write, write_back};
use crate::index::{Event, Index, Process, Sighting};
use crate::model::Doubt;
use crate::source::scanner::{self, Readings};
use crate::source::{Environment, Gap, Observation, platform};
use tracker_common::{Carried, Doubts, Entry, Hook, ProcessId};

/// Each round takes in the children that the last round's processes had in the meantime.
const MAX_ROUNDS: usize = 16;

/// What the probes have left for us to do.
#[derive(Default)]
pub struct Unfinished {
    /// The pids whose entry is missing or partial.
    pub pids: HashSet<u32>,
    /// Processes that have exited, and whose entries the probe may have left. Each drain empties it.
    pub dead: Vec<ProcessId>,
    /// Whether the index may hold a process with [`Entry::PAST_UNKNOWN`].
    pub has_unknown_pasts: bool,
}

impl Unfinished {
    pub fn note(&mut self, pid: u32, flags: u8) {
        if flags & (Entry::UNSTORED | Entry::PARTIAL) != 0 {
            self.pids.insert(pid);
        }
        self.has_unknown_pasts |= flags & Entry::PAST_UNKNOWN != 0;
    }
}

/// The process that a pid's entry is of, and its execs. A reading holds only while this stays.
type Version = Option<(ProcessId, u32)>;

fn version(stored: Option<Entry>) -> Version {
    stored.map(|entry| (entry.id(), entry.execs))
}

impl Probes {
    pub(super) async fn complete(&mut self, index: &mut Index) {
        let since = match self.unexamined.is_empty() {
            true => platform::uptime(),
            false => self.last_rebuild,
        };
        let mut unread = HashSet::default();
        for _ in 0..MAX_ROUNDS {
            let mut wanted = match self.wanted(index) {
                Ok(wanted) => wanted,
                Err(error) => return self.map_failed(&error),
            };
            wanted.retain(|pid, _| !unread.contains(pid));
            index.keep_whole_lines(!self.unexamined.is_empty());
            if wanted.is_empty() {
                return;
            }
            let pids: Vec<u32> = wanted.keys().copied().collect();
            let readings = self.observer.read(&pids).await;
            self.gaps.extend(readings.gaps());
            unread.extend(scanner::unread(&readings));
            unread.extend(self.take_in(index, &wanted, readings, since));
        }
        // These fork or exec faster than we can pass marks on to them.
        let is_outrun = |id: &ProcessId| !unread.contains(&id.pid);
        let marked = |id: &_, inherits: &mut Vec<_>| is_outrun(id) && !inherits.is_empty();
        for (id, inherits) in self.unexamined.extract_if(marked) {
            doubt(index, &inherits, id, Doubts::INCOMPLETE);
        }
        // And these could be of any job of their users.
        let unknown = self.unexamined.keys().filter(|id| is_outrun(id));
        let users: HashSet<_> = unknown.map(|&id| Some(index.get(id)?.uid)).collect();
        self.gaps.extend(users.into_iter().map(|uid| Gap {
            uid,
            doubt: Doubt::PidHopper,
        }));
    }

    /// The pids to read.
    fn wanted(&mut self, index: &Index) -> io::Result<HashMap<u32, Version>> {
        let mut wanted = HashMap::default();
        for &pid in &self.unfinished.pids {
            let stored = self.maps.processes.get(&pid)?;
            let is_recorded = stored.is_some_and(|entry| {
                let known = index.get(entry.id());
                entry.flags & Entry::PARTIAL == 0
                    && known.is_none_or(|known| !known.has(Entry::UNSTORED))
            });
            if !is_recorded {
                wanted.insert(pid, version(stored));
            }
        }
        self.unfinished.pids.retain(|pid| wanted.contains_key(pid));
        for id in self.unexamined.keys() {
            wanted.insert(id.pid, version(self.maps.processes.get(&id.pid)?));
        }
        Ok(wanted)
    }

    /// Returns the pids for which the map failed.
    fn take_in(
        &mut self,
        index: &mut Index,
        wanted: &HashMap<u32, Version>,
        readings: Readings,
        since: u64,
    ) -> Vec<u32> {
        let was_read = |pid: &u32| wanted.contains_key(pid) && !readings.failed.contains_key(pid);
        let has_ended = |id: ProcessId| {
            let seen = readings.seen.get(&id.pid);
            // The process table cannot tell two processes apart that had the pid in one tick.
            let is_replaced = index.by_pid(id.pid).is_some_and(|known| known.id > id);
            was_read(&id.pid)
                && (is_replaced || seen.is_none_or(|seen| seen.ending || !seen.id.matches(id)))
        };
        let unstored_and_ended: Vec<ProcessId> = (wanted.keys())
            .filter_map(|&pid| index.by_pid(pid))
            .filter(|known| known.has(Entry::UNSTORED) && has_ended(known.id))
            .map(|known| known.id)
            .collect();
        let mut left_unexamined: Vec<_> =
            self.unexamined.extract_if(|&id, _| has_ended(id)).collect();
        self.unfinished.pids.retain(|pid| !was_read(pid));

        // No drain before this: it could take the exit of a process that is yet to be written.
        let (mut pending_marks, mut failed) = (Vec::new(), Vec::new());
        for observation in readings.parents_first().iter().filter(|seen| !seen.ending) {
            let pid = observation.id.pid;
            let known = index.get(observation.id);
            let (id, was_stored) = known.map_or((observation.id, false), |known| {
                (known.id, !known.has(Entry::UNSTORED))
            });
            let known_id = known.map(|known| known.id);
            let is_stuck = matches!(observation.environment, Environment::Stuck);
            if is_stuck {
                self.unfinished.pids.insert(pid);
            }
            let outcome = self.maps.processes.get(&pid).and_then(|of_pid| {
                let stored = of_pid.filter(|entry| entry.id().matches(observation.id));
                let is_another = known_id
                    .zip(stored)
                    .is_some_and(|(id, entry)| entry.id() != id);
                match stored {
                    None if was_stored => left_unexamined.extend(self.unexamined.remove_entry(&id)),
                    // The reading may be of the program before, or of the process before.
                    Some(_) if is_another || wanted.get(&pid) != Some(&version(stored)) => {
                        self.unfinished.pids.insert(pid);
                    }
                    Some(_) if is_stuck && self.unexamined.contains_key(&id) => {}
                    _ => return self.store(index, id, stored, observation),
                }
                Ok(None)
            });
            match outcome {
                Ok(None) => {}
                Ok(Some(marks)) => {
                    marks.propagate(index, since, &mut self.unexamined);
                    pending_marks.push(marks);
                }
                Err(error) => {
                    self.unfinished.pids.insert(pid);
                    failed.push(pid);
                    self.map_failed(&error);
                }
            }
        }
        let has_heirs = !(pending_marks.is_empty() && left_unexamined.is_empty());
        index.keep_whole_lines(has_heirs || !self.unexamined.is_empty());
        self.drain(index);
        // A child that was born meanwhile has a copy of its parent's old entry.
        for marks in pending_marks {
            marks.propagate(index, since, &mut self.unexamined);
        }
        for (id, inherits) in left_unexamined {
            for child in index.heirs(id, since) {
                let pending = self.unexamined.entry(child.id).or_default();
                pending.extend(&inherits);
            }
        }
        // Only now, since their children's events must still find them.
        for id in unstored_and_ended {
            self.forget(index, id);
        }
        failed
    }

    /// Writes what a reading shows to the map and the index. Returns what the children still lack.
    fn store(
        &mut self,
        index: &mut Index,
        id: ProcessId,
        stored: Option<Entry>,
        observation: &Observation,
    ) -> io::Result<Option<PendingMarks>> {
        let inherits = self.unexamined.get(&id).map(Vec::as_slice);
        let outcome = write_back(index, &self.observer.markers, stored, inherits, observation);
        let mut entry = outcome.entry;
        (outcome.announcements.into_iter()).for_each(|event| index.apply(event));
        let is_written = match (outcome.write, stored) {
            (Write::Amend, Some(stored)) => self.programs.editor.amend_entry(&stored, &entry)?,
            (Write::Insert, _) => {
                self.insert(index, &mut entry);
                true
            }
            _ => true,
        };
        // Else it has execed or exited since, and the next round sees to it.
        if is_written {
            self.unexamined.remove(&id);
        } else {
            self.unfinished.pids.insert(id.pid);
        }
        let process = Process::new(&entry, observation.comm);
        index.apply(Event::Seen(process, Sighting::Snapshot));
        Ok(outcome.for_children)
    }

    fn insert(&mut self, index: &mut Index, entry: &mut Entry) {
        self.suspects.found_stray = true;
        let repair = self.repair.as_ref();
        let after_lost_fork = repair.is_some_and(|repair| repair.follows_lost(Hook::Fork));
        if after_lost_fork && self.suspects.may_hide_a_keep(entry) {
            entry.flags |= Entry::PAST_UNKNOWN;
            self.unfinished.has_unknown_pasts = true;
        }
        // Nothing followed this process until now, nor its children if the map is full.
        let processes = &self.maps.processes;
        let has_room = (self.programs.fairness).take_room(entry.uid, processes.capacity);
        let added = has_room.and_then(|it| Ok(it && processes.add(&entry.pid, entry)?));
        let doubts = match added {
            Ok(true) => Doubts::SCANNED,
            Ok(false) | Err(_) => {
                entry.flags |= Entry::UNSTORED;
                Doubts::INCOMPLETE
            }
        };
        doubt(index, entry.carried(), entry.id(), doubts);
    }
}

pub(super) fn doubt(index: &mut Index, marks: &[Carried], of: ProcessId, doubts: Doubts) {
    doubted(marks, of, doubts).for_each(|event| index.apply(event));
}

pub(super) fn doubted(
    marks: &[Carried],
    of: ProcessId,
    doubts: Doubts,
) -> impl Iterator<Item = Event> {
    marks.iter().map(move |carried| Event::Marked {
        mark: carried.mark,
        value: None,
        began: of.start,
        doubts,
    })
}
