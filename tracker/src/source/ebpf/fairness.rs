//! The daemon's side of the limits that keep one user from crowding out the others.

use std::io;

use anyhow::Result;
use aya::maps::MapData;
use bytemuck::Zeroable;

use super::Probes;
use super::sys::Map;
use crate::index::{Event, Index, Process, UNKNOWN_CGROUP};
use tracker_common::{Entry, Taken, held_back};

/// These maps belong to the programs, and are not pinned.
pub struct Fairness {
    taken: Map<u32, Taken>,
    held_back: Map<u32, u64>,
    /// A copy of `taken` with the entries that we have added, until the next recount.
    with_ours: Option<Box<Taken>>,
    is_recount_due: bool,
    /// The moves without an event that the index has caught up with.
    known_moves: u64,
}

impl Fairness {
    pub fn new(mut open: impl FnMut(&str) -> Result<MapData>) -> Result<Self> {
        Ok(Self {
            taken: Map::new(open("TAKEN")?)?,
            held_back: Map::new(open("HELD_BACK")?)?,
            with_ours: None,
            is_recount_due: false,
            known_moves: 0,
        })
    }

    /// Counts an entry that we are about to add, if its user has room for it.
    pub fn take_room(&mut self, uid: u32, capacity: u32) -> io::Result<bool> {
        let taken = match &mut self.with_ours {
            Some(taken) => taken,
            unread => unread.insert(self.taken.only()?.into()),
        };
        let has_room = taken.has_room_for(uid, capacity);
        if has_room {
            taken.count(uid);
            self.is_recount_due = true;
        } else if self.count_of(held_back::ENTRIES)? == 0 {
            // It tells the probes that a process with no entry may stay without one.
            self.held_back.set(held_back::ENTRIES, &1)?;
        }
        Ok(has_room)
    }

    /// Call it right after a drain. A count that cannot be written stays due.
    pub fn recount(&mut self, index: &Index) {
        let mut taken = Taken::zeroed();
        stored(index).for_each(|process| taken.count(process.uid));
        (self.with_ours, self.is_recount_due) = (None, self.taken.set(0, &taken).is_err());
    }

    pub fn recount_if_due(&mut self, index: &Index) {
        self.with_ours = None;
        if self.is_recount_due {
            self.recount(index);
        }
    }

    fn count_of(&self, kind: u32) -> io::Result<u64> {
        Ok(self.held_back.get(&kind)?.unwrap_or_default())
    }

    pub fn refused_entries(&self) -> u64 {
        self.count_of(held_back::ENTRIES).unwrap_or_default()
    }
}

/// A current index holds each entry of the map of processes, which is too large to walk often.
pub fn stored(index: &Index) -> impl Iterator<Item = &Process> {
    index.processes().filter(|one| !one.has(Entry::UNSTORED))
}

impl Probes {
    /// Reads the cgroups from the map, if any move has had no event since the last time.
    pub fn catch_up_with_moves(&mut self, index: &mut Index) -> io::Result<()> {
        let moves = self.programs.fairness.count_of(held_back::MOVES)?;
        if moves == self.programs.fairness.known_moves {
            return Ok(());
        }
        // Or the event of an earlier move would undo what the map says.
        self.drain(index);
        let unstored = index.processes().filter(|one| one.has(Entry::UNSTORED));
        let mut moved = Vec::from_iter(unstored.map(|one| (one.id, UNKNOWN_CGROUP)));
        self.maps.processes.for_each(|_, entry| {
            let known = index.get(entry.id());
            if entry.cgroup != UNKNOWN_CGROUP && known.is_some_and(|it| it.cgroup != entry.cgroup) {
                moved.push((entry.id(), entry.cgroup));
            }
        })?;
        for (id, cgroup) in moved {
            index.apply(Event::Moved { id, cgroup });
        }
        self.programs.fairness.known_moves = moves;
        Ok(())
    }
}
