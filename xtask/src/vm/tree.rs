//! A root file system made of this machine's own programs, with the libraries that they load.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shell::{self, command};

pub struct Tree {
    pub root: PathBuf,
}

impl Tree {
    pub fn new(root: PathBuf) -> Result<Self> {
        for dir in ["dev", "etc", "proc", "root", "run", "sys", "tmp", "usr/bin"] {
            fs::create_dir_all(root.join(dir))?;
        }
        symlink("usr/bin", root.join("bin"))?;
        Ok(Self { root })
    }

    /// Copies a program to `/usr/bin/NAME`.
    pub fn add_program(&self, name: &str, program: &Path) -> Result<()> {
        self.copy(program, &format!("/usr/bin/{name}"))?;
        self.add_libraries_of(program)
    }

    /// Copies a file or directory to the same path.
    pub fn add_path(&self, path: &str) -> Result<()> {
        let mut copy = command("cp");
        shell::run(copy.args(["-RL", "--parents", path]).arg(&self.root))
    }

    pub fn add_libraries_of(&self, program: &Path) -> Result<()> {
        // It fails for a static program, which loads nothing.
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
        fs::write(self.path(path), text)?;
        Ok(fs::set_permissions(
            self.path(path),
            PermissionsExt::from_mode(mode),
        )?)
    }

    fn path(&self, in_guest: &str) -> PathBuf {
        self.root.join(in_guest.trim_start_matches('/'))
    }
}
