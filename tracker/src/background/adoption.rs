//! What a caller hands over with a process that is to become a job.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{BorrowedFd, OwnedFd};

use anyhow::{Result, ensure};
use rustix::fs::OFlags;

use super::{Refused, text};

pub const EARLIER_OUTPUT: usize = 2 << 20;

/// Checks that `fd` is open in the right direction, and copies it for a supervisor to inherit.
pub fn inheritable(fd: BorrowedFd, for_writing: bool) -> Result<OwnedFd> {
    let (wrong, verb) = if for_writing {
        (OFlags::RDONLY, "writing")
    } else {
        (OFlags::WRONLY, "reading")
    };
    let mode = rustix::fs::fcntl_getfl(fd)? & OFlags::RWMODE;
    ensure!(
        mode != wrong,
        Refused::new(format!("it is not open for {verb}"))
    );
    Ok(rustix::io::dup(fd)?)
}

/// The last 2 MiB of a file or pipe, from a whole character on.
pub fn earlier_output(mut file: File) -> io::Result<Vec<u8>> {
    let mut is_cut = file.metadata()?.len() > EARLIER_OUTPUT as u64
        && file.seek(SeekFrom::End(-(EARLIER_OUTPUT as i64))).is_ok();
    let mut bytes = Vec::new();
    while (&mut file)
        .take(EARLIER_OUTPUT as u64)
        .read_to_end(&mut bytes)?
        > 0
    {
        is_cut |= bytes.len() > EARLIER_OUTPUT;
        bytes.drain(..bytes.len().saturating_sub(EARLIER_OUTPUT));
    }
    Ok(if is_cut {
        text::without_cut_start(&bytes).to_vec()
    } else {
        bytes
    })
}
