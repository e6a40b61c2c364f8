//! The programs that the tests and linters take from Debian's packages.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, as_root, is_on_path};

/// A program, and the package that holds it.
pub type Program = (&'static str, &'static str);

pub const FOR_TESTS: &[Program] = &[
    ("bash", "bash"),
    ("busybox", "busybox-static"),
    ("bwrap", "bubblewrap"),
    ("crun", "crun"),
    ("faketime", "faketime"),
    ("fsfreeze", "util-linux"),
    ("ip", "iproute2"),
    ("make", "make"),
    ("mkfs.ext4", "e2fsprogs"),
    ("newuidmap", "uidmap"),
    ("node", "nodejs"),
    ("npm", "npm"),
    ("nsenter", "util-linux"),
    ("perl", "perl"),
    ("podman", "podman"),
    ("prlimit", "util-linux"),
    ("prometheus", "prometheus"),
    ("promtool", "prometheus"),
    ("python3", "python3"),
    ("redis-check-rdb", "redis-tools"),
    ("script", "bsdutils"),
    ("setpriv", "util-linux"),
    ("ssh-agent", "openssh-client"),
    ("tmux", "tmux"),
    ("unshare", "util-linux"),
    ("xlogo", "x11-apps"),
    ("Xvfb", "xvfb"),
];

pub const FOR_BENCH: &[Program] = &[
    ("bpftrace", "bpftrace"),
    ("forkstat", "forkstat"),
    ("make", "make"),
    ("pgrep", "procps"),
    ("prometheus-process-exporter", "prometheus-process-exporter"),
    ("python3", "python3"),
    ("unshare", "util-linux"),
];

pub const FOR_LINT: &[Program] = &[
    ("node", "nodejs"),
    ("npm", "npm"),
    ("python3", "python3"),
    ("shellcheck", "shellcheck"),
];

/// Installs the packages of the programs that are missing. The error names them.
pub fn install(programs: &[Program]) -> Result<()> {
    // Tasks may run side by side, and apt does not wait for another apt.
    let turn = std::fs::File::open(shell::root().join("xtask/Cargo.toml"))?;
    turn.lock()?;
    let missing = programs.iter().filter(|(program, _)| !is_on_path(program));
    let mut packages: Vec<_> = missing.map(|(_, package)| *package).collect();
    if !python_makes_venvs() {
        packages.push("python3-venv");
    }
    if packages.is_empty() {
        return Ok(());
    }
    let names = packages.join(" ");
    eprintln!("installing {names}");
    apt_install(&packages).with_context(|| format!("these Debian packages are missing: {names}"))
}

fn python_makes_venvs() -> bool {
    let mut import = shell::command("python3");
    import
        .args(["-c", "import ensurepip"])
        .stderr(Stdio::null());
    import.status().is_ok_and(|status| status.success())
}

fn apt_install(packages: &[&str]) -> Result<()> {
    update()?;
    apt_get(&[&["install", "--no-install-recommends"], packages].concat())
}

pub fn update() -> Result<()> {
    apt_get(&["update"])
}

fn apt_get(args: &[&str]) -> Result<()> {
    ensure!(is_on_path("apt-get"), "this machine has no apt-get");
    let mut apt = as_root("env");
    apt.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    shell::read(apt.args(["-o", "DPkg::Lock::Timeout=300"]).args(args)).map(drop)
}
