//! `cargo xtask bench`: the figures of `docs/performance.md`.

use anyhow::{Context, Result};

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
    // The product as users install it. The driver only starts processes and reads clocks.
    let release = ["--release", "--locked", "--package=tracker"];
    let build = |options: &[&str]| {
        shell::executables(
            shell::cargo()
                .args(["build", shell::CARGO_JSON])
                .args(options),
        )
    };
    let tracker = build(&release)?
        .remove("tracker")
        .context("cargo built no tracker")?;
    let driver = build(&["--locked", "--workspace", "--bins"])?.remove("bench");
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
                .args(release)
                .args(["--", REPLAY, "--ignored", "--nocapture"]),
        )?;
    }
    Ok(())
}
