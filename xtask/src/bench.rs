//! `cargo xtask bench`: the figures of `docs/performance.md`.

use anyhow::{Context, Result};

use crate::architecture::Architecture;
use crate::{debian, package, shell, test};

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
    // The binary that the packages hold. The driver only starts processes and reads clocks.
    let tracker = package::static_binary(Architecture::ours()?)?;
    let mut build = shell::cargo();
    build.args([
        "build",
        "--locked",
        "--workspace",
        "--bins",
        shell::CARGO_JSON,
    ]);
    let driver = shell::executables(&mut build)?.remove("bench");
    let driver = driver.context("cargo built no bench")?;
    let mut bench = test::under_sudo(&driver, Some(&tracker));
    let measured = shell::run(
        bench
            .args([filter, "--nocapture", "--test-threads=1"])
            .env_remove("CARGO"),
    );
    test::take_back_peers().and(measured)?;
    // It takes a build of its own.
    if filter == REPLAY {
        shell::run(
            shell::cargo()
                .args(["test", "--quiet", "--lib"])
                .args(["--release", "--locked", "--package=tracker"])
                .args(["--", REPLAY, "--ignored", "--nocapture"]),
        )?;
    }
    Ok(())
}
