//! Regroups the chunks read from a stream into lines, in bounded memory.

use memchr::{memchr, memrchr};

use super::text::without_cut_end;

/// A longer line is handed on in parts.
pub const LONGEST_LINE: usize = 64 << 10;

/// One or more lines without the last line break, or a part of a long line.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub bytes: &'a [u8],
    /// The first line began before this block.
    pub cut_start: bool,
    /// The last line goes on after this block.
    pub cut_end: bool,
}

impl<'a> Block<'a> {
    pub fn whole(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            cut_start: false,
            cut_end: false,
        }
    }
}

#[derive(Default)]
pub struct Lines {
    open: Vec<u8>,
    cut_start: bool,
    overlap: usize,
}

impl Lines {
    /// Each part of a long line repeats the end of the one before, so no match falls between two.
    pub fn for_matching() -> Self {
        Self {
            overlap: 4 << 10,
            ..Self::default()
        }
    }

    pub fn push(&mut self, mut chunk: &[u8], mut each: impl FnMut(Block)) {
        if let Some(first) = memchr(b'\n', chunk) {
            self.extend(&chunk[..first], &mut each);
            each(self.block());
            self.open.clear();
            self.cut_start = false;
            chunk = &chunk[first + 1..];
        }
        if let Some(last) = memrchr(b'\n', chunk) {
            each(Block::whole(&chunk[..last]));
            chunk = &chunk[last + 1..];
        }
        self.extend(chunk, &mut each);
    }

    /// The line that has no line break yet, such as a prompt.
    pub fn open_line(&self) -> Option<Block<'_>> {
        (!self.open.is_empty()).then(|| self.block())
    }

    fn block(&self) -> Block<'_> {
        Block {
            cut_start: self.cut_start,
            ..Block::whole(&self.open)
        }
    }

    fn extend(&mut self, bytes: &[u8], each: &mut impl FnMut(Block)) {
        for part in bytes.chunks(LONGEST_LINE) {
            self.open.extend_from_slice(part);
            if self.open.len() > LONGEST_LINE {
                let bytes = without_cut_end(&self.open);
                each(Block {
                    bytes,
                    cut_start: self.cut_start,
                    cut_end: true,
                });
                self.open.drain(..bytes.len() - self.overlap);
                self.cut_start = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_chunking_gives_the_same_text_in_whole_characters() {
        let text = format!("a\n\nb\n{}\n\n\nc\nopen", "日".repeat(LONGEST_LINE));
        for size in [1, 2, 7, 4096, text.len()] {
            let (mut lines, mut joined) = (Lines::default(), String::new());
            for chunk in text.as_bytes().chunks(size) {
                lines.push(chunk, |block| {
                    joined += str::from_utf8(block.bytes).unwrap();
                    joined += if block.cut_end { "" } else { "\n" };
                });
                assert!(lines.open.len() <= LONGEST_LINE);
            }
            assert_eq!(lines.open_line().unwrap().bytes, b"open");
            assert!(joined + "open" == text, "chunks of {size}");
        }
    }
}
