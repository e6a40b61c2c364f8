//! A bounded fork storm.

use std::process::Stdio;

use crate::{Judge, fixture, procfs, wait_until};

/// `fixture storm` under a judge. A test that uses one is `exclusive()`.
pub struct Storm(Judge);

impl Storm {
    pub fn start(count: u32) -> Self {
        Self(Judge::capture(
            fixture(["storm", &count.to_string()]).stdin(Stdio::piped()),
        ))
    }

    /// Waits until all its processes have come and gone, and returns their number.
    pub fn finish(mut self) -> u32 {
        let output = std::io::read_to_string(self.0.stdout.take().expect("it is captured"));
        wait_until("the storm exits", || !procfs::is_live(self.0.pid()));
        output
            .expect("read the count")
            .trim()
            .parse()
            .expect("the storm prints its count")
    }

    /// Ends the storm early, and returns the number of processes that it started.
    pub fn stop(mut self) -> u32 {
        self.0.stdin = None;
        self.finish()
    }
}
