//! What `run` says when its job has ended.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::{Args, REAP_VARIABLE};
use crate::cli::text::{count, list, processes, size, word};
use crate::cli::verdict;
use crate::config::KEEP_VARIABLE;
use crate::model::JobUsage;
use crate::protocol::{Left, Leftover, Outcome, Reason, Verdict};

/// The leftovers that get a line of their own.
const MAX_DESCRIBED: usize = 20;
const MAX_COMMAND_BYTES: usize = 200;

/// What a reap leaves, and a gate that keep cannot pass still counts. Only the caller's own
/// `--spare` excuses a process from that gate.
pub fn unexcused(result: &Verdict, args: &Args) -> Vec<u32> {
    let is_excused = |left: &Left| left.reason == Reason::Spared && !args.options.spare.is_empty();
    let left = result.spared.iter();
    left.filter(|left| args.options.include_kept && !is_excused(left))
        .map(|left| left.pid)
        .collect()
}

/// `None` if there is nothing to tell.
pub fn summary(result: &Verdict, was_cut_short: bool, args: &Args) -> Option<String> {
    let stopped = result.stopped();
    let list = |verb: &str, pids: &[u32]| {
        let what = if was_cut_short {
            count(pids.len(), "process", "processes")
        } else {
            count(pids.len(), "leftover", "leftovers")
        };
        (!pids.is_empty()).then(|| format!("{verb} {what}: {}", verdict::named(result, pids)))
    };
    let mut parts = Vec::from_iter(list("stopped", &stopped));
    parts.extend(list("had to leave", &unexcused(result, args)));
    for reason in [Reason::Running, Reason::NotPermitted, Reason::Stuck] {
        let pids: Vec<u32> = result
            .survivors
            .iter()
            .filter(|left| left.reason == reason)
            .map(|left| left.pid)
            .collect();
        parts.extend(match reason {
            Reason::Running => list(&format!("{REAP_VARIABLE}=0, so did not stop"), &pids),
            _ => list("could not stop", &pids).map(|part| format!("{part}: {}", word(reason))),
        });
    }
    parts.extend(verdict::spared(result));
    if result.outcome == Outcome::Unknown {
        parts.push(format!(
            "it is unknown whether anything is left: {}",
            result.cause.as_deref().unwrap_or_default()
        ));
    }
    if !stopped.is_empty() && !was_cut_short && !args.options.include_kept {
        parts.push(format!("to keep one, start it with {KEEP_VARIABLE}=1"));
    }
    (!parts.is_empty()).then(|| parts.join("; "))
}

/// Each process that got a signal or is a survivor. One that was not read has only its name.
pub fn leftovers(result: &mut Verdict) -> Vec<Leftover> {
    let described = std::mem::take(&mut result.leftovers).into_iter();
    let mut described = HashMap::from_iter(described.map(|one| (one.pid, one)));
    let (mut pids, mut seen) = (result.signalled(), HashSet::default());
    pids.extend(result.survivors.iter().map(|left| left.pid));
    pids.retain(|&pid| pid != verdict::WITHHELD && seen.insert(pid));
    let by_name = |pid| Leftover {
        pid,
        command: (result.names.get(&pid).map(|name| format!("[{name}]"))).unwrap_or_default(),
        ..Leftover::default()
    };
    (pids
        .into_iter()
        .map(|pid| described.remove(&pid).unwrap_or_else(|| by_name(pid))))
    .collect()
}

/// A line for each of the first few. Every test gets one before any gets a second.
pub fn descriptions(leftovers: &[Leftover]) -> Vec<String> {
    let (mut known, mut tests) = (Vec::new(), HashSet::default());
    for (position, one) in leftovers
        .iter()
        .enumerate()
        .filter(|(_, one)| one.uid.is_some())
    {
        known.push((!tests.insert(&one.test), position));
    }
    known.sort_unstable();
    known.truncate(MAX_DESCRIBED);
    known.sort_unstable_by_key(|&(_, position)| position);
    let describe = |one: &Leftover| {
        let command = &one.command[..one.command.floor_char_boundary(MAX_COMMAND_BYTES)];
        let ports = match &one.ports[..] {
            [] => None,
            [port] => Some(format!("on port {port}")),
            ports => Some(format!("on ports {}", list(ports))),
        };
        let parts = [
            Some(format!("  {} {command}", one.pid)),
            ports,
            one.directory.as_ref().map(|path| format!("in {path}")),
            one.test.as_ref().map(|test| format!("started by {test}")),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    };
    known
        .iter()
        .map(|&(_, position)| describe(&leftovers[position]))
        .collect()
}

pub fn stats(usage: JobUsage, took: Duration) -> String {
    let figures = format!(
        "{:.2} s elapsed, {:.2} s of CPU, {} of memory at the peak, {} read, {} written, {}",
        took.as_secs_f64(),
        usage.cpu_ms as f64 / 1e3,
        size(usage.peak_memory_bytes),
        size(usage.read_bytes),
        size(usage.written_bytes),
        processes(usage.processes as usize),
    );
    match usage.complete {
        true => figures,
        false => format!("{figures}; the probes did not count this job, so these are lower bounds"),
    }
}
