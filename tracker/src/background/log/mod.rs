//! A job's output on disk. The version in the job's record covers this format too.
//!
//! | files | hold |
//! | --- | --- |
//! | `stdout.N`, `stderr.N` | the stream's bytes as written, from offset `N` × 32 MiB |
//! | `order.N` | from offset `N` × 4 MiB, a [`Cursor`] for each change of stream: two little-endian `u64`, the lengths of stdout and stderr at that moment |
//!
//! Each byte is stored once, a flood on one stream never pushes out the other, and the order
//! file lets a reader interleave them again.

mod segments;
mod tail;

use std::fmt;
use std::io;
use std::ops::{Index, IndexMut};
use std::path::Path;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text;
use segments::{Appender, Layout, Snapshot};
pub use tail::{DEFAULT_LINES, Line, MOST_BYTES, Tail, TailQuery};

const STREAM_SEGMENT: u64 = 32 << 20;
const ORDER_SEGMENT: u64 = 4 << 20;
const ORDER_ENTRY: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Streams {
    Stdout,
    Stderr,
    #[default]
    Both,
}

impl Streams {
    pub fn holds(self, stream: Stream) -> bool {
        !matches!(
            (self, stream),
            (Self::Stdout, Stream::Stderr) | (Self::Stderr, Stream::Stdout)
        )
    }
}

/// One value for stdout and one for stderr.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PerStream<T>(pub [T; 2]);

impl<T> PerStream<T> {
    pub fn from_fn(make: impl FnMut(Stream) -> T) -> Self {
        Self(Stream::BOTH.map(make))
    }
}

impl<T> Index<Stream> for PerStream<T> {
    type Output = T;

    fn index(&self, stream: Stream) -> &T {
        &self.0[stream as usize]
    }
}

impl<T> IndexMut<Stream> for PerStream<T> {
    fn index_mut(&mut self, stream: Stream) -> &mut T {
        &mut self.0[stream as usize]
    }
}

/// A place in a job's output: how many bytes of each stream came before. Written `12:0`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Cursor(PerStream<u64>);

impl Cursor {
    pub fn step_back(&mut self, stream: Stream, bytes: u64) {
        self.0[stream] -= bytes;
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.0[Stream::Stdout], self.0[Stream::Stderr])
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let offsets = text
            .split_once(':')
            .and_then(|(a, b)| Some([a.parse().ok()?, b.parse().ok()?]));
        Ok(Self(PerStream(offsets.ok_or(
            "a cursor looks like 120:0, and comes from an earlier reply",
        )?)))
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}

impl TryFrom<String> for Cursor {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

fn stream_layout(dir: &Path, stream: Stream) -> Layout {
    Layout::new(dir, stream.name(), STREAM_SEGMENT)
}

fn order_layout(dir: &Path) -> Layout {
    Layout::new(dir, "order", ORDER_SEGMENT)
}

pub struct Writer {
    streams: PerStream<Appender>,
    order: Appender,
    last: Option<Stream>,
}

impl Writer {
    pub fn new(dir: &Path) -> Self {
        Self {
            streams: PerStream::from_fn(|stream| Appender::new(stream_layout(dir, stream))),
            order: Appender::new(order_layout(dir)),
            last: None,
        }
    }

    pub fn length(&self, stream: Stream) -> u64 {
        self.streams[stream].end
    }

    pub fn append(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        if self.last.is_some_and(|last| last != stream) {
            let entry = Stream::BOTH.map(|stream| self.length(stream).to_le_bytes());
            self.order.end -= self.order.end % ORDER_ENTRY;
            self.order.append(entry.as_flattened())?;
        }
        self.last = Some(stream);
        self.streams[stream].append(bytes)
    }
}

/// The output that a job had written at one moment.
pub struct Log {
    streams: PerStream<Snapshot>,
    order: Snapshot,
}

/// What [`Log::read_on`] found.
pub struct Chunk<'a> {
    pub stream: Stream,
    pub bytes: &'a [u8],
    /// How many bytes before these were rotated away unread.
    pub missed: u64,
}

