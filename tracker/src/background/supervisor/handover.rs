//! How a client forks a supervisor, and hands it its job.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::fs::OFlags;

use crate::background::control::{self, Reply};
use crate::background::log::PerStream;
use crate::background::record::Record;
use crate::background::spec::{JobSpec, Work};
use crate::background::store::{Location, Store};
use crate::background::{Refused, text};
use crate::config::KEEP_VARIABLE;
use crate::source::detach::detached;

const EARLIER_OUTPUT: usize = 2 << 20;

/// Forks a supervisor, and returns once it has the job in hand.
pub(in crate::background) fn fork(
    spec: &JobSpec,
    store: &Store,
    socket: Option<&Path>,
) -> Result<Record> {
    let mut command = Command::new(own_program()?);
    command.arg0("tracker").args(["bg", "supervise"]);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    if let Some(socket) = socket {
        command.env("TRACKER_SOCKET", socket);
    }
    if spec.keep {
        command.env(KEEP_VARIABLE, "1");
    }
    let mut child = detached(&mut command)
        .spawn()
        .context("cannot start a supervisor")?;
    let (mut stdin, stdout) = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .context("no pipes to the supervisor")?;
    // This fails if SIGCHLD is ignored, and then the kernel collects it.
    let _ = child.wait();
    let earlier = match &spec.work {
        Work::Adopted(adoption) => &adoption.earlier,
        Work::Command(_) => &PerStream::default(),
    };
    let lengths = earlier.0.each_ref().map(Vec::len);
    control::send(&mut stdin, &(spec, store.location(), lengths))
        .and_then(|()| {
            earlier
                .0
                .iter()
                .try_for_each(|bytes| stdin.write_all(bytes))
        })
        .and_then(|()| control::receive::<Reply>(BufReader::new(stdout)))
        .context("the supervisor ended before the job began")?
        .into_result()
}

/// The supervisor's side of [`fork`].
pub(super) fn receive() -> io::Result<(JobSpec, Store)> {
    let mut stdin = io::stdin().lock();
    let (mut spec, location, lengths): (JobSpec, Location, [usize; 2]) =
        control::receive(&mut stdin)?;
    if let Work::Adopted(adoption) = &mut spec.work {
        for (earlier, length) in adoption.earlier.0.iter_mut().zip(lengths) {
            earlier.resize(length.min(EARLIER_OUTPUT), 0);
            stdin.read_exact(earlier)?;
        }
    }
    Ok((spec, Store::at(location)))
}

/// A long-lived client can outlast an upgrade, and its supervisors must speak as it does.
fn own_program() -> Result<PathBuf> {
    let path = std::env::current_exe().context("cannot find the tracker program")?;
    Ok(if path.exists() {
        path
    } else {
        "/proc/self/exe".into()
    })
}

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
