//! Walks the environment of an exec. It is copied in blocks and searched a word at a time, because
//! one helper call a variable would cost more than the rest of the probes together.

use core::ops::Range;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use tracker_common::{Found, HEAD_BYTES, Head, Rules, bytes_in, through_nul, word_at};

use crate::maps::{Counter, Scratch};
use crate::{exec_loops, label, marks};

/// An entry that begins in the first `BLOCK_BYTES` of the window has its whole head there.
const BLOCK_BYTES: usize = 4096;
const WINDOW_BYTES: usize = BLOCK_BYTES + HEAD_BYTES;
/// How far one step searches for the end of an entry.
const STEP_WORDS: usize = 16;
const PASSED_OVER: usize = 7;
/// Enough for 65,536 entries in the 6 MiB that the kernel allows an environment.
pub const MAX_STEPS: u32 = 65_536 + (6 << 20) / (STEP_WORDS as u32 * 8);

#[repr(C)]
pub struct Window {
    /// The user address of `bytes`.
    start: u64,
    /// The next user address to look at, and the end of the environment.
    cursor: u64,
    end: u64,
    /// 1 if an entry begins at the cursor.
    at_entry: u64,
    bytes: [u8; WINDOW_BYTES],
}

impl Window {
    #[inline(always)]
    pub fn head(&self, at: usize) -> Option<&Head> {
        self.bytes[at % BLOCK_BYTES..].first_chunk()
    }

    /// Moves the cursor past a few entries that can match no pattern, which is quicker than a step
    /// for each. It stays at the start of an entry in the block.
    #[inline(never)]
    fn pass_over_others(&mut self, rules: &Rules) {
        let last = self.end.wrapping_sub(self.start).min(BLOCK_BYTES as u64);
        let mut at = self.cursor.wrapping_sub(self.start);
        for _ in 0..PASSED_OVER {
            let other = (self.head(at as usize)).filter(|head| !rules.may_match(word_at(*head, 0)));
            match other.and_then(entry_length) {
                Some(length) if at + length < last => at += length,
                _ => break,
            }
        }
        self.cursor = self.start.wrapping_add(at);
    }

    /// Moves the window to the cursor. Fails if a page is not resident.
    #[inline(always)]
    fn refill(&mut self) -> bool {
        self.start = self.cursor;
        let len = self.end.wrapping_sub(self.cursor).min(WINDOW_BYTES as u64) as u32;
        // SAFETY: `len` fits the buffer, and the helper checks the user address.
        unsafe { bpf_probe_read_user(self.bytes.as_mut_ptr().cast(), len, self.cursor as _) == 0 }
    }
}

/// Applies every entry to the exec in `scratch`. Returns whether it got to the end.
#[inline(always)]
pub fn examine(scratch: &mut Scratch, rules: &Rules, environment: Range<u64>) -> bool {
    let window = &mut scratch.window;
    (window.cursor, window.end, window.at_entry) = (environment.start, environment.end, 1);
    if !environment.is_empty() && window.refill() {
        exec_loops::walk_environment(scratch, rules);
    }
    scratch.window.cursor >= scratch.window.end
}

#[inline(always)]
pub fn step(scratch: &mut Scratch, rules: &Rules) -> bool {
    let window = &mut scratch.window;
    if window.cursor.wrapping_sub(window.start) >= BLOCK_BYTES as u64 && !window.refill() {
        return false;
    }
    let begins_entry = window.at_entry != 0;
    if begins_entry {
        window.pass_over_others(rules);
    }
    let at = window.cursor.wrapping_sub(window.start) as usize % BLOCK_BYTES;
    let Some(head) = window.head(at) else {
        return false;
    };
    let (address, length, first_word) = (window.cursor, entry_length(head), word_at(head, 0));
    window.at_entry = u64::from(length.is_some());
    window.cursor += length.unwrap_or(STEP_WORDS as u64 * 8);
    if begins_entry && rules.may_match(first_word) {
        exec_loops::try_patterns(scratch, rules, at);
        let Some(head) = scratch.window.head(at) else {
            return false;
        };
        let found = scratch
            .exec
            .apply_match(rules, head, &mut scratch.event.entry);
        if matches!(found, Found::MarkTooDeep | Found::ValueTooLong) {
            Counter::PastLimit.add();
        }
        if !matches!(found, Found::Nothing | Found::ValueTooLong) {
            marks::record(scratch, found);
        }
        if scratch.exec.label != 0 {
            label::report(scratch, rules, address);
        }
    }
    scratch.window.cursor < scratch.window.end
}

/// The bytes up to and including the next NUL, if it is within a step.
#[inline(always)]
fn entry_length(text: &[u8; HEAD_BYTES]) -> Option<u64> {
    (0..STEP_WORDS)
        .find_map(|word| Some(word as u64 * 8 + bytes_in(through_nul(word_at(text, word * 8))?)))
}
