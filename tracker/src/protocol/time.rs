//! Wall-clock times, for people to read. No decision depends on one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::source::platform;

/// A drift of the wall clock below this leaves reported times as they were.
const STEP_MILLIS: u64 = 500;

/// Turns times since boot into RFC 3339.
#[derive(Clone, Copy)]
pub struct WallClock {
    boot: SystemTime,
}

impl WallClock {
    pub fn now() -> Self {
        static BOOT_MILLIS: AtomicU64 = AtomicU64::new(0);
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let measured = now
            .saturating_sub(Duration::from_nanos(platform::uptime()))
            .as_millis() as u64;
        if measured.abs_diff(BOOT_MILLIS.load(Ordering::Relaxed)) > STEP_MILLIS {
            BOOT_MILLIS.store(measured, Ordering::Relaxed);
        }
        Self {
            boot: UNIX_EPOCH + Duration::from_millis(BOOT_MILLIS.load(Ordering::Relaxed)),
        }
    }

    pub fn format(self, since_boot: u64) -> String {
        humantime::format_rfc3339_millis(self.boot + Duration::from_nanos(since_boot)).to_string()
    }
}
