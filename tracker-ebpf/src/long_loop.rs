//! Loops of more turns than the verifier would follow.
//!
//! Without `bpf_loop`, this rests on global functions, which the verifier checks once, however often
//! they are called. They take only numbers, so a turn has to find its state by a key.

/// The turns of one function's loop.
#[cfg(feature = "older-kernels")]
pub const ROUND: u32 = 512;
#[cfg(feature = "older-kernels")]
pub const MAX_TURNS: u32 = ROUND * ROUND;
/// The most that the kernel allows.
#[cfg(not(feature = "older-kernels"))]
pub const MAX_TURNS: u32 = 1 << 23;

/// Defines a global function of a key and an index. It returns 1 if `$turn` returns `true`.
#[cfg(feature = "older-kernels")]
macro_rules! verified_once {
    ($name:ident, $turn:expr) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name(key: u64, index: u32) -> u32 {
            let turn: fn(u64, u32) -> bool = $turn;
            // The verifier wants each argument passed, even one that the turn ignores.
            turn(key, core::hint::black_box(index)).into()
        }
    };
}

/// Calls `$turn($key, index)` with 0, 1, ... until it returns `false`, at most [`MAX_TURNS`] times.
/// The three names are for the functions that this may define.
#[cfg(not(feature = "older-kernels"))]
macro_rules! repeat_long {
    ([$($_name:ident),+], $key:expr, $turn:expr) => {{
        use $crate::long_loop::MAX_TURNS;

        let key: u64 = $key;
        tracker_common::repeat::<{ MAX_TURNS as usize }>(MAX_TURNS, |index| {
            $turn(key, index as u32)
        });
    }};
}

#[cfg(feature = "older-kernels")]
macro_rules! repeat_long {
    ([$all:ident, $round:ident, $one:ident], $key:expr, $turn:expr) => {{
        use $crate::long_loop::{ROUND, verified_once};

        verified_once!($one, $turn);
        verified_once!($round, |key, first| (0..ROUND)
            .all(|turn| $one(key, first | turn) != 0));
        verified_once!($all, |key, _| (0..ROUND)
            .all(|round| $round(key, round * ROUND) != 0));
        $all($key, 0);
    }};
}

pub(crate) use repeat_long;
#[cfg(feature = "older-kernels")]
pub(crate) use verified_once;
