//! `cargo xtask soak`: the one end-to-end test that is too long for CI.

use anyhow::Result;

use crate::shell;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 1_000_000)]
    processes: u32,
}

pub fn run(options: &Options) -> Result<()> {
    shell::run(
        shell::cargo()
            .args(["xtask", "test", "--", "soak::", "--nocapture"])
            .env("TRACKER_SOAK_PROCESSES", options.processes.to_string())
            // An hour, and a failure instead of a skip where the probes cannot load.
            .env("TRACKER_TEST_SLOWDOWN", "6")
            .env("CI", "true"),
    )
}
