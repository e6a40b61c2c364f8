//! The last lines of a log, read backwards so that the cost follows the reply and not the log.

use std::io;

use memchr::memrchr;
use serde::Serialize;

use super::segments::Snapshot;
use super::{Cursor, Log, PerStream, Stream, Streams};
use crate::background::lines::{Block, LONGEST_LINE};
use crate::background::matcher::Matcher;
use crate::background::text;

pub const DEFAULT_LINES: usize = 100;
const MOST_LINES: usize = 2000;
pub const MOST_BYTES: usize = 50 << 10;

#[derive(Default)]
pub struct TailQuery {
    pub streams: Streams,
    pub lines: usize,
    pub after: Cursor,
    /// Leaves out a last line that has no line break yet, for a caller that reads on from here.
    pub whole_lines: bool,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Line {
    pub stream: Stream,
    pub text: String,
}

#[derive(Serialize)]
pub struct Tail {
    pub lines: Vec<Line>,
    /// Earlier output was left out, or has been rotated away.
    pub truncated: bool,
    /// Where the next read would begin.
    pub cursor: Cursor,
}

impl Log {
    /// Lines of the two streams are ordered by when each was completed.
    pub fn tail(&self, query: &TailQuery, mut filter: Option<&mut Matcher>) -> io::Result<Tail> {
        let mut tail = Tail {
            lines: Vec::new(),
            truncated: false,
            cursor: query.after,
        };
        let mut readers = PerStream::from_fn(|stream| {
            Backwards::new(&self.streams[stream], query.after.0[stream])
        });
        let mut next = PerStream([None, None]);
        for stream in Stream::BOTH
            .into_iter()
            .filter(|&stream| query.streams.holds(stream))
        {
            tail.truncated |= query.after.0[stream] < self.streams[stream].range.start;
            tail.cursor.0[stream] = readers[stream].leave_out_unfinished(query.whole_lines)?;
            next[stream] = readers[stream].previous(filter.as_deref_mut())?;
        }
        let mut room = MOST_BYTES;
        loop {
            let stream = match &next.0 {
                [Some((stdout, _)), Some((stderr, _))] => {
                    self.earlier(PerStream([*stdout, *stderr]))?.0.other()
                }
                [Some(_), None] => Stream::Stdout,
                _ => Stream::Stderr,
            };
            let Some((_, mut text)) = next[stream].take() else {
                break;
            };
            let is_full = tail.lines.len() >= query.lines.min(MOST_LINES);
            if is_full || text.len() >= room {
                // A line that no reply could hold is shown by its end.
                if !is_full && text.len() >= MOST_BYTES && room > "…\n".len() {
                    let start = text.ceil_char_boundary(text.len() + "…\n".len() - room);
                    text.replace_range(..start, "…");
                    tail.lines.push(Line { stream, text });
                }
                tail.truncated = true;
                break;
            }
            room -= text.len() + 1;
            tail.lines.push(Line { stream, text });
            next[stream] = readers[stream].previous(filter.as_deref_mut())?;
        }
        tail.lines.reverse();
        Ok(tail)
    }
}

struct Backwards<'a> {
    file: &'a Snapshot,
    floor: u64,
    /// The unread bytes from `start` on.
    window: Vec<u8>,
    start: u64,
}

impl<'a> Backwards<'a> {
    fn new(file: &'a Snapshot, after: u64) -> Self {
        let floor = after.clamp(file.range.start, file.range.end);
        Self {
            file,
            floor,
            window: Vec::new(),
            start: file.range.end,
        }
    }

    fn end(&self) -> u64 {
        self.start + self.window.len() as u64
    }

    /// Makes the window longer than any whole line, unless the log is shorter.
    fn fill(&mut self) -> io::Result<()> {
        if self.window.len() <= LONGEST_LINE && self.start > self.floor {
            let start = self
                .start
                .saturating_sub(2 * LONGEST_LINE as u64)
                .max(self.floor);
            let mut window = vec![0; (self.start - start) as usize];
            self.file.read(start, &mut window)?;
            window.append(&mut self.window);
            (self.start, self.window) = (start, window);
        }
        Ok(())
    }

