//! Turns a job's raw output into the text that a terminal would show.

use std::ops::Range;

use memchr::memchr2;

use crate::classify::escape::printable_with_tabs;

const ESC: u8 = 0x1b;
const BEL: u8 = 0x07;

/// Removes terminal escape sequences, and turns each carriage return into a line break.
///
/// Watches run this on every byte of output, so it skips from one escape to the next instead of
/// running a terminal's state machine. No sequence reaches past the end of its line.
pub fn plain<'a>(mut raw: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if memchr2(ESC, b'\r', raw).is_none() {
        return raw;
    }
    scratch.clear();
    while let Some(at) = memchr2(ESC, b'\r', raw) {
        scratch.extend_from_slice(&raw[..at]);
        raw = match &raw[at..] {
            [b'\r', b'\n', ..] => &raw[at + 1..],
            [b'\r', rest @ ..] => {
                scratch.push(b'\n');
                rest
            }
            _ => after_escape(&raw[at + 1..]),
        };
    }
    scratch.extend_from_slice(raw);
    scratch
}

/// Skips the rest of a sequence whose ESC has been read (ECMA-48, 5.3 to 5.6).
fn after_escape(raw: &[u8]) -> &[u8] {
    let (body, last_parameter) = match raw {
        [b']' | b'P' | b'X' | b'^' | b'_', string @ ..] => {
            return match memchr::memchr3(BEL, ESC, b'\n', string) {
                Some(end) if string[end] == BEL => &string[end + 1..],
                Some(end) => &string[end..],
                None => &[],
            };
        }
        [b'[', body @ ..] => (body, 0x3f),
        body => (body, 0x2f),
    };
    let is_parameter = |byte: &&u8| (0x20..=last_parameter).contains(*byte);
    match &body[body.iter().take_while(is_parameter).count()..] {
        [0x30..=0x7e, rest @ ..] | rest => rest,
    }
}

/// One line as it is shown: the last thing drawn on it, with control characters spelt out.
pub fn shown(line: &[u8]) -> String {
    let mut scratch = Vec::new();
    let mut drawings = plain(line, &mut scratch).rsplit(|&byte| byte == b'\n');
    let last = drawings.find(|drawing| !drawing.is_empty());
    printable_with_tabs(&String::from_utf8_lossy(last.unwrap_or_default()))
}

/// Narrows `range` until neither end lies inside a UTF-8 character.
pub fn whole_characters(bytes: &[u8], range: Range<usize>) -> &[u8] {
    without_cut_end(without_cut_start(&bytes[range]))
}

pub fn without_cut_start(bytes: &[u8]) -> &[u8] {
    let continuations = bytes.iter().take(3).take_while(|&&byte| byte >> 6 == 0b10);
    &bytes[continuations.count()..]
}

pub fn without_cut_end(bytes: &[u8]) -> &[u8] {
    let is_unfinished = |&start: &usize| {
        str::from_utf8(&bytes[start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    let start = (bytes.len().saturating_sub(3)..bytes.len()).find(is_unfinished);
    &bytes[..start.unwrap_or(bytes.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_what_a_terminal_would() {
        let cases: &[(&[u8], &str)] = &[
            (b"\x1b[1;32mready\x1b[0m in 3 ms", "ready in 3 ms"),
            (b"\x1b]0;title\x07text", "text"),
            (b"\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\", "link"),
            (b"\x1b(B\x1b7\x1b[?25lx", "x"),
            (b"cut \x1b[3", "cut "),
            (b"10%\r50%\r100%\r", "100%"),
            (b"a\tb\0\x08", "a\tb\\x00\\x08"),
            (b"\xff\xc2\x9b2J", "\u{fffd}\\u{9b}2J"),
        ];
        for (raw, expected) in cases {
            assert_eq!(shown(raw), *expected);
        }
    }

    #[test]
    fn an_unfinished_sequence_ends_with_its_line() {
        let raw = b"a\x1b]0;never closed\nb\x1b[1\nc\r\n";
        assert_eq!(plain(raw, &mut Vec::new()), b"a\nb\nc\n");
    }

    #[test]
    fn no_range_cuts_a_character() {
        let text = "aé日😀z";
        for start in 0..text.len() {
            for end in start..=text.len() {
                let inner = text.ceil_char_boundary(start)..text.floor_char_boundary(end);
                let expected = text.get(inner).unwrap_or_default().as_bytes();
                assert_eq!(whole_characters(text.as_bytes(), start..end), expected);
            }
        }
    }
}
