//! Builds the probe objects that the `tracker` crate embeds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::shell::{self, root};

/// Each with the features that it is built with.
const OBJECTS: [(&str, &str); 2] = [
    ("tracker/probes/older-kernels.o", "bpf,older-kernels"),
    ("tracker/probes/probes.o", "bpf"),
];
/// The digest of the objects together with the sources that they were built from.
const DIGEST: &str = "tracker/probes/probes.sha256";
const SOURCES: [&str; 4] = [
    "tracker-ebpf/Cargo.toml",
    "tracker-ebpf/src",
    "tracker-common/src",
    "xtask/src/build_ebpf.rs",
];
const BUILD_DIR: &str = "target/probes";
/// Cargo hashes the path of the standard library's source into symbol names. Through a descriptor,
/// that path is the same on every machine, and so is the object.
const LIBRARY: &str = "/proc/self/fd/9";
const WITH_LIBRARY_OPEN: &str = r#"exec "$@" 9< "$0""#;

#[derive(clap::Args)]
pub struct Options {
    /// Lint the probes, and fail unless the committed objects equal a fresh build
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        shell::is_on_path("bpf-linker"),
        "bpf-linker is missing: run `cargo install bpf-linker --version 0.10.4 --locked`"
    );
    let library = library_source()?;
    let output = root()
        .join(BUILD_DIR)
        .join("bpfel-unknown-none/probes/probes");
    for (object, features) in OBJECTS {
        shell::run(&mut cargo("build", features, &library))?;
        let built = read(&output)?;
        if !options.check {
            fs::write(root().join(object), built).context(object)?;
            continue;
        }
        shell::run(cargo("clippy", features, &library).args(["--", "-D", "warnings"]))?;
        ensure!(
            built == read(&root().join(object))?,
            "{object} differs from a fresh build: run `cargo xtask build-ebpf`"
        );
        println!("{object} equals a fresh build");
    }
    match options.check {
        true => Ok(()),
        false => fs::write(root().join(DIGEST), digest()?).context(DIGEST),
    }
}

/// The source of the standard library.
pub fn library_source() -> Result<PathBuf> {
    let source = match env::var_os("TRACKER_RUST_SRC") {
        Some(source) => PathBuf::from(source),
        None => {
            let sysroot = shell::read(shell::command("rustc").args(["--print", "sysroot"]))?;
            Path::new(sysroot.trim()).join("lib/rustlib/src/rust/library")
        }
    };
    ensure!(
        source.join("core").is_dir(),
        "{} does not hold the source of `core`: run `rustup component add rust-src`, or set \
         TRACKER_RUST_SRC to a copy of its `library` directory",
        source.display()
    );
    Ok(source.canonicalize()?)
}

fn cargo(subcommand: &str, features: &str, library: &Path) -> Command {
    let mut flags: Vec<String> = [
        // The probes use nothing that differs between little-endian architectures.
        "--cfg=bpf_target_arch=\"x86_64\"",
        "-Cdebuginfo=2",
        "-Ctarget-cpu=v3",
        "-Clink-arg=--btf",
        "-Clink-arg=--cpu-features=+allows-misaligned-mem-access",
    ]
    .map(String::from)
    .into();
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .unwrap_or_default();
    let registries = fs::read_dir(home.join("registry/src"))
        .into_iter()
        .flatten()
        .flatten();
    let remaps = registries.map(|registry| (registry.path(), "crates"));
    let own = [
        (root(), "."),
        (library, "library"),
        (Path::new(LIBRARY), "library"),
    ];
    for (from, to) in remaps.chain(own.map(|(from, to)| (from.into(), to))) {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    }
    let mut command = shell::command("sh");
    command
        .args(["-c", WITH_LIBRARY_OPEN])
        .arg(library)
        .arg(shell::cargo().get_program())
        .args([
            subcommand,
            "--package=tracker-ebpf",
            &format!("--features={features}"),
            "--profile=probes",
        ])
        .args([
            "--target=bpfel-unknown-none",
            "-Zbuild-std=core",
            "--target-dir",
            BUILD_DIR,
        ])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_INCREMENTAL", "0")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", LIBRARY)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    command
}

fn digest() -> Result<String> {
    let mut pending: Vec<PathBuf> = SOURCES
        .iter()
        .chain(OBJECTS.iter().map(|(object, _)| object))
        .map(|path| root().join(path))
        .collect();
    let mut files = Vec::new();
    while let Some(path) = pending.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => pending.extend(entries.flatten().map(|entry| entry.path())),
            Err(_) => files.push(path),
        }
    }
    files.sort();
    let mut digest = Sha256::new();
    for file in files {
        digest.update(Sha256::digest(read(&file)?));
    }
    Ok(format!("{:x}\n", digest.finalize()))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_object_was_built_from_these_sources() {
        let recorded = fs::read_to_string(root().join(DIGEST)).unwrap();
        assert_eq!(digest().unwrap(), recorded, "run `cargo xtask build-ebpf`");
    }

    #[test]
    fn the_committed_object_names_no_directory_of_a_build_machine() {
        let objects = OBJECTS.map(|(object, _)| read(&root().join(object)).unwrap());
        let object = String::from_utf8_lossy(&objects.concat()).into_owned();
        for path in [
            "/home/",
            "/root/",
            "/Users/",
            "/registry/",
            "/rustlib/",
            "/target/",
        ] {
            assert!(!object.contains(path), "the object holds {path}");
        }
    }
}
