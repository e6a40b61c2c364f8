//! A machine that is a small Debian system, where systemd runs a check as a service.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;

use super::SUITE;
use super::kernel::{Kernel, Series};
use super::machine::{self, Machine};
use crate::debian::{self, Program};
use crate::shell::{self, command};

const PROGRAMS: &[Program] = &[("fakeroot", "fakeroot"), ("mmdebstrap", "mmdebstrap")];
const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

const UNIT: &str = "\
[Unit]
After=multi-user.target
Wants=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force

[Service]
Type=oneshot
ExecStartPre=/bin/sh -c 'ls /modules/* | xargs -r -n 1 busybox insmod'
ExecStart=/bin/sh -c 'cd /check && COMMAND >/dev/ttyS1 2>&1; echo $$? >/dev/ttyS2'
";

pub struct Guest {
    kernel: Kernel,
    system: PathBuf,
    work: TempDir,
}

impl Guest {
    pub fn new(series: Series, packages: &[&str]) -> Result<Self> {
        debian::install(&[machine::PROGRAMS, PROGRAMS].concat())?;
        Ok(Self {
            kernel: Kernel::fetch_native(series)?,
            system: debian_system(packages)?,
            work: tempfile::tempdir_in(super::cache())?,
        })
    }

    fn root(&self) -> PathBuf {
        self.work.path().join("root")
    }

    /// Where to put a file that the guest is to have at this path. Debian's own files win.
    pub fn place(&self, in_guest: &str) -> Result<PathBuf> {
        let path = self.root().join(in_guest.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        Ok(path)
    }

    pub fn write(&self, in_guest: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.place(in_guest)?, text)?)
    }

    /// Boots, and runs the command line as root in `/check` once the other services have started.
    pub fn run(self, check: &str) -> Result<()> {
        let unit = UNIT.replace("COMMAND", check);
        self.write("/etc/systemd/system/check.service", &unit)?;
        self.kernel.copy_modules(&self.place("/modules")?)?;

        // One fakeroot for both steps, so that the files keep their owners.
        let mut unpack = command("fakeroot");
        let script = r#"tar -xf "$1" -C "$2" && shift 2 && "$@""#;
        unpack
            .args(["sh", "-c", script, "sh"])
            .arg(&self.system)
            .arg(self.root());
        let disk = self.work.path().join("disk");
        machine::make_disk(&mut unpack, &self.root(), &disk)?;

        eprintln!("== Linux {}", self.kernel.release);
        let machine = Machine {
            kernel: &self.kernel,
            cpu: machine::plain_cpu(self.kernel.architecture),
            disk: &disk,
            // With no udev, the console's device would never be found.
            boot_arguments: "init=/lib/systemd/systemd systemd.unit=check.service \
            systemd.mask=getty.target",
            time_limit: TIME_LIMIT,
        };
        machine.run().map(drop)
    }
}

/// A tar archive of a small Debian system, from the archive that apt is configured for.
fn debian_system(packages: &[&str]) -> Result<PathBuf> {
    let packages = [&["systemd", "busybox"], packages].concat();
    let archive = super::cache().join(format!("{SUITE}-{}.tar", packages.join("-")));
    if archive.exists() {
        return Ok(archive);
    }
    let mirror = super::archive::mirror()?;

    eprintln!("installing Debian {SUITE} for the guest");
    let partial = archive.with_extension("partial");
    let mut bootstrap = shell::as_root("mmdebstrap");
    bootstrap.args(["--quiet", "--variant=essential"]);
    bootstrap.arg(format!("--include={}", packages.join(",")));
    bootstrap.args(["--format=tar", SUITE, "-", &mirror]);
    shell::read(bootstrap.stdout(fs::File::create(&partial)?))?;
    fs::rename(partial, &archive)?;
    Ok(archive)
}
