//! What a client hands to a new supervisor, and how it forks one.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::background::control::{self, Reply};
use crate::background::log::PerStream;
use crate::background::program::Program;
use crate::background::record::{Exit, OnEnd, Record};
use crate::background::scope::Scope;
use crate::background::store::{Location, Store};
use crate::background::watch::Watch;
use crate::background::{Refused, text};
use crate::config::KEEP_VARIABLE;
use crate::source::detach::detached;

const EARLIER_OUTPUT: usize = 2 << 20;

/// Sent on the supervisor's stdin as a line of JSON, followed by the earlier output.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    /// The client fills it in.
    pub scope: Scope,
    pub dir: Option<OsString>,
    pub keep: bool,
    /// The job is stopped when this process exits.
    pub ends_with: Option<u32>,
    pub inbox: Option<String>,
    pub on_end: OnEnd,
    pub watches: Vec<Watch>,
    pub origin: Origin,
}

impl Plan {
    pub fn new(name: String, origin: Origin) -> Self {
        Self {
            name,
            scope: Scope::default(),
            dir: None,
            keep: false,
            ends_with: None,
            inbox: None,
            on_end: OnEnd::DEFAULT,
            watches: Vec::new(),
            origin,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Origin {
    Command(Program),
    Adopted(Adoption),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Adoption {
    pub pid: u32,
    pub command: Option<String>,
    pub started: Option<SystemTime>,
    /// Given by a parent that has collected the process already. Its pid then means nothing.
    pub exit: Option<Exit>,
    /// Descriptors that the supervisor inherits, from [`inheritable`].
    pub stdin: Option<RawFd>,
    pub output: PerStream<Option<RawFd>>,
    #[serde(skip)]
    pub earlier: PerStream<Vec<u8>>,
}

/// Forks a supervisor, and returns once it has the job in hand.
pub(in crate::background) fn fork(
    plan: &Plan,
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
    if plan.keep {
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
    let earlier = match &plan.origin {
        Origin::Adopted(adoption) => &adoption.earlier,
        Origin::Command(_) => &PerStream::default(),
    };
    let lengths = earlier.0.each_ref().map(Vec::len);
    control::send(&mut stdin, &(plan, store.location(), lengths))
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
pub(super) fn receive() -> io::Result<(Plan, Store)> {
    let mut stdin = io::stdin().lock();
    let (mut plan, location, lengths): (Plan, Location, [usize; 2]) = control::receive(&mut stdin)?;
    if let Origin::Adopted(adoption) = &mut plan.origin {
        for (earlier, length) in adoption.earlier.0.iter_mut().zip(lengths) {
            earlier.resize(length.min(EARLIER_OUTPUT), 0);
            stdin.read_exact(earlier)?;
        }
    }
    Ok((plan, Store::at(location)))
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
