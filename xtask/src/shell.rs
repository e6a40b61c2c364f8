//! Running other programs, with errors that name the command.

use std::collections::HashMap;
use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The root of the source tree.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is in a workspace")
}

/// A command that runs in the root of the source tree.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    command
}

pub fn cargo() -> Command {
    command(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// A command that runs as root, through sudo unless we are root.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    let mut elevated = command(if is_root() { "env" } else { "sudo" });
    elevated.arg(program);
    elevated
}

pub fn is_root() -> bool {
    read(command("id").arg("-u")).is_ok_and(|uid| uid.trim() == "0")
}

pub fn is_on_path(program: &str) -> bool {
    find(program).is_some()
}

pub fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|dir| dir.join(program))
        .find(|path| path.is_file())
}

pub const CARGO_JSON: &str = "--message-format=json-render-diagnostics";

/// Runs a build that was given [`CARGO_JSON`], and returns its executables by name.
pub fn executables(build: &mut Command) -> Result<HashMap<String, PathBuf>> {
    let messages = read(build)?;
    let executable = |message: &str| {
        let artifact: Value = serde_json::from_str(message).ok()?;
        let name = artifact["target"]["name"].as_str()?;
        Some((name.into(), artifact["executable"].as_str()?.into()))
    };
    Ok(messages.lines().filter_map(executable).collect())
}

pub fn run(command: &mut Command) -> Result<()> {
    read(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs the command and returns its stdout.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command
        .stdin(Stdio::inherit())
        .stderr(Stdio::inherit())
        .output();
    let output = output.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(
        output.status.success(),
        "{command:?} failed with {}",
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
