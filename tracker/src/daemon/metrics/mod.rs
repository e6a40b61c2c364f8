//! `daemon.metrics`, and the same text over HTTP. `docs/metrics.md` is the reference.
//!
//! Label values come from the code and the configuration, never from a process or a request.

pub mod activity;
mod assistants;
pub mod http;
mod jobs;
mod leaks;
mod page;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::sync::Mutex;

use super::{Caller, Service};
use crate::protocol::{MetricsParams, MetricsText, RpcError};
use crate::source::{Extent, Tracking, platform};
use page::{Page, label, only};

/// The processes that are read together, which bounds the memory that a scrape takes.
const BATCH: usize = 256;

#[derive(Default)]
pub struct Metrics {
    pub activity: Arc<activity::Activity>,
    jobs: Mutex<jobs::Jobs>,
    leaks: Mutex<leaks::Leaks>,
}

/// A reading that took long, as those of large processes do, serves this many times as long.
const REUSE_PER_READING: u32 = 100;
const LONG_READING: Duration = Duration::from_millis(250);

/// How long the scrapes after one that spent this long on memory sizes may do without.
fn rest_after(reading: Duration) -> Duration {
    match reading < LONG_READING {
        true => Duration::ZERO,
        false => (reading * REUSE_PER_READING).min(Duration::from_secs(300)),
    }
}

fn seconds(nanos: u64) -> f64 {
    (nanos / 1_000_000) as f64 / 1e3
}

impl Service {
    /// A user gets their own jobs and assistants, and the host's totals that `daemon.status` has.
    pub async fn metrics(&self, caller: Caller, _: MetricsParams) -> Result<MetricsText, RpcError> {
        let (metrics, mut page) = (&self.metrics, Page::default());
        let tracking = self.tracking.current_with_assistants(None).await;
        self.describe_source(&tracking, caller, &mut page);
        describe_processes(&tracking, caller, &mut page);
        assistants::describe(&tracking, &self.config(), caller, &mut page);
        // A command that works alone has no past to count.
        let is_daemon = self.store.is_some();
        let may_see_activity = caller.is_root() || caller.uid() == Caller::this_process().uid();
        if is_daemon && may_see_activity && caller.rights.sandbox.is_none() {
            describe_events(&tracking, &mut page);
            metrics.activity.describe(&self.config(), &mut page);
        }
        let own = tracking.index.by_pid(std::process::id()).cloned();
        drop(tracking);

        metrics
            .jobs
            .lock()
            .await
            .describe(self, caller, &mut page)
            .await;
        (metrics.leaks.lock().await.describe(self, caller, &mut page)).await;
        if is_daemon
            && let [Some(usage)] = &self.facts.usage.read(Extent::default(), own.iter()).await[..]
        {
            let now = SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default();
            let started = now.as_secs_f64() - seconds(platform::uptime() - self.started);
            page.counter(
                "process_cpu_seconds",
                "CPU time of the daemon",
                only(usage.cpu_ms as f64 / 1e3),
            );
            page.gauge(
                "process_resident_memory_bytes",
                "Resident memory of the daemon",
                only(usage.rss_bytes as f64),
            );
            page.gauge(
                "process_start_time_seconds",
                "When the daemon started",
                only(started.round()),
            );
        }
        let text = page.text().map_err(RpcError::internal)?;
        Ok(MetricsText { text })
    }

    fn describe_source(&self, tracking: &Tracking, caller: Caller, page: &mut Page) {
        let version = label("version", env!("CARGO_PKG_VERSION"));
        page.gauge("tracker_build_info", "The version", [(version, 1.0)]);
        let source = tracking.source_name().word();
        page.gauge(
            "tracker_source_info",
            "Where facts come from",
            [(label("source", source), 1.0)],
        );
        let causes = [
            ("fallback", self.fallback.is_some()),
            ("incomplete", tracking.gap(caller.scope()).is_some()),
            (
                "store",
                self.store
                    .as_ref()
                    .is_some_and(|store| store.fault().is_some()),
            ),
        ];
        page.gauge(
            "tracker_degraded",
            "1 while this is amiss",
            causes.map(|(cause, amiss)| (label("cause", cause), f64::from(amiss))),
        );

        let warnings = self.policy_warnings(tracking, caller);
        page.gauge(
            "tracker_policy_warning",
            "1 while clean-up does less than the configuration says",
            warnings.map(|(cause, all)| (label("cause", cause), f64::from(!all.is_empty()))),
        );

        let health = tracking.health();
        let counters = health.counters;
        for (name, help, count) in [
            (
                "tracker_lost_events",
                "Events that did not fit on the ring",
                counters.lost_events,
            ),
            (
                "tracker_skipped_runs",
                "Runs of a probe that the kernel skipped",
                health.skipped_runs,
            ),
            (
                "tracker_lost_runs",
                "Skipped runs that no standby did",
                health.lost_runs,
            ),
            (
                "tracker_past_limit",
                "Execs with more than the probes can examine or store",
                counters.past_limit,
            ),
            (
                "tracker_rebuilds",
                "Rebuilds of the index from the maps",
                health.rebuilds,
            ),
        ] {
            page.counter(name, help, only(count as f64));
        }
        let failures = [
            ("processes", counters.unstored_processes),
            ("marks", counters.unstored_marks),
        ];
        page.counter(
            "tracker_map_failures",
            "Entries that a map did not take",
            failures.map(|(map, count)| (label("map", map), count as f64)),
        );
        let fills = tracking.map_fills();
        page.gauge(
            "tracker_map_entries",
            "Entries in a map",
            fills
                .iter()
                .map(|fill| (label("map", fill.map), fill.entries as f64)),
        );
        page.gauge(
            "tracker_map_capacity",
            "Entries that a map has room for",
            fills
                .iter()
                .map(|fill| (label("map", fill.map), fill.capacity.into())),
        );
    }
}

fn describe_processes(tracking: &Tracking, caller: Caller, page: &mut Page) {
    let (index, now) = (&tracking.index, platform::uptime());
    page.gauge(
        "tracker_processes",
        "Live processes",
        only(caller.count_processes(index) as f64),
    );
    let kept = index
        .processes()
        .filter(|process| process.is_kept_at_all(now) && caller.sees(process, process.uid));
    page.gauge(
        "tracker_kept_processes",
        "Live processes that anything keeps",
        only(kept.count() as f64),
    );
}

fn describe_events(tracking: &Tracking, page: &mut Page) {
    let totals = tracking.totals;
    let events = [
        ("fork", totals.forks),
        ("exec", totals.execs),
        ("exit", totals.exits),
    ];
    page.counter(
        "tracker_events",
        "Forks, execs and exits that the index has learnt of",
        events.map(|(event, count)| (label("event", event), count as f64)),
    );
    page.histogram(
        "tracker_event_lag_seconds",
        "Time that the oldest fork of each batch waited on the ring",
        tracking.event_lag().into_iter().flat_map(only),
    );
}
