//! Turns what a program sends to its terminal into plain lines, as they would read on the screen.
//!
//! A log can only grow. So text that extends the open line is appended, and any other change
//! writes the line again after a carriage return, of which readers show the last state. A line
//! that has ended cannot change, so a move to another one begins a new line.

use unicode_width::UnicodeWidthChar;
use vte::{Params, Parser, Perform};

/// Only the last cells of a longer line can still be edited.
const MOST_CELLS: usize = 16 << 10;
const MOST_ROWS_UP: usize = 100;
const WIDEST: usize = 1000;
/// A character and the marks that combine with it.
const MOST_BYTES_IN_A_CELL: usize = 32;
/// Programs clear the screen by scrolling it away.
const MOST_BLANK_LINES: usize = 2;

#[derive(Default)]
pub struct Transcript {
    parser: Parser,
    line: Line,
}

impl Transcript {
    /// Returns what to append to the log. The terminal is `width` columns wide.
    pub fn push(&mut self, bytes: &[u8], width: usize) -> String {
        let line = &mut self.line;
        line.width = if width < 2 { WIDEST } else { width.min(WIDEST) };
        self.parser.advance(line, bytes);
        line.log(false);
        std::mem::take(&mut line.output)
    }
}

/// The line that the cursor is on, which can wrap over several rows.
#[derive(Default)]
struct Line {
    /// The second cell of a wide character is empty.
    cells: Vec<String>,
    /// The first cell of the cursor's row.
    row: usize,
    column: usize,
    saved_column: usize,
    width: usize,
    /// What the log says that this line is.
    logged: String,
    blank_lines: usize,
    /// How far the cursor has gone up into lines that have ended. Coming down again adds no line.
    rows_up: usize,
    output: String,
}

impl Line {
    fn cursor(&self) -> usize {
        self.row + self.column
    }

    fn log(&mut self, is_final: bool) {
        let text = self.cells.concat();
        match text.strip_prefix(&self.logged) {
            Some(rest) => self.output += rest,
            // Most likely it is about to be drawn again.
            None if !is_final && self.logged.starts_with(&text) => return,
            None => {
                self.output.push('\r');
                // A reader passes over an empty state.
                self.output += if text.is_empty() { " " } else { &text };
            }
        }
        self.logged = text;
    }

    fn forget(&mut self) {
        self.cells.clear();
        self.logged.clear();
        (self.row, self.column) = (0, 0);
    }

    fn end(&mut self) {
        let is_blank = self.cells.is_empty() && self.logged.is_empty();
        if let Some(rows_up) = self.rows_up.checked_sub(1) {
            self.rows_up = rows_up;
            if is_blank {
                return self.forget();
            }
        }
        self.blank_lines = if is_blank {
            self.blank_lines.saturating_add(1)
        } else {
            0
        };
        self.log(true);
        if self.blank_lines <= MOST_BLANK_LINES {
            self.output.push('\n');
        }
        self.forget();
    }

    /// The cursor goes to a place outside this line.
    fn leave(&mut self) {
        if !self.cells.is_empty() {
            self.end();
        }
        self.rows_up = 0;
    }

    fn has_rows_below(&self, rows: usize) -> bool {
        self.row + rows * self.width < self.cells.len()
    }

    fn go_to(&mut self, column: usize) {
        self.column = column.min(self.width - 1);
    }

    fn blank(&mut self, from: usize, to: usize) {
        if to < self.cells.len() {
            self.cells[from.min(to)..to].fill(" ".into());
        } else {
            self.cells.truncate(from);
        }
    }

    fn put(&mut self, cell: String) {
        let at = self.cursor();
        if self.cells.len() <= at {
            self.cells.resize_with(at, || " ".into());
            self.cells.push(cell);
        } else {
            self.cells[at] = cell;
        }
        self.column += 1;
    }
}

