//! Jobs and what they use, by marker and state.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::page::{Labels, Page};
use super::{BATCH, Caller, Service, rest_after, seconds};
use crate::index::{OwnerState, Process};
use crate::model::{BootTime, JobUsage};
use crate::source::{Account, Extent, Tracking, Usage, platform};
use tracker_common::{MarkId, ProcessId};

const OWNED: &str = "owned";
const ORPHANED: &str = "orphaned";
const UNKNOWN: &str = "unknown";
const KEPT: &str = "kept";
const UNOWNED: &str = "unowned";
const SPARED: &str = "spared";

/// With more members than this, a reading serves later scrapes too: for [`REUSE_PER_MEMBER`] times
/// their number. So however many there are, reading them again takes the same small part of a core.
const ALWAYS_READ: usize = 256;
const REUSE_PER_MEMBER: u64 = 20_000_000;

#[derive(Default)]
struct Group {
    /// Those that are in this state, with all their members.
    jobs: Vec<(Account, Vec<ProcessId>)>,
    /// Oldest first, and once each, whatever the nesting.
    members: Vec<ProcessId>,
}

type Groups = BTreeMap<(Arc<str>, &'static str), Group>;

#[derive(Default)]
pub struct Jobs {
    /// The last reading of each live member, with its time.
    readings: HashMap<ProcessId, (u64, Usage)>,
    /// Until then they all serve, since they were costly.
    rests_until: BootTime,
    /// The members that a sweep would leave of each job that has lost its owner, with the time.
    spared: HashMap<MarkId, (u64, HashSet<ProcessId>)>,
}

fn reuse_time(members: usize) -> u64 {
    match members {
        ..=ALWAYS_READ => 0,
        count => count as u64 * REUSE_PER_MEMBER,
    }
}

impl Jobs {
    pub async fn describe(&mut self, service: &Service, caller: Caller, page: &mut Page) {
        self.find_spared(service, caller).await;
        let tracking = service.tracking.lock().await;
        let now = platform::uptime();
        let groups = self.group(service, &tracking, caller, now);
        let unread = self.unread(&tracking, &groups, now);
        drop(tracking);
        for batch in unread.chunks(BATCH) {
            for (process, usage) in batch
                .iter()
                .zip(service.facts.usage.read(Extent::TOTALS, batch.iter()).await)
            {
                self.readings
                    .insert(process.id, (now, usage.unwrap_or_default()));
            }
        }

        let took = crate::source::now().since(BootTime::from_nanos(now));
        self.rests_until = (self.rests_until).max(BootTime::from_nanos(now) + rest_after(took));

        let usage = |group: &Group| {
            Usage::total(
                group
                    .members
                    .iter()
                    .filter_map(|id| Some(&self.readings.get(id)?.1)),
            )
        };
        let rows: Vec<(Labels, &Group, Usage)> = groups
            .iter()
            .map(|((marker, state), group)| {
                let labels = vec![("marker", marker.to_string()), ("state", state.to_string())];
                (labels, group, usage(group))
            })
            .collect();
        let mut gauge = |name, help, value: &dyn Fn(&Group, &Usage) -> f64| {
            let series = rows
                .iter()
                .map(|(labels, group, usage)| (labels.clone(), value(group, usage)));
            page.gauge(name, help, series);
        };
        gauge("tracker_jobs", "Jobs with a live process", &|group, _| {
            group.jobs.len() as f64
        });
        gauge(
            "tracker_job_processes",
            "Live processes of jobs",
            &|group, _| group.members.len() as f64,
        );
        gauge(
            "tracker_job_memory_bytes",
            "Memory of those processes, with shared pages counted once",
            &|_, usage| usage.memory_bytes as f64,
        );
        gauge(
            "tracker_job_resident_bytes",
            "Resident memory of those processes",
            &|_, usage| usage.rss_bytes as f64,
        );
        gauge(
            "tracker_job_swap_bytes",
            "Swap of those processes",
            &|_, usage| usage.swap_bytes as f64,
        );
        gauge(
            "tracker_job_cpu_seconds",
            "CPU time that those processes have used so far",
            &|_, usage| usage.cpu_ms as f64 / 1e3,
        );
        let total = |group: &Group, figure: fn(JobUsage) -> u64| {
            let of_a_job = group.jobs.iter().map(|(account, members)| {
                let live = members
                    .iter()
                    .filter_map(|id| Some(&self.readings.get(id)?.1));
                figure(account.total(&Vec::from_iter(live)))
            });
            of_a_job.sum::<u64>() as f64
        };
        gauge(
            "tracker_job_total_cpu_seconds",
            "CPU time of those jobs, with their exited members",
            &|group, _| total(group, |usage| usage.cpu_ms) / 1e3,
        );
        gauge(
            "tracker_job_total_io_bytes",
            "What those jobs have read from storage and written to it, with their exited members",
            &|group, _| total(group, |usage| usage.read_bytes + usage.written_bytes),
        );
        gauge(
            "tracker_job_oldest_age_seconds",
            "Age of the oldest of those processes",
            &|group, _| {
                group
                    .members
                    .first()
                    .map_or(0.0, |oldest| seconds(now.saturating_sub(oldest.start)))
            },
        );
    }

    async fn find_spared(&mut self, service: &Service, caller: Caller) {
        let (tracking, now) = (service.tracking.lock().await, platform::uptime());
        let jobs = tracking.index.jobs();
        let abandoned =
            jobs.filter(|(_, job)| job.is_live() && job.is_abandoned(BootTime::from_nanos(now)));
        let mut sizes: HashMap<MarkId, usize> = abandoned
            .map(|(mark, job)| (mark, job.members().len()))
            .collect();
        drop(tracking);
        let reuse = reuse_time(sizes.values().sum());
        (self.spared)
            .retain(|mark, (read_at, _)| now - *read_at < reuse && sizes.remove(mark).is_some());
        let unread = Vec::from_iter(sizes.into_keys().filter(|&mark| caller.owns(mark)));
        for (mark, plan) in service.sweep_plans(None, &unread).await {
            let left = plan.left.iter().map(|(member, _)| member.id);
            self.spared.insert(mark, (now, left.collect()));
        }
    }

    /// The members that have no reading, or too old a one.
    fn unread(&mut self, tracking: &Tracking, groups: &Groups, now: u64) -> Vec<Process> {
        let members = || groups.values().flat_map(|group| &group.members);
        let reuse = reuse_time(members().count().max(self.readings.len()));
        let rests = now < self.rests_until.nanos();
        self.readings.retain(|&id, (read_at, _)| {
            (rests || now - *read_at < reuse) && tracking.index.get(id).is_some()
        });
        let mut unread: Vec<Process> = members()
            .filter(|id| !self.readings.contains_key(id))
            .filter_map(|&id| tracking.index.get(id).cloned())
            .collect();
        unread.sort_unstable_by_key(|process| process.id);
        unread.dedup_by_key(|process| process.id);
        unread
    }

    /// Every marker has every state, so that series neither come nor go.
    fn group(&self, service: &Service, tracking: &Tracking, caller: Caller, now: u64) -> Groups {
        let mut groups = Groups::new();
        for marker in &service.config().markers {
            for state in [OWNED, UNOWNED, ORPHANED, UNKNOWN, KEPT, SPARED] {
                groups.insert((marker.name.as_str().into(), state), Group::default());
            }
        }
        for (mark, job) in caller.live_jobs(&tracking.index) {
            let Some(marker) = tracking.markers().name(mark) else {
                continue;
            };
            let (kept, unkept): (Vec<&Process>, Vec<_>) = job.members().partition(|process| {
                process
                    .carried(mark)
                    .is_some_and(|carried| carried.is_kept(now))
            });
            let left = self.spared.get(&mark).map(|(_, left)| left);
            let is_spared =
                |process: &&Process| left.is_some_and(|left| left.contains(&process.id));
            let (spared, rest): (Vec<&Process>, Vec<_>) = unkept.into_iter().partition(is_spared);
            let state = match job.owner_state() {
                _ if rest.is_empty() && spared.is_empty() => KEPT,
                _ if rest.is_empty() => SPARED,
                _ if job.is_abandoned(BootTime::from_nanos(now)) => ORPHANED,
                OwnerState::Alive | OwnerState::Exited => OWNED,
                OwnerState::None => UNOWNED,
                OwnerState::Unknown => UNKNOWN,
            };
            let account = tracking.account(mark, caller.rights.sandbox);
            let mut whole = Some((account, job.members().map(|member| member.id).collect()));
            for (state, members) in [(state, rest), (KEPT, kept), (SPARED, spared)] {
                let group = groups.entry((marker.clone(), state)).or_default();
                group.jobs.extend(whole.take());
                group
                    .members
                    .extend(members.iter().map(|process| process.id));
            }
        }
        for group in groups.values_mut() {
            group.members.sort_unstable();
            group.members.dedup();
        }
        groups
    }
}
