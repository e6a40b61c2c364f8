//! `cargo xtask check-install`: both ways to `cargo install` give a binary that passes the tests.

use std::ffi::OsString;
use std::path::Path;
use std::{env, fs};

use anyhow::Result;

use crate::shell::{self, cargo, command};

#[derive(clap::Args)]
pub struct Options {
    /// Passed to each test binary
    #[arg(last = true, default_value = "escapes::")]
    args: Vec<OsString>,
}

pub fn run(options: Options) -> Result<()> {
    // Outside the checkout, so that the package cannot lean on the workspace.
    let dir = env::temp_dir().join(format!("tracker-install-{}", std::process::id()));
    fs::create_dir(&dir)?;
    let result = check(&dir, &options.args);
    fs::remove_dir_all(dir)?;
    result
}

fn check(dir: &Path, test_args: &[OsString]) -> Result<()> {
    let package = concat!("tracker-", env!("CARGO_PKG_VERSION"));
    let pack = [
        "package",
        "--locked",
        "--no-verify",
        "--package=tracker",
        "--target-dir",
    ];
    shell::run(cargo().args(pack).arg(dir))?;
    let archive = dir.join(format!("package/{package}.crate"));
    shell::run(command("tar").arg("-xzf").arg(archive).current_dir(dir))?;

    let url = format!("file://{}", shell::root().display());
    let head = shell::read(command("git").args(["rev-parse", "HEAD"]))?;
    for source in [
        &["--git", &url, "--rev", head.trim(), "tracker"][..],
        &["--path", package],
    ] {
        let install = [
            "install",
            "--locked",
            "--force",
            "--root=.",
            "--target-dir=target",
        ];
        shell::run(cargo().args(install).args(source).current_dir(dir))?;
        let mut test = cargo();
        test.args(["xtask", "test", "--"]).args(test_args);
        shell::run(test.env("TRACKER_BIN", dir.join("bin/tracker")))?;
    }
    Ok(())
}
