//! `cargo xtask check-install`: both ways to `cargo install` give a binary that passes the tests.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::shell::{self, cargo, command};

const LICENCES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];

#[derive(clap::Args)]
pub struct Options {
    /// Passed to each test binary
    #[arg(last = true, default_value = "escapes::")]
    args: Vec<OsString>,
}

pub fn run(options: Options) -> Result<()> {
    // Outside the checkout, so that the packages cannot lean on the workspace.
    check(tempfile::tempdir()?.path(), &options.args)
}

fn check(dir: &Path, test_args: &[OsString]) -> Result<()> {
    let mut pack = cargo();
    pack.args(["package", "--locked", "--no-verify"]);
    pack.args(["--package=tracker-common", "--package=tracker"]);
    shell::run(pack.arg("--target-dir").arg(dir))?;
    let (common, package) = (unpack(dir, "tracker-common")?, unpack(dir, "tracker")?);
    // The package asks a registry for `tracker-common`, and no registry has this commit's.
    let patch = format!("--config=patch.crates-io.tracker-common.path={common:?}");
    // A package has no profiles. With the workspace's, both installs share their dependencies.
    let profiles = format!("--config={}", shell::root().join("Cargo.toml").display());

    let url = format!("file://{}", shell::root().display());
    let head = shell::read(command("git").args(["rev-parse", "HEAD"]))?;
    for source in [
        &["--git", &url, "--rev", head.trim(), "tracker"][..],
        &["--path", &package, &patch, &profiles],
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

/// Unpacks a crate's package in `dir`, and returns the name of its directory.
fn unpack(dir: &Path, name: &str) -> Result<String> {
    let package = format!("{name}-{}", env!("CARGO_PKG_VERSION"));
    let archive = format!("package/{package}.crate");
    shell::run(command("tar").args(["-xzf", &archive]).current_dir(dir))?;
    for licence in LICENCES {
        let packed = fs::read(dir.join(&package).join(licence)).ok();
        let ours = fs::read(shell::root().join(licence))?;
        ensure!(
            packed == Some(ours),
            "the package of {name} lacks {licence}"
        );
    }
    Ok(package)
}
