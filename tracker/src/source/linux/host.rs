//! The clock, the boot and the namespaces of this process.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use rustix::time::{ClockId, clock_gettime};

use super::table::unless_withheld;
use super::{Table, parse};

pub const SYSTEM_SOCKET: &str = "/run/tracker/tracker.sock";
pub const SYSTEM_STATE_DIR: &str = "/var/lib/tracker";

/// Nanoseconds since boot, the clock of every start time and deadline. It cannot be stepped.
pub fn uptime() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Differs whenever stored process ids mean nothing: after a reboot, or in a new container.
pub fn boot_id() -> io::Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    // A new namespace can get the number of an old one, but its first process is younger.
    let first = unless_withheld(Table::host().identify(1))?.map_or(0, |id| id.start);
    Ok(format!(
        "{}/{}/{first}",
        boot.trim(),
        fs::metadata("/proc/self/ns/pid")?.ino()
    ))
}

/// The names in `/etc/passwd`. Any other source of names would take a connection, and could hang.
pub fn user_name(uid: u32) -> Option<String> {
    let accounts = fs::read("/etc/passwd").ok()?;
    String::from_utf8_lossy(&accounts).lines().find_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        (fields.nth(1)?.parse() == Ok(uid)).then(|| name.into())
    })
}

/// A static glibc can crash in the host's NSS modules, which are built for another glibc. Only the
/// final link decides which we are, so no `cfg` can tell.
#[allow(unsafe_code)]
pub fn may_load_name_services() -> bool {
    // SAFETY: it has no preconditions.
    let address_of_loader = unsafe { libc::getauxval(libc::AT_BASE) };
    address_of_loader != 0
}

/// Makes orphaned descendants our children. Returns whether the platform can.
pub fn become_subreaper() -> bool {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).is_ok()
}

/// Whether the kernel raised a signal, as it does for a terminal, and no process sent it.
pub fn is_from_terminal(signal: &libc::siginfo_t) -> bool {
    signal.si_code > libc::SI_USER
}

/// Returns freed heap memory to the kernel, which glibc does not do by itself.
#[allow(unsafe_code)]
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Unmaps the pages of our own code and constants, which come back as they are used. Most of those
/// that the start has touched, such as the probes' objects and their loader, never are again.
#[allow(unsafe_code)]
pub fn release_code() {
    let own = fs::read_link("/proc/self/exe").unwrap_or_default();
    let maps = fs::read_to_string("/proc/self/smaps").unwrap_or_default();
    for range in parse::unchanged_mappings(&maps, &own.to_string_lossy()) {
        // SAFETY: the pages are read-only, and equal to the file's.
        unsafe { libc::madvise(range.start as _, range.len(), libc::MADV_DONTNEED) };
    }
}

/// Has large buffers go back to the kernel when they are freed. After the first one, glibc would
/// take them from the heap, which never shrinks below its highest allocation.
#[allow(unsafe_code)]
pub fn keep_heap_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// The source of the file system that is mounted on `path` itself.
pub fn mount_source(path: &Path) -> io::Result<Option<String>> {
    let point = (path.canonicalize()?.to_string_lossy())
        .replace('\\', "\\134")
        .replace(' ', "\\040");
    let mountinfo = Table::host().mountinfo()?;
    let mount = parse::mounts(&mountinfo).rfind(|mount| mount.point == point);
    Ok(mount.map(|mount| mount.source.into()))
}
