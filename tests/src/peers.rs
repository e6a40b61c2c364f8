//! Real peers from PyPI, npm and Debian, installed into `target/peers` on first use.
//!
//! A test that uses one is `slow()`, and needs the checkout and `python3`, `npm` or `apt-get`.

use std::path::PathBuf;
use std::{env, io};

use crate::install::Installer;
use crate::sandbox::{REAL_HOME, checkout};

/// A virtual environment with these `name==version` packages. Its programs are in `bin/`.
pub fn pypi(packages: &[&str]) -> PathBuf {
    install(|installer| installer.pypi(packages))
}

/// The interpreter of an environment that has pytest and pytest-xdist.
pub fn python_with_pytest() -> PathBuf {
    pypi(&["pytest==9.2.0", "pytest-xdist==3.9.0"]).join("bin/python")
}

/// A directory whose `node_modules` holds these `name@version` packages.
pub fn npm(packages: &[&str]) -> PathBuf {
    install(|installer| installer.npm(packages))
}

/// A directory that holds the files of these packages.
pub fn debian(packages: &[&str]) -> PathBuf {
    install(|installer| installer.debian(packages))
}

fn install(action: impl FnOnce(Installer) -> io::Result<PathBuf>) -> PathBuf {
    let root = &checkout().join("target/peers");
    let home = &env::var_os(REAL_HOME).expect("called inside a test");
    action(Installer { root, home })
        .unwrap_or_else(|error| panic!("cannot install a peer: {error}"))
}
