//! Fuzzes one parser with libFuzzer. Coverage without a sanitizer needs no nightly compiler.

use std::fs;

use anyhow::Result;

use crate::shell;

const RUSTFLAGS: &str = "--cfg fuzzing -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = ["request", "config", "table"])]
    parser: String,
    #[arg(long, default_value_t = 600)]
    seconds: u32,
}

pub fn run(Options { parser, seconds }: &Options) -> Result<()> {
    let fuzz = shell::root().join("fuzz");
    let corpus = fuzz.join("corpus").join(parser);
    fs::create_dir_all(&corpus)?;
    fs::create_dir_all(fuzz.join("artifacts"))?;
    // The versions that ship are the ones to fuzz.
    fs::copy(shell::root().join("Cargo.lock"), fuzz.join("Cargo.lock"))?;
    shell::run(
        shell::cargo()
            .current_dir(&fuzz)
            .env("RUSTFLAGS", RUSTFLAGS)
            // Naming a target keeps the flags from build scripts.
            .args(["run", "--target", "host-tuple", "--bin", parser, "--"])
            .arg(format!("-max_total_time={seconds}"))
            .arg(format!("-artifact_prefix=artifacts/{parser}-"))
            .args(["-timeout=30", "-print_final_stats=1"])
            .args([corpus, fuzz.join("seeds").join(parser)]),
    )
}
