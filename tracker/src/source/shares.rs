//! Proportional sizes that were costly to read. The kernel walks all of a process's pages for one,
//! and holds its memory lock meanwhile.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tracker_common::ProcessId;

use super::deadline::locked;

/// A read that took longer serves for this many times as long.
const COSTLY: Duration = Duration::from_millis(10);
const REUSE: u32 = 200;
const MAX_REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct Shares(Mutex<HashMap<ProcessId, Share>>);

struct Share {
    /// The resident size less the proportional one.
    others_bytes: u64,
    valid_until: Instant,
}

impl Shares {
    /// It takes whatever the process has gained or lost since to be its own.
    pub fn estimate(&self, id: ProcessId, resident_bytes: u64) -> Option<u64> {
        let shares = locked(&self.0);
        let share = shares.get(&id)?;
        (Instant::now() < share.valid_until)
            .then(|| resident_bytes.saturating_sub(share.others_bytes))
    }

    /// Only a process that shares little is remembered, since a share changes with the sharers.
    pub fn note(&self, id: ProcessId, (resident_bytes, own_bytes): (u64, u64), took: Duration) {
        let (others_bytes, now) = (resident_bytes.saturating_sub(own_bytes), Instant::now());
        let mut shares = locked(&self.0);
        shares.remove(&id);
        if took < COSTLY || others_bytes > resident_bytes / 10 {
            return;
        }
        shares.retain(|_, share| now < share.valid_until);
        if shares.len() < MAX_REMEMBERED {
            let valid_until = now + took * REUSE;
            let share = Share {
                others_bytes,
                valid_until,
            };
            shares.insert(id, share);
        }
    }
}
