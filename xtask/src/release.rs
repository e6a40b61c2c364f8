//! Builds the earlier release that the tests and checks upgrade from, out of git's history.

#[path = "../../tests/src/release.rs"]
mod known;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::architecture::Architecture;
use crate::shell::{self, command};
use known::VERSION;

const COMMIT: &str = "158e11a989f15ce0dc3329b702201699d25d54cf";

/// Does nothing if the binary is there.
pub fn build() -> Result<()> {
    make(&known::binary(shell::root()), |source| {
        compile(source, "tracker", &["build", "--workspace"])
    })
}

/// The package that the release's own `cargo xtask package` makes of a debug build.
pub fn deb() -> Result<PathBuf> {
    let architecture = Architecture::ours()?.debian_name();
    let name = format!("process-tracker_{VERSION}-1_{architecture}.deb");
    let deb = known::binary(shell::root()).with_file_name(&name);
    make(&deb, |source| {
        let flags = ["-Ctarget-feature=+crt-static", "-Cstrip=symbols"];
        let arguments = [&["rustc", "--package=tracker", "--"], &flags[..]].concat();
        let binary = compile(source, "tracker", &arguments)?;
        let xtask = compile(source, "xtask", &["build", "--workspace"])?;
        shell::run(command(xtask).args(["package", "--binary"]).arg(binary))?;
        Ok(source.join("target/dist").join(&name))
    })?;
    Ok(deb)
}

/// Unless the product is there, unpacks the source and keeps the file that `build` makes of it.
fn make(product: &Path, build: impl FnOnce(&Path) -> Result<PathBuf>) -> Result<()> {
    if product.exists() {
        return Ok(());
    }
    eprintln!("building release {VERSION}");
    let source = product.with_file_name("source");
    fs::create_dir_all(&source)?;
    let archive = source.join("source.tar");
    shell::run(command("git").args(["archive", COMMIT, "-o"]).arg(&archive))
        .context("its commit is not in git's history: try `git fetch --unshallow`")?;
    shell::run(command("tar").arg("-xf").arg(archive).current_dir(&source))?;
    fs::rename(build(&source)?, product)?;
    Ok(fs::remove_dir_all(source)?)
}

/// The binary of the package of that name. The first argument is cargo's subcommand.
fn compile(source: &Path, name: &str, arguments: &[&str]) -> Result<PathBuf> {
    let mut cargo = shell::cargo();
    // The same build directory as our own build, so that most dependencies are built already.
    cargo.env("CARGO_BUILD_BUILD_DIR", shell::root().join("target"));
    cargo.args([arguments[0], "--locked", "--bin", name]);
    cargo.args(["--target-dir=target", shell::CARGO_JSON]);
    // A profile of its own keeps cargo from taking its package for ours, which may have its version.
    for package in ["tracker", "xtask"] {
        for setting in ["codegen-units=16", "incremental=false", "debug=false"] {
            cargo.arg(format!("--config=profile.dev.package.{package}.{setting}"));
        }
    }
    let mut built = shell::executables(cargo.args(&arguments[1..]).current_dir(source))?;
    built.remove(name).context("cargo built no binary")
}
