//! Drains the ring between requests.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use tracker_common::RING_ALARM;

use crate::source::{SharedTracking, Source, Tracking};

/// The kernel wakes us only for an event on an empty ring, or on one that fills up. Letting events
/// gather makes one wake-up serve a batch, and delays no answer, since each request drains the ring
/// itself. The nap grows for as long as events keep coming and nobody has subscribed to them.
const SHORTEST_NAP: Duration = Duration::from_millis(32);
const LONGEST_NAP: Duration = Duration::from_millis(128);
/// Rebuilds that no request is waiting for.
const REPAIR_INTERVAL: Duration = Duration::from_secs(1);

/// Runs for as long as the probes do. Returns at once if the source is the scanner.
pub async fn follow_probes(shared: &SharedTracking) -> std::io::Result<()> {
    let ring = match &shared.lock().await.source {
        Source::Probes(probes) => probes.ring_fd().try_clone_to_owned()?,
        Source::Scanner(_) => return Ok(()),
    };
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is held.
    #[allow(unsafe_code)]
    let ring = unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }?;
    let (mut nap, mut repaired_at, mut more) = (SHORTEST_NAP, Instant::now(), true);
    loop {
        if !more {
            let began = Instant::now();
            ring.readable().await?.clear_ready();
            if began.elapsed() > LONGEST_NAP {
                nap = SHORTEST_NAP;
            }
        }
        if let Ok(failed) = tokio::time::timeout(nap, until_filling_up(shared, &ring)).await {
            failed?;
        }
        let mut guard = shared.lock().await;
        nap = match guard.has_subscribers() {
            true => SHORTEST_NAP,
            false => (nap * 2).min(LONGEST_NAP),
        };
        let Tracking {
            source: Source::Probes(probes),
            index,
            ..
        } = &mut *guard
        else {
            return Ok(());
        };
        probes.drain(index);
        let needs_repair = probes.needs_repair();
        // An event that came during the drain has woken nobody.
        more = needs_repair || probes.backlog() > 0.0;
        guard.absorb_effects();
        guard.vet_owners().await;
        more |= guard.find_some_assistants().await;
        if needs_repair && repaired_at.elapsed() >= REPAIR_INTERVAL {
            guard.catch_up(None).await;
            repaired_at = Instant::now();
        }
    }
}

async fn until_filling_up(shared: &SharedTracking, ring: &AsyncFd<OwnedFd>) -> std::io::Result<()> {
    loop {
        // Even in a storm that we cannot keep up with, requests get their turns.
        tokio::task::yield_now().await;
        if let Source::Probes(probes) = &shared.lock().await.source
            && probes.backlog() * RING_ALARM as f64 >= 1.0
        {
            return Ok(());
        }
        ring.readable().await?.clear_ready();
    }
}
