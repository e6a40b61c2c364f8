//! Where facts come from: the probes, or the scanner. The only code that knows the platform.

mod deadline;
#[cfg(target_os = "linux")]
pub mod ebpf;
pub mod facts;
pub mod markers;
mod observation;
#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
pub mod platform;
pub mod scanner;
mod tracking;
mod usage;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::config::{Limits, Marker};
pub use deadline::{Depth, Reader};
#[cfg(target_os = "linux")]
pub use ebpf::unpin;
pub use observation::{Credentials, Details, Environment, Observation, Phase};
use platform::Table;
pub use usage::Usage;
pub use tracking::{Health, MapFill, Notice, SharedTracking, Source, Tracking, TrackingGuard};

/// Why answers may lack processes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The user whose jobs it concerns; `None` for all.
    pub uid: Option<u32>,
    pub cause: String,
}

/// Attaches the probes for the whole host. The error says why they cannot load, and what to do.
#[cfg(target_os = "linux")]
pub fn probe_host(
    table: Arc<Table>,
    markers: &[Marker],
    limits: Limits,
    pin_dir: Option<&Path>,
) -> Result<Tracking> {
    let probes = ebpf::Probes::start(table, markers, limits, ebpf::Scope::Host, pin_dir)?;
    Ok(Tracking::new(Source::Probes(Box::new(probes))))
}

/// Attaches probes that follow only this process's descendants, for as long as it runs.
#[cfg(target_os = "linux")]
pub fn probe_descendants(table: Arc<Table>, markers: &[Marker]) -> Result<Tracking> {
    // Nothing reads the ring while the command runs. The maps have the answer.
    let limits = Limits {
        ring_bytes: 256 << 10,
        ..Limits::default()
    };
    let probes = ebpf::Probes::start(table, markers, limits, ebpf::Scope::Descendants, None)?;
    Ok(Tracking::new(Source::Probes(Box::new(probes))))
}
