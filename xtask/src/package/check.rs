//! `cargo xtask check-package`: the linters and the wheel on this machine, and then the lives of
//! the .deb and the .rpm under systemd, in a VM. `check.sh` has those steps.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{CHECKSUMS, Packages};
use crate::debian::{self, Program};
use crate::release;
use crate::shell::{self, command};
use crate::vm::kernel::Series;
use crate::vm::systemd::Guest;

const LINTERS: &[Program] = &[("lintian", "lintian"), ("rpmlint", "rpmlint")];
const GUEST_PACKAGES: &[&str] = &["bpftool", "jq", "rpm"];

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    #[arg(long, default_value = "6.1")]
    kernel: Series,
    /// Leave out the steps in the VM
    #[arg(long, conflicts_with = "kernel")]
    no_vm: bool,
    #[command(flatten)]
    package: super::Options,
}

pub fn run(options: &Options) -> Result<()> {
    debian::install(LINTERS)?;
    let output = shell::root().join("target/dist");
    let built = super::build(&options.package, &output)?;
    let mut checksums = command("sha256sum");
    shell::run(checksums.args(["--check", CHECKSUMS]).current_dir(&output))?;
    built.iter().try_for_each(|(_, packages)| lint(packages))?;
    let ours = built.iter().find(|(it, _)| it.is_ours());
    let (_, ours) = ours.context("only packages for this machine's processor can be tried")?;
    try_wheel(&ours.wheel)?;
    if options.no_vm {
        return Ok(());
    }
    let guest = Guest::new(options.kernel, GUEST_PACKAGES)?;
    add_packages(&options.package, ours, &guest)?;
    guest.write("/check/check.sh", include_str!("check.sh"))?;
    guest.run("bash check.sh")
}

fn lint(packages: &Packages) -> Result<()> {
    let mut lintian = command("lintian");
    shell::run(lintian.arg("--fail-on=error").arg(&packages.deb))?;
    let listing = shell::read(command("rpm").arg("-qlp").arg(&packages.rpm))?;
    for path in [
        "/usr/bin/tracker",
        "/usr/lib/systemd/system/tracker.service",
    ] {
        let is_listed = listing.lines().any(|line| line == path);
        ensure!(is_listed, "{} lacks {path}", packages.rpm.display());
    }
    let mut rpmlint = command("rpmlint");
    rpmlint.args(["--rpmlintrc", "tracker/packaging/rpm/rpmlintrc"]);
    shell::run(rpmlint.arg(&packages.rpm))
}

/// In a fresh environment, with nothing else on `PATH`.
fn try_wheel(wheel: &Path) -> Result<()> {
    let home = tempfile::tempdir()?;
    shell::run(command("python3").args(["-m", "venv"]).arg(home.path()))?;
    let inside = |program: &str| {
        let mut command = command(home.path().join("bin").join(program));
        command.env_clear().env("PATH", home.path().join("bin"));
        command.env("HOME", home.path()).current_dir(home.path());
        command.env("TRACKER_SOCKET", "none");
        command
    };
    shell::run(
        inside("pip")
            .args(["install", "-q", "--no-index"])
            .arg(wheel),
    )?;

    // It ends by itself if nothing stops it.
    let escape = "/usr/bin/env -i /usr/bin/setsid /bin/sleep 120 >&- 2>&- & echo $!";
    let mut tracker = inside("tracker");
    tracker.args(["run", "--report=report", "--", "/bin/sh", "-c", escape]);
    let escapee: u32 = shell::read(&mut tracker)?.trim().parse()?;
    let report: Value = serde_json::from_slice(&fs::read(home.path().join("report"))?)?;
    ensure!(
        report["terminated"][0] == escapee && !Path::new(&format!("/proc/{escapee}")).exists(),
        "the wheel's binary did not stop pid {escapee}: {report}"
    );
    Ok(())
}

/// Two revisions of each package, the tarball, and the .deb of the earlier release.
fn add_packages(options: &super::Options, old: &Packages, guest: &Guest) -> Result<()> {
    let work = tempfile::tempdir_in(crate::vm::cache())?;
    let next = super::Options {
        arch: Some(crate::architecture::Architecture::ours()?),
        revision: options.revision + 1,
        ..options.clone()
    };
    let (_, new) = super::build(&next, work.path())?.remove(0);
    for (file, name) in [
        (&release::deb()?, "released.deb"),
        (&old.deb, "old.deb"),
        (&old.rpm, "old.rpm"),
        (&new.deb, "new.deb"),
        (&new.rpm, "new.rpm"),
        (&new.tarball, "tracker.tar.gz"),
    ] {
        fs::copy(file, guest.place(&format!("/check/{name}"))?)?;
    }
    Ok(())
}
