//! `cargo xtask test`: everything between a fresh checkout and a test result.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{debian, release, shell};

const LINUX: bool = cfg!(target_os = "linux");

#[derive(clap::Args)]
pub struct Options {
    /// Never use sudo. Tests that need root or a missing program are ignored
    #[arg(long)]
    no_sudo: bool,
    /// Passed to each test binary: a filter, `--skip FILTER`, `--nocapture`
    #[arg(last = true)]
    args: Vec<OsString>,
}

struct TestBinary {
    name: String,
    executable: PathBuf,
    package_dir: PathBuf,
}

pub fn run(options: Options) -> Result<()> {
    let sudo = LINUX && !options.no_sudo && !shell::is_root() && sudo_works();
    let may_install = LINUX && (sudo || shell::is_root());
    let binaries = thread::scope(|scope| {
        scope.spawn(|| {
            if may_install && let Err(error) = debian::install(debian::FOR_TESTS) {
                eprintln!("warning: some tests cannot run: {error:#}");
            }
        });
        build()
    })?;

    let mut failed = Vec::new();
    for binary in binaries {
        eprintln!("== {}", binary.name);
        let elevated = sudo && binary.name == "e2e";
        let mut command = match elevated {
            true => under_sudo(&binary.executable, None),
            false => Command::new(&binary.executable),
        };
        if binary.name == "e2e" {
            // It rebuilds the product when it finds itself under cargo.
            command.env_remove("CARGO");
            if selects_released(&binary.executable, &options.args)?
                && let Err(error) = release::build()
            {
                eprintln!("warning: the tests of an upgrade cannot run: {error:#}");
            }
        }
        if !command
            .args(&options.args)
            .current_dir(&binary.package_dir)
            .status()?
            .success()
        {
            failed.push(binary.name);
        }
        if elevated {
            take_back_peers()?;
        }
    }
    ensure!(failed.is_empty(), "tests failed in: {}", failed.join(", "));
    Ok(())
}

/// Whether any of the tests that need the earlier release is to run.
fn selects_released(e2e: &Path, args: &[OsString]) -> Result<bool> {
    let list = (!args.iter().any(|arg| arg == "--list")).then_some("--list");
    let selected = shell::read(Command::new(e2e).args(list).args(args))?;
    Ok(selected.lines().any(|line| line.starts_with("released::")))
}

fn sudo_works() -> bool {
    eprintln!("The kernel tests need root, so they run under sudo (--no-sudo skips them).");
    shell::run(&mut shell::as_root("true")).is_ok()
}

/// Builds the product and the tests. The end-to-end tests come last.
fn build() -> Result<Vec<TestBinary>> {
    let mut cargo = shell::cargo();
    cargo.args(["build", "--locked", "--workspace", "--bins", "--tests"]);
    if !LINUX {
        cargo.args(["--exclude", "tracker-tests"]);
    }
    let messages = shell::read(cargo.arg(shell::CARGO_JSON))?;
    let mut binaries: Vec<_> = messages.lines().filter_map(test_binary).collect();
    binaries.sort_by_key(|binary| (binary.name == "e2e", binary.name.clone()));
    Ok(binaries)
}

fn test_binary(cargo_message: &str) -> Option<TestBinary> {
    let artifact: Value = serde_json::from_str(cargo_message).ok()?;
    (artifact["profile"]["test"] == true).then_some(())?;
    Some(TestBinary {
        name: artifact["target"]["name"].as_str()?.into(),
        executable: artifact["executable"].as_str()?.into(),
        package_dir: Path::new(artifact["manifest_path"].as_str()?)
            .parent()?
            .into(),
    })
}

/// sudo resets the environment, so the variables that the harness reads are set again.
pub fn under_sudo(executable: &Path, tracker: Option<&Path>) -> Command {
    let mut command = shell::as_root("env");
    for name in [
        "PATH",
        "CI",
        "TRACKER_BIN",
        "TRACKER_FIXTURE_BIN",
        "TRACKER_SOAK_PROCESSES",
        "TRACKER_TEST_LONG",
        "TRACKER_TEST_SLOWDOWN",
    ] {
        command.args(env::var(name).map(|value| format!("{name}={value}")));
    }
    command.args(tracker.map(|path| format!("TRACKER_BIN={}", path.display())));
    command.arg(executable);
    command
}

/// Root has installed them, and `cargo clean` must still work.
pub fn take_back_peers() -> Result<()> {
    if !shell::root().join("target/peers").exists() {
        return Ok(());
    }
    shell::run(shell::as_root("chown").args(["-R", "--reference=target", "target/peers"]))
}
