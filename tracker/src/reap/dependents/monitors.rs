//! A container's monitor records the container's end and cleans up after it. So a reap stops the
//! container's own processes, and waits for the monitor.

use foldhash::{HashMap, HashSet};
use tracker_common::ProcessId;

use super::Scene;
use crate::classify::server::is_container_monitor;
use crate::model::{Doubt, Reading};
use crate::reap::plan::Plan;
use crate::reap::{Evidence, Step, Upward};

/// Moves the monitors and their cleanup from `plan.stop` to `plan.awaited`.
pub fn await_all(scene: &Scene, plan: &mut Plan, evidence: &mut Evidence) -> Step<()> {
    let candidates = Vec::from_iter(scene.candidates(plan));
    let mut monitors: HashSet<ProcessId> = HashSet::default();
    let mut unread = HashMap::default();
    // The index has no names after a rebuild.
    let nameless = candidates.iter().filter(|one| one.comm.is_empty());
    let nameless = nameless.map(|one| one.id);
    for (id, reading) in nameless.clone().zip(evidence.programs.all(nameless)?) {
        match reading {
            Reading::Known(program) if is_container_monitor(program.details.comm) => {
                monitors.insert(id);
            }
            Reading::Unreadable(cause) => {
                _ = unread.insert(id, Doubt::Unreadable(id, cause.clone()))
            }
            _ => {}
        }
    }
    let named = candidates
        .iter()
        .filter(|one| is_container_monitor(one.comm));
    monitors.extend(named.map(|one| one.id));
    if monitors.is_empty() && unread.is_empty() {
        return Ok(());
    }

    let index = scene.view.index;
    let mut upward = Upward::new(index, |id| monitors.contains(&id).then_some(id));
    let below = candidates
        .iter()
        .filter_map(|one| Some((one.id, upward.nearest(one.id)?)));
    let below: HashMap<ProcessId, ProcessId> = below.collect();
    let mut mounts = HashMap::default();
    for (&id, reading) in below
        .keys()
        .zip(evidence.namespaces.all(below.keys().copied())?)
    {
        match reading {
            Reading::Known(found) => _ = mounts.insert(id, found.mount),
            Reading::Absent => {}
            Reading::Unreadable(cause) => {
                _ = unread.insert(id, Doubt::Unreadable(id, cause.clone()))
            }
        }
    }
    // A container has mounts of its own, and what the monitor runs for itself has not.
    let mut is_cleanup = Upward::new(index, |id| match below.get(&id) {
        Some(monitor) if *monitor == id => Some(false),
        Some(monitor) => match (mounts.get(&id), mounts.get(monitor)) {
            (Some(own), Some(monitors)) if own != monitors => None,
            (None, _) => None,
            _ => Some(true),
        },
        None => None,
    });
    for member in std::mem::take(&mut plan.stop) {
        let id = member.id;
        if monitors.contains(&id)
            || (below.contains_key(&id) && is_cleanup.nearest(id) == Some(true))
        {
            plan.awaited.push(member);
        } else if let Some(doubt) = unread.remove(&id) {
            plan.undecided.push((id, doubt));
        } else {
            plan.stop.push(member);
        }
    }
    Ok(())
}
