//! What an exec does to a process's marks. The probes and the scanner both run this code.
//!
//! For one exec: [`Exec::begin`], then [`Exec::examine`] for each entry of the environment in
//! order, then [`Exec::finish`]. The probes call the parts of those two, since how they may loop
//! depends on the kernel.

use bytemuck::{Pod, Zeroable};

use super::lifetime::LifetimeParser;
use super::{
    Carried, Entry, FOREVER, Head, Keep, MAX_MARKERS, MAX_NESTED_MARKS, MAX_PATTERN_BYTES,
    MAX_PATTERNS, MarkId, Marker, NANOS_PER_TENTH, Rules, Value, repeat, role,
};

/// What [`Exec::examine`] found. The mark and its value are in the [`Exec`].
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Found {
    Nothing,
    /// A new mark, now the entry's last.
    Mark,
    /// The same, but the value also released the process, so the mark's owner is unknown.
    MarkByRelease,
    /// A new mark for which the entry has no room.
    MarkTooDeep,
    ValueTooLong,
}

/// The state of one exec while its environment is examined.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Exec {
    /// One bit a marker: its first entry has been examined.
    examined: u64,
    /// One bit a marker: the environment holds one of its keep entries.
    kept_markers: u64,
    /// The `TRACKER_KEEP` lifetime, or 0.
    lifetime: u32,
    matched: u32,
    /// 1 if the exec has kept the process from marks of one marker, and that marker's tag.
    has_kept: u32,
    kept_from: u32,
    /// One more than the index of the label's pattern that the last entry matched, or 0.
    pub label: u64,
    parser: LifetimeParser,
    pub marker: Marker,
    pub mark: MarkId,
    pub value: Value,
}

impl Exec {
    #[inline(always)]
    pub fn begin(&mut self) {
        (self.examined, self.kept_markers) = (0, 0);
        (self.lifetime, self.has_kept) = (0, 0);
    }

    #[inline(always)]
    pub fn examine(&mut self, rules: &Rules, head: &Head, entry: &mut Entry) -> Found {
        self.try_patterns(rules, head);
        self.apply_match(rules, head, entry)
    }

    #[inline(always)]
    pub fn try_patterns(&mut self, rules: &Rules, head: &Head) {
        self.begin_entry();
        repeat::<MAX_PATTERNS>(rules.pattern_count, |index| {
            self.try_pattern(rules, head, index);
            true
        });
    }

    #[inline(always)]
    pub fn begin_entry(&mut self) {
        (self.matched, self.label) = (u32::MAX, 0);
    }

    #[inline(always)]
    pub fn try_pattern(&mut self, rules: &Rules, head: &Head, index: usize) {
        let pattern = &rules.patterns[index % MAX_PATTERNS];
        if !pattern.matches(head) {
            return;
        }
        if pattern.role == role::MARKER_KEEP {
            // Several markers may share a keep entry.
            self.kept_markers |= 1 << (pattern.marker % 64);
        } else if pattern.role == role::LABEL {
            self.label = index as u64 + 1;
        } else {
            self.matched = index as u32;
        }
    }

    /// Once every pattern has been tried.
    #[inline(always)]
    pub fn apply_match(&mut self, rules: &Rules, head: &Head, entry: &mut Entry) -> Found {
        if self.matched == u32::MAX {
            return Found::Nothing;
        }
        let pattern = &rules.patterns[self.matched as usize % MAX_PATTERNS];
        let Some(text) = head[pattern.len as usize % MAX_PATTERN_BYTES..].first_chunk() else {
            return Found::Nothing;
        };
        if pattern.role == role::KEEP {
            self.lifetime = self.parser.parse(text).max(self.lifetime);
            return Found::Nothing;
        }
        let bit = 1 << (pattern.marker % 64);
        if self.examined & bit != 0 {
            return Found::Nothing;
        }
        self.examined |= bit;
        self.marker = rules.markers[pattern.marker as usize % MAX_MARKERS];
        let digest = self.value.read(text, &rules.secret, self.marker.tag);
        self.mark = MarkId {
            digest,
            uid: entry.uid,
            marker: self.marker.tag,
        };
        self.meet(entry)
    }

    /// Applies the marker's value to the marks that the process carries.
    #[inline(never)]
    fn meet(&mut self, entry: &mut Entry) -> Found {
        // No `Option`: the compiler may compare an unset payload, which the verifier refuses.
        let (mut has_changed, mut carries) = (false, false);
        // Not `carried()`: Linux 6.1 loses a bound that is checked on a copy of the count.
        for carried in entry.marks.iter().take(entry.mark_count as usize) {
            if carried.mark.marker == self.mark.marker {
                has_changed = carried.mark.digest != self.mark.digest;
                carries |= carried.mark.digest == self.mark.digest;
            }
        }
        let releases = self.marker.releases != 0;
        let released = releases && has_changed;
        if released {
            self.keep_from(self.mark.marker, entry);
        }
        if carries || self.value.len == 0 || (releases && self.value.opts_out()) {
            return Found::Nothing;
        }
        if self.value.is_too_long() {
            entry.flags |= Entry::LONG_VALUE;
            return Found::ValueTooLong;
        }
        let Some(slot) = entry.marks.get_mut(entry.mark_count as usize) else {
            return Found::MarkTooDeep;
        };
        *slot = Carried {
            mark: self.mark,
            kept_until: 0,
            origin: 0,
        };
        entry.mark_count += 1;
        if released {
            Found::MarkByRelease
        } else {
            Found::Mark
        }
    }

