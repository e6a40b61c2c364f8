//! Where facts come from: the probes, or the scanner. The only code that knows the platform.

mod account;
mod assistants;
mod cgroup_paths;
pub mod client_path;
mod deadline;
pub mod detach;
#[cfg(target_os = "linux")]
pub mod ebpf;
pub mod facts;
mod family;
mod finding;
mod health;
pub mod holders;
pub mod host_memory;
#[cfg(all(target_os = "linux", test))]
#[allow(dead_code)]
mod macos;
mod name;
mod observation;
mod owners;
mod placing;
#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
pub mod platform;
#[cfg(target_os = "macos")]
#[path = "macos/mod.rs"]
pub mod platform;
pub mod scanner;
mod shares;
pub mod signal_actions;
mod standby;
pub mod ties;
mod tracking;
mod usage;
mod users;

use crate::config::{Config, SourceChoice};
pub use crate::model::{Credentials, Details, Gap, Phase};
pub use account::Account;
pub use deadline::{Depth, Reader, reserve_reader};
pub use family::{
    group_exists, group_of, has_any_child, has_running_child, session_of,
    usage_of_collected_children,
};
pub use finding::{Finding, Grade};
#[cfg(target_os = "linux")]
use health::{Health, MapFill};
pub use name::SourceName;
pub use observation::{Environment, Image, Observation};
pub use standby::Standby;
use tracking::Source;
pub use tracking::{Notice, SharedTracking, Tracking, TrackingGuard};
pub use usage::{Extent, Io, Usage};
pub use users::UserNames;

pub fn now() -> crate::model::BootTime {
    crate::model::BootTime::from_nanos(platform::uptime())
}

/// Whether our process group is the one that the terminal's keys signal.
pub fn is_in_foreground() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(|terminal| {
        rustix::termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp())
    })
}

/// Not by the `getrandom` crate. In a static binary that polls `/dev/random`, which a sandbox may
/// lack, and which a machine with little entropy keeps waiting.
#[allow(unsafe_code)]
pub fn random_secret() -> anyhow::Result<tracker_common::Secret> {
    let mut words = [0_u64; 2];
    // SAFETY: the length is that of the buffer.
    if unsafe { libc::getentropy(words.as_mut_ptr().cast(), size_of_val(&words)) } != 0 {
        anyhow::bail!(
            "cannot get random bytes: {}",
            std::io::Error::last_os_error()
        );
    }
    Ok([words[0], words[1] | 1])
}

/// Whether a daemon that was started now, with this configuration, could know a job's owner.
pub fn would_know_owners(config: &Config) -> bool {
    config.startup.source != SourceChoice::Procfs && platform::may_load_probes()
}
