//! `cargo xtask bench`: the figures of `docs/performance.md`.

use anyhow::Result;

use crate::{debian, shell, test};

/// The one benchmark that is inside the `tracker` crate, since the index is not public.
const REPLAY: &str = "index::replay";

#[derive(clap::Args)]
pub struct Options {
    /// Run only the benchmarks whose names hold this text
    #[arg(default_value = "")]
    filter: String,
}

pub fn run(Options { filter }: &Options) -> Result<()> {
    debian::install(debian::FOR_BENCH)?;
    let release = ["--release", "--locked", "--workspace"];
    shell::run(shell::cargo().arg("build").args(release).args([
        "--bin=tracker",
        "--bin=fixture",
        "--bin=bench",
    ]))?;
    let mut bench = test::under_sudo(&shell::root().join("target/release/bench"));
    let measured = shell::run(
        bench
            .args([filter, "--nocapture", "--test-threads=1"])
            .env_remove("CARGO"),
    );
    test::take_back_peers().and(measured)?;
    if REPLAY.contains(filter.as_str()) {
        shell::run(
            shell::cargo()
                .args(["test", "--quiet", "--lib"])
                .args(release)
                .args(["--", REPLAY, "--ignored", "--nocapture"]),
        )?;
    }
    Ok(())
}
