//! Debian's kernels, from whichever archive apt is configured for.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::archive::Archive;
use crate::architecture::Architecture;
use crate::debian;

/// A real host loads these on first use.
const MODULES: &[&str] = &[
    "fs/fuse/fuse",
    "net/ipv4/inet_diag",
    "net/ipv4/tcp_diag",
    "net/unix/unix_diag",
];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Series {
    /// From Debian 11
    #[value(name = "5.10")]
    Linux5_10,
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
    /// From Debian's unstable suite
    #[value(name = "7")]
    Linux7,
    /// Linux 6.1 on arm64. The others are on x86-64
    Arm64,
}

impl Series {
    fn version(self) -> &'static str {
        match self {
            Self::Linux5_10 => "5.10",
            Self::Linux6_1 | Self::Arm64 => "6.1",
            Self::Linux6_12 => "6.12",
            Self::Linux7 => "7",
        }
    }

    pub fn architecture(self) -> Architecture {
        match self {
            Self::Arm64 => Architecture::Arm64,
            _ => Architecture::X86_64,
        }
    }

    /// `None` where this machine's own package lists have it.
    fn suite(self) -> Option<&'static str> {
        match self {
            Self::Linux5_10 => Some("bullseye"),
            Self::Linux6_1 | Self::Linux6_12 => None,
            Self::Linux7 => Some("sid"),
            Self::Arm64 => Some(super::SUITE),
        }
    }

    fn download(self, archive: &Archive, into: &Path) -> Result<()> {
        // Linux 7 comes in several packages, and has all that the tests need built in.
        let part = match self {
            Self::Linux7 => "binary",
            _ => "image",
        };
        let package = archive.newest(&format!(
            r"^linux-{part}-{}\.[0-9].*-cloud-{}$",
            self.version().replace('.', r"\."),
            self.architecture().debian_name()
        ))?;
        eprintln!("downloading {package}");
        archive.unpack(&[package], into)
    }
}

/// An unpacked kernel package.
pub struct Kernel {
    dir: PathBuf,
    pub image: PathBuf,
    pub release: String,
    pub architecture: Architecture,
}

impl Kernel {
    /// For a guest that runs this machine's own programs.
    pub fn fetch_native(series: Series) -> Result<Self> {
        ensure!(
            series.architecture().is_ours(),
            "this check needs a kernel for this machine's processor"
        );
        Self::fetch(series)
    }

    /// Downloads the newest of the series, unless one is cached.
    pub fn fetch(series: Series) -> Result<Self> {
        let architecture = series.architecture();
        let dir = super::cache().join(match series {
            Series::Arm64 => "linux-arm64".into(),
            _ => format!("linux-{}", series.version()),
        });
        if !dir.exists() {
            fs::create_dir_all(super::cache())?;
            let from_own_lists = || series.download(&Archive::default(), &dir);
            match series.suite() {
                Some(suite) => series.download(&Archive::of(suite, architecture)?, &dir)?,
                // The archive drops old kernels, so a stale list names files that are gone.
                None => from_own_lists()
                    .or_else(|_| debian::update().and_then(|()| from_own_lists()))?,
            }
        }
        let (images, prefix, suffix) = match series {
            Series::Linux7 => ("usr/lib/modules", "", "/vmlinuz"),
            _ => ("boot", "vmlinuz-", ""),
        };
        let release = fs::read_dir(dir.join(images))?.flatten().find_map(|file| {
            let name = file.file_name();
            Some(name.to_str()?.strip_prefix(prefix)?.to_owned())
        });
        let release = release.with_context(|| format!("{} holds no kernel", dir.display()))?;
        Ok(Self {
            image: dir.join(format!("{images}/{prefix}{release}{suffix}")),
            release,
            architecture,
            dir,
        })
    }

    /// Copies the modules that are not built in, under names that sort in the order to load them.
    pub fn copy_modules(&self, to: &Path) -> Result<()> {
        fs::create_dir_all(to)?;
        let modules = self
            .dir
            .join(format!("lib/modules/{}/kernel", self.release));
        for (order, module) in MODULES.iter().enumerate() {
            for extension in ["ko", "ko.xz"] {
                let from = modules.join(format!("{module}.{extension}"));
                if from.exists() {
                    fs::copy(from, to.join(format!("{order}.{extension}")))?;
                }
            }
        }
        Ok(())
    }
}
