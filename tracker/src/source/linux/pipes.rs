//! Who reads what a process prints.

use std::io;

use rustix::fs::{AtFlags, Mode, readlink, statat};

use super::table::{ProcessDirectory, unless_absent};
use super::{Table, parse};

impl Table {
    /// The pipes on the process's stdout and stderr, by inode.
    pub fn output_pipes(&self, pid: u32) -> io::Result<Vec<u64>> {
        let found = self.read_files(pid, |thread| {
            let pipes = [1, 2].map(|fd| thread.inode(&format!("fd/{fd}"), "pipe").transpose());
            pipes.into_iter().flatten().collect()
        });
        Ok(found?.1)
    }

    /// The pipes that the process has open for reading: on stdin, or with `anywhere` on any
    /// descriptor.
    pub fn input_pipes(&self, pid: u32, anywhere: bool) -> io::Result<Vec<u64>> {
        // A link that can be read at all is the answer, whatever the state of the threads.
        let stdin = || readlink(self.root.join(format!("{pid}/fd/0")), Vec::new());
        if !anywhere && stdin().is_ok_and(|file| parse::inode(file.as_bytes(), "pipe").is_none()) {
            return Ok(Vec::new());
        }
        let found = self.read_files(pid, |thread| {
            let fds = if anywhere {
                thread.list("fd")?
            } else {
                vec![0]
            };
            let pipes = fds.into_iter().map(|fd| thread.input_pipe(fd).transpose());
            pipes.flatten().collect()
        });
        Ok(found?.1)
    }
}

impl ProcessDirectory {
    fn input_pipe(&self, fd: u32) -> io::Result<Option<u64>> {
        let name = format!("fd/{fd}");
        let Some(pipe) = self.inode(&name, "pipe")? else {
            return Ok(None);
        };
        Ok(self.reads(&name)?.then_some(pipe))
    }

    /// The mode of a descriptor's link shows how the file was opened.
    pub fn reads(&self, link: &str) -> io::Result<bool> {
        let found = statat(&self.directory, link, AtFlags::SYMLINK_NOFOLLOW);
        let found = unless_absent(found.map_err(|errno| self.error(link, errno)))?;
        Ok(found.is_some_and(|link| Mode::from_raw_mode(link.st_mode).contains(Mode::RUSR)))
    }

    /// `None` if there is no link, or one of another kind.
    pub fn inode(&self, link: &str, kind: &str) -> io::Result<Option<u64>> {
        match self.link(link) {
            // Only a path can be too long.
            Err(error) if error.kind() == io::ErrorKind::InvalidFilename => Ok(None),
            target => Ok(unless_absent(target)?.and_then(|target| parse::inode(&target, kind))),
        }
    }
}
