//! An emulated machine with one disk and no network.
//!
//! | serial port | carries |
//! | --- | --- |
//! | `ttyS0` | the console, which is shown only after a failure |
//! | `ttyS1` | the output of the guest's task |
//! | `ttyS2` | that task's exit status |

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::kernel::Kernel;
use crate::architecture::Architecture;
use crate::debian::Program;
use crate::shell::{self, command};

/// Not on an ordinary user's `PATH`.
const MKE2FS: &str = "/sbin/mke2fs";
pub const PROGRAMS: &[Program] = &[
    (MKE2FS, "e2fsprogs"),
    ("qemu-system-x86_64", "qemu-system-x86"),
];
pub const ARM64_EMULATOR: Program = ("qemu-system-aarch64", "qemu-system-arm");

/// A model that has only the architecture's first instructions.
pub fn plain_cpu(architecture: Architecture) -> &'static str {
    match architecture {
        Architecture::X86_64 => "qemu64",
        Architecture::Arm64 => "cortex-a57",
    }
}

const CONSOLE_LINES_SHOWN: usize = 40;
/// Debian's cloud kernels have NVMe and ext4 built in, so no initramfs is needed.
const BOOT_ARGUMENTS: &str = "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet \
    panic=-1 oops=panic mitigations=off cryptomgr.notests tsc=reliable";
const TIMED_OUT: i32 = 124;

pub struct Machine<'a> {
    pub kernel: &'a Kernel,
    /// One of qemu's models.
    pub cpu: &'a str,
    /// An ext4 image. What the guest writes is thrown away.
    pub disk: &'a Path,
    pub boot_arguments: &'a str,
    pub time_limit: Duration,
}

/// Makes an ext4 image of a directory. `launcher` runs the command line that is appended to it.
pub fn make_disk(launcher: &mut std::process::Command, tree: &Path, disk: &Path) -> Result<()> {
    launcher.args([MKE2FS, "-q", "-t", "ext4", "-O", "^has_journal", "-d"]);
    shell::read(launcher.arg(tree).arg(disk).arg("3G")).map(drop)
}

impl Machine<'_> {
    /// Shows and returns the lines that the guest's task prints. Fails unless it reports success.
    pub fn run(&self) -> Result<Vec<String>> {
        let logs = tempfile::tempdir()?;
        let architecture = self.kernel.architecture;
        let (board, port) = match architecture {
            Architecture::X86_64 => ("pc", "isa-serial"),
            Architecture::Arm64 => ("virt", "pci-serial"),
        };
        let ports = [
            ("console", "file,path=console"),
            ("output", "stdio"),
            ("status", "file,path=status"),
        ];
        let ports = ports.map(|(id, backend)| {
            let (ours, guests) = (format!("{backend},id={id}"), format!("{port},chardev={id}"));
            ["-chardev".into(), ours, "-device".into(), guests]
        });
        let mut qemu = command("timeout");
        qemu.args(["--foreground", &self.time_limit.as_secs().to_string()])
            .arg(format!("qemu-system-{}", architecture.machine()))
            // With a thread for each CPU, switching a tracepoint on or off can panic the guest.
            .args(["-accel", "tcg,thread=single", "-smp", "2", "-m", "3G"])
            .args(["-machine", board, "-cpu", self.cpu])
            .args(["-nodefaults", "-no-reboot", "-nic", "none"])
            .args(ports.as_flattened())
            .args(["-display", "none", "-kernel"])
            .arg(&self.kernel.image)
            .args([
                "-append",
                &format!("{BOOT_ARGUMENTS} {}", self.boot_arguments),
            ])
            .args(["-device", "nvme,drive=root,serial=root", "-drive"])
            .arg(format!(
                "id=root,if=none,format=raw,snapshot=on,file={}",
                self.disk.display().to_string().replace(',', ",,")
            ));
        let qemu = qemu.current_dir(&logs).stdin(Stdio::null());
        let mut qemu = qemu.stdout(Stdio::piped()).spawn()?;
        let mut output = Vec::new();
        for line in BufReader::new(qemu.stdout.take().context("qemu has no stdout")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            println!("{line}");
            output.push(line);
        }
        let ended = qemu.wait()?;

        let read = |name| {
            let bytes = fs::read(logs.path().join(name)).unwrap_or_default();
            String::from_utf8_lossy(&bytes).trim().to_owned()
        };
        let status = read("status");
        if status.is_empty() || !ended.success() {
            let console = read("console");
            let lines: Vec<_> = console.lines().collect();
            let shown = &lines[lines.len().saturating_sub(CONSOLE_LINES_SHOWN)..];
            eprintln!("the console ends with:\n{}", shown.join("\n"));
            match ended.code() {
                Some(TIMED_OUT) => bail!("the machine still ran after {:?}", self.time_limit),
                Some(0) => bail!("the machine died before its task ended"),
                _ => bail!("qemu failed with {ended}"),
            }
        }
        ensure!(status == "0", "the machine's task exited with {status}");
        Ok(output)
    }
}
