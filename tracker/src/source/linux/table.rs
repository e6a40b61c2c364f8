//! The process table, read from procfs.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::fs::{Dir, Mode, OFlags, fstat, open, openat, readlinkat};
use rustix::io::Errno;

use super::parse::{self, Stat};
use crate::common::ProcessId;
use crate::source::markers::Markers;
use crate::source::{Credentials, Depth, Details, Environment, Observation, Phase};

/// The kernel allows an environment 6 MiB.
const MAX_ENVIRONMENT_BYTES: usize = 8 << 20;
const MAX_FILE_BYTES: usize = 1 << 20;
/// How many milliseconds to wait for an exec to set up its environment.
const EXEC_PATIENCE: u32 = 500;

/// Reads of a process that is gone, or a zombie, fail with [`ErrorKind::NotFound`].
pub struct Table {
    pub(super) root: PathBuf,
    cgroup_mount: OnceLock<Option<PathBuf>>,
}

impl Table {
    pub fn host() -> Self {
        Self::at("/proc")
    }

    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            cgroup_mount: OnceLock::new(),
        }
    }

    /// Fails unless this is a procfs that numbers processes as we do.
    pub fn check(&self) -> io::Result<()> {
        let root = self.root.display();
        let status = std::fs::read(self.root.join("self/status")).map_err(|error| {
            io::Error::other(format!(
                "{root} is not a procfs of this pid namespace: {error}"
            ))
        })?;
        match parse::status_field(&status, "NSpid") {
            Some(pids) if pids.split_whitespace().count() > 1 => Err(io::Error::other(format!(
                "{root} belongs to another pid namespace: mount a new one"
            ))),
            _ => Ok(()),
        }
    }

    /// What users should know about the processes that this table does not show.
    pub fn caveat(&self) -> Option<String> {
        let mountinfo = self.mountinfo();
        let mount = parse::mounts(&mountinfo).rfind(|mount| Path::new(mount.point) == self.root)?;
        let option = mount
            .options
            .split(',')
            .find(|option| option.starts_with("hidepid="))?;
        let root = self.root.display();
        (!rustix::process::geteuid().is_root()).then(|| {
            format!("{root} is mounted with {option}, which hides processes that we may not trace")
        })
    }

    pub fn pids(&self) -> io::Result<Vec<u32>> {
        let listing = open(
            &self.root,
            OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        );
        listing
            .and_then(numbers_in)
            .map_err(|errno| at(&self.root, errno))
    }

    /// The pid that was handed out last. Pids born since an earlier call lie between the two.
    pub fn newest_pid(&self) -> Option<u32> {
        let load = std::fs::read_to_string(self.root.join("loadavg")).ok()?;
        load.split_whitespace().nth(4)?.parse().ok()
    }

    pub fn identify(&self, pid: u32) -> io::Result<ProcessId> {
        Ok(ProcessId::new(pid, self.process(pid)?.stat()?.start))
    }

    /// The current parent.
    pub fn parent(&self, pid: u32) -> io::Result<u32> {
        self.process(pid)?.parse("status", |status| {
            parse::status_field(status, "PPid")?.parse().ok()
        })
    }

    pub fn phase(&self, pid: u32) -> io::Result<Phase> {
        let stat = self.process(pid)?.stat()?;
        Ok(Phase {
            execed: stat.has_execed(),
            busy: matches!(stat.state, b'R' | b'D'),
        })
    }

    pub fn credentials(&self, pid: u32) -> io::Result<Credentials> {
        self.process(pid)?.credentials()
    }

    pub fn cgroup(&self, pid: u32) -> io::Result<Option<String>> {
        Ok(parse::cgroup_path(
            &self.process(pid)?.read("cgroup", MAX_FILE_BYTES)?,
        ))
    }

    /// The kernel's id of a cgroup, if the v2 hierarchy is mounted.
    pub fn cgroup_id(&self, path: &str) -> Option<u64> {
        let mount = self.cgroup_mount.get_or_init(|| {
            let mountinfo = self.mountinfo();
            let mut mounts = parse::mounts(&mountinfo);
            mounts
                .find(|mount| mount.kind == "cgroup2" && mount.root == "/")
                .map(|mount| mount.point.into())
        });
        let path = path
            .strip_prefix('/')
            .filter(|path| !path.starts_with(".."))?;
        Some(mount.as_ref()?.join(path).metadata().ok()?.ino())
    }

    pub fn observe(&self, pid: u32, depth: Depth, markers: &Markers) -> io::Result<Observation> {
        let process = self.process(pid)?;
        let stat = process.stat()?;
        let thread = if stat.is_exiting() {
            process.running_thread()?
        } else {
            None
        };
        let ending = stat.is_exiting() && thread.is_none();
        let environment = match depth {
            _ if ending || stat.is_kernel_thread() => Environment::Hidden,
            Depth::Shallow => Environment::Stuck,
            Depth::Full => thread.as_ref().unwrap_or(&process).environment(markers)?,
        };
        let uid = match &environment {
            Environment::Entries(entries) if entries.is_empty() => {
                fstat(&process.directory)?.st_uid
            }
            _ => process.credentials()?.real,
        };
        Ok(Observation {
            id: ProcessId::new(pid, stat.start),
            ppid: stat.ppid,
            uid,
            comm: stat.comm,
            kernel_thread: stat.is_kernel_thread(),
            ending,
            environment,
        })
    }

    pub fn details(&self, pid: u32, depth: Depth) -> io::Result<(ProcessId, Details)> {
        let process = self.process(pid)?;
        let stat = process.stat()?;
        let thread = if stat.is_exiting() {
            process.running_thread()?
        } else {
            None
        };
        let running = thread.as_ref().unwrap_or(&process);
        let mut command = match depth {
            Depth::Full => running
                .read("cmdline", Details::MAX_COMMAND_BYTES)
                .unwrap_or_default(),
            Depth::Shallow => Vec::new(),
        };
        // A rewritten title is padded with NULs.
        command.truncate(
            command
                .iter()
                .rposition(|&byte| byte != 0)
                .map_or(0, |last| last + 1),
        );
        let executable = readlinkat(&running.directory, "exe", Vec::new()).ok();
        let cgroup = running.read("cgroup", MAX_FILE_BYTES).unwrap_or_default();
        let details = Details {
            ppid: stat.ppid,
            uid: process.credentials()?.real,
            comm: stat.comm,
            command: command.into(),
            executable: executable.map(|path| {
                let path = path.as_bytes();
                path.strip_suffix(b" (deleted)").unwrap_or(path).into()
            }),
            cgroup: parse::cgroup_path(&cgroup).map(Into::into),
        };
        Ok((ProcessId::new(pid, stat.start), details))
    }

    pub(super) fn process(&self, pid: u32) -> io::Result<ProcessDirectory> {
        ProcessDirectory::open(self.root.join(pid.to_string()))
    }

    pub(super) fn mountinfo(&self) -> String {
        let bytes = std::fs::read(self.root.join("self/mountinfo")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// An open `/proc/PID`. Every read through it is of one process, even if the pid is used again.
pub(super) struct ProcessDirectory {
    pub directory: OwnedFd,
    path: PathBuf,
}

impl ProcessDirectory {
    fn open(path: PathBuf) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let directory = open(&path, flags, Mode::empty()).map_err(|errno| at(&path, errno))?;
        Ok(Self { directory, path })
    }

    /// At most the first `limit` bytes of a file.
    pub fn read(&self, name: &str, limit: usize) -> io::Result<Vec<u8>> {
        let read = || {
            let file = openat(&self.directory, name, OFlags::CLOEXEC, Mode::empty())?;
            let mut bytes = Vec::with_capacity(4096);
            // These files fill the buffer if they can, so a short read is the end.
            while rustix::io::read(&file, spare_capacity(&mut bytes))? > 0
                && bytes.len() == bytes.capacity()
                && bytes.len() < limit
            {
                bytes.reserve(bytes.len());
            }
            bytes.truncate(limit);
            Ok(bytes)
        };
        read().map_err(|errno| at(&self.path.join(name), errno))
    }

    /// The numbered entries of a subdirectory.
    pub fn list(&self, name: &str) -> io::Result<Vec<u32>> {
        let listing = openat(
            &self.directory,
            name,
            OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        );
        listing
            .and_then(numbers_in)
            .map_err(|errno| at(&self.path.join(name), errno))
    }

    fn parse<T>(&self, name: &str, parse: fn(&[u8]) -> Option<T>) -> io::Result<T> {
        parse(&self.read(name, MAX_FILE_BYTES)?).ok_or_else(|| {
            io::Error::new(
                ErrorKind::InvalidData,
                format!("cannot parse {}", self.path.join(name).display()),
            )
        })
    }

    pub fn stat(&self) -> io::Result<Stat> {
        let stat = self.parse("stat", Stat::parse)?;
        if stat.is_gone() || stat.is_thread {
            Err(ErrorKind::NotFound.into())
        } else {
            Ok(stat)
        }
    }

    fn credentials(&self) -> io::Result<Credentials> {
        self.parse("status", parse::credentials)
    }

    /// Once a leader has exited, only the directories of its other threads show its memory.
    pub fn running_thread(&self) -> io::Result<Option<Self>> {
        let threads = self.list("task")?.into_iter();
        let mut threads =
            threads.filter_map(|tid| Self::open(self.path.join(format!("task/{tid}"))).ok());
        Ok(threads.find(|thread| {
            thread
                .parse("stat", Stat::parse)
                .is_ok_and(|stat| !stat.is_exiting())
        }))
    }

    fn environment(&self, markers: &Markers) -> io::Result<Environment> {
        for _ in 0..EXEC_PATIENCE {
            let bytes = match self.read("environ", MAX_ENVIRONMENT_BYTES) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    return Ok(Environment::Hidden);
                }
                bytes => bytes?,
            };
            if bytes.is_empty() {
                // It also reads as empty during an exec or exit.
                let stat = self.parse("stat", Stat::parse)?;
                if stat.is_exiting() {
                    return Err(ErrorKind::NotFound.into());
                }
                if stat.start_code == 0 || stat.environment_bytes != 0 {
                    std::thread::sleep(Duration::from_millis(1));
                    continue;
                }
            }
            return Ok(Environment::Entries(markers.select(&bytes)));
        }
        Ok(Environment::Stuck)
    }
}

fn numbers_in(directory: impl AsFd) -> Result<Vec<u32>, Errno> {
    let mut numbers = Vec::new();
    for entry in Dir::read_from(directory)? {
        numbers.extend(
            entry?
                .file_name()
                .to_str()
                .ok()
                .and_then(|name| name.parse::<u32>().ok()),
        );
    }
    Ok(numbers)
}

fn at(path: &Path, errno: Errno) -> io::Error {
    let error = io::Error::from(errno);
    let kind = if errno == Errno::SRCH {
        ErrorKind::NotFound
    } else {
        error.kind()
    };
    io::Error::new(kind, format!("cannot read {}: {error}", path.display()))
}
