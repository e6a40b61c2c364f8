//! The markers and keep entries to look for, in a form that the probes can match quickly.

use bytemuck::{Pod, Zeroable};

use super::{Secret, word_at};

pub const MAX_MARKERS: usize = 64;
pub const MAX_NAME_BYTES: usize = 64;
/// Markers and keep entries together.
pub const MAX_PATTERNS: usize = 128;
const PATTERN_WORDS: usize = 16;
pub const MAX_PATTERN_BYTES: usize = PATTERN_WORDS * 8;
/// How much of an environment entry the rules look at: a pattern and a value.
pub const HEAD_BYTES: usize = MAX_PATTERN_BYTES + 256;
const FILTER_SLOTS: usize = 1024;

/// The start of an environment entry. What follows its NUL is arbitrary.
pub type Head = [u8; HEAD_BYTES];

/// Names a marker in stored records, whatever its place in the configuration (FNV-1a).
pub fn marker_tag(name: &[u8]) -> u32 {
    name.iter().fold(0x811c_9dc5, |hash, &byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}

/// What an entry that matches a pattern means.
pub mod role {
    pub const MARKER: u8 = 1;
    /// A marker's own keep entry.
    pub const MARKER_KEEP: u8 = 2;
    /// `TRACKER_KEEP`.
    pub const KEEP: u8 = 3;
    /// A variable that names a test.
    pub const LABEL: u8 = 4;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Marker {
    pub tag: u32,
    pub releases: u16,
    pub launcher_owns: u16,
}

/// The bytes with which an entry begins: `NAME=`, or a whole keep entry with its NUL.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Pattern {
    words: [u64; PATTERN_WORDS],
    masks: [u64; PATTERN_WORDS],
    pub len: u32,
    /// The index in [`Rules::markers`], or a label's place among the labels.
    pub marker: u16,
    pub role: u8,
    padding: u8,
}

impl Pattern {
    #[inline(always)]
    pub fn matches(&self, head: &Head) -> bool {
        for (index, (&word, &mask)) in self.words.iter().zip(&self.masks).enumerate() {
            if word_at(head, index * 8) & mask != word {
                return false;
            }
            if mask != u64::MAX {
                break;
            }
        }
        true
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Rules {
    pub secret: Secret,
    pub marker_count: u32,
    pub pattern_count: u32,
    /// By their first two bytes, the length of the shortest pattern, up to a word. Most entries stop
    /// here, at a 0.
    shortest: [u8; FILTER_SLOTS],
    /// Nonzero for the hash of that many bytes of each pattern.
    beginnings: [u8; FILTER_SLOTS],
    pub markers: [Marker; MAX_MARKERS],
    pub patterns: [Pattern; MAX_PATTERNS],
}

impl Rules {
    /// Whether an entry that begins with the bytes of `word` can match a pattern.
    #[inline(always)]
    pub fn may_match(&self, word: u64) -> bool {
        self.shortest[filter_slot(word)] != 0 && self.beginnings[self.beginning_slot(word)] != 0
    }

    #[inline(always)]
    fn beginning_slot(&self, word: u64) -> usize {
        let unused_bytes = 8_u32.wrapping_sub(self.shortest[filter_slot(word)].into()) % 8;
        let hash = (word << (8 * unused_bytes))
            .swap_bytes()
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (hash >> 54) as usize % FILTER_SLOTS
    }

    /// Adds a marker and returns its index, or `None` if there is no room.
    pub fn add_marker(&mut self, marker: Marker) -> Option<u16> {
        let index = self.marker_count;
        *self.markers.get_mut(index as usize)? = marker;
        self.marker_count += 1;
        Some(index as u16)
    }

    /// Adds a pattern of at least two bytes, or returns `None` if it does not fit.
    pub fn add_pattern(&mut self, text: &[u8], role: u8, marker: u16) -> Option<()> {
        let mut pattern = Pattern {
            len: text.len() as u32,
            marker,
            role,
            ..Pattern::zeroed()
        };
        bytemuck::bytes_of_mut(&mut pattern.words)
            .get_mut(..text.len())?
            .copy_from_slice(text);
        bytemuck::bytes_of_mut(&mut pattern.masks)
            .get_mut(..text.len())?
            .fill(0xff);
        *self.patterns.get_mut(self.pattern_count as usize)? = pattern;
        self.pattern_count += 1;
        let (shortest, len) = (
            &mut self.shortest[filter_slot(pattern.words[0])],
            text.len().min(8) as u8,
        );
        if *shortest == 0 || len < *shortest {
            *shortest = len;
        }
        self.beginnings.fill(0);
        for index in 0..self.pattern_count as usize {
            self.beginnings[self.beginning_slot(self.patterns[index].words[0])] = 1;
        }
        Some(())
    }
}

/// Letters differ in their low five bits.
#[inline(always)]
fn filter_slot(word: u64) -> usize {
    ((word & 0x1f) | ((word >> 3) & 0x3e0)) as usize
}
