//! Reads the members of a reap just before their first signal, for its answer and the history.

use std::cmp::Reverse;

use foldhash::HashMap;
use tracker_common::ProcessId;

use crate::index::Process;
use crate::model::{Holding, Launch, Leftover};
use crate::reap::Portrait;
use crate::source::facts::{FRESH, Facts};
use crate::source::{Extent, SharedTracking};

/// Only so many have their share of memory read, since the signals wait for that.
const MEASURED: usize = 16;
const MAX_COMMAND_BYTES: usize = 1024;

/// Of those that are still there. The first `described` get a [`Leftover`].
pub async fn read(
    (shared, facts): (&SharedTracking, &Facts),
    ids: &[ProcessId],
    described: usize,
) -> HashMap<ProcessId, Portrait> {
    let tracking = shared.lock().await;
    let processes = Vec::from_iter(ids.iter().filter_map(|&id| tracking.index.get(id).cloned()));
    drop(tracking);
    let holdings = holdings(facts, &processes).await;
    let first = &processes[..described.min(processes.len())];
    let mut leftovers = leftovers((shared, facts), first).await.into_iter();
    let portray = |(process, holding): (&Process, Option<Holding>)| {
        let leftover = leftovers.next().flatten();
        Some((
            process.id,
            Portrait {
                holding: holding?,
                leftover,
            },
        ))
    };
    processes.iter().zip(holdings).filter_map(portray).collect()
}

/// The rest are taken to share as much as the smallest of those that were measured.
async fn holdings(facts: &Facts, processes: &[Process]) -> Vec<Option<Holding>> {
    let pids = Vec::from_iter(processes.iter().map(|process| process.id.pid));
    let mut holdings = facts.usage.resident(&pids).await;
    let mut order = Vec::from_iter(0..holdings.len());
    order.sort_by_key(|&at| Reverse(holdings[at].map(|holding| holding.memory_bytes)));
    let largest = order.iter().take(MEASURED).map(|&at| &processes[at]);
    let mut measured = facts
        .usage
        .read(Extent::default(), largest)
        .await
        .into_iter();
    let mut own_part = 1.0;
    for at in order {
        match (&mut holdings[at], measured.next().flatten()) {
            (Some(holding), Some(usage)) => {
                holding.memory_bytes = usage.memory_bytes;
                own_part = (usage.memory_bytes as f64 / usage.rss_bytes as f64).min(1.0);
            }
            (Some(holding), None) => {
                holding.memory_bytes = (holding.memory_bytes as f64 * own_part) as u64
            }
            (None, _) => {}
        }
    }
    holdings
}

async fn leftovers(
    (shared, facts): (&SharedTracking, &Facts),
    processes: &[Process],
) -> Vec<Option<Leftover>> {
    let tracking = shared.lock().await;
    let (index, observer) = (&tracking.index, tracking.observer().clone());
    let known = |one: &Process| (index.launch(one.id).cloned(), index.test(one).cloned());
    let known = Vec::from_iter(processes.iter().map(known));
    drop(tracking);
    // The daemon may be younger than their execs.
    let unlabelled = processes
        .iter()
        .zip(&known)
        .filter(|(_, (_, test))| test.is_none());
    let unlabelled = Vec::from_iter(unlabelled.map(|(process, _)| process.id.pid));
    let seen = observer.read(&unlabelled).await.seen;
    let details = facts.of(processes, FRESH).await;
    let ports = facts.usage.ports(processes).await;
    let all = processes.iter().zip(known).zip(details).zip(ports);
    all.map(|(((process, (launch, test)), fact), ports)| {
        let (id, fact) = (process.id, fact?);
        let (details, mut command) = (&fact.details, fact.redacted_label().to_string());
        command.truncate(command.floor_char_boundary(MAX_COMMAND_BYTES));
        let launch = launch.filter(|launch| launch.uid == details.uid);
        let directory = Launch::start_directory(launch.as_deref(), id, details);
        let shown_now = || {
            let seen = seen.get(&id.pid).filter(|seen| seen.id.matches(id))?;
            Some(seen.test(&observer.markers)?.text())
        };
        Some(Leftover {
            pid: id.pid,
            uid: Some(details.uid),
            command: match details.command.is_empty() {
                true => details.comm.bracketed(),
                false => command,
            },
            directory: directory.map(|path| String::from_utf8_lossy(path).into()),
            ports,
            test: (test.filter(|_| process.uid == details.uid))
                .map(|test| test.text())
                .or_else(shown_now),
        })
    })
    .collect()
}
