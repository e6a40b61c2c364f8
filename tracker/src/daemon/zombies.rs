//! The parents that do not collect their exited children. No signal to a zombie helps.

use std::collections::BTreeMap;
use std::time::Duration;

use super::describe::Excerpt;
use super::{Caller, Service};
use crate::index::Process;
use crate::protocol::{Place, ZombieParent};

/// Every process is a zombie for a moment.
const MOMENT: Duration = Duration::from_millis(20);
/// Fewer are no news, unless the parent is the one that has to collect every orphan.
const LEAST_OF_ANY_PARENT: usize = 10;
/// The zombies that are counted.
const MAX_ZOMBIES: usize = 1 << 16;

impl Service {
    pub(super) async fn zombie_parents(
        &self,
        caller: Caller,
        is_selected: impl Fn(&Process) -> bool,
    ) -> Vec<ZombieParent> {
        let mut pids = self.facts.pids().await;
        let tracking = self.tracking.lock().await;
        pids.retain(|&pid| tracking.index.by_pid(pid).is_none());
        drop(tracking);
        pids.truncate(MAX_ZOMBIES);
        let zombies = self.facts.zombies_among(&pids).await;
        if zombies.is_empty() {
            return Vec::new();
        }
        tokio::time::sleep(MOMENT).await;
        let pids = Vec::from_iter(zombies.iter().map(|&(pid, _)| pid));
        let mut counts = BTreeMap::<u32, usize>::new();
        for (_, parent) in self.facts.zombies_among(&pids).await {
            *counts.entry(parent).or_default() += 1;
        }
        let tracking = self.tracking.lock().await;
        let parents = counts.keys().filter_map(|&pid| tracking.index.by_pid(pid));
        let excerpt = Excerpt::of(&tracking, caller, parents.filter(|one| is_selected(one)));
        drop(tracking);
        let sight = self.sight(caller, false);
        let parents = self.describe(&sight, excerpt).await.into_iter();
        let shown = parents.filter_map(|one| {
            let (fact, count) = (one.fact?, *counts.get(&one.info.pid)?);
            (fact.details.is_init || count >= LEAST_OF_ANY_PARENT).then(|| ZombieParent {
                pid: one.info.pid,
                command: sight.label(&one.process, Some(&fact)),
                count,
                place: Place::of(one.info.cgroup.as_deref()),
            })
        });
        shown.collect()
    }
}
