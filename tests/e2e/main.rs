//! End-to-end tests of the built binary: one module a topic. `tracker_tests` is the harness.

mod background;
mod harness;

use std::process::ExitCode;

use tracker_tests::Suite;

fn main() -> ExitCode {
    let mut suite = Suite::default();
    background::tests(&mut suite);
    harness::tests(&mut suite);
    suite.run()
}
