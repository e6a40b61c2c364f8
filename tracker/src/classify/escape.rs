//! Keeps text from processes and users from acting on a terminal or forging a log line.

use std::borrow::Cow;

/// Writes control characters, line separators and marks that reorder or hide text as escapes
/// such as `\n`, `\x1b` and `\u{202e}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        match c {
            c if !needs_escape(c) => shown.push(c),
            '\n' | '\r' | '\t' => shown.extend(c.escape_default()),
            c if c.is_ascii() => shown.push_str(&format!("\\x{:02x}", u32::from(c))),
            c => shown.extend(c.escape_unicode()),
        }
    }
    Cow::Owned(shown)
}

/// The same for a job's output, whose tabs stay.
pub fn printable_with_tabs(text: &str) -> String {
    Vec::from_iter(text.split('\t').map(printable)).join("\t")
}

fn needs_escape(c: char) -> bool {
    // The zero-width joiners, U+200C and U+200D, stay: scripts and emoji need them.
    c.is_control()
        || matches!(c,
            '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}'
            | '\u{e0000}'..='\u{e007f}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_obey() {
        for (text, expected) in [
            ("\x1b]0;title\x07", r"\x1b]0;title\x07"),
            ("a\nb\r\tc\0\x7f", r"a\nb\r\tc\x00\x7f"),
            ("\u{9b}2J", r"\u{9b}2J"),
            ("gnp.\u{202e}exe\u{2066}", r"gnp.\u{202e}exe\u{2066}"),
            ("one\u{2028}two", r"one\u{2028}two"),
        ] {
            assert_eq!(printable(text), expected);
        }
    }

    #[test]
    fn borrows_harmless_text() {
        for text in ["", r#"grep "a\b" 'c'"#, "größe 日本語 👩\u{200d}💻"] {
            assert!(matches!(printable(text), Cow::Borrowed(same) if same == text));
        }
    }
}
