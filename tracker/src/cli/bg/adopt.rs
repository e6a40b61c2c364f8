//! `tracker bg adopt`: gathers what the old parent passes on.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::args::Adopt;
use crate::background::Refused;
use crate::background::adoption;
use crate::background::log::PerStream;
use crate::background::record::Exit;
use crate::background::spec::{Adoption, JobSpec, Work};

/// The spec, and the descriptors that must stay open until it is forked.
pub fn prepare(args: Adopt) -> Result<(JobSpec, Vec<OwnedFd>)> {
    let inherited = crate::source::detach::take_inherited()?;
    let stdin = io::stdin();
    let mut used = Vec::new();
    let mut borrow = |number: RawFd| -> Result<BorrowedFd> {
        ensure!(!used.contains(&number), Refused::new("it is given twice"));
        used.push(number);
        let mut all = inherited.iter().map(AsFd::as_fd).chain([stdin.as_fd()]);
        all.find(|fd| fd.as_raw_fd() == number)
            .context(Refused::new(
                "it is neither stdin nor an inherited descriptor above 2",
            ))
    };

    let mut passed = Vec::new();
    let mut pass = |number: Option<RawFd>, for_writing| -> Result<Option<RawFd>> {
        let Some(number) = number else {
            return Ok(None);
        };
        let copy = borrow(number).and_then(|fd| adoption::inheritable(fd, for_writing));
        passed.push(copy.with_context(|| format!("cannot use descriptor {number}"))?);
        Ok(passed.last().map(AsRawFd::as_raw_fd))
    };
    let mut adoption = Adoption {
        pid: args.pid,
        command: args.command,
        started: args.started,
        exit: (args.exit_code.map(|code| Exit::Code(code.into())))
            .or(args.exit_signal.map(Exit::Signal)),
        stdin: pass(args.stdin_fd, true)?,
        output: PerStream([pass(args.stdout_fd, false)?, pass(args.stderr_fd, false)?]),
        earlier: PerStream::default(),
    };
    for (earlier, path) in adoption
        .earlier
        .0
        .iter_mut()
        .zip([args.earlier_stdout, args.earlier_stderr])
    {
        let Some(path) = path else { continue };
        let mut read = || -> Result<Vec<u8>> {
            let file = match descriptor_named(&path) {
                Some(number) => borrow(number)?.try_clone_to_owned()?.into(),
                None => File::open(&path)?,
            };
            Ok(adoption::earlier_output(file)?)
        };
        *earlier =
            read().with_context(|| Refused::new(format!("cannot read {}", path.display())))?;
    }
    Ok((args.job.spec(Work::Adopted(adoption)), passed))
}

/// Linux cannot open `/dev/fd/N` if it is a socket, as Node's pipes are.
fn descriptor_named(path: &Path) -> Option<RawFd> {
    match path.to_str()? {
        "-" | "/dev/stdin" => Some(0),
        path => path.strip_prefix("/dev/fd/")?.parse().ok(),
    }
}
