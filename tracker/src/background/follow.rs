//! Reading a job's output as it comes, to stream it or to wait for a line.

use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::client::open_log;
use super::lines::{Block, Lines};
use super::log::{Chunk, Cursor, Line, PerStream, Stream, Streams};
use super::matcher::Matcher;
use super::record::Record;
use super::store::Job;
use super::{Client, OutputQuery, Pace, text};

/// A job with no supervisor is judged by a scan of processes, which is too dear for every poll.
const UNSUPERVISED_POLL: Duration = Duration::from_millis(250);

pub struct WaitQuery {
    pub pattern: Option<String>,
    pub regex: bool,
    pub streams: Streams,
    pub after: Cursor,
    pub timeout: Option<Duration>,
}

impl WaitQuery {
    /// Lets a caller refuse a bad pattern before it starts a job to wait for.
    pub fn check(&self) -> Result<()> {
        self.matcher().map(drop)
    }

    fn matcher(&self) -> Result<Option<Matcher>> {
        self.pattern
            .as_ref()
            .map(|pattern| Matcher::single(pattern, self.regex))
            .transpose()
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitOutcome {
    Matched,
    Ended,
    Timeout,
}

#[derive(Serialize)]
pub struct Awaited {
    pub outcome: WaitOutcome,
    /// The line that matched.
    pub line: Option<Line>,
    /// Just past that line, or else where the search began.
    pub cursor: Cursor,
    pub job: Record,
}

struct Follower<'a> {
    client: &'a Client,
    job: Job,
    streams: Streams,
    cursor: Cursor,
    buffer: Vec<u8>,
    pace: Pace,
}

impl<'a> Follower<'a> {
    fn new(client: &'a Client, job: Job, streams: Streams, cursor: Cursor) -> Self {
        Self {
            client,
            job,
            streams,
            cursor,
            buffer: vec![0; 64 << 10],
            pace: Pace::default(),
        }
    }

    /// Hands on what has been written so far, for as long as `each` wants more.
    fn catch_up(&mut self, mut each: impl FnMut(Chunk) -> io::Result<bool>) -> Result<()> {
        let log = open_log(&self.job)?;
        while let Some(chunk) = log.read_on(&mut self.cursor, self.streams, &mut self.buffer)? {
            self.pace = Pace::default();
            if !each(chunk)? {
                break;
            }
        }
        Ok(())
    }

    /// The record is read before the logs, so a job seen to be finished has no more output.
    fn pause(&mut self) -> Result<()> {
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
        Follower::new(self, self.find(name)?, query.streams, query.after).run(goes_on, each)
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
        let (job, mut filter) = (self.find(name)?, query.matcher()?);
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

    /// Waits for a matching line, or for the job's end. Once `goes_on` fails, it times out early.
    pub fn wait(
        &self,
        name: &str,
        query: &WaitQuery,
        goes_on: impl Fn() -> bool,
    ) -> Result<Awaited> {
        let (began, mut matcher) = (Instant::now(), query.matcher()?);
        let mut follower = Follower::new(self, self.find(name)?, query.streams, query.after);
        let mut lines = PerStream::from_fn(|_| Lines::for_matching());
        loop {
            let found = match &mut matcher {
                Some(matcher) => first_match(&mut follower, &mut lines, matcher)?,
                None => None,
            };
            let outcome = match found {
                Some(_) => WaitOutcome::Matched,
                None if follower.job.record.is_finished() => WaitOutcome::Ended,
                None if query
                    .timeout
                    .is_some_and(|timeout| began.elapsed() >= timeout)
                    || !goes_on() =>
                {
                    WaitOutcome::Timeout
                }
                None => {
                    follower.pause()?;
                    continue;
                }
            };
            let cursor = if found.is_some() {
                follower.cursor
            } else {
                query.after
            };
            return Ok(Awaited {
                outcome,
                line: found,
                cursor,
                job: follower.job.record,
            });
        }
    }
}

/// Leaves the follower's cursor just past the line that it finds, and before any line that the
/// other stream has left unfinished.
fn first_match(
    follower: &mut Follower,
    lines: &mut PerStream<Lines>,
    matcher: &mut Matcher,
) -> Result<Option<Line>> {
    let (mut found, mut unread) = (None, 0);
    let mut search = |stream, block: Block| {
        matcher.search(block).pop().map(|hit| Line {
            stream,
            text: hit.line,
        })
    };
    follower.catch_up(|Chunk { stream, bytes, .. }| {
        unread = bytes.len();
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            unread -= line.len();
            lines[stream].push(line, |block| {
                found = found.take().or_else(|| search(stream, block))
            });
            if found.is_some() {
                break;
            }
        }
        Ok(found.is_none())
    })?;
    if let Some(line) = &found {
        follower.cursor.step_back(line.stream, unread as u64);
    }
    // A prompt has no line break.
    let found = found.or_else(|| {
        Stream::BOTH
            .into_iter()
            .find_map(|stream| search(stream, lines[stream].open_line()?))
    });
    if let Some(line) = &found {
        let other = line.stream.other();
        let unfinished = lines[other].open_line().map_or(0, |open| open.bytes.len());
        follower.cursor.step_back(other, unfinished as u64);
    }
    Ok(found)
}
