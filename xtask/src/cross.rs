//! `cargo xtask cross`: type-checks and lints the product for the systems that CI cannot run.
//!
//! The standard library is built from the source that the probes need anyway, so there is no
//! target to install. Nothing is linked.

use std::process::Command;
use std::thread;

use anyhow::Result;

use crate::{build_ebpf, shell};

/// Targets that are checked together.
struct Group {
    name: &'static str,
    targets: &'static [&'static str],
    arguments: &'static [&'static str],
}

const MACOS: Group = Group {
    name: "macos",
    targets: &["aarch64-apple-darwin"],
    arguments: &["--all-targets", "-Zbuild-std=std,test"],
};

const ELSEWHERE: Group = Group {
    name: "elsewhere",
    targets: &["x86_64-pc-windows-msvc", "x86_64-unknown-freebsd"],
    arguments: &["-Zbuild-std=std"],
};

#[derive(clap::Args)]
pub struct Options {
    /// Leave out Windows and FreeBSD
    #[arg(long)]
    macos_only: bool,
}

pub fn run(options: &Options) -> Result<()> {
    if options.macos_only {
        return check(&MACOS);
    }
    // Building a standard library keeps only one core busy.
    thread::scope(|scope| {
        let elsewhere = scope.spawn(|| check(&ELSEWHERE));
        check(&MACOS).and(elsewhere.join().expect("the check does not panic"))
    })
}

/// Lets a stable cargo take `-Zbuild-std`, and tells it where the source is.
pub fn allow_building_std(cargo: &mut Command) -> Result<()> {
    cargo.env("RUSTC_BOOTSTRAP", "1");
    cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", build_ebpf::library_source()?);
    Ok(())
}

/// Clippy is `cargo check` with more lints.
fn check(group: &Group) -> Result<()> {
    let mut cargo = shell::cargo();
    cargo
        .args(["clippy", "--quiet", "--locked", "--package", "tracker"])
        .args(group.targets.iter().flat_map(|target| ["--target", target]))
        .args(group.arguments)
        .arg(format!("--target-dir=target/cross/{}", group.name))
        .args(["--", "-D", "warnings"]);
    allow_building_std(&mut cargo)?;
    shell::run(&mut cargo)?;
    eprintln!("checked {}", group.targets.join(" and "));
    Ok(())
}
