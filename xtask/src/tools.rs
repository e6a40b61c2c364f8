//! The linters and packagers that do not come from Debian. They are installed under `target/`.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::install::Installer;
use crate::shell::{self, command};

fn directory() -> PathBuf {
    shell::root().join("target/linters")
}

pub fn with_installer<T>(work: impl FnOnce(&Installer) -> T) -> T {
    work(&Installer {
        root: &directory(),
        home: &env::var_os("HOME").unwrap_or_default(),
    })
}

/// The program on `PATH`, or else that version of conda-forge's package of the same name.
pub fn on_path_or_from_conda(program: &str, version: &str) -> Result<PathBuf> {
    let prefix = directory().join(format!("conda-{program}-{version}"));
    let installed = shell::find(program).unwrap_or(prefix.join("bin").join(program));
    if !installed.exists() {
        let mut create = command("micromamba");
        create.args(["create", "--quiet", "--yes", "--no-deps"]);
        create
            .args(["--channel", "conda-forge", "--prefix"])
            .arg(prefix);
        shell::run(create.arg(format!("{program}={version}")))
            .with_context(|| format!("install {program}, or micromamba to fetch it"))?;
    }
    Ok(installed)
}
