//! macOS: libproc and sysctl.
//!
//! Only `xnu` and `host` call the system. The rest works on the bytes that a [`Kernel`] returns, and
//! is compiled and tested on Linux too.

mod decode;
mod files;
mod handle;
#[cfg(target_os = "macos")]
mod host;
mod network;
mod socket;
mod table;
#[cfg(test)]
mod tests;
mod usage;
#[cfg(target_os = "macos")]
pub(super) mod xnu;

use rustix::io::Errno;
use rustix::process::Signal;

#[cfg(target_os = "macos")]
pub use host::*;

/// The calls that the process table is made of. Each answer is the bytes that the kernel wrote.
pub trait Kernel {
    /// Every pid, zombies included, as of one moment.
    fn list_pids(&self) -> Result<Vec<u8>, Errno>;
    /// `proc_pidinfo`. The two BSD flavours also find a process that is exiting.
    fn process_info(&self, pid: u32, flavor: i32, bytes: usize) -> Result<Vec<u8>, Errno>;
    /// `proc_pidfdinfo`.
    fn file_info(&self, pid: u32, fd: i32, flavor: i32, bytes: usize) -> Result<Vec<u8>, Errno>;
    /// `proc_pid_rusage`, version 0.
    fn resource_usage(&self, pid: u32) -> Result<Vec<u8>, Errno>;
    /// `KERN_PROCARGS2`, which says `EINVAL` for nearly every cause.
    fn arguments(&self, pid: u32) -> Result<Vec<u8>, Errno>;
    fn executable(&self, pid: u32) -> Result<Vec<u8>, Errno>;
    fn kill(&self, pid: u32, signal: Signal) -> Result<(), Errno>;
    fn timebase(&self) -> decode::Timebase;
    /// Whether this program runs under Rosetta.
    fn is_translated(&self) -> Result<bool, Errno>;
}
