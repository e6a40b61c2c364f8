//! The daemon's side of the jobs' totals.

use std::io;

use anyhow::Result;
use aya::maps::MapData;

use super::sys::Map;
use super::{Limits, Probes};
use crate::index::{Index, MAX_ENDED};
use crate::source::platform;
use tracker_common::{MarkId, Totals};

/// These outlive the daemon too. Where they are missing, they begin empty.
pub const PINNED: [&str; 2] = ["TOTALS", "COUNTED_SINCE"];

/// A job's totals stay for as long as the index remembers it, which is longer than its record.
pub fn capacity(limits: Limits) -> u32 {
    limits.marks + 2 * MAX_ENDED as u32
}

pub struct Accounts {
    totals: Map<MarkId, Totals>,
    counted_since: Map<u32, u64>,
}

impl Accounts {
    pub fn new(mut open: impl FnMut(&str) -> Result<MapData>) -> Result<Self> {
        Ok(Self {
            totals: Map::new(open("TOTALS")?)?,
            counted_since: Map::new(open("COUNTED_SINCE")?)?,
        })
    }

    /// Call it once no probe is attached that does not count.
    pub fn begin(&self) -> io::Result<()> {
        match self.counted_since.only()? {
            0 => self.counted_since.set(0, &platform::uptime()),
            _ => Ok(()),
        }
    }

    /// An exit has gone uncounted, so the totals of all jobs so far may fall short.
    pub fn note_miss(&self) -> io::Result<()> {
        self.counted_since.set(0, &platform::uptime())
    }

    /// For a job that has long had no member, so that no probe is adding to it.
    pub fn close(&self, mark: MarkId) -> io::Result<()> {
        self.totals.remove(&mark).map(drop)
    }
}

impl Probes {
    /// What a job's exited members have used, and the time since which exits have been counted.
    pub fn totals(&self, mark: MarkId) -> io::Result<(Totals, u64)> {
        let accounts = &self.programs.accounts;
        let totals = accounts.totals.get(&mark)?.unwrap_or_default();
        Ok((totals, accounts.counted_since.only()?))
    }

    /// Frees the totals of the jobs that an earlier daemon remembered, or whose events were lost.
    pub(super) fn close_stray_accounts(&mut self, index: &mut Index) -> io::Result<()> {
        let mut marks = Vec::new();
        (self.programs.accounts.totals).for_each(|&mark, _| marks.push(mark))?;
        self.drain(index);
        for mark in marks {
            if index.job(mark).is_none() && self.maps.marks.get(&mark)?.is_none() {
                self.programs.accounts.close(mark)?;
            }
        }
        Ok(())
    }
}
