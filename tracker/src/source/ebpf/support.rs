//! Whether the probes can work for this process, and if not, why and what to do.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::thread::CapabilitySet;

pub const BTF: &str = "/sys/kernel/btf/vmlinux";
/// The kernel gives the initial namespaces fixed inode numbers.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
const INITIAL_USER_NAMESPACE: u64 = 0xefff_fffd;

/// Quick checks, before anything is parsed or loaded.
pub fn check() -> Result<()> {
    ensure!(
        cfg!(all(target_endian = "little", target_pointer_width = "64")),
        "the probes need a 64-bit little-endian machine"
    );
    let held = rustix::thread::capabilities(None)?.effective;
    ensure!(
        held.contains(CapabilitySet::SYS_ADMIN)
            || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON),
        "loading the probes is not permitted: run as root, or with CAP_BPF and CAP_PERFMON"
    );
    let namespace =
        |kind: &str| fs::metadata(format!("/proc/self/ns/{kind}")).map(|link| link.ino());
    ensure!(
        Path::new("/proc/self").exists(),
        "/proc is not a procfs of this pid namespace: mount one"
    );
    ensure!(
        !namespace("user").is_ok_and(|inode| inode != INITIAL_USER_NAMESPACE),
        "a user namespace may not load the probes: run the agent on the host"
    );
    ensure!(
        !namespace("pid").is_ok_and(|inode| inode != INITIAL_PID_NAMESPACE),
        "the probes see the host's pids, and this is another pid namespace: run the agent in the host's"
    );
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    ensure!(
        offsets
            .lines()
            .all(|clock| clock.split_whitespace().skip(1).all(|offset| offset == "0")),
        "the probes see the host's clock, and this time namespace shifts it: run the agent in the host's"
    );
    ensure!(
        Path::new(BTF).exists(),
        "{BTF} is missing: mount sysfs, or use a kernel built with CONFIG_DEBUG_INFO_BTF"
    );
    Ok(())
}
