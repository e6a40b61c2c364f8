//! Where facts come from: the probes, or the scanner. The only code that knows the platform.

mod deadline;
#[cfg(target_os = "linux")]
pub mod ebpf;
pub mod facts;
mod finding;
#[cfg(all(target_os = "linux", test))]
#[allow(dead_code)]
mod macos;
pub mod markers;
mod observation;
#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
pub mod platform;
#[cfg(target_os = "macos")]
#[path = "macos/mod.rs"]
pub mod platform;
pub mod scanner;
mod tracking;
mod usage;

pub use deadline::{Depth, Reader};
pub use finding::{Finding, Grade};
pub use observation::{Credentials, Details, Environment, Observation, Phase};
#[cfg(target_os = "linux")]
use tracking::{Health, MapFill, Source};
pub use tracking::{Notice, SharedTracking, Tracking, TrackingGuard};
pub use usage::Usage;

/// Why answers may lack processes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The user whose jobs it concerns; `None` for all.
    pub uid: Option<u32>,
    pub cause: String,
}

/// Whether our process group is the one that the terminal's keys signal.
pub fn is_in_foreground() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(|terminal| {
        rustix::termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp())
    })
}
