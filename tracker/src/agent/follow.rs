//! Keeps the index close to current between requests.

use std::time::{Duration, Instant};

use crate::source::SharedTracking;

/// How often the scanner's subscribers get news, and how often it scans with none.
const SCAN_FOR_SUBSCRIBERS: Duration = Duration::from_millis(200);
const SCAN: Duration = Duration::from_secs(2);
/// On a large host the pause grows, so that scans take about this part of one core.
const PAUSE_PER_SCAN: u32 = 50;

/// Runs for as long as the source does.
pub async fn follow(shared: SharedTracking) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        let ring = match &shared.lock().await.source {
            crate::source::Source::Probes(probes) => Some(probes.ring_fd().try_clone_to_owned()?),
            crate::source::Source::Scanner(_) => None,
        };
        if let Some(ring) = ring {
            return probes::follow(shared, ring).await;
        }
    }
    let (mut last_scan, mut pause) = (Instant::now(), SCAN);
    loop {
        tokio::time::sleep(SCAN_FOR_SUBSCRIBERS).await;
        if last_scan.elapsed() >= pause || shared.lock().await.has_subscribers() {
            let began = Instant::now();
            drop(shared.current(None).await);
            (last_scan, pause) = (
                Instant::now(),
                SCAN.max(began.elapsed() * PAUSE_PER_SCAN).min(SCAN * 30),
            );
        }
    }
}

#[cfg(target_os = "linux")]
mod probes {
    use std::os::fd::OwnedFd;
    use std::time::{Duration, Instant};

    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;

    use crate::source::{SharedTracking, Source, Tracking};

    /// The kernel wakes us only for an event on an empty ring. Letting events gather makes one
    /// wake-up serve a batch, and delays no answer, since each request drains the ring itself.
    const LONGEST_NAP: Duration = Duration::from_millis(32);
    /// The part of the ring that should fill during a nap.
    const TARGET_BACKLOG: f64 = 0.125;
    /// Rebuilds that no request is waiting for.
    const REPAIR_INTERVAL: Duration = Duration::from_secs(1);

    pub async fn follow(shared: SharedTracking, ring: OwnedFd) -> std::io::Result<()> {
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is held.
        #[allow(unsafe_code)]
        let ring = unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }?;
        let (mut nap, mut repaired_at, mut more) = (LONGEST_NAP, Instant::now(), true);
        loop {
            if !more {
                ring.readable().await?.clear_ready();
            }
            tokio::time::sleep(nap).await;
            let mut guard = shared.lock().await;
            let Tracking {
                source: Source::Probes(probes),
                index,
                ..
            } = &mut *guard
            else {
                return Ok(());
            };
            let too_full = probes.backlog() > TARGET_BACKLOG;
            nap = if too_full {
                nap / 4
            } else {
                (nap * 2).clamp(Duration::from_millis(1), LONGEST_NAP)
            };
            probes.drain(index);
            let needs_repair = probes.needs_repair();
            // An event that came during the drain has woken nobody.
            more = needs_repair || probes.backlog() > 0.0;
            guard.absorb_effects();
            if needs_repair && repaired_at.elapsed() >= REPAIR_INTERVAL {
                guard.catch_up(None).await;
                repaired_at = Instant::now();
            }
        }
    }
}