    /// Drops a character, or a line, that is still being written. Returns the new end.
    fn leave_out_unfinished(&mut self, whole_lines: bool) -> io::Result<u64> {
        self.fill()?;
        let length = match memrchr(b'\n', &self.window) {
            Some(last) if whole_lines => last + 1,
            None if whole_lines && self.start == self.floor => 0,
            _ => text::without_cut_end(&self.window).len(),
        };
        self.window.truncate(length);
        Ok(self.end())
    }

    /// The offset of the last byte of the previous line that passes `filter`, and its text.
    fn previous(&mut self, mut filter: Option<&mut Matcher>) -> io::Result<Option<(u64, String)>> {
        while self.end() > self.floor {
            self.fill()?;
            let last_byte = self.end() - 1;
            self.window.pop_if(|byte| *byte == b'\n');
            let start = memrchr(b'\n', &self.window).map_or(0, |at| at + 1);
            let cut_start = start == 0 && self.start > 0;
            let line = &self.window[start..];
            let line = if cut_start {
                text::without_cut_start(line)
            } else {
                line
            };
            let block = Block {
                cut_start: start == 0 && self.start > self.floor,
                ..Block::whole(line)
            };
            let passes = filter
                .as_mut()
                .is_none_or(|filter| !filter.search(block).is_empty());
            let text = passes.then(|| text::shown(line));
            self.window.truncate(start);
            self.skip_rest_of_long_line()?;
            if let Some(text) = text {
                return Ok(Some((last_byte, text)));
            }
        }
        Ok(None)
    }

    fn skip_rest_of_long_line(&mut self) -> io::Result<()> {
        while self.window.is_empty() && self.start > self.floor {
            self.fill()?;
            self.window
                .truncate(memrchr(b'\n', &self.window).map_or(0, |at| at + 1));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::Writer;
    use super::*;

    fn tail(output: &[u8], query: TailQuery, filter: Option<&str>) -> (Vec<String>, bool, String) {
        let dir = tempfile::tempdir().unwrap();
        Writer::new(dir.path())
            .append(Stream::Stdout, output)
            .unwrap();
        let mut filter = filter.map(|pattern| Matcher::single(pattern, false).unwrap());
        let tail = Log::open(dir.path())
            .unwrap()
            .tail(&query, filter.as_mut())
            .unwrap();
        (
            tail.lines.into_iter().map(|line| line.text).collect(),
            tail.truncated,
            tail.cursor.to_string(),
        )
    }

    fn last(lines: usize) -> TailQuery {
        TailQuery {
            lines,
            ..TailQuery::default()
        }
    }

    #[test]
    fn gives_the_last_lines_and_where_to_go_on() {
        let after = |cursor: &str| TailQuery {
            after: cursor.parse().unwrap(),
            ..last(9)
        };
        let whole = TailQuery {
            whole_lines: true,
            ..last(9)
        };
        let check = |output: &[u8], query, lines: &[&str], truncated, cursor: &str| {
            let lines = lines.iter().map(|line| line.to_string()).collect();
            assert_eq!(
                tail(output, query, None),
                (lines, truncated, cursor.to_owned())
            );
        };
        check(b"", last(9), &[], false, "0:0");
        check(b"\n\na\n", last(9), &["", "", "a"], false, "4:0");
        check(b"a\nb\nc", last(2), &["b", "c"], true, "5:0");
        check(b"a\nb\nc", whole, &["a", "b"], false, "4:0");
        check(b"a\nb\n", after("2:0"), &["b"], false, "4:0");
        check(b"a\n", after("99:99"), &[], false, "2:0");
        check(b"a\xe6\x97", last(9), &["a"], false, "1:0");
    }

    #[test]
    fn a_long_line_shows_its_end_and_hides_no_other_line_from_a_filter() {
        for padding in ["", "x", "xx"] {
            let output = format!("first\n{}{padding}\nlast\n", "日".repeat(200_000));
            let (lines, truncated, _) = tail(output.as_bytes(), last(9), None);
            assert!(truncated && lines[0].starts_with("…日") && lines[1] == "last");
            assert!((MOST_BYTES - 3..=MOST_BYTES).contains(&(lines.join("\n").len() + 1)));
            assert_eq!(
                tail(output.as_bytes(), last(9), Some("st")).0,
                ["first", "last"]
            );
        }
    }
}
