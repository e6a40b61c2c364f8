//! The order in which jobs with no process left are forgotten.

use std::collections::BTreeMap;

use foldhash::HashMap;

use tracker_common::MarkId;

/// How many are remembered for one user, and for all users together.
pub const MAX_ENDED_PER_USER: usize = 1024;
pub const MAX_ENDED: usize = 8192;

#[derive(Default)]
pub struct EndedJobs {
    /// By uid, then by their places in the order of ending.
    by_user: HashMap<u32, BTreeMap<u64, MarkId>>,
    count: usize,
}

impl EndedJobs {
    /// Returns the job that has had to make room: the oldest of the user who has the most.
    pub fn add(&mut self, place: u64, mark: MarkId) -> Option<MarkId> {
        let own = self.by_user.entry(mark.uid).or_default();
        own.insert(place, mark);
        self.count += 1;
        let full = if own.len() > MAX_ENDED_PER_USER {
            &*own
        } else if self.count > MAX_ENDED {
            self.by_user.values().max_by_key(|queue| queue.len())?
        } else {
            return None;
        };
        let (&place, &oldest) = full.first_key_value()?;
        self.remove(oldest.uid, place);
        Some(oldest)
    }

    pub fn remove(&mut self, uid: u32, place: u64) {
        let Some(queue) = self.by_user.get_mut(&uid) else {
            return;
        };
        self.count -= usize::from(queue.remove(&place).is_some());
        if queue.is_empty() {
            self.by_user.remove(&uid);
        }
    }
}
