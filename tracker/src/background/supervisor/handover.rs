//! How a client forks a supervisor, and hands it its job.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::background::adoption::EARLIER_OUTPUT;
use crate::background::control::{self, Reply};
use crate::background::log::PerStream;
use crate::background::record::Record;
use crate::background::spec::{JobSpec, Work};
use crate::background::store::{Location, Store};
use crate::config::KEEP_VARIABLE;
use crate::source::detach::detached;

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
