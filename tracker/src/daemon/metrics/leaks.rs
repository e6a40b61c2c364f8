//! Leaks and what they use, by state and kind of origin.

use std::collections::BTreeMap;
use std::time::Duration;

use super::page::{Labels, Page, only};
use super::{BATCH, Caller, Service, rest_after, seconds};
use crate::daemon::leaks::{Judged, origin_kind};
use crate::model::{BootTime, LeakState, OriginKind, Rights};
use crate::source::{self, Extent, Usage};

/// With more processes in leaks than this, a reading serves later scrapes too: for
/// [`REUSE_PER_PROCESS`] times their number. Each takes the whole plan of a reap.
const ALWAYS_READ: u32 = 64;
const REUSE_PER_PROCESS: Duration = Duration::from_millis(250);
const LONGEST_REUSE: Duration = Duration::from_secs(300);

const STATES: [(LeakState, &str); 3] = [
    (LeakState::Orphaned, "orphaned"),
    (LeakState::Detached, "detached"),
    (LeakState::HungUp, "hung_up"),
];
const ORIGINS: [(OriginKind, &str); 6] = [
    (OriginKind::Assistant, "assistant"),
    (OriginKind::Job, "job"),
    (OriginKind::Pane, "pane"),
    (OriginKind::Terminal, "terminal"),
    (OriginKind::Login, "login"),
    (OriginKind::Cron, "cron"),
];

#[derive(Clone, Copy, Default)]
struct Group {
    leaks: usize,
    processes: usize,
    memory_bytes: u64,
    resident_bytes: u64,
    swap_bytes: u64,
    since: Option<BootTime>,
}

/// The last reading, which serves the same user's later scrapes if it was costly.
#[derive(Default)]
pub struct Leaks {
    groups: BTreeMap<(LeakState, OriginKind), Group>,
    /// Those of whose origin it cannot be told whether it has ended.
    unjudged: Group,
    valid: Option<(Rights, BootTime)>,
}

impl Group {
    fn add(&mut self, Judged { leak, .. }: &Judged, usage: &Usage) {
        self.leaks += 1;
        self.processes += leak.members.len();
        self.memory_bytes += usage.memory_bytes;
        self.resident_bytes += usage.rss_bytes;
        self.swap_bytes += usage.swap_bytes;
        self.since = Some(self.since.map_or(leak.since, |since| since.min(leak.since)));
    }
}

impl Leaks {
    async fn read(service: &Service, caller: Caller) -> Self {
        let tracking = service.tracking.lock().await;
        let found = service.find_leaks(caller, tracking, Vec::new()).await.leaks;
        let read: u32 = found.iter().map(|leak| leak.members.len() as u32).sum();
        let mut judged = service.judge_leaks(caller, found).await;
        let tracking = service.tracking.lock().await;
        judged.retain(|Judged { leak, wanted, .. }| {
            wanted.is_none()
                && service
                    .visible(caller, &tracking.index, leak.first.pid)
                    .is_some()
        });
        let kinds = Vec::from_iter(
            judged
                .iter()
                .map(|it| origin_kind(&tracking, &it.leak.origin)),
        );
        drop(tracking);
        let members = Vec::from_iter(judged.iter().flat_map(|one| &one.leak.members));
        let (mut readings, began) = (Vec::new(), source::now());
        for batch in members.chunks(BATCH) {
            readings.extend(
                (service
                    .facts
                    .usage
                    .read(Extent::default(), batch.iter().copied()))
                .await,
            );
        }
        let (mut leaks, mut readings) = (Self::default(), readings.iter());
        for (one, kind) in judged.iter().zip(kinds) {
            let usage = Usage::total(readings.by_ref().take(one.leak.members.len()).flatten());
            let group = leaks.groups.entry((one.leak.state, kind)).or_default();
            group.add(one, &usage);
            if one.leak.origin.ended.is_none() {
                leaks.unjudged.add(one, &usage);
            }
        }
        let by_number =
            (REUSE_PER_PROCESS * read * u32::from(read > ALWAYS_READ)).min(LONGEST_REUSE);
        let reuse = by_number.max(rest_after(source::now().since(began)));
        leaks.valid = Some((caller.rights, source::now() + reuse));
        leaks
    }

    /// Every state has every origin, so that series neither come nor go.
    pub async fn describe(&mut self, service: &Service, caller: Caller, page: &mut Page) {
        if (self.valid)
            .is_none_or(|(rights, until)| rights != caller.rights || until <= source::now())
        {
            *self = Self::read(service, caller).await;
        }
        let mut rows: Vec<(Labels, Group)> = Vec::new();
        for (state, state_name) in STATES {
            rows.extend(ORIGINS.map(|(origin, origin_name)| {
                let labels = vec![("state", state_name.into()), ("origin", origin_name.into())];
                (
                    labels,
                    self.groups
                        .get(&(state, origin))
                        .copied()
                        .unwrap_or_default(),
                )
            }));
        }
        let mut gauge = |name, help, value: &dyn Fn(&Group) -> f64| {
            let series = rows
                .iter()
                .map(|(labels, group)| (labels.clone(), value(group)));
            page.gauge(name, help, series);
        };
        let age = |since| seconds(source::now().since(since).as_nanos() as u64);
        gauge("tracker_leaks", "Leaks", &|group| group.leaks as f64);
        gauge(
            "tracker_leak_processes",
            "Live processes of leaks",
            &|group| group.processes as f64,
        );
        gauge(
            "tracker_leak_memory_bytes",
            "Memory of those processes, with shared pages counted once",
            &|group| group.memory_bytes as f64,
        );
        gauge(
            "tracker_leak_resident_bytes",
            "Resident memory of those processes",
            &|group| group.resident_bytes as f64,
        );
        gauge(
            "tracker_leak_swap_bytes",
            "Swap of those processes",
            &|group| group.swap_bytes as f64,
        );
        gauge(
            "tracker_leak_oldest_age_seconds",
            "How long the oldest has been a leak",
            &|group| group.since.map_or(0.0, age),
        );
        let Group {
            processes,
            memory_bytes,
            swap_bytes,
            ..
        } = self.unjudged;
        page.gauge(
            "tracker_leak_unknown_owner_processes",
            "Processes of the leaks whose origin may or may not have ended",
            only(processes as f64),
        );
        page.gauge(
            "tracker_leak_unknown_owner_bytes",
            "Memory and swap of those processes",
            only((memory_bytes + swap_bytes) as f64),
        );
    }
}
