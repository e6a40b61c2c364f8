//! The value of `TRACKER_KEEP`: a duration such as `90m`, `1.5h` or `1h30m`, a word for no, or
//! anything else, which keeps for good.

use bytemuck::{Pod, Zeroable};

use super::{FOREVER, repeat, word_at};

/// Bytes that a value may have, with its NUL. No duration this short overflows.
const MAX_BYTES: usize = 16;

/// The parser's state, which the verifier wants in map memory.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct LifetimeParser {
    millis: u64,
    number: u64,
    /// What `number` is divided by; 0 before a decimal point.
    divisor: u64,
    digits: u32,
    lifetime: u32,
}

/// `0`, or `no`, `off` or `false` in any letter case.
#[inline(always)]
fn says_no(word: u64) -> bool {
    let is = |text: &[u8; 8], letters: u32| {
        let (lower_case, with_nul) = (0x20_2020_2020 >> (40 - 8 * letters), 8 * letters + 8);
        (word | lower_case) & ((1 << with_nul) - 1) == u64::from_le_bytes(*text)
    };
    word as u16 == u16::from(b'0')
        || is(b"no\0\0\0\0\0\0", 2)
        || is(b"off\0\0\0\0\0", 3)
        || is(b"false\0\0\0", 5)
}

impl LifetimeParser {
    /// The lifetime in tenths of a second, rounded up; 0 if `text` keeps nothing.
    #[inline(always)]
    pub fn parse(&mut self, text: &[u8; 256]) -> u32 {
        if says_no(word_at(text, 0)) {
            return 0;
        }
        *self = Self::zeroed();
        self.lifetime = FOREVER;
        repeat::<MAX_BYTES>(MAX_BYTES as u32, |at| {
            self.step(word_at(text, at % MAX_BYTES))
        });
        self.lifetime
    }

    #[inline(always)]
    fn step(&mut self, word: u64) -> bool {
        let [byte, next, ..] = word.to_le_bytes();
        let unit: u64 = match byte {
            b'0'..=b'9' => {
                self.number = self
                    .number
                    .wrapping_mul(10)
                    .wrapping_add(u64::from(byte - b'0'));
                self.divisor = self.divisor.wrapping_mul(10);
                self.digits = 1;
                return true;
            }
            b'.' if self.divisor == 0 => {
                self.divisor = 1;
                return true;
            }
            // The second letter of `ms`.
            b's' if self.digits == 2 => {
                self.digits = 0;
                return true;
            }
            0 if self.digits == 0 && self.divisor == 0 => {
                self.lifetime = self.millis.div_ceil(100).min(u64::from(FOREVER)) as u32;
                return false;
            }
            b'm' if next == b's' => 1,
            b's' => 1000,
            b'm' => 60_000,
            b'h' => 3_600_000,
            b'd' => 86_400_000,
            _ => return false,
        };
        if self.digits != 1 {
            return false;
        }
        self.millis += self.number.min(1 << 32) * unit / self.divisor.max(1);
        (self.number, self.divisor) = (0, 0);
        self.digits = if unit == 1 { 2 } else { 0 };
        true
    }
}
