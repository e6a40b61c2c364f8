//! How the source is doing, for the status and the metrics.

use std::io;

use prometheus_client::metrics::histogram::Histogram;
use tracker_common::Counters;

use super::{Source, Tracking};

/// What has gone wrong in the probes. All zero for the scanner.
#[derive(Clone, Copy, Default)]
pub struct Health {
    pub counters: Counters,
    pub skipped_runs: u64,
    /// Those of the skipped runs that no standby did.
    pub lost_runs: u64,
    pub rebuilds: u64,
    pub process_capacity: u32,
    pub mark_capacity: u32,
}

/// How full one of the kernel's maps is.
pub struct MapFill {
    pub map: &'static str,
    pub entries: usize,
    pub capacity: u32,
}

impl Tracking {
    /// The warning, and its remedy, if the kernel has refused probes that only inform.
    pub fn dropped_probes(&self) -> Option<(&str, &'static str)> {
        match &self.source {
            #[cfg(target_os = "linux")]
            Source::Probes(probes) => probes.dropped().map(|it| (&*it.cause, it.remedy)),
            Source::Scanner(_) => None,
        }
    }

    pub fn health(&self) -> Health {
        match &self.source {
            #[cfg(target_os = "linux")]
            Source::Probes(probes) => probes.health(),
            Source::Scanner(_) => Health::default(),
        }
    }

    /// How many entries the kernel's maps of processes and of marks hold. This walks them.
    pub fn map_entries(&self) -> io::Result<(u32, u32)> {
        match &self.source {
            #[cfg(target_os = "linux")]
            Source::Probes(probes) => probes.map_entries(),
            Source::Scanner(_) => Ok((0, 0)),
        }
    }

    /// Unlike [`Self::map_entries`], this does not walk the map of processes.
    pub fn map_fills(&self) -> Vec<MapFill> {
        match &self.source {
            #[cfg(target_os = "linux")]
            Source::Probes(probes) => probes.map_fills(&self.index).unwrap_or_default(),
            Source::Scanner(_) => Vec::new(),
        }
    }

    /// The seconds that events have waited on the ring.
    pub fn event_lag(&self) -> Option<Histogram> {
        match &self.source {
            #[cfg(target_os = "linux")]
            Source::Probes(probes) => Some(probes.lag.clone()),
            Source::Scanner(_) => None,
        }
    }
}
