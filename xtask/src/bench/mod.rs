//! `cargo xtask bench`: the figures that the docs quote.

mod capture;

use anyhow::Result;

use crate::shell;

pub fn run() -> Result<()> {
    shell::run(shell::cargo().args(["build", "--release"]))?;
    capture::run(&shell::root().join("target/release/tracker"))
}
