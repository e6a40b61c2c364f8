//! What processes use. It changes all the time, so it is read afresh.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::platform::{Listeners, Table};
use super::shares::Shares;
use super::{Depth, Reader};
use crate::index::Process;
use crate::model::Holding;
use tracker_common::{Entry, ProcessId};

/// The most ports that are listed for one process or job.
const MAX_PORTS: usize = 1024;
const DEADLINE: std::time::Duration = std::time::Duration::from_millis(500);
/// A process that shares this much may have forked from one whose share is only remembered.
const MUCH_SHARED_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The resident size, where a page that several processes have counts for each in part.
    #[serde(default)]
    pub memory_bytes: u64,
    pub rss_bytes: u64,
    pub swap_bytes: u64,
    /// User and system time since the start.
    pub cpu_ms: u64,
    /// Of listening TCP sockets and unconnected UDP ones, in rising order.
    pub ports: Vec<u16>,
    /// There may be further ports: past [`MAX_PORTS`], or behind files that could not be read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ports_incomplete: bool,
    /// That of the children that it has collected.
    #[serde(skip)]
    pub collected_cpu_ms: u64,
    #[serde(skip)]
    pub own_io: Io,
    /// With that of those children.
    #[serde(skip)]
    pub family_io: Io,
    /// Its share could not be read, so `memory_bytes` is the whole resident size.
    #[serde(skip)]
    pub is_rough: bool,
}

/// From storage, and to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Io {
    pub read_bytes: u64,
    pub written_bytes: u64,
}

impl std::ops::AddAssign for Io {
    fn add_assign(&mut self, other: Self) {
        self.read_bytes = self.read_bytes.saturating_add(other.read_bytes);
        self.written_bytes = self.written_bytes.saturating_add(other.written_bytes);
    }
}

/// The costly parts of a reading.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    /// It looks at every descriptor.
    pub ports: bool,
    pub io: bool,
    /// No share is estimated from an earlier reading.
    pub is_exact: bool,
}

impl Extent {
    pub const LISTING: Self = Self {
        ports: true,
        io: false,
        is_exact: false,
    };
    pub const TOTALS: Self = Self {
        ports: false,
        io: true,
        is_exact: false,
    };
}

impl Usage {
    pub fn total<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut total = Self::default();
        for part in parts {
            total.memory_bytes += part.memory_bytes;
            total.collected_cpu_ms += part.collected_cpu_ms;
            total.own_io += part.own_io;
            total.family_io += part.family_io;
            total.rss_bytes += part.rss_bytes;
            total.swap_bytes += part.swap_bytes;
            total.cpu_ms += part.cpu_ms;
            total.ports.extend(&part.ports);
            total.ports_incomplete |= part.ports_incomplete;
        }
        total.tidy()
    }

    /// The memory of each, but never more than they have together: the rough ones may all hold the
    /// same pages, so only the largest of them counts.
    pub fn certain_memory<'a>(
        all: impl Iterator<Item = &'a Self> + Clone,
    ) -> impl Iterator<Item = u64> {
        let rough = all.clone().enumerate().filter(|(_, one)| one.is_rough);
        let largest = rough.max_by_key(|(_, one)| one.memory_bytes);
        let largest = largest.map(|(position, _)| position);
        all.enumerate().map(move |(position, one)| {
            one.memory_bytes * u64::from(!one.is_rough || Some(position) == largest)
        })
    }

    fn tidy(mut self) -> Self {
        self.ports.sort_unstable();
        self.ports.dedup();
        self.ports_incomplete |= self.ports.len() > MAX_PORTS;
        self.ports.truncate(MAX_PORTS);
        self
    }
}

pub struct Gauges {
    table: Arc<Table>,
    /// Its own, since a process whose command line hangs still has its usage.
    pub(super) reader: Reader,
    shares: Arc<Shares>,
}

impl Gauges {
    pub fn new(table: Arc<Table>) -> Self {
        Self {
            table,
            reader: Reader::new(DEADLINE),
            shares: Arc::default(),
        }
    }

