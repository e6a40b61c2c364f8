//! The three loops of an exec: over its environment, the patterns, and the markers that keep it.

#[cfg(feature = "older-kernels")]
pub use by_key::*;
#[cfg(not(feature = "older-kernels"))]
pub use by_pointer::*;

#[cfg(not(feature = "older-kernels"))]
mod by_pointer {
    use tracker_common::{Rules, repeat};

    use crate::environment::{MAX_STEPS, step};
    use crate::maps::Scratch;

    #[inline(always)]
    pub fn walk_environment(scratch: &mut Scratch, rules: &Rules) {
        repeat::<{ MAX_STEPS as usize }>(MAX_STEPS, |_| step(scratch, rules));
    }

    /// For the entry at that place in the window.
    #[inline(always)]
    pub fn try_patterns(scratch: &mut Scratch, rules: &Rules, at: usize) {
        if let Some(head) = scratch.window.head(at) {
            scratch.exec.try_patterns(rules, head);
        }
    }

    #[inline(always)]
    pub fn apply_marker_keeps(scratch: &mut Scratch, rules: &Rules) {
        (scratch.exec).apply_marker_keeps(rules, &mut scratch.event.entry);
    }
}

/// Each turn is [verified once](crate::long_loop). Following every turn of the two short loops
/// would make the load ten times as long.
#[cfg(feature = "older-kernels")]
mod by_key {
    use core::hint::black_box;

    use tracker_common::{MAX_MARKERS, MAX_PATTERNS, Rules, repeat};

    use crate::environment::{MAX_STEPS, step};
    use crate::long_loop::{MAX_TURNS, repeat_long, verified_once};
    use crate::maps::{RULES, Scratch, scratch};

    /// Says which scratch, which of the two sets of rules, and where in the window.
    #[inline(always)]
    fn key(scratch: &mut Scratch, rules: &Rules, at: usize) -> u64 {
        let are_second = RULES.get(1).is_some_and(|it| core::ptr::eq(it, rules));
        // This also tells the compiler that the turns read and write the scratch.
        (at as u64) << 32 | u64::from(are_second) << 16 | u64::from(black_box(scratch).slot)
    }

    #[inline(always)]
    fn with_state(key: u64, turn: impl FnOnce(&mut Scratch, &Rules, usize) -> bool) -> bool {
        let (slot, place) = (key as u16, (key >> 16) as u16);
        let state = scratch(slot.into()).zip(RULES.get(place.into()));
        state.is_some_and(|(scratch, rules)| turn(scratch, rules, (key >> 32) as usize))
    }

    #[inline(always)]
    pub fn walk_environment(scratch: &mut Scratch, rules: &Rules) {
        const _: () = assert!(MAX_STEPS <= MAX_TURNS);
        let key = key(scratch, rules, 0);
        repeat_long!([walk_all, walk_round, walk_turn], key, |key, index| {
            index < MAX_STEPS && with_state(key, |scratch, rules, _| step(scratch, rules))
        });
    }

    #[inline(always)]
    pub fn try_patterns(scratch: &mut Scratch, rules: &Rules, at: usize) {
        verified_once!(pattern_turn, |key, index| {
            with_state(key, |scratch, rules, at| {
                let head = scratch.window.head(at);
                head.map(|head| scratch.exec.try_pattern(rules, head, index as usize))
                    .is_some()
            })
        });
        scratch.exec.begin_entry();
        let key = key(scratch, rules, at);
        repeat::<MAX_PATTERNS>(rules.pattern_count, |index| {
            pattern_turn(key, index as u32) != 0
        });
    }

    #[inline(always)]
    pub fn apply_marker_keeps(scratch: &mut Scratch, rules: &Rules) {
        verified_once!(keep_turn, |key, index| {
            with_state(key, |scratch, rules, _| {
                (scratch.exec).apply_marker_keep(rules, &mut scratch.event.entry, index as usize);
                true
            })
        });
        if scratch.exec.has_marker_keeps() {
            let key = key(scratch, rules, 0);
            repeat::<MAX_MARKERS>(rules.marker_count, |index| {
                keep_turn(key, index as u32) != 0
            });
        }
    }
}
