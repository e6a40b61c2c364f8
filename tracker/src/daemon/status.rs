//! `daemon.status`

use super::{Caller, Service, locked};
use crate::engine::job_key;
use crate::protocol::time::WallClock;
use crate::protocol::{JobLabel, SourceName, Status, StatusParams};
use crate::source::Tracking;

/// The jobs that the warnings name.
const MAX_BLOCKED: usize = 16;

impl Service {
    /// Why clean-up does less than the configuration says, by the cause that the metrics give.
    pub(super) fn policy_warnings(
        &self,
        tracking: &Tracking,
        caller: Caller,
    ) -> [(&'static str, Vec<String>); 4] {
        // A command that works alone runs no policy.
        let mut idle = self.config().idle_policies(tracking.knows_owners());
        idle.retain(|_| self.store.is_some());
        let refusal = locked(&self.refused_reload)
            .clone()
            .map(|error| match caller.is_root() {
                true => {
                    format!("the new configuration was refused, and the old one holds: {error}")
                }
                false => "the new configuration was refused, and the old one holds".into(),
            });
        let blocked = self.engine.blocked_jobs(&tracking.index).into_iter();
        let blocked = blocked.filter(|&mark| caller.job(&tracking.index, mark).is_some());
        let blocked = blocked
            .filter_map(|mark| job_key(tracking, mark))
            .map(|job| {
                let job = JobLabel::from(&job);
                format!(
                    "{job} is past its max-age, and something that is in use or wanted needs it"
                )
            });
        let limits = self.engine.blocked_limits(tracking).into_iter();
        // The reason may name a process that is outside a sandbox.
        let limits =
            limits.filter(|&(mark, ..)| caller.owns(mark) && caller.rights.sandbox.is_none());
        let limits = limits.map(|(_, job, blocked)| {
            let why = match caller.speaks_for(blocked.told_to) {
                true => &blocked.why,
                false => "it is over a limit, and its largest branch has to be left",
            };
            format!("{}: {why}", JobLabel::from(&job))
        });
        [
            ("cannot_act", idle),
            ("reload_refused", Vec::from_iter(refusal)),
            ("max_age_blocked", blocked.take(MAX_BLOCKED).collect()),
            ("limit_blocked", limits.take(MAX_BLOCKED).collect()),
        ]
    }

    pub async fn status(&self, caller: Caller, _: StatusParams) -> Status {
        let tracking = self.tracking.current(None).await;
        let (health, config) = (tracking.health(), self.config());
        let counted = tracking.map_entries();
        let (map_entries, mark_entries) = *counted.as_ref().unwrap_or(&(0, 0));
        let warnings = [
            counted
                .err()
                .map(|error| format!("cannot count the entries of the maps: {error}")),
            self.fallback.clone(),
            tracking.dropped_probes().map(|(warning, _)| warning.into()),
            tracking.gap(caller.scope()).map(ToString::to_string),
            caller.long_values(&tracking.index),
            self.facts.table().caveat(),
            self.store.as_ref().and_then(|store| store.fault()),
        ];
        Status {
            source: tracking.source_name(),
            agent: self.store.is_some(),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            started: WallClock::now().format(self.started),
            processes: caller.count_processes(&tracking.index),
            jobs: caller.live_jobs(&tracking.index).count(),
            markers: config
                .markers
                .iter()
                .map(|marker| marker.name.clone())
                .collect(),
            pinned: tracking.source_name() == SourceName::Ebpf && config.startup.pin_dir.is_some(),
            lost_events: health.counters.lost_events,
            skipped_runs: health.skipped_runs,
            lost_runs: health.lost_runs,
            map_failures: health.counters.unstored_processes + health.counters.unstored_marks,
            past_limit: health.counters.past_limit,
            rebuilds: health.rebuilds,
            map_entries,
            map_capacity: health.process_capacity,
            mark_entries,
            mark_capacity: health.mark_capacity,
            pending_reaps: self.pending_reaps(caller, &tracking.index).len(),
            refuses_caller: false,
            warnings: (warnings.into_iter().flatten())
                .chain(caller.crowding(&tracking.index, (map_entries, health.process_capacity)))
                .chain(
                    self.policy_warnings(&tracking, caller)
                        .into_iter()
                        .flat_map(|(_, all)| all),
                )
                .collect(),
        }
    }
}
