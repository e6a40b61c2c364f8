//! Cutting a process loose from whoever started it.

#![allow(unsafe_code)]

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result};

/// Runs the command as an orphan in a session of its own, so that nothing aimed at the caller's
/// terminal, process group or children reaches it.
pub fn detached(command: &mut Command) -> &mut Command {
    // SAFETY: between fork and exec the closure only makes async-signal-safe calls.
    unsafe {
        command.pre_exec(|| match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(rustix::process::setsid().map(drop)?),
            _ => libc::_exit(0),
        })
    }
}

/// Runs the command as the leader of a new session, with `slave` as its terminal and as its three
/// streams. It must stay open until the spawn.
pub fn leading_a_terminal(command: &mut Command, slave: RawFd) -> &mut Command {
    // SAFETY: between fork and exec the closure only makes system calls. The descriptor that it
    // takes is the child's copy, which nothing else in the child uses.
    unsafe {
        command.pre_exec(move || {
            let own = OwnedFd::from_raw_fd(slave);
            Ok(rustix_openpty::login_tty(own)?)
        })
    }
}

/// Takes every descriptor above stderr that this process inherited. Those that the caller drops
/// are closed: a job must not hold its starter's pipes and locks for life.
///
/// Call it once, before anything has been opened.
pub fn take_inherited() -> Result<Vec<OwnedFd>> {
    let names: Vec<_> = fs::read_dir("/dev/fd")
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect())
        .context("cannot list /dev/fd")?;
    // SAFETY: `fcntl` confirms that the descriptor is open, which the listing's own no longer is.
    // One without close-on-exec was inherited, so nothing else in this process owns it.
    let take = |fd: RawFd| unsafe {
        (fd > 2 && libc::fcntl(fd, libc::F_GETFD) == 0).then(|| OwnedFd::from_raw_fd(fd))
    };
    let numbers = names.iter().filter_map(|name| name.to_str()?.parse().ok());
    Ok(numbers.filter_map(take).collect())
}
