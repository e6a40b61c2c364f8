//! Waiting on conditions.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

/// How long a test waits for something that should take a moment.
pub fn patience() -> Duration {
    Duration::from_secs(30) * slowdown()
}

/// How many times slower than a real machine this one is taken to be.
pub fn slowdown() -> u32 {
    env::var("TRACKER_TEST_SLOWDOWN").map_or(1, |factor| {
        factor
            .parse()
            .expect("TRACKER_TEST_SLOWDOWN is a whole number")
    })
}

/// Polls until `probe` gives a value, and fails the test when [`patience`] runs out.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + patience();
    let mut pause = Duration::from_micros(200);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting: {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Waits for the line that `echo $$ > FILE` or `fixture idle --ready FILE` writes.
#[track_caller]
pub fn read_pid(file: impl AsRef<Path>) -> u32 {
    let file = file.as_ref();
    wait_for(&format!("a pid in {}", file.display()), || {
        fs::read_to_string(file)
            .ok()?
            .strip_suffix('\n')?
            .parse()
            .ok()
    })
}