impl Perform for Line {
    fn print(&mut self, c: char) {
        let width = if c == '\t' { 1 } else { c.width().unwrap_or(0) };
        if width == 0 {
            let before = self
                .cursor()
                .checked_sub(1)
                .and_then(|at| self.cells.get_mut(at));
            if let Some(cell) =
                before.filter(|cell| cell.len() < MOST_BYTES_IN_A_CELL && !c.is_control())
            {
                cell.push(c);
            }
            return;
        }
        if self.column + width > self.width {
            (self.row, self.column) = (self.cursor(), 0);
            if self.row > MOST_CELLS {
                self.log(true);
                self.forget();
            }
        }
        self.put(c.into());
        (1..width).for_each(|_| self.put(String::new()));
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' if self.has_rows_below(1) => self.row += self.width,
            b'\n' | 0x0b | 0x0c => self.end(),
            b'\r' => self.column = 0,
            b'\t' => self.print('\t'),
            0x08 => self.column = self.column.saturating_sub(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: char) {
        if !intermediates.is_empty() {
            return;
        }
        let param = |at| {
            usize::from(
                params
                    .iter()
                    .nth(at)
                    .and_then(<[u16]>::first)
                    .copied()
                    .unwrap_or(0),
            )
        };
        let (mode, count) = (param(0), param(0).max(1));
        let (at, end_of_row) = (self.cursor(), self.row + self.width);
        let inside = at.min(self.cells.len());
        match (action, mode) {
            ('A' | 'F', _) if count * self.width <= self.row => self.row -= count * self.width,
            ('B' | 'E', _) if self.has_rows_below(count) => self.row += count * self.width,
            ('A' | 'F', _) => {
                let rows_up = self.rows_up + count;
                self.leave();
                self.rows_up = rows_up.min(MOST_ROWS_UP);
            }
            ('B' | 'E' | 'd', _) | ('J', 2..) => self.leave(),
            ('H' | 'f', _) => {
                self.leave();
                self.go_to(param(1).saturating_sub(1));
            }
            ('C', _) => self.go_to(self.column + count),
            ('D', _) => self.go_to(self.column.saturating_sub(count)),
            ('G' | '`', _) => self.go_to(count - 1),
            ('J', 0) => self.cells.truncate(at),
            ('K', 0) => self.blank(at, end_of_row),
            ('K', 1) => self.blank(self.row, at + 1),
            ('K', 2) => self.blank(self.row, end_of_row),
            ('X', _) => self.blank(at, end_of_row.min(at + count)),
            ('P', _) => drop(self.cells.drain(inside..self.cells.len().min(at + count))),
            ('@', _) if self.cells.len() < MOST_CELLS => {
                let spaces = std::iter::repeat_n(" ".into(), count.min(self.width));
                self.cells.splice(inside..inside, spaces);
            }
            ('s', _) => self.saved_column = self.column,
            ('u', _) => self.go_to(self.saved_column),
            _ => {}
        }
        if matches!(action, 'E' | 'F') {
            self.column = 0;
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        match (intermediates, byte) {
            ([], b'7') => self.saved_column = self.column,
            ([], b'8') => self.go_to(self.saved_column),
            ([], b'D' | b'E') => self.end(),
            ([], b'M' | b'c') => self.leave(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::background::same_cases_each_run;
    use crate::background::text::shown;

    fn log(bytes: &[u8], chunk: usize, width: usize) -> String {
        let mut transcript = Transcript::default();
        bytes
            .chunks(chunk)
            .map(|chunk| transcript.push(chunk, width))
            .collect()
    }

    #[test]
    fn lines_read_as_on_the_screen_however_they_arrive() {
        for (sent, expected) in [
            ("\x1b[32mready\x1b[0m\x07\r\n\x1b]0;title\x07> ", "ready|> "),
            (
                "abd\x08\x1b[Kc\r\nac\x08\x1b[@b\r\nxab\r\x1b[P\r\n",
                "abc|abc|ab|",
            ),
            ("> \x1b[2D> a\x1b[3D> ab\n\r", "> ab|"),
            ("\x1b[1G\x1b[0J> \x1b[3G1+1\r\r\n2\r\n", "> 1+1|2|"),
            ("10%\r50%\r\x1b[2Kok\r\n", "ok|"),
            ("日本e\u{301}\x1b[3D語\r\n", "日語e\u{301}|"),
            ("0123456789 \rab\r\n", "0123456789ab|"),
            ("0123456789\rab\r\n", "ab23456789|"),
            ("0123456789ab\x1b[A\rx\r\n\r\n", "x123456789ab|"),
            ("a\r\n\r\n\r\n\r\n\r\n\x1b[1;1H\x1b[0Jb\tc", "a|||b\tc"),
            ("42\r\n\x1b[1A\n>>> ", "42|>>> "),
            ("\x1b[2;3Ha\x1b[5;1Hb", "  a|b"),
        ] {
            for chunk in [1, 3, sent.len()] {
                let log = log(sent.as_bytes(), chunk, 10);
                let lines = Vec::from_iter(log.split('\n').map(|line| shown(line.as_bytes())));
                assert_eq!(lines.join("|"), expected, "{sent:?} in chunks of {chunk}");
            }
        }
    }

    #[test]
    fn a_line_without_end_is_logged_whole_in_bounded_memory() {
        let (mut transcript, part) = (Transcript::default(), "x".repeat(4096));
        for _ in 0..20 {
            assert_eq!(transcript.push(part.as_bytes(), 80), part);
            assert!(transcript.line.cells.len() <= MOST_CELLS + 80);
        }
    }

    proptest! {
        #![proptest_config(same_cases_each_run())]

        #[test]
        fn any_output_becomes_plain_text(
            parts in prop::collection::vec(("(\x1b\\[[0-9]{0,5}[@-u]|\x1b.|[\0-\x1f]|[a日]{1,9}|.){0,9}", 0..30usize), 0..20),
        ) {
            let mut transcript = Transcript::default();
            for (part, width) in parts {
                let text = transcript.push(part.as_bytes(), width);
                prop_assert!(!text.contains(|c: char| c.is_control() && !"\t\r\n".contains(c)));
            }
        }
    }
}
