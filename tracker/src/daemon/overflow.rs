//! Warnings about the processes that a limit keeps out of their jobs.

use std::collections::BTreeMap;

use tracker_common::{Entry, MAX_VALUE_BYTES, unreserved};

use super::Caller;
use crate::index::Index;

/// The processes or users that one warning names.
const MAX_NAMED: usize = 8;

impl Caller {
    pub(super) fn long_values(self, index: &Index) -> Option<String> {
        let flagged = index.processes().filter(|one| one.has(Entry::LONG_VALUE));
        let mut found = Vec::from_iter(flagged.filter(|one| self.sees(one, one.uid)));
        found.sort_unstable_by_key(|one| one.id);
        let named = found.iter().take(MAX_NAMED);
        let mut named = Vec::from_iter(named.map(|one| format!("pid {}", one.id.pid)));
        if found.len() > MAX_NAMED {
            named.push(format!("and {} more", found.len() - MAX_NAMED));
        }
        (!found.is_empty()).then(|| {
            format!(
                "a marker's value of over {MAX_VALUE_BYTES} bytes makes no job, and these processes were started with one: {}",
                named.join(", ")
            )
        })
    }

    /// Given the entries of the map of processes, and its capacity.
    pub(super) fn crowding(self, index: &Index, (entries, capacity): (u32, u32)) -> Vec<String> {
        let mut unstored = BTreeMap::<u32, usize>::new();
        for process in index.processes().filter(|one| one.has(Entry::UNSTORED)) {
            if self.sees(process, process.uid) {
                *unstored.entry(process.uid).or_default() += 1;
            }
        }
        let consequence = match entries {
            _ if capacity == 0 => None,
            _ if entries >= capacity => Some("full, so the gates of new jobs answer unknown"),
            _ if entries >= unreserved(capacity) => {
                Some("nearly full, and the rest is reserved for users who have few processes")
            }
            _ => None,
        };
        let of_the_map = consequence
            .map(|it| format!("the process map is {it}: root can raise processes, under [limits]"));
        let of_users = unstored.into_iter().take(MAX_NAMED).map(|(uid, count)| {
            format!("the process map had no room for {count} of the processes of uid {uid}, so their jobs are never clean")
        });
        of_the_map.into_iter().chain(of_users).collect()
    }
}
