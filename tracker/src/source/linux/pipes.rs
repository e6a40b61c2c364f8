//! Who reads what a process prints.

use rustix::fs::{AtFlags, Mode, readlinkat, statat};

use super::Table;
use super::table::ProcessDirectory;

/// Descriptors looked at in one process.
const MAX_DESCRIPTORS: usize = 1024;

impl Table {
    /// The pipes on the process's stdout and stderr, by inode.
    pub fn output_pipes(&self, pid: u32) -> Vec<u64> {
        let Ok(process) = self.process(pid) else {
            return Vec::new();
        };
        [1, 2]
            .into_iter()
            .filter_map(|fd| process.pipe(fd))
            .collect()
    }

    /// Whether the process has one of `pipes` open for reading: on stdin, or with `anywhere` on
    /// any descriptor.
    pub fn reads_pipe(&self, pid: u32, pipes: &[u64], anywhere: bool) -> bool {
        let Ok(process) = self.process(pid) else {
            return false;
        };
        let fds = if anywhere {
            process.list("fd").unwrap_or_default()
        } else {
            vec![0]
        };
        fds.into_iter().take(MAX_DESCRIPTORS).any(|fd| {
            // The link's mode shows how the file was opened.
            let link = || {
                statat(
                    &process.directory,
                    format!("fd/{fd}"),
                    AtFlags::SYMLINK_NOFOLLOW,
                )
            };
            process.pipe(fd).is_some_and(|pipe| pipes.contains(&pipe))
                && link().is_ok_and(|link| Mode::from_raw_mode(link.st_mode).contains(Mode::RUSR))
        })
    }
}

impl ProcessDirectory {
    fn pipe(&self, fd: u32) -> Option<u64> {
        self.inode(&format!("fd/{fd}"), "pipe")
    }

    /// The number in a link to `KIND:[NUMBER]`.
    pub fn inode(&self, link: &str, kind: &str) -> Option<u64> {
        let target = readlinkat(&self.directory, link, Vec::new()).ok()?;
        let number = target
            .to_str()
            .ok()?
            .strip_prefix(kind)?
            .strip_prefix(":[")?;
        number.strip_suffix(']')?.parse().ok()
    }
}
