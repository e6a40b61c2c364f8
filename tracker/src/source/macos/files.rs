//! A process's sockets, pipes, terminals and files.

use std::io::{self, ErrorKind};

use rustix::io::Errno;

use super::Kernel;
use super::decode::{self, Descriptor, OpenVnode, Record};
use super::socket::Socket;
use super::table::{Table, whole};
use crate::index::Comm;
use crate::model::{FileId, Namespaces, OpenFiles, OpenSocket, Pipe, PipeEnd, Traces};
use tracker_common::ProcessId;

/// What a descriptor of a file, device or named pipe refers to.
enum Opened {
    Live(Box<OpenVnode>),
    /// As a terminal is when its session ends. Nothing is known of it any more.
    Revoked,
}

impl<K: Kernel> Table<K> {
    pub fn open_files(&self, pid: u32) -> io::Result<(ProcessId, OpenFiles)> {
        self.read(pid, |_| {
            let mut files = OpenFiles::default();
            for Descriptor { fd, kind } in self.all_descriptors(pid)? {
                let end = |(pipe, reads)| {
                    let fd = fd as u32;
                    PipeEnd { fd, pipe, reads }
                };
                match kind {
                    Descriptor::SOCKET => {
                        let (socket, fd) = (self.file::<Socket>(pid, fd)?, fd as u32);
                        let inode = socket.map(|socket| socket.handle);
                        files
                            .sockets
                            .extend(inode.map(|inode| OpenSocket { fd, inode }));
                    }
                    Descriptor::PIPE => {
                        files
                            .pipes
                            .extend(self.file(pid, fd)?.map(unnamed).map(end));
                    }
                    Descriptor::VNODE if let Some(Opened::Live(file)) = self.opened(pid, fd)? => {
                        files.pipes.extend(special_file(fd, &file).map(end));
                        let name = file.vnode.path().rsplit(|&byte| byte == b'/').next();
                        let lock = name.and_then(|name| name.strip_suffix(b".lock"));
                        files.locks.extend(lock.map(Into::into));
                    }
                    _ => {}
                }
            }
            Ok(files)
        })
    }

    /// Whether the process has the file open.
    pub fn holds(&self, pid: u32, wanted: FileId) -> io::Result<(ProcessId, bool)> {
        self.read(pid, |_| {
            for fd in self.descriptors(pid, Descriptor::VNODE)? {
                // `stat` gives the device as a signed number of 32 bits.
                if let Some(Opened::Live(file)) = self.opened(pid, fd)?
                    && (file.vnode.device, file.vnode.inode) == (wanted.device as u32, wanted.inode)
                {
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }

    /// No login uid: the audit record of another process is root's alone to read.
    pub fn traces(&self, pid: u32) -> io::Result<Traces> {
        let terminal_on = |fd| -> io::Result<_> {
            Ok(match self.opened(pid, fd)? {
                Some(Opened::Revoked) => Some((Comm::new(b"tty"), true)),
                Some(Opened::Live(file)) => {
                    let name = file.vnode.path().strip_prefix(b"/dev/");
                    let name = name.filter(|name| name.starts_with(b"tty"));
                    name.map(|name| (Comm::new(name), false))
                }
                None => None,
            })
        };
        let (_, terminal) = self.read(pid, |_| Ok(terminal_on(0)?.or(terminal_on(1)?)))?;
        let login_uid = None;
        Ok(Traces {
            login_uid,
            terminal,
        })
    }

    /// `None` if the descriptor is closed, or of another kind.
    fn opened(&self, pid: u32, fd: i32) -> io::Result<Option<Opened>> {
        match (self.0).file_info(pid, fd, OpenVnode::FLAVOR, size_of::<OpenVnode>()) {
            Err(Errno::BADF) => Ok(None),
            Err(Errno::NOENT) => Ok(Some(Opened::Revoked)),
            answer => Ok(Some(Opened::Live(Box::new(whole(pid, answer)?)))),
        }
    }

    /// A path means the same to every process.
    pub fn place_of(&self, _pid: u32, _path: &[u8]) -> io::Result<Option<()>> {
        Ok(Some(()))
    }

    pub fn cgroup_mates(&self, _pid: u32) -> io::Result<Vec<u32>> {
        Err(ErrorKind::Unsupported.into())
    }

    /// The first process collects every orphan.
    pub fn parent_of_zombie(&self, _pid: u32) -> Option<u32> {
        None
    }

    pub fn children(&self, _pid: u32) -> io::Result<Vec<u32>> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn awaited_input(&self, _pid: u32) -> io::Result<Vec<u32>> {
        Err(ErrorKind::Unsupported.into())
    }

    /// There are none.
    pub fn namespaces(&self, _pid: u32) -> io::Result<Namespaces> {
        Ok(Namespaces::default())
    }
}

/// A pipe goes by the handle of its read end. Also gives whether this is that end.
fn unnamed(end: decode::Pipe) -> (Pipe, bool) {
    let reads = end.is_read_end();
    let inode = if reads { end.handle } else { end.peer_handle };
    (Pipe::Fifo { device: 0, inode }, reads)
}

/// A named pipe or a terminal, and whether the process reads what others write to it.
fn special_file(fd: i32, file: &OpenVnode) -> Option<(Pipe, bool)> {
    let vnode = &file.vnode;
    // The two sides of a terminal have one minor number. Their major numbers are given out at boot.
    let terminal = Pipe::Terminal(decode::minor(vnode.represented_device));
    match vnode.path() {
        _ if vnode.is_fifo() => {
            let (device, inode) = (vnode.device.into(), vnode.inode);
            Some((Pipe::Fifo { device, inode }, file.is_readable()))
        }
        b"/dev/ptmx" => Some((terminal, true)),
        path if path.starts_with(b"/dev/ttys") && matches!(fd, 1 | 2) => Some((terminal, false)),
        _ => None,
    }
}