    /// Applies the keep entries to every mark, those just added included. `now` is the time of the
    /// exec in nanoseconds since boot, and is only called for a new lifetime.
    #[inline(always)]
    pub fn finish(&mut self, rules: &Rules, entry: &mut Entry, now: impl FnOnce() -> u64) {
        self.apply_marker_keeps(rules, entry);
        self.apply_other_keeps(entry, now);
    }

    #[inline(always)]
    pub fn has_marker_keeps(&self) -> bool {
        self.kept_markers != 0
    }

    #[inline(always)]
    pub fn apply_marker_keeps(&mut self, rules: &Rules, entry: &mut Entry) {
        if self.has_marker_keeps() {
            repeat::<MAX_MARKERS>(rules.marker_count, |index| {
                self.apply_marker_keep(rules, entry, index);
                true
            });
        }
    }

    #[inline(always)]
    pub fn apply_marker_keep(&mut self, rules: &Rules, entry: &mut Entry, index: usize) {
        if self.kept_markers >> (index % 64) & 1 != 0 {
            self.keep_from(rules.markers[index % MAX_MARKERS].tag, entry);
        }
    }

    /// After those of the markers.
    #[inline(always)]
    pub fn apply_other_keeps(&mut self, entry: &mut Entry, now: impl FnOnce() -> u64) {
        if self.has_kept != 0 {
            entry.note_kept_from(self.kept_from);
        }
        if self.lifetime == 0 {
            entry.keep = Keep::default();
            return;
        }
        if self.lifetime != entry.keep.lifetime {
            let until = now().div_ceil(NANOS_PER_TENTH) + u64::from(self.lifetime);
            let until = until.min(u64::from(FOREVER)) as u32;
            entry.keep = Keep {
                lifetime: self.lifetime,
                until,
                by: entry.pid,
            };
        }
        entry.keep_unkept();
    }

    /// Keeps the process for good from every mark of one marker.
    #[inline(never)]
    fn keep_from(&mut self, marker: u32, entry: &mut Entry) {
        for carried in entry.marks.iter_mut().take(entry.mark_count as usize) {
            if carried.mark.marker == marker && carried.kept_until != FOREVER {
                carried.keep(FOREVER, entry.pid);
                (self.has_kept, self.kept_from) = (1, marker);
            }
        }
    }
}

impl Entry {
    /// Tells the marks of all other markers that the process has just been kept from this one's.
    #[inline(never)]
    pub fn note_kept_from(&mut self, marker: u32) {
        for carried in self.marks.iter_mut().take(self.mark_count as usize) {
            if carried.mark.marker != marker {
                carried.origin |= Carried::KEPT_ELSEWHERE;
            }
        }
    }

    /// A deadline that a mark has already stays as it is, so no descendant extends it.
    #[inline(never)]
    fn keep_unkept(&mut self) {
        for carried in self.marks.iter_mut().take(self.mark_count as usize) {
            if carried.kept_until == 0 {
                carried.keep(self.keep.until, self.keep.by);
            }
        }
    }

    /// Turns a copy of a parent's entry into that of its new child.
    #[inline(always)]
    pub fn become_child(&mut self, pid: u32, start: u64) {
        (self.parent, self.parent_start) = (self.pid, self.start);
        (self.pid, self.start, self.execs) = (pid, start, 0);
        self.flags &= Self::KERNEL_THREAD
            | Self::PARTIAL
            | Self::UNSTORED
            | Self::PAST_UNKNOWN
            | Self::LONG_VALUE;
    }

    /// Notes that the probes have no record of how the innermost mark began.
    #[inline(always)]
    pub fn disown_last_mark(&mut self) {
        let last = (self.mark_count as usize).wrapping_sub(1) % MAX_NESTED_MARKS;
        self.marks[last].origin |= Carried::UNFOLLOWED;
    }
}

impl Carried {
    #[inline(always)]
    pub fn keep(&mut self, until: u32, by: u32) {
        self.kept_until = until;
        self.origin = (self.origin & Self::FLAGS) | by;
    }
}

impl Entry {
    /// Appends the marks whose values the entry does not carry yet, and takes the keeps that it
    /// lacks for the others. Returns whether all fit.
    pub fn add_marks(&mut self, marks: &[Carried]) -> bool {
        let mut fit = true;
        for new in marks {
            let count = self.carried().len();
            let (carried, free) = self.marks.split_at_mut(count);
            let same = |carried: &&mut Carried| carried.mark.digest == new.mark.digest;
            match (carried.iter_mut().find(same), free.first_mut()) {
                (Some(same), _) => {
                    same.origin |= new.origin & Carried::KEPT_ELSEWHERE;
                    if same.kept_until == 0 {
                        same.keep(new.kept_until, new.kept_by());
                    }
                }
                (None, Some(slot)) => (*slot, self.mark_count) = (*new, self.mark_count + 1),
                (None, None) => fit = false,
            }
        }
        fit
    }
}
