//! Waiting for a job to print a line, to listen on a port, or to end.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::follow::Follower;
use super::lines::{Block, Lines};
use super::log::{Chunk, Cursor, Line, PerStream, Stream, Streams};
use super::lookup::Access;
use super::matcher::Matcher;
use super::output::open_log;
use super::ports::{Port, PortWatch};
use super::record::Record;
use super::{Client, OutputQuery};

/// How much output comes with a wait that found no match, since it usually tells why.
const LAST_LINES: usize = 20;

/// With a pattern and a port, it asks for both. With neither, it asks for the job's end.
#[derive(Default)]
pub struct WaitQuery {
    pub pattern: Option<String>,
    pub regex: bool,
    pub streams: Streams,
    pub after: Cursor,
    pub port: Option<Port>,
    pub timeout: Option<Duration>,
}

impl WaitQuery {
    /// Lets a caller refuse a bad pattern before it starts a job to wait for.
    pub fn check(&self) -> Result<()> {
        self.matcher().map(drop)
    }

    pub fn is_for_the_end(&self) -> bool {
        self.pattern.is_none() && self.port.is_none()
    }

    fn matcher(&self) -> Result<Option<Matcher>> {
        Matcher::optional(self.pattern.as_deref(), self.regex)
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
    /// The port that matched.
    pub port: Option<u16>,
    /// In a wait for a port, all that the job listens on.
    pub ports: Vec<u16>,
    /// Unless it matched, the end of the log.
    pub lines: Vec<Line>,
    /// The time ran out on an empty log, as it does when a program buffers what it writes to a pipe.
    #[serde(skip)]
    pub may_need_terminal: bool,
    pub job: Record,
}

impl Client {
    /// Once `goes_on` fails, it times out early.
    pub fn wait(
        &self,
        name: &str,
        query: &WaitQuery,
        goes_on: impl Fn() -> bool,
    ) -> Result<Awaited> {
        let (began, mut matcher) = (Instant::now(), query.matcher()?);
        let job = self.find(name, Access::Read)?;
        let mut follower = Follower::new(self, job, query.streams, query.after);
        let mut lines = PerStream::from_fn(|_| Lines::for_matching());
        let (mut line, mut ports) = (None, PortWatch::default());
        let outcome = loop {
            if let (Some(matcher), None) = (&mut matcher, &line) {
                line = first_match(&mut follower, &mut lines, matcher)?;
            }
            if let Some(wanted) = query.port {
                ports.look(&self.members, &follower.job, wanted)?;
            }
            let found = (line.is_some(), ports.found.is_some());
            if !query.is_for_the_end() && found == (matcher.is_some(), query.port.is_some()) {
                break WaitOutcome::Matched;
            }
            if follower.job.record.is_finished() {
                break WaitOutcome::Ended;
            }
            if query
                .timeout
                .is_some_and(|timeout| began.elapsed() >= timeout)
                || !goes_on()
            {
                break WaitOutcome::Timeout;
            }
            follower.pause()?;
        };
        let (job, has_matched) = (follower.job, outcome == WaitOutcome::Matched);
        let end_of_log = OutputQuery {
            lines: if has_matched { 0 } else { LAST_LINES },
            after: query.after,
            ..OutputQuery::default()
        };
        Ok(Awaited {
            outcome,
            cursor: match has_matched && line.is_some() {
                true => follower.cursor,
                false => query.after,
            },
            line,
            port: ports.found,
            ports: ports.listening,
            lines: end_of_log.tail(&job, false)?.lines,
            may_need_terminal: outcome == WaitOutcome::Timeout
                && !job.record.pty
                && !job.record.adopted
                && open_log(&job.dir)?.end() == Cursor::default(),
            job: job.record,
        })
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
