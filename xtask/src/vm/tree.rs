//! A root file system made of this machine's own programs, with the libraries that they load. For
//! another processor, they are the same programs out of Debian's packages.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::archive::Archive;
use crate::architecture::Architecture;
use crate::debian::Program;
use crate::shell::{self, command};

/// Every Debian system has these.
const BASE_PROGRAMS: &str = "basename cat chmod cp cut date dd dirname echo env false flock grep \
    head id ln ls mkdir mkfifo mount mv nohup nsenter printenv printf readlink rm rmdir sed seq setpriv setsid \
    sh sleep sort stty tail tee test timeout touch tr true umount unshare wc yes";
/// The packages that hold those, and the library that Rust's programs unwind with.
const BASE_PACKAGES: &str = "coreutils dash grep libgcc-s1 mount sed util-linux";
const GUEST_DATA: &[&str] = &["/lib/terminfo", "/usr/lib/locale/C.utf8"];

pub fn check_host() -> Result<()> {
    ensure!(
        cfg!(all(target_os = "linux", target_arch = "x86_64")),
        "the guest runs this machine's programs, so it has to be x86-64 Linux"
    );
    Ok(())
}

pub struct Tree {
    pub root: PathBuf,
    /// `None` if the programs are this machine's.
    foreign: Option<Architecture>,
}

impl Tree {
    pub fn new(root: PathBuf) -> Result<Self> {
        for dir in ["dev", "etc", "proc", "root", "run", "sys", "tmp", "usr/bin"] {
            fs::create_dir_all(root.join(dir))?;
        }
        symlink("usr/bin", root.join("bin"))?;
        let foreign = None;
        Ok(Self { root, foreign })
    }

    pub fn for_processor(root: PathBuf, architecture: Architecture) -> Result<Self> {
        let foreign = (!architecture.is_ours()).then_some(architecture);
        Ok(Self {
            foreign,
            ..Self::new(root)?
        })
    }

    /// Adds the usual programs and these, which must include busybox, and an `/init` that runs the
    /// script `task`.
    pub fn add_system(&self, programs: &[Program], task: &str) -> Result<()> {
        let installed = programs.iter().map(|(program, _)| *program);
        let unpacked = self
            .foreign
            .map(|it| self.add_foreign_libraries(it, programs));
        let unpacked = unpacked.transpose()?;
        let find = |name: &str| match &unpacked {
            Some(root) => (["usr/bin", "bin"].iter())
                .map(|dir| root.join(dir).join(name))
                .find(|path| path.is_file()),
            None => shell::find(name),
        };
        for name in BASE_PROGRAMS.split_whitespace().chain(installed) {
            let program = find(name).with_context(|| format!("cannot find {name}"))?;
            self.add_program(name, &program)?;
        }
        GUEST_DATA.iter().try_for_each(|path| self.add_path(path))?;
        self.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\n", 0o644)?;
        self.write("/init", include_str!("init.sh"), 0o755)?;
        self.write("/task", task, 0o755)
    }

    /// All those that the programs' packages depend on. Returns where the packages are unpacked.
    fn add_foreign_libraries(
        &self,
        architecture: Architecture,
        programs: &[Program],
    ) -> Result<PathBuf> {
        let packages = Vec::from_iter(programs.iter().map(|(_, package)| *package));
        let name = format!("{}-{}", architecture.debian_name(), packages.join("-"));
        let unpacked = super::cache().join(name);
        if !unpacked.exists() {
            let archive = Archive::of(super::SUITE, architecture)?;
            let all = Vec::from_iter(BASE_PACKAGES.split(' ').chain(packages));
            archive.unpack(&archive.with_dependencies(&all)?, &unpacked)?;
        }
        let mut copy = command("cp");
        copy.args(["-a", "--parents", "lib", "usr/lib"]);
        shell::run(copy.arg(&self.root).current_dir(&unpacked))?;
        Ok(unpacked)
    }

    /// For a program of ours, which the guest reads and copies at the speed of the emulator.
    pub fn add_stripped(&self, name: &str, program: &Path) -> Result<()> {
        self.add_program(name, program)?;
        let strip = self.foreign.map_or("strip".into(), |it| it.tool("strip"));
        shell::run(command(strip).arg(self.path("/usr/bin").join(name)))
    }

    /// Copies a program to `/usr/bin/NAME`.
    pub fn add_program(&self, name: &str, program: &Path) -> Result<()> {
        self.copy(program, &format!("/usr/bin/{name}"))?;
        self.add_libraries_of(program)
    }

    /// Copies a file or directory to the same path.
    pub fn add_path(&self, path: &str) -> Result<()> {
        let mut copy = command("cp");
        // Python would otherwise take its compiled modules for stale.
        copy.args(["-RL", "--preserve=timestamps", "--parents", path]);
        shell::run(copy.arg(&self.root))
    }

    pub fn add_libraries_of(&self, program: &Path) -> Result<()> {
        // It lists nothing for a static program, or one for another processor.
        let listing = command("ldd").arg(program).output()?.stdout;
        String::from_utf8_lossy(&listing)
            .split_whitespace()
            .filter(|word| word.starts_with('/') && !self.path(word).exists())
            .try_for_each(|library| self.copy(Path::new(library), library))
    }

    pub fn copy(&self, from: &Path, to: &str) -> Result<()> {
        let to = self.path(to);
        fs::create_dir_all(to.parent().unwrap_or(&self.root))?;
        fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
        Ok(())
    }

    pub fn write(&self, path: &str, text: &str, mode: u32) -> Result<()> {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap_or(&self.root))?;
        fs::write(&path, text)?;
        Ok(fs::set_permissions(path, PermissionsExt::from_mode(mode))?)
    }

    pub fn path(&self, in_guest: &str) -> PathBuf {
        self.root.join(in_guest.trim_start_matches('/'))
    }
}
