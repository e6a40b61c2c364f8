//! What the daemon has been asked to do since it started.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;

use super::page::{Labels, Page, label};
use crate::config::Config;
use crate::daemon::locked;
use crate::engine::Report;
use crate::model::Outcome;

const DURATION_BUCKETS: [f64; 7] = [0.0001, 0.001, 0.01, 0.1, 1.0, 5.0, 15.0];
const OUTCOMES: [(Outcome, &str); 3] = [
    (Outcome::Clean, "clean"),
    (Outcome::Survivors, "survivors"),
    (Outcome::Unknown, "unknown"),
];

#[derive(Default)]
pub struct Activity(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    requests: BTreeMap<String, Histogram>,
    /// By the configured marker. The empty name is for all other reaps.
    reaps: BTreeMap<String, Reaps>,
}

#[derive(Clone, Default)]
struct Reaps {
    by_outcome: BTreeMap<Outcome, u64>,
    terminated: usize,
    killed: usize,
    freed_bytes: u64,
    reports: u64,
    reported_processes: usize,
}

impl Activity {
    /// `method` becomes a label, so it must be one of ours.
    pub fn answered(&self, method: &str, took: Duration) {
        let requests = &mut locked(&self.0).requests;
        let histogram = match requests.get(method) {
            Some(histogram) => histogram,
            None => requests
                .entry(method.into())
                .or_insert(Histogram::new(DURATION_BUCKETS)),
        };
        histogram.observe(took.as_secs_f64());
    }

    pub fn reaped(
        &self,
        Report {
            verdict,
            marker,
            report_only,
            ..
        }: &Report,
    ) {
        let mut counts = locked(&self.0);
        let reaps = counts
            .reaps
            .entry(marker.clone().unwrap_or_default())
            .or_default();
        if *report_only {
            let processes = verdict.stopped_or_to_stop().len();
            reaps.reports += u64::from(processes > 0);
            reaps.reported_processes += processes;
            return;
        }
        *reaps.by_outcome.entry(verdict.outcome()).or_default() += 1;
        reaps.terminated += verdict.terminated.len();
        reaps.killed += verdict.killed.len();
        reaps.freed_bytes += verdict.freed_bytes;
    }

    /// Every marker has every series, so that none comes or goes.
    pub(super) fn describe(&self, config: &Config, page: &mut Page) {
        let counts = locked(&self.0);
        let markers = config
            .markers
            .iter()
            .map(|marker| &*marker.name)
            .chain([""]);
        let rows = Vec::from_iter(markers.map(|name| {
            (
                label("marker", name),
                counts.reaps.get(name).cloned().unwrap_or_default(),
            )
        }));
        let with = |labels: &Labels, name, word| [labels.clone(), label(name, word)].concat();
        let by_outcome = rows.iter().flat_map(|(labels, reaps)| {
            OUTCOMES.map(|(outcome, word)| {
                let count = reaps.by_outcome.get(&outcome).copied().unwrap_or(0);
                (with(labels, "outcome", word), count as f64)
            })
        });
        page.counter("tracker_reaps", "Reaps that have ended", by_outcome);
        let signals = rows.iter().flat_map(|(labels, reaps)| {
            [("TERM", reaps.terminated), ("KILL", reaps.killed)]
                .map(|(signal, count)| (with(labels, "signal", signal), count as f64))
        });
        page.counter(
            "tracker_reap_signals",
            "Processes that those reaps signalled",
            signals,
        );
        let mut counter = |name, help, value: fn(&Reaps) -> f64| {
            page.counter(
                name,
                help,
                rows.iter()
                    .map(|(labels, reaps)| (labels.clone(), value(reaps))),
            );
        };
        counter(
            "tracker_reap_freed_bytes",
            "Memory that those reaps freed",
            |reaps| reaps.freed_bytes as f64,
        );
        counter(
            "tracker_reap_reports",
            "Reaps that a policy in report mode would have made",
            |reaps| reaps.reports as f64,
        );
        counter(
            "tracker_reap_reported_processes",
            "Processes that those would have stopped",
            |reaps| reaps.reported_processes as f64,
        );
        let requests = counts.requests.iter();
        page.histogram(
            "tracker_request_duration_seconds",
            "Time from a parsed request to its answer",
            requests.map(|(method, histogram)| (label("method", method), histogram.clone())),
        );
    }
}
