//! Keeps the index close to current between requests.

use std::time::{Duration, Instant};

use crate::source::{SharedTracking, platform};

/// How often the scanner's subscribers get news, and how often it scans with none.
const SCAN_FOR_SUBSCRIBERS: Duration = Duration::from_millis(200);
const SCAN: Duration = Duration::from_secs(2);
/// On a large host the pause grows, so that scans take about this part of one core.
const PAUSE_PER_SCAN: u32 = 50;

/// Runs for as long as the source does.
pub async fn follow(shared: SharedTracking) -> std::io::Result<()> {
    platform::follow_probes(&shared).await?;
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
