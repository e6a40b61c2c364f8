//! `cargo xtask package`: one statically linked binary for each processor, in four formats.
//!
//! The files are laid out once, as they are installed. Each format's own packager then takes them:
//! `tar`, `dpkg-deb`, `rpmbuild` and `wheel`.

pub mod check;
mod deb;
mod layout;
pub mod notices;
mod rpm;
mod wheel;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::architecture::Architecture;
use crate::debian::{self, Program};
use crate::shell::{self, command};

const NAME: &str = "process-tracker";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const CHECKSUMS: &str = "SHA256SUMS";

const PACKAGERS: &[Program] = &[
    ("dpkg-gencontrol", "dpkg-dev"),
    ("python3", "python3"),
    ("readelf", "binutils"),
    ("rpmbuild", "rpm"),
];

#[derive(Clone, clap::Args)]
pub struct Options {
    /// Only for this processor [default: both]
    #[arg(long)]
    arch: Option<Architecture>,
    /// Package this statically linked binary, for this machine's processor, instead of building one
    #[arg(long, value_name = "FILE", conflicts_with = "arch")]
    binary: Option<PathBuf>,
    /// The revision of the .deb, and the release of the .rpm
    #[arg(long, default_value_t = 1)]
    revision: u32,
    /// Who answers for the packages, as `NAME <ADDRESS>`
    #[arg(long, default_value = "The tracker project <nobody@tracker.invalid>")]
    maintainer: String,
}

/// What each packager is given.
struct Contents<'a> {
    options: &'a Options,
    architecture: Architecture,
    /// The files as they are installed.
    tree: &'a Path,
    output: &'a Path,
    /// In seconds since 1970. It is that of the last commit, so a second build gives the same files.
    time: &'a str,
}

impl Contents<'_> {
    fn command(&self, packager: impl AsRef<std::ffi::OsStr>) -> std::process::Command {
        let mut command = command(packager);
        command.env("SOURCE_DATE_EPOCH", self.time);
        command
    }

    /// The time, in a format of `date`.
    fn date(&self, format: &str) -> Result<String> {
        let mut date = command("date");
        date.args(["--utc", &format!("--date=@{}", self.time), format]);
        Ok(shell::read(date.env("LC_ALL", "C"))?.trim().into())
    }
}

struct Packages {
    deb: PathBuf,
    rpm: PathBuf,
    tarball: PathBuf,
    wheel: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let output = shell::root().join("target/dist");
    let built = build(options, &output)?;
    let files = built.iter().flat_map(|(_, packages)| packages.files());
    files.for_each(|file| println!("{}", file.display()));
    println!("{}", output.join(CHECKSUMS).display());
    Ok(())
}

impl Packages {
    fn files(&self) -> [&Path; 4] {
        [&self.deb, &self.rpm, &self.tarball, &self.wheel]
    }
}

fn build(options: &Options, output: &Path) -> Result<Vec<(Architecture, Packages)>> {
    ensure!(cfg!(target_os = "linux"), "packaging needs Linux");
    debian::install(PACKAGERS)?;
    fs::create_dir_all(output)?;
    let time = shell::read(command("git").args(["log", "-1", "--format=%ct"]))?;
    // The manual pages and completions come from a binary that runs here.
    let ours = match &options.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => static_binary(Architecture::ours()?)?,
    };
    let is_wanted = |architecture: &Architecture| match options.binary {
        Some(_) => architecture.is_ours(),
        None => options.arch.is_none_or(|only| only == *architecture),
    };
    let mut built = Vec::new();
    for architecture in Architecture::ALL.into_iter().filter(is_wanted) {
        let binary = match architecture.is_ours() {
            true => ours.clone(),
            false => static_binary(architecture)?,
        };
        let work = tempfile::tempdir_in(output)?;
        let name = format!("{NAME}-{VERSION}-{}-linux", architecture.machine());
        let contents = Contents {
            options,
            architecture,
            tree: &work.path().join(name),
            output,
            time: time.trim(),
        };
        layout::write(&contents, &binary, &ours)?;
        let packages = Packages {
            tarball: tarball(&contents)?,
            rpm: rpm::build(&contents)?,
            wheel: wheel::build(&contents)?,
            deb: deb::build(&contents)?,
        };
        built.push((architecture, packages));
    }
    let files = built.iter().flat_map(|(_, packages)| packages.files());
    let checksums: Result<String> = files.map(checksum_line).collect();
    fs::write(output.join(CHECKSUMS), checksums?)?;
    Ok(built)
}

/// The flag goes to the last crate alone, so the rest is shared with any other release build.
pub fn static_binary(architecture: Architecture) -> Result<PathBuf> {
    let mut cargo = architecture.cargo("rustc")?;
    cargo.args(["--release", "--package=tracker", "--bin=tracker", "--"]);
    cargo.args(["-Ctarget-feature=+crt-static", "-Cstrip=symbols"]);
    let mut built = shell::executables(&mut cargo)?;
    built.remove("tracker").context("cargo built no tracker")
}

fn tarball(contents: &Contents) -> Result<PathBuf> {
    let name = contents.tree.file_name().context("the tree has no name")?;
    let tarball = contents.output.join(format!("{}.tar.gz", name.display()));
    let mut tar = command("tar");
    tar.args(["--owner=0", "--group=0", "--sort=name"]);
    tar.args([&format!("--mtime=@{}", contents.time), "-czf"]);
    tar.arg(&tarball).arg(name);
    shell::run(tar.current_dir(contents.tree.join("..")))?;
    Ok(tarball)
}

/// As `sha256sum --check` reads it.
fn checksum_line(file: &Path) -> Result<String> {
    let name = file.file_name().context("a package has no name")?.display();
    Ok(format!("{:x}  {name}\n", Sha256::digest(fs::read(file)?)))
}