    /// `None` for a process that is ending, gone or cannot be read.
    pub async fn read<'a>(
        &self,
        extent: Extent,
        processes: impl Iterator<Item = &'a Process>,
    ) -> Vec<Option<Usage>> {
        let borrows = |process: &Process| (process.id, process.has(Entry::SHARES_MEMORY));
        let (ids, borrow): (Vec<_>, Vec<_>) = processes.map(borrows).unzip();
        let mut readings = self.read_once(extent, &ids).await;
        let shares_much = |(usage, is_estimate): &(Usage, bool)| {
            !is_estimate && usage.rss_bytes.saturating_sub(usage.memory_bytes) > MUCH_SHARED_BYTES
        };
        let found = readings.iter().flatten();
        if found.clone().any(shares_much) && found.clone().any(|&(_, is_estimate)| is_estimate) {
            let is_exact = true;
            readings = self.read_once(Extent { is_exact, ..extent }, &ids).await;
        }
        let finish = |(reading, borrows): (Option<(Usage, bool)>, bool)| {
            let (mut usage, _) = reading?;
            // Between `vfork` and exec, it shows its parent's memory.
            usage.memory_bytes *= u64::from(!borrows);
            Some(usage.tidy())
        };
        readings.into_iter().zip(borrow).map(finish).collect()
    }

    /// Each with whether its share is an estimate.
    async fn read_once(&self, extent: Extent, ids: &[ProcessId]) -> Vec<Option<(Usage, bool)>> {
        let (table, shares) = (self.table.clone(), self.shares.clone());
        let listeners = Listeners::default();
        let read = move |pid, depth| {
            let (id, mut usage) = table.usage(pid)?;
            let is_full = depth == Depth::Full;
            if extent.ports {
                match is_full.then(|| table.ports(pid, &listeners)) {
                    Some(Ok((same, ports))) if same == id => usage.ports = ports,
                    _ => usage.ports_incomplete = true,
                }
            }
            if extent.io && is_full {
                (usage.own_io, usage.family_io) = table.io(pid).unwrap_or_default();
            }
            let resident = usage.rss_bytes;
            let estimate = (shares.estimate(id, resident)).filter(|_| !extent.is_exact);
            let measure = || {
                let began = Instant::now();
                let own = table.proportional_bytes(pid).ok()?;
                shares.note(id, (resident, own), began.elapsed());
                Some(own)
            };
            let own = estimate.or_else(|| is_full.then(measure)?);
            (usage.memory_bytes, usage.is_rough) = (own.unwrap_or(resident), own.is_none());
            io::Result::Ok((id, usage, estimate.is_some()))
        };
        let pids = Vec::from_iter(ids.iter().map(|id| id.pid));
        let readings = self.reader.read(&pids, read).await.into_iter().zip(ids);
        let of_the_same = |(reading, &id): (Option<io::Result<_>>, &ProcessId)| {
            let (found, usage, is_estimate) = reading?.ok()?;
            id.matches(found).then_some((usage, is_estimate))
        };
        readings.map(of_the_same).collect()
    }

    /// As far as they can be read.
    pub async fn ports(&self, processes: &[Process]) -> Vec<Vec<u16>> {
        let (table, listeners) = (self.table.clone(), Listeners::default());
        let read =
            move |pid, depth| (depth == Depth::Full).then(|| table.ports(pid, &listeners).ok())?;
        let pids = Vec::from_iter(processes.iter().map(|process| process.id.pid));
        let readings = self.reader.read(&pids, read).await.into_iter();
        let of_the_same = |(reading, process): (Option<Option<_>>, &Process)| {
            let found = reading.flatten().filter(|&(id, _)| process.id.matches(id));
            let ports = found.map(|(_, ports)| ports).unwrap_or_default();
            Usage {
                ports,
                ..Usage::default()
            }
            .tidy()
            .ports
        };
        readings.zip(processes).map(of_the_same).collect()
    }

    /// The real uid and the resident size, which is quick to read and never less than the share.
    pub async fn resident(&self, pids: &[u32]) -> Vec<Option<Holding>> {
        let table = self.table.clone();
        let read = move |pid, _| table.holding(pid).ok();
        let readings = self.reader.read(pids, read).await;
        readings.into_iter().map(Option::flatten).collect()
    }
}