impl Log {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let [stdout, stderr] = Stream::BOTH.map(|stream| stream_layout(dir, stream).snapshot());
        // The order comes last, so that it covers every byte above.
        Ok(Self {
            streams: PerStream([stdout?, stderr?]),
            order: order_layout(dir).snapshot()?,
        })
    }

    pub fn end(&self) -> Cursor {
        Cursor(PerStream::from_fn(|stream| self.streams[stream].range.end))
    }

    /// Reads the next bytes after `cursor` in the order they were written, and moves it on.
    pub fn read_on<'a>(
        &self,
        cursor: &mut Cursor,
        streams: Streams,
        buffer: &'a mut [u8],
    ) -> io::Result<Option<Chunk<'a>>> {
        let at =
            PerStream::from_fn(|stream| cursor.0[stream].max(self.streams[stream].range.start));
        let unread =
            Stream::BOTH.map(|stream| streams.holds(stream) && at[stream] < self.end().0[stream]);
        let (stream, until) = match unread {
            [true, true] => self.earlier(at)?,
            [true, false] => (Stream::Stdout, u64::MAX),
            [false, true] => (Stream::Stderr, u64::MAX),
            [false, false] => return Ok(None),
        };
        let length = (until.min(self.end().0[stream]) - at[stream]).min(buffer.len() as u64);
        let bytes = &mut buffer[..length as usize];
        self.streams[stream].read(at[stream], bytes)?;
        let missed = at[stream] - cursor.0[stream];
        cursor.0[stream] = at[stream] + length;
        let bytes = if missed > 0 {
            text::without_cut_start(bytes)
        } else {
            bytes
        };
        Ok(Some(Chunk {
            stream,
            bytes,
            missed: missed + length - bytes.len() as u64,
        }))
    }

    /// Which of two bytes, one in each stream, was written first, and up to which offset its
    /// stream went on from there. Where the order is rotated away, stdout comes first.
    fn earlier(&self, at: PerStream<u64>) -> io::Result<(Stream, u64)> {
        let mut entries = self.order.range.start / ORDER_ENTRY..self.order.range.end / ORDER_ENTRY;
        let mut answer = (Stream::Stdout, u64::MAX);
        while !entries.is_empty() {
            let middle = entries.start.midpoint(entries.end);
            let mut entry = [[0; 8]; 2];
            self.order
                .read(middle * ORDER_ENTRY, entry.as_flattened_mut())?;
            let lengths = PerStream(entry.map(u64::from_le_bytes));
            match Stream::BOTH
                .into_iter()
                .find(|&stream| lengths[stream] > at[stream])
            {
                Some(stream) => (answer, entries.end) = ((stream, lengths[stream]), middle),
                None => entries.start = middle + 1,
            }
        }
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::background::same_cases_each_run;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..same_cases_each_run() })]

        #[test]
        fn reads_back_in_the_order_written(writes in prop::collection::vec((0..2usize, "[ab\n]{1,9}"), 0..30)) {
            let dir = tempfile::tempdir().unwrap();
            let mut writer = Writer::new(dir.path());
            let (mut bytes, mut lines) = (Vec::new(), Vec::new());
            let mut open = PerStream::<String>::default();
            let ends = Stream::BOTH.map(|stream| (stream as usize, "\n".to_owned()));
            for (stream, text) in writes.iter().chain(&ends) {
                let stream = Stream::BOTH[*stream];
                writer.append(stream, text.as_bytes()).unwrap();
                for c in text.chars() {
                    bytes.push((stream, c as u8));
                    match c {
                        '\n' => lines.push(Line { stream, text: std::mem::take(&mut open[stream]) }),
                        c => open[stream].push(c),
                    }
                }
            }
            let log = Log::open(dir.path()).unwrap();
            let (mut cursor, mut read) = (Cursor::default(), Vec::new());
            while let Some(chunk) = log.read_on(&mut cursor, Streams::Both, &mut [0; 4]).unwrap() {
                read.extend(chunk.bytes.iter().map(|&byte| (chunk.stream, byte)));
            }
            prop_assert_eq!(read, bytes);
            let query = TailQuery { lines: 1000, ..TailQuery::default() };
            prop_assert_eq!(log.tail(&query, None).unwrap().lines, lines);
        }
    }
}
