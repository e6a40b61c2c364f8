//! The namespaces of the processes in the index, where no event has told them.

use foldhash::HashMap;
use tracker_common::ProcessId;

use super::Tracking;
use crate::index::{Event, Process};
use crate::model::{Doubt, Nesting, Subordinates, UidMap};

#[derive(Default)]
pub struct Placing {
    /// Only a daemon has callers in other namespaces.
    pub is_on: bool,
    /// Why the last catch-up left a process unplaced.
    pub fault: Option<Doubt>,
    /// For each live sandbox that has been read: who made its user namespace, and its uids.
    makers: HashMap<ProcessId, Option<(u32, UidMap)>>,
}

impl Tracking {
    /// One that cannot be read stays unplaced, and is tried again at the next call.
    pub(super) fn place_processes(&mut self) {
        if !self.placing.is_on {
            return;
        }
        self.placing.fault = None;
        // Where a mark came in depends on the parent's place.
        let mut ids = Vec::from_iter(self.index.unplaced());
        ids.sort_unstable();
        for id in ids {
            match self.observer().table.nesting(id.pid) {
                Ok((found, nesting)) if found.matches(id) => {
                    self.index.apply(Event::Placed(id, nesting))
                }
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    self.placing.fault = Some(Doubt::UnknownNamespace);
                }
                _ => {}
            }
        }
    }

    /// Of the process that has the pid, or else of one that has just had it.
    pub fn nesting_at(&self, pid: u32) -> Option<(ProcessId, &Nesting)> {
        let index = &self.index;
        let id = (index.by_pid(pid).map(|live| live.id)).or(index.exited_with_pid(pid));
        let recent = || {
            Some(
                &index
                    .deaths()
                    .latest(|it| it.of.process.id.pid == pid)?
                    .of
                    .process,
            )
        };
        match id {
            Some(id) => Some((id, index.nesting(id)?)),
            None => recent().map(|Process { id, nesting, .. }| (*id, nesting)),
        }
    }

    /// The uids of the user's running rootless containers. The kernel lets them become any of these.
    pub fn subordinates(&mut self, uid: u32) -> Subordinates {
        let (table, index) = (self.observer().table.clone(), &self.index);
        let makers = &mut self.placing.makers;
        makers.retain(|&init, _| index.get(init).is_some());
        for init in index.sandbox_inits() {
            // Until its program runs, it may not have got its user namespace, or that its uids.
            let is_settled =
                |one: &Process| one.execs > 0 || one.has(tracker_common::Entry::SCANNED);
            if !makers.contains_key(&init)
                && let Ok(maker) = table.user_namespace_maker(init.pid)
                && maker
                    .as_ref()
                    .map_or(index.get(init).is_some_and(is_settled), |it| {
                        !it.1.0.is_empty()
                    })
            {
                makers.insert(init, maker);
            }
        }
        let own = makers.values().flatten().filter(|(maker, _)| *maker == uid);
        Subordinates::of(own.map(|(_, map)| map))
    }
}
