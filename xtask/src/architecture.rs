//! The processors that the Linux binary is built for, and how to build for one that is not ours.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::debian::{self, Program};
use crate::{cross, shell};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Architecture {
    #[value(name = "x86-64")]
    X86_64,
    Arm64,
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Arm64];

    pub fn ours() -> Result<Self> {
        let ours = Self::ALL.into_iter().find(|one| one.is_ours());
        ours.context("this needs an x86-64 or arm64 machine")
    }

    /// As `uname -m` prints it.
    pub fn machine(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    pub fn is_ours(self) -> bool {
        self.machine() == std::env::consts::ARCH
    }

    pub fn rust_target(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine())
    }

    /// The name of one of the C toolchain's programs, such as `strip`.
    pub fn tool(self, name: &str) -> String {
        match self.is_ours() {
            true => name.into(),
            false => format!("{}-linux-gnu-{name}", self.machine()),
        }
    }

    fn cross_toolchain(self) -> [Program; 2] {
        match self {
            Self::X86_64 => [
                ("x86_64-linux-gnu-gcc", "gcc-x86-64-linux-gnu"),
                ("/usr/x86_64-linux-gnu/lib/libc.a", "libc6-dev-amd64-cross"),
            ],
            Self::Arm64 => [
                ("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
                ("/usr/aarch64-linux-gnu/lib/libc.a", "libc6-dev-arm64-cross"),
            ],
        }
    }

    /// A cargo subcommand that builds for it. Installs the C toolchain, if that is missing.
    pub fn cargo(self, subcommand: &str) -> Result<Command> {
        let mut cargo = shell::cargo();
        cargo.args([subcommand, "--locked", shell::CARGO_JSON]);
        if self.is_ours() {
            return Ok(cargo);
        }
        debian::install(&self.cross_toolchain())?;
        let (target, linker) = (self.rust_target(), self.tool("gcc"));
        cargo.args([
            format!("--target={target}"),
            format!("--target-dir=target/cross/{}", self.debian_name()),
            format!("--config=target.{target}.linker={linker:?}"),
        ]);
        let mut rustc = shell::command("rustc");
        let library = shell::read(rustc.args(["--print=target-libdir", "--target", &target]))?;
        if !Path::new(library.trim()).exists() {
            cross::allow_building_std(cargo.arg("-Zbuild-std"))?;
        }
        Ok(cargo)
    }
}
