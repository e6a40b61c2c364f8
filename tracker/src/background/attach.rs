//! A person's hold on a job's terminal. The supervisor goes on reading it, so the log misses nothing.

use std::io;
use std::os::fd::OwnedFd;

use anyhow::{Result, ensure};
use rustix::termios::tcsetwinsize;

use super::follow::Follower;
use super::log::{Line, Streams};
use super::lookup::Access;
use super::output::open_log;
use super::record::Record;
use super::{Client, OutputQuery, Refused, terminal};
use crate::config::JOB_MARKER;

pub struct Attachment<'a> {
    client: &'a Client,
    follower: Follower<'a>,
    /// Takes keys, without blocking.
    pub master: OwnedFd,
    /// The last lines from before, the last of which is the one that the cursor is on.
    pub earlier: Vec<String>,
}

impl Client {
    pub fn attach(&self, name: &str, earlier_lines: usize) -> Result<Attachment<'_>> {
        let mut job = self.find(name, Access::Change)?;
        job.record.check_is_running()?;
        let Record { name, mark, .. } = &job.record;
        ensure!(
            job.record.pty,
            Refused::new(format!(
                "`{name}` has no terminal: follow it with `output --follow`, or give it one with `restart --pty`"
            ))
        );
        ensure!(
            std::env::var_os(JOB_MARKER).is_none_or(|own| own != **mark),
            Refused::new(format!(
                "this is inside `{name}`, which would be shown its own output without end"
            ))
        );
        let master = self.borrow_stdin(&mut job)?;
        let now = open_log(&terminal::raw_log_dir(&job.dir))?.end();
        let mut query = OutputQuery {
            lines: earlier_lines,
            ..OutputQuery::default()
        };
        let whole = query.tail(&job, true)?;
        query.after = whole.cursor;
        let open = query.tail(&job, false)?.lines;
        let cursors_line = open.is_empty().then(String::new);
        let texts = whole
            .lines
            .into_iter()
            .chain(open)
            .map(|Line { text, .. }| text);
        Ok(Attachment {
            client: self,
            follower: Follower::new(self, job, Streams::Both, now).raw(),
            master,
            earlier: texts.chain(cursors_line).collect(),
        })
    }
}

impl Attachment<'_> {
    /// Hands on some of what the job has sent since the last call. Returns whether there was any.
    pub fn read(&mut self, mut show: impl FnMut(&[u8]) -> io::Result<()>) -> Result<bool> {
        if self.job().supervisor_pid.is_some() {
            self.client.refresh(&mut self.follower.job)?;
        }
        let mut has_read = false;
        // One chunk at a time, so that a flood never keeps a key from being read.
        self.follower.catch_up(|chunk| {
            has_read = true;
            show(chunk.bytes).map(|()| false)
        })?;
        Ok(has_read)
    }

    /// As of the last read.
    pub fn job(&self) -> &Record {
        &self.follower.job.record
    }
}

impl Drop for Attachment<'_> {
    fn drop(&mut self) {
        let _ = tcsetwinsize(&self.master, terminal::SIZE);
    }
}
