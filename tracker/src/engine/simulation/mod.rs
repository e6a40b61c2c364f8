//! A simulated host, on which the real driver runs the real core and index in virtual time.
//!
//! A seed decides everything: the processes, the request, and which events, reads and signals fail.
//! [`judge`] holds the promises. `cargo xtask simulate` runs fresh seeds.

mod feed;
mod host;
mod judge;
mod scenarios;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::catch_unwind;

use scenarios::Scenario;

/// `FIRST..END`, in place of the quick batch.
const SEEDS: &str = "TRACKER_SIMULATION_SEEDS";
const QUICK: Range<u64> = 0..3000;
/// Seeds that do what few do.
const RARE: [u64; 11] = [
    // Two processes share a scan's id at the worst moment.
    9547,
    104_196,
    105_877,
    132_704,
    1_798_693_472_220_424_435,
    // A lost event hides a member that is in use.
    875_554,
    // A lost event hides the keep of a member that needs an older one.
    1_798_693_745_354_465_856,
    // A lost fork, or a parent that exits before a scan, hides such a member altogether.
    3_000_068_961,
    4_000_110_154,
    // A process that the probes missed gets the pid of one that they left.
    1_798_693_744_321_105_162,
    // A member exits under the look that confirms a deferred reap.
    1_798_693_471_242_931_988,
];

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var(SEEDS).ok()?;
    let (first, end) = text.split_once("..").expect("seeds are FIRST..END");
    Some(first.parse().expect("a first seed")..end.parse().expect("an end"))
}

#[test]
fn every_seed_keeps_the_promises() {
    let (chosen, mut seen) = (chosen_seeds(), BTreeSet::new());
    for seed in chosen.clone().unwrap_or(QUICK) {
        let Ok(scenario) = catch_unwind(|| Scenario::play(seed)) else {
            panic!("seed {seed} fails: `cargo xtask simulate --seed {seed}` runs it again");
        };
        seen.extend(scenario.endings);
    }
    // A simulation in which nothing is ever signalled, or never clean, would keep every promise.
    for ending in scenarios::EXPECTED_ENDINGS
        .iter()
        .filter(|_| chosen.is_none())
    {
        assert!(
            seen.contains(*ending),
            "no seed ends in {ending}: {seen:#?}"
        );
    }
}

#[test]
fn the_rare_seeds_keep_them_too() {
    for seed in RARE {
        Scenario::play(seed);
    }
}

#[test]
fn a_seed_always_plays_the_same() {
    for seed in 0..100 {
        let [first, second] = [(); 2].map(|()| Scenario::play(seed).host.signals.into_inner());
        assert_eq!(first, second, "seed {seed}");
    }
}
