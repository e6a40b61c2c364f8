//! This process's children, and process groups. The calls are the same on every platform.

use std::io;

use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, test_kill_process_group, waitid};

/// Whether we have a child that is no zombie. No fork can race with this.
pub fn has_running_child() -> io::Result<bool> {
    // A wait that does not ask for exits passes over zombies.
    could_wait_for(WaitIdOptions::CONTINUED)
}

/// Zombies count.
pub fn has_any_child() -> io::Result<bool> {
    could_wait_for(WaitIdOptions::EXITED)
}

fn could_wait_for(change: WaitIdOptions) -> io::Result<bool> {
    let options = change | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    match waitid(WaitId::All, options) {
        Ok(_) => Ok(true),
        Err(Errno::CHILD) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// rustix cannot report group 0, which kernel threads are in.
#[allow(unsafe_code)]
pub fn group_of(pid: u32) -> io::Result<u32> {
    // SAFETY: it takes and returns plain numbers.
    id_or_error(unsafe { libc::getpgid(pid as libc::pid_t) })
}

#[allow(unsafe_code)]
pub fn session_of(pid: u32) -> io::Result<u32> {
    // SAFETY: it takes and returns plain numbers.
    id_or_error(unsafe { libc::getsid(pid as libc::pid_t) })
}

fn id_or_error(result: libc::pid_t) -> io::Result<u32> {
    u32::try_from(result).map_err(|_| match io::Error::last_os_error() {
        error if error.raw_os_error() == Some(libc::ESRCH) => io::ErrorKind::NotFound.into(),
        error => error,
    })
}

/// Zombies count, so only "no" is certain.
pub fn group_exists(pgid: u32) -> io::Result<bool> {
    let group = i32::try_from(pgid).ok().and_then(Pid::from_raw);
    Ok(group.is_some_and(|group| test_kill_process_group(group) != Err(Errno::SRCH)))
}

/// With that of the children that they have collected. The peak is that of the largest, but only
/// if it is above our own: a child begins with our memory.
#[allow(unsafe_code)]
pub fn usage_of_collected_children() -> crate::model::JobUsage {
    const BLOCK_BYTES: u64 = if cfg!(target_os = "linux") { 512 } else { 0 };
    const PEAK_UNIT: u64 = if cfg!(target_os = "linux") { 1024 } else { 1 };
    let [own, children] = [libc::RUSAGE_SELF, libc::RUSAGE_CHILDREN].map(|whose| {
        // SAFETY: all zeros is a valid value of this plain structure, which the call only fills.
        unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(whose, &raw mut usage);
            usage
        }
    });
    let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    let is_a_childs_own = children.ru_maxrss > own.ru_maxrss;
    crate::model::JobUsage {
        cpu_ms: (micros(children.ru_utime) + micros(children.ru_stime)) / 1000,
        peak_memory_bytes: children.ru_maxrss as u64 * PEAK_UNIT * u64::from(is_a_childs_own),
        read_bytes: children.ru_inblock as u64 * BLOCK_BYTES,
        written_bytes: children.ru_oublock as u64 * BLOCK_BYTES,
        processes: u64::from(children.ru_maxrss > 0),
        complete: false,
    }
}
