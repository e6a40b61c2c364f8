//! Writing to a job's stdin.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use serde::Serialize;

use super::control::Request;
use super::job::Job;
use super::log::Cursor;
use super::lookup::Access;
use super::output::open_log;
use super::terminal::Keyboard;
use super::{Client, Refused};

#[derive(Serialize)]
pub struct Written {
    pub bytes: usize,
    pub closed: bool,
    /// The end of the output just before the write. Any answer comes after it.
    pub cursor: Cursor,
}

impl Client {
    /// Gives up when the job has taken nothing for `patience`.
    pub fn write(
        &self,
        name: &str,
        mut input: impl Read,
        close: bool,
        patience: Duration,
    ) -> Result<Written> {
        let mut job = self.find(name, Access::Change)?;
        let cursor = open_log(&job.dir)?.end();
        let mut keyboard = job.record.pty.then(Keyboard::default);
        let (mut buffer, mut bytes) = (vec![0; 64 << 10], 0);
        while let length @ 1.. = input
            .read(&mut buffer)
            .context("cannot read the text to write")?
        {
            // Borrowed for each part, so that a slow input never holds a closed stdin open.
            let (stdin, part) = (self.borrow_stdin(&mut job)?, &mut buffer[..length]);
            if let Some(keyboard) = &mut keyboard {
                let only = || format!("only the first {bytes} bytes went in");
                keyboard.press(stdin.as_fd(), part).with_context(only)?;
            }
            write_all(&stdin, part, patience, &job.record.name, bytes)?;
            bytes += length;
        }
        if close {
            let closing = match keyboard {
                Some(keyboard) => self.borrow_stdin(&mut job).and_then(|master| {
                    let keys = keyboard.end_of_input(master.as_fd())?;
                    write_all(&master, &keys, patience, &job.record.name, bytes)
                }),
                None => self.ask(&mut job, &Request::CloseStdin).map(drop),
            };
            // The text itself may have ended the job, and closed its stdin with it.
            if !(closing.as_ref()).is_err_and(|error| bytes > 0 && error.is::<Refused>()) {
                closing?;
            }
        }
        Ok(Written {
            bytes,
            closed: close,
            cursor,
        })
    }

    pub(super) fn borrow_stdin(&self, job: &mut Job) -> Result<OwnedFd> {
        let (_, lent) = self.ask(job, &Request::LendStdin)?;
        lent.context("the supervisor lent no stdin")
    }
}

/// `before` bytes have gone in already.
fn write_all(
    stdin: &OwnedFd,
    bytes: &[u8],
    patience: Duration,
    name: &str,
    before: usize,
) -> Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match write_some(stdin, &bytes[done..], patience) {
            Ok(length) => done += length,
            Err(Errno::PIPE) => bail!(Refused::new(format!("the stdin of `{name}` is closed"))),
            Err(Errno::TIMEDOUT) => bail!(
                "`{name}` is not reading its stdin: only the first {} bytes went in",
                before + done
            ),
            Err(errno) => {
                return Err(io::Error::from(errno)).context(format!("cannot write to `{name}`"));
            }
        }
    }
    Ok(())
}

fn write_some(pipe: &OwnedFd, bytes: &[u8], patience: Duration) -> Result<usize, Errno> {
    let timeout = Timespec::try_from(patience).ok();
    let mut has_hung_up = false;
    loop {
        match rustix::io::write(pipe, bytes) {
            // A full terminal that nobody holds any more says no more than this.
            Err(Errno::AGAIN) if has_hung_up => return Err(Errno::PIPE),
            Err(Errno::AGAIN | Errno::INTR) => {}
            result => return result,
        }
        let mut polled = [PollFd::new(pipe, PollFlags::OUT)];
        if rustix::event::poll(&mut polled, timeout.as_ref()) == Ok(0) {
            return Err(Errno::TIMEDOUT);
        }
        has_hung_up = polled[0].revents().contains(PollFlags::HUP);
    }
}
