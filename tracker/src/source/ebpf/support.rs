//! Whether the probes can work for this process, and if not, why and what to do.

use std::borrow::Cow;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use rustix::thread::{CapabilitySet, capabilities};

use crate::source::platform::parse::{INITIAL_PID_NAMESPACE, INITIAL_USER_NAMESPACE};

pub const BTF: &str = "/sys/kernel/btf/vmlinux";

pub struct Requirement {
    pub name: &'static str,
    /// What holds if it is met.
    pub met: &'static str,
    pub check: fn() -> Result<(), Unmet>,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}: {remedy}")]
pub struct Unmet {
    pub cause: Cow<'static, str>,
    pub remedy: &'static str,
}

pub const REQUIREMENTS: [Requirement; 4] = [
    Requirement {
        name: "architecture",
        met: "64-bit little-endian",
        check: architecture,
    },
    Requirement {
        name: "bpf-rights",
        met: "this process may load probes",
        check: rights,
    },
    Requirement {
        name: "namespaces",
        met: "users, pids and the clock are the host's",
        check: namespaces,
    },
    Requirement {
        name: "btf",
        met: "the kernel describes its types",
        check: btf,
    },
];

/// Quick checks, before anything is parsed or loaded.
pub fn check() -> Result<(), Unmet> {
    REQUIREMENTS
        .iter()
        .try_for_each(|requirement| (requirement.check)())
}

fn require(holds: bool, cause: &'static str, remedy: &'static str) -> Result<(), Unmet> {
    let cause = cause.into();
    holds.then_some(()).ok_or(Unmet { cause, remedy })
}

fn architecture() -> Result<(), Unmet> {
    require(
        cfg!(all(target_endian = "little", target_pointer_width = "64")),
        "the probes need a 64-bit little-endian machine",
        "use a 64-bit build, or the process table",
    )
}

fn rights() -> Result<(), Unmet> {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |held| held.effective);
    require(
        held.contains(CapabilitySet::SYS_ADMIN)
            || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON),
        "loading the probes is not permitted",
        "run as root, or with CAP_BPF and CAP_PERFMON",
    )
}

/// A kernel without a kind of namespace has no file for it.
fn if_built_in<T>(read: io::Result<T>) -> Result<Option<T>, Unmet> {
    match read {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(_) => Err(Unmet {
            cause: "this process's namespaces cannot be read".into(),
            remedy: "let it read /proc/self",
        }),
    }
}

fn namespaces() -> Result<(), Unmet> {
    let differs = |kind: &str, initial: u64| {
        let link = if_built_in(fs::metadata(format!("/proc/self/ns/{kind}")))?;
        Ok(link.is_some_and(|link| link.ino() != initial))
    };
    require(
        Path::new("/proc/self").exists(),
        "/proc is not a procfs of this pid namespace",
        "mount one",
    )?;
    require(
        !differs("user", INITIAL_USER_NAMESPACE)?,
        "a user namespace may not load the probes",
        "run the daemon on the host",
    )?;
    require(
        !differs("pid", INITIAL_PID_NAMESPACE)?,
        "the probes see the host's pids, and this is another pid namespace",
        "run the daemon in the host's: `--pid host` for a container, or `hostPID` for a pod",
    )?;
    let offsets = if_built_in(fs::read_to_string("/proc/self/timens_offsets"))?.unwrap_or_default();
    require(
        offsets
            .lines()
            .all(|clock| clock.split_whitespace().skip(1).all(|offset| offset == "0")),
        "the probes see the host's clock, and this time namespace shifts it",
        "run the daemon in the host's",
    )
}

fn btf() -> Result<(), Unmet> {
    require(
        Path::new(BTF).exists(),
        "/sys/kernel/btf/vmlinux is missing",
        "mount sysfs, or use a kernel built with CONFIG_DEBUG_INFO_BTF",
    )
}
