//! The names that the rest of the program uses, bound to the running kernel.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};

pub use super::usage::Listeners;
use super::xnu::{self, Xnu};
use crate::config::{Config, Limits};
use crate::source::{Finding, Grade, SharedTracking, Tracking};
use tracker_common::ProcessId;

pub const SYSTEM_SOCKET: &str = "/var/run/tracker/tracker.sock";
pub const SYSTEM_STATE_DIR: &str = "/var/db/tracker";

const NO_PROBES: &str = "the probes need Linux";

pub type Table = super::table::Table<Xnu>;
pub type Handle = super::handle::Handle<Xnu>;

impl Table {
    pub fn host() -> Self {
        Self(Xnu)
    }
}

impl Handle {
    /// `None` if no process has the pid.
    pub fn open(id: ProcessId) -> io::Result<Option<Self>> {
        Table::host().handle(id.pid)
    }
}

/// Whether the process still runs. A zombie does not.
pub fn presence(id: ProcessId) -> io::Result<bool> {
    Table::host().presence(id)
}

/// Whether the process is known to be really gone.
pub fn is_gone(id: ProcessId) -> bool {
    presence(id).is_ok_and(|runs| !runs)
}

/// Whether a process whose exit has been reported still holds its files.
pub fn is_closing(id: ProcessId) -> io::Result<bool> {
    Table::host().is_closing(id)
}

/// Nanoseconds since boot, the clock of every start time and deadline. It cannot be stepped, and
/// stands still while the machine sleeps.
pub fn uptime() -> u64 {
    xnu::time_awake()
}

/// Differs whenever stored process ids mean nothing: after a reboot.
pub fn boot_id() -> io::Result<String> {
    let uuid = xnu::named(c"kern.bootsessionuuid")?;
    Ok(String::from_utf8_lossy(&uuid).trim_end_matches('\0').into())
}

/// Orphans always go to launchd.
pub fn become_subreaper() -> bool {
    false
}

/// A title does not overwrite the environment that `sysctl` shows.
pub fn watch_execs(_: Arc<crate::config::Markers>, _: crate::source::scanner::Images) {}

/// The system's allocator does this by itself.
pub fn release_memory() {}

pub fn release_code() {}

pub fn keep_heap_small() {}

/// xnu names the terminal emulator as the sender of a key's signal, as if it had called `kill`. So
/// such a signal is taken to be the terminal's whenever it could be.
pub fn is_from_terminal(signal: &libc::siginfo_t) -> bool {
    let keys = [libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGWINCH];
    keys.contains(&signal.si_signo) && crate::source::is_in_foreground()
}

/// What this host lets this process do.
pub fn examine(_: &Config, _served: bool) -> Vec<Finding> {
    let name = "process-table";
    let table = match Table::host().identify(std::process::id()) {
        Ok(_) => Finding::new(name, Grade::Ok, "libproc answers"),
        Err(error) => Finding::new(name, Grade::Failed, error).remedy("run outside the sandbox"),
    };
    vec![table, Finding::new("probes", Grade::Skipped, NO_PROBES)]
}

pub fn probe_host(_: Arc<Table>, _: &Config, _: Limits, _: Option<&Path>) -> Result<Tracking> {
    bail!(NO_PROBES)
}

pub fn may_load_probes() -> bool {
    false
}

pub fn probe_descendants(_: Arc<Table>, _: &Config) -> Result<Tracking> {
    bail!(NO_PROBES)
}

pub async fn follow_probes(_: &SharedTracking) -> io::Result<()> {
    Ok(())
}

pub fn unpin(_pin_dir: &Path) -> Result<bool> {
    bail!(NO_PROBES)
}

/// Accounts are in a directory service, which the daemon does not ask.
pub fn user_name(uid: u32) -> Option<String> {
    (uid == 0).then(|| "root".into())
}

pub fn may_load_name_services() -> bool {
    true
}

pub fn is_in_a_container() -> bool {
    false
}
