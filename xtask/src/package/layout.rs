//! The files as they are installed.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{Contents, notices};
use crate::shell::{self, command};

pub const BINARY: &str = "usr/bin/tracker";
pub const DOCS: &str = "usr/share/doc/process-tracker";
pub const MANUAL_PAGES: &str = "usr/share/man/man1";
const DATA: &str = "usr/share/process-tracker";

/// Files and directories of the source tree, and where they are installed.
const FILES: &[(&str, &str)] = &[
    ("tracker/packaging/tracker.toml", "etc/tracker"),
    ("tracker/packaging/tracker.service", "lib/systemd/system"),
    ("tracker/packaging/prometheus/alerts.yml", DATA),
    ("tracker/packaging/grafana/dashboard.json", DATA),
    ("tracker/packaging/container", DATA),
    ("README.md", DOCS),
    ("CHANGELOG.md", DOCS),
    ("docs", DOCS),
    ("LICENSE-APACHE", DOCS),
    ("LICENSE-MIT", DOCS),
    ("tracker-ebpf/LICENSE-GPL2", DOCS),
];
const COMPLETIONS: &[(&str, &str)] = &[
    ("bash", "usr/share/bash-completion/completions/tracker"),
    ("fish", "usr/share/fish/vendor_completions.d/tracker.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_tracker"),
];

/// `ours` is the same program for this machine's processor.
pub fn write(contents: &Contents, binary: &Path, ours: &Path) -> Result<()> {
    let tree = contents.tree;
    let headers = shell::read(command("readelf").args(["-l", "-W"]).arg(binary))?;
    ensure!(
        !headers.contains("INTERP"),
        "{} is not statically linked",
        binary.display()
    );
    shell::run(
        command("install")
            .arg("-D")
            .arg(binary)
            .arg(tree.join(BINARY)),
    )?;
    for (source, directory) in FILES {
        copy(source, &tree.join(directory))?;
    }
    for (shell, path) in COMPLETIONS {
        let script = shell::read(command(ours).args(["completions", shell]))?;
        put(&tree.join(path), &script)?;
    }
    let notices = notices::all(&contents.architecture.rust_target())?;
    put(&tree.join(DOCS).join("NOTICES"), &notices)?;
    let pages = tree.join(MANUAL_PAGES);
    shell::run(command(ours).arg("man").arg(&pages))?;
    compress(&pages)?;
    make_readable(tree)
}

/// Copies a file or directory into a directory.
pub fn copy(source: impl AsRef<Path>, directory: &Path) -> Result<()> {
    fs::create_dir_all(directory)?;
    shell::run(command("cp").arg("-RL").arg(source.as_ref()).arg(directory))
}

pub fn put(path: &Path, text: &str) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(fs::write(path, text)?)
}

pub fn compress(path: &Path) -> Result<()> {
    shell::run(command("gzip").args(["-9", "-n", "-r"]).arg(path))
}

/// Whatever the umask was.
pub fn make_readable(tree: &Path) -> Result<()> {
    shell::run(command("chmod").args(["-R", "u=rwX,go=rX"]).arg(tree))
}
