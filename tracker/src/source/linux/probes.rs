//! The probes, as the rest of the program starts them.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::Table;
use crate::config::{Config, Limits};
pub use crate::source::ebpf::follow::follow_probes;
pub use crate::source::ebpf::unpin;
use crate::source::ebpf::{Probes, Scope};
use crate::source::{Source, Tracking};

/// As far as can be told without loading them.
pub fn may_load_probes() -> bool {
    crate::source::ebpf::support::check().is_ok()
}

/// Attaches the probes for the whole host. The error says why they cannot load, and what to do.
pub fn probe_host(
    table: Arc<Table>,
    config: &Config,
    limits: Limits,
    pin_dir: Option<&Path>,
) -> Result<Tracking> {
    let probes = Probes::start(table, config, limits, Scope::Host, pin_dir)?;
    Ok(Tracking::new(Source::Probes(Box::new(probes))))
}

/// Attaches probes that follow only this process's descendants, for as long as it runs.
pub fn probe_descendants(table: Arc<Table>, config: &Config) -> Result<Tracking> {
    // If it overflows, the maps still have the answer.
    let limits = Limits {
        ring_bytes: 256 << 10,
        ..Limits::default()
    };
    let probes = Probes::start(table, config, limits, Scope::Descendants, None)?;
    Ok(Tracking::new(Source::Probes(Box::new(probes))))
}
