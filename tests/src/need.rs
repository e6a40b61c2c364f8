//! What a test asks of the machine.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{env, fs};

use crate::{cgroup, procfs, release, sandbox};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// Root with `CAP_SYS_ADMIN`: other users, namespaces, mounts and chosen pids.
    Root,
    /// The right to load the probes, outside any container.
    Bpf,
    /// A cgroup v2 hierarchy to make [`crate::Cgroup`]s in.
    Cgroups,
    /// The memory controller, in either version: see [`crate::Cgroup::limiting_memory`].
    MemoryCgroups,
    /// A program on `PATH`. `xtask/src/debian.rs` names the package that holds it.
    Program(&'static str),
    /// A file of the kernel's, such as `/dev/fuse`.
    File(&'static str),
    /// The source tree, which a VM lacks.
    Checkout,
    /// The binary of the [earlier release](crate::released).
    Release,
}

impl Need {
    /// Says why the need is not met.
    pub(crate) fn check(self) -> Result<(), String> {
        let require = |met: bool, what: &str| met.then_some(()).ok_or(format!("needs {what}"));
        match self {
            Self::Root => require(is_full_root(), "root"),
            Self::Bpf => {
                Self::Root.check()?;
                require(
                    Path::new("/sys/kernel/btf/vmlinux").exists(),
                    "a kernel with BTF",
                )?;
                require(
                    in_initial_namespaces(),
                    "the initial pid and user namespaces",
                )
            }
            Self::Cgroups => {
                Self::Root.check()?;
                require(cgroup::is_writable(), "a writable cgroup v2 mount")
            }
            Self::MemoryCgroups => {
                Self::Root.check()?;
                require(cgroup::memory_parent().is_some(), "the memory controller")
            }
            Self::Program(name) => {
                let path = env::var_os("PATH").unwrap_or_default();
                require(
                    env::split_paths(&path).any(|dir| dir.join(name).is_file()),
                    name,
                )
            }
            Self::File(path) => require(Path::new(path).exists(), path),
            Self::Checkout => require(
                sandbox::checkout().join("Cargo.toml").exists(),
                "the source tree",
            ),
            Self::Release => require(
                release::binary(sandbox::checkout()).exists(),
                &format!(
                    "release {}, which `cargo xtask test` builds from git's history",
                    release::VERSION
                ),
            ),
        }
    }
}

fn is_full_root() -> bool {
    const CAP_SYS_ADMIN: u64 = 1 << 21;
    rustix::process::geteuid().is_root()
        && procfs::status(std::process::id(), "CapEff")
            .and_then(|hex| u64::from_str_radix(&hex, 16).ok())
            .is_some_and(|capabilities| capabilities & CAP_SYS_ADMIN != 0)
}

/// The initial namespaces have fixed inode numbers (`PROC_*_INIT_INO`).
fn in_initial_namespaces() -> bool {
    [("pid", 0xEFFF_FFFC), ("user", 0xEFFF_FFFD)]
        .iter()
        .all(|(kind, inode)| {
            fs::metadata(format!("/proc/self/ns/{kind}")).is_ok_and(|found| found.ino() == *inode)
        })
}
