//! Debian's kernels, from whichever archive apt is configured for.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::debian;
use crate::shell::{self, command};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Series {
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
}

impl Series {
    pub const ALL: [Self; 2] = [Self::Linux6_1, Self::Linux6_12];

    pub fn name(self) -> &'static str {
        match self {
            Self::Linux6_1 => "6.1",
            Self::Linux6_12 => "6.12",
        }
    }
}

/// An unpacked kernel package.
pub struct Kernel {
    dir: PathBuf,
    pub release: String,
}

impl Kernel {
    /// Downloads the newest of the series, unless one is cached.
    pub fn fetch(series: Series) -> Result<Self> {
        let dir = super::cache().join(format!("linux-{}", series.name()));
        if !dir.exists() {
            fs::create_dir_all(super::cache())?;
            let partial = tempfile::tempdir_in(super::cache())?;
            // The archive drops old kernels, so a stale list names files that are gone.
            download(series, partial.path())
                .or_else(|_| debian::update().and_then(|()| download(series, partial.path())))?;
            fs::rename(partial.keep(), &dir)?;
        }
        let release = fs::read_dir(dir.join("boot"))?.flatten().find_map(|file| {
            let name = file.file_name();
            Some(name.to_str()?.strip_prefix("vmlinuz-")?.to_owned())
        });
        Ok(Self {
            release: release.with_context(|| format!("{} holds no kernel", dir.display()))?,
            dir,
        })
    }

    pub fn image(&self) -> PathBuf {
        self.dir.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// A module by its path in the kernel's source, unless it is built in.
    pub fn module(&self, path: &str) -> Option<PathBuf> {
        let module = format!("lib/modules/{}/kernel/{path}", self.release);
        Some(self.dir.join(module)).filter(|module| module.exists())
    }
}

fn download(series: Series, dir: &Path) -> Result<()> {
    let name = series.name();
    let pattern = format!(
        r"^linux-image-{}\.[0-9].*-cloud-amd64$",
        name.replace('.', r"\.")
    );
    let found = shell::read(command("apt-cache").args(["search", "--names-only", &pattern]))?;
    let packages = found.lines().filter_map(|line| line.split(' ').next());
    let package = packages
        .max_by_key(|package| numbers_in(package))
        .with_context(|| format!("apt knows no Linux {name}: it needs Debian 12's sources"))?;
    eprintln!("downloading {package}");
    let mut apt = command("apt-get");
    apt.args(["-qq", "-o", "APT::Sandbox::User=root", "download", package]);
    shell::run(apt.current_dir(dir))?;
    let deb = fs::read_dir(dir)?.next().context("apt saved nothing")??;
    shell::run(command("dpkg-deb").arg("-x").arg(deb.path()).arg(dir))?;
    Ok(fs::remove_file(deb.path())?)
}

fn numbers_in(text: &str) -> Vec<u32> {
    let runs = text.split(|c: char| !c.is_ascii_digit());
    runs.filter_map(|digits| digits.parse().ok()).collect()
}
