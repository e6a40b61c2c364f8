//! Reading a job's output as it comes.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::job::Job;
use super::lines::{Block, Lines};
use super::log::{Chunk, Cursor, Line, PerStream, Stream, Streams};
use super::lookup::Access;
use super::output::open_log;
use super::{Client, OutputQuery, Pace, Refused, terminal, text};

/// A job with no supervisor is judged by a scan of processes, which is too dear for every poll.
const UNSUPERVISED_POLL: Duration = Duration::from_millis(250);

pub(super) struct Follower<'a> {
    client: &'a Client,
    pub job: Job,
    log_dir: PathBuf,
    streams: Streams,
    pub cursor: Cursor,
    buffer: Vec<u8>,
    pace: Pace,
}

impl<'a> Follower<'a> {
    pub fn new(client: &'a Client, job: Job, streams: Streams, cursor: Cursor) -> Self {
        Self {
            client,
            log_dir: job.dir.clone(),
            job,
            streams,
            cursor,
            buffer: vec![0; 64 << 10],
            pace: Pace::default(),
        }
    }

    /// Has it read the bytes that a job sent to its terminal, in place of their plain lines.
    pub fn raw(mut self) -> Self {
        if self.job.record.pty {
            self.log_dir = terminal::raw_log_dir(&self.job.dir);
        }
        self
    }

    /// Hands on what has been written so far, for as long as `each` wants more.
    pub fn catch_up(&mut self, mut each: impl FnMut(Chunk) -> io::Result<bool>) -> Result<()> {
        let log = open_log(&self.log_dir)?;
        while let Some(chunk) = log.read_on(&mut self.cursor, self.streams, &mut self.buffer)? {
            self.pace = Pace::default();
            if !each(chunk)? {
                break;
            }
        }
        Ok(())
    }

    /// The record is read before the logs, so a job seen to be finished has no more output.
    pub fn pause(&mut self) -> Result<()> {
        match self.job.record.supervisor_pid {
            Some(_) => self.pace.pause(),
            None => std::thread::sleep(UNSUPERVISED_POLL),
        }
        self.client.refresh(&mut self.job)
    }

    fn run(
        &mut self,
        goes_on: impl Fn() -> bool,
        mut each: impl FnMut(Chunk) -> io::Result<()>,
    ) -> Result<()> {
        loop {
            self.catch_up(|chunk| each(chunk).map(|()| true))?;
            if self.job.record.is_finished() || !goes_on() {
                return Ok(());
            }
            self.pause()?;
        }
    }
}

impl Client {
    /// Every byte that the logs hold, and then what comes while the job runs and `goes_on` holds.
    pub fn follow_bytes(
        &self,
        name: &str,
        query: &OutputQuery,
        goes_on: impl Fn() -> bool,
        each: impl FnMut(Chunk) -> io::Result<()>,
    ) -> Result<()> {
        let job = self.find(name, Access::Read)?;
        ensure!(
            !job.record.pty || query.after == Cursor::default(),
            Refused::new(
                "a cursor is a place in the plain lines of a terminal, and none in its raw bytes"
            )
        );
        Follower::new(self, job, query.streams, query.after)
            .raw()
            .run(goes_on, each)
    }

    /// The last lines, and then each new one. `missed` is told of bytes that rotated away unread.
    pub fn follow_lines(
        &self,
        name: &str,
        query: &OutputQuery,
        goes_on: impl Fn() -> bool,
        missed: impl Fn(u64),
        mut each: impl FnMut(&[Line]) -> io::Result<()>,
    ) -> Result<()> {
        let (job, mut filter) = (self.find(name, Access::Read)?, query.matcher()?);
        let tail = query.tail(&job, true)?;
        each(&tail.lines)?;
        let mut passing = |stream, block: Block| -> Vec<Line> {
            (block.bytes.split(|&byte| byte == b'\n'))
                .filter(|line| {
                    filter.as_mut().is_none_or(|filter| {
                        !filter
                            .search(Block {
                                bytes: line,
                                ..block
                            })
                            .is_empty()
                    })
                })
                .map(|line| Line {
                    stream,
                    text: text::shown(line),
                })
                .collect()
        };
        let mut lines = PerStream::<Lines>::default();
        Follower::new(self, job, query.streams, tail.cursor).run(goes_on, |chunk| {
            if chunk.missed > 0 {
                missed(chunk.missed);
                lines[chunk.stream] = Lines::default();
            }
            let mut passed = Vec::new();
            lines[chunk.stream].push(chunk.bytes, |block| {
                passed.extend(passing(chunk.stream, block))
            });
            each(&passed)
        })?;
        for stream in Stream::BOTH {
            lines[stream]
                .open_line()
                .map_or(Ok(()), |block| each(&passing(stream, block)))?;
        }
        Ok(())
    }
}
