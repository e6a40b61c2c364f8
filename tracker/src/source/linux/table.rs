//! The process table, read from procfs.

use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags, RawDir, fstat, open, openat, readlinkat};
use rustix::io::Errno;

use super::parse::{self, Stat};
use crate::config::Markers;
use crate::source::{Credentials, Depth, Details, Environment, Observation, Phase};
use tracker_common::ProcessId;

/// The kernel allows an environment 6 MiB.
const MAX_ENVIRONMENT_BYTES: usize = 8 << 20;
const MAX_FILE_BYTES: usize = 1 << 20;
/// How many milliseconds to wait for an exec to set up its environment.
const EXEC_PATIENCE: u32 = 100;
/// How often a process is read again when a thread of it ends under the read.
const THREAD_RETRIES: u32 = 16;

/// Reads of a process that is gone, or a zombie, fail with [`ErrorKind::NotFound`].
pub struct Table {
    pub(super) root: PathBuf,
    pub(super) cgroup_mount: OnceLock<PathBuf>,
    /// The host's path of what the kernel shows us as `/`, if that is to be undone.
    pub(super) cgroup_root: Option<String>,
    has_genuine_load: OnceLock<bool>,
}

impl Table {
    pub fn host() -> Self {
        Self::at("/proc")
    }

    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            cgroup_mount: OnceLock::new(),
            cgroup_root: None,
            has_genuine_load: OnceLock::new(),
        }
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
    /// Without it, a scan lists the table again.
    pub fn newest_pid(&self) -> Option<u32> {
        // lxcfs mounts made-up figures over this file, and gVisor always says 0.
        let path = self.root.join("loadavg");
        if self.has_genuine_load.get().is_none() {
            let is_genuine = path.metadata().ok()?.dev() == self.root.metadata().ok()?.dev();
            let _ = self.has_genuine_load.set(is_genuine);
        }
        let load = (self.has_genuine_load.get()?)
            .then(|| std::fs::read_to_string(path))?
            .ok()?;
        let newest = load.split_whitespace().nth(4)?.parse().ok();
        newest.filter(|&pid| pid != 0)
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

    /// Whether the id is that of a thread other than its process's first.
    pub fn is_thread(&self, id: u32) -> io::Result<bool> {
        let group = |status: &[u8]| parse::status_field(status, "Tgid")?.parse::<u32>().ok();
        let group = self
            .process(id)
            .and_then(|task| task.parse("status", group));
        Ok(unless_withheld(group)?.is_some_and(|group| group != id))
    }

    pub fn phase(&self, pid: u32) -> io::Result<Phase> {
        let stat = self.process(pid)?.stat()?;
        Ok(Phase {
            execed: stat.has_execed(),
            busy: matches!(stat.state, b'R' | b'D'),
        })
    }

    pub fn credentials(&self, pid: u32) -> io::Result<Credentials> {
        let process = self.process(pid)?;
        let (uids, way) = (process.credentials()?, self.user_namespaces(&process)?);
        Ok(Credentials {
            user_namespaces: std::array::from_fn(|depth| way.get(depth).copied()),
            ..uids
        })
    }

    pub fn observe(&self, pid: u32, depth: Depth, markers: &Markers) -> io::Result<Observation> {
        self.read(pid, |process, stat| {
            process.observe(pid, stat, depth, markers)
        })
    }

    /// A detail is missing only if the process has none, or we lack permission.
    pub fn details(&self, pid: u32, depth: Depth) -> io::Result<(ProcessId, Details)> {
        self.read_running(pid, |stat, thread| {
            let command = match depth {
                Depth::Full => thread.read("cmdline", Details::MAX_COMMAND_BYTES),
                Depth::Shallow => Ok(Vec::new()),
            };
            let (uid, is_init) = thread.parse("status", |status| {
                Some((parse::credentials(status)?.real, parse::is_init(status)))
            })?;
            let details = Details {
                ppid: stat.ppid,
                uid,
                comm: stat.comm,
                command: Details::command_from(&unless_withheld(command)?.unwrap_or_default()),
                executable: thread.path_behind("exe")?,
                cgroup: (thread.cgroup()?).map(|path| self.whole_cgroup_path(path).into()),
                directory: thread.path_behind("cwd")?,
                terminal: stat.terminal(),
                is_init,
                is_mere_fork: !stat.has_execed(),
                started: None,
            };
            Ok((ProcessId::new(pid, stat.start), details))
        })
    }

    /// Only the process's own `stat` can say that it is gone. Any other file also goes with a thread.
    fn read<T>(
        &self,
        pid: u32,
        read: impl Fn(&ProcessDirectory, &Stat) -> io::Result<T>,
    ) -> io::Result<T> {
        let process = self.process(pid)?;
        let mut retries = 0..THREAD_RETRIES;
        loop {
            match read(&process, &process.stat()?) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    retries.next().ok_or_else(|| io::Error::other(error))?
                }
                found => return found,
            };
        }
    }

    /// Reads through a thread that runs from before `read` until after it, since one that ends has
    /// no memory and no files to show. If all are ending, the leader is as good as any.
    pub(super) fn read_running<T>(
        &self,
        pid: u32,
        read: impl Fn(&Stat, &ProcessDirectory) -> io::Result<T>,
    ) -> io::Result<T> {
        self.read(pid, |process, stat| {
            let other = process.thread_in_place_of(stat)?;
            let thread = other.as_ref().unwrap_or(process);
            let found = read(stat, thread);
            if other.is_some() || (stat.threads > 1 && !stat.is_exiting()) {
                thread.running()?;
            } else {
                process.stat()?;
            }
            found
        })
    }

    /// What `find` makes of the process's open files.
    pub(super) fn read_files<T>(
        &self,
        pid: u32,
        find: impl Fn(&ProcessDirectory) -> io::Result<Vec<T>>,
    ) -> io::Result<(ProcessId, Vec<T>)> {
        self.read_running(pid, |stat, thread| {
            let found = match find(thread) {
                // The files of one that is on its way out belong to root, and it uses them no more.
                Err(_) if unless_absent(thread.running())?.is_none() => Vec::new(),
                found => found?,
            };
            Ok((ProcessId::new(pid, stat.start), found))
        })
    }

    pub(super) fn process(&self, pid: u32) -> io::Result<ProcessDirectory> {
        ProcessDirectory::open(self.root.join(pid.to_string()))
    }

    pub(super) fn mountinfo(&self) -> io::Result<String> {
        let bytes = read_file(&self.root.join("self/mountinfo"))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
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
        read().map_err(|errno| self.error(name, errno))
    }

    pub fn link(&self, name: &str) -> io::Result<Vec<u8>> {
        readlinkat(&self.directory, name, Vec::new())
            .map(CString::into_bytes)
            .map_err(|errno| self.error(name, errno))
    }

    /// `None` if it is not ours to read, or longer than a path can be.
    fn path_behind(&self, link: &str) -> io::Result<Option<Box<[u8]>>> {
        let path = match self.link(link) {
            Err(error) if error.kind() == ErrorKind::InvalidFilename => None,
            path => unless_withheld(path)?,
        };
        Ok(path.map(|path| path.strip_suffix(b" (deleted)").unwrap_or(&path).into()))
    }

    pub fn error(&self, name: &str, errno: Errno) -> io::Error {
        at(&self.path.join(name), errno)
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
            .map_err(|errno| self.error(name, errno))
    }

    pub fn parse<T>(&self, name: &str, parse: fn(&[u8]) -> Option<T>) -> io::Result<T> {
        parse(&self.read(name, MAX_FILE_BYTES)?).ok_or_else(|| {
            io::Error::new(
                ErrorKind::InvalidData,
                format!("cannot parse {}", self.path.join(name).display()),
            )
        })
    }

    pub fn stat(&self) -> io::Result<Stat> {
        let mut stat = self.parse("stat", Stat::parse)?;
        if stat.is_thread && stat.is_exiting() {
            // A thread that execs has just taken the leader's place.
            stat = self.parse("stat", Stat::parse)?;
        }
        if stat.is_gone() || stat.is_thread {
            Err(ErrorKind::NotFound.into())
        } else {
            Ok(stat)
        }
    }

    /// This thread's own `stat`. Fails with [`ErrorKind::NotFound`] once it is on its way out.
    pub fn running(&self) -> io::Result<Stat> {
        Some(self.parse("stat", Stat::parse)?)
            .filter(|stat| !stat.is_exiting())
            .ok_or(ErrorKind::NotFound.into())
    }

    pub fn cgroup(&self) -> io::Result<Option<String>> {
        let text = unless_withheld(self.read("cgroup", MAX_FILE_BYTES))?;
        Ok(text.and_then(|text| parse::cgroup_path(&text)))
    }

    fn credentials(&self) -> io::Result<Credentials> {
        self.parse("status", parse::credentials)
    }

    /// Once a leader has exited, only the directories of its other threads show its memory.
    pub fn thread_in_place_of(&self, leader: &Stat) -> io::Result<Option<Self>> {
        if !leader.is_exiting() {
            return Ok(None);
        }
        // A thread may start another before it ends, so only a listing with nothing new is the last.
        let mut ended = foldhash::HashSet::default();
        for _ in 0..THREAD_RETRIES {
            let mut tids = self.list("task")?;
            tids.retain(|&tid| ended.insert(tid));
            if tids.is_empty() {
                return Ok(None);
            }
            for tid in tids {
                let thread = Self::open(self.path.join(format!("task/{tid}")));
                match thread.and_then(|thread| Ok((thread.parse("stat", Stat::parse)?, thread))) {
                    Ok((stat, thread)) if !stat.is_exiting() => return Ok(Some(thread)),
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
        }
        let path = self.path.display();
        Err(io::Error::other(format!(
            "the threads in {path} change too fast to be read"
        )))
    }

    fn observe(
        &self,
        pid: u32,
        stat: &Stat,
        depth: Depth,
        markers: &Markers,
    ) -> io::Result<Observation> {
        let thread = self.thread_in_place_of(stat)?;
        let ending = stat.is_exiting() && thread.is_none();
        let environment = match depth {
            _ if ending || stat.is_kernel_thread() => Environment::Hidden,
            Depth::Shallow => Environment::Stuck,
            Depth::Full => thread.as_ref().unwrap_or(self).environment(stat, markers)?,
        };
        // An exec between the two reads must not lend one image the environment of another.
        let is_plain = matches!(&environment, Environment::Entries(entries) if entries.is_empty());
        let is_settled = ending || stat.is_kernel_thread() || (is_plain && stat.has_execed());
        let after = (!is_settled).then(|| self.stat()).transpose()?;
        let after = after.as_ref().unwrap_or(stat);
        let uid = match &environment {
            Environment::Entries(entries) if entries.is_empty() => fstat(&self.directory)?.st_uid,
            _ => self.credentials()?.real,
        };
        Ok(Observation {
            id: ProcessId::new(pid, stat.start),
            ppid: stat.ppid,
            uid,
            comm: stat.comm,
            kernel_thread: stat.is_kernel_thread(),
            ending,
            has_execed: after.has_execed(),
            image: stat.image.filter(|_| after.image == stat.image),
            environment,
        })
    }

    /// Fails with [`ErrorKind::NotFound`] if this thread ends meanwhile.
    fn environment(&self, process: &Stat, markers: &Markers) -> io::Result<Environment> {
        for _ in 0..EXEC_PATIENCE {
            let bytes = match self.environ(process.environment_bytes as usize) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    // The files of a thread that has ended belong to root.
                    if process.threads > 1 {
                        self.running()?;
                    }
                    return Ok(Environment::Hidden);
                }
                // Newer kernels refuse to open it for a thread with no memory.
                Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
                bytes => bytes?,
            };
            if bytes.is_empty() {
                // It also reads as empty during an exec or exit.
                let stat = self.running()?;
                if stat.start_code == 0 || stat.environment_bytes != 0 {
                    std::thread::sleep(Duration::from_millis(1));
                    continue;
                }
            }
            return Ok(Environment::of(&bytes, markers));
        }
        Ok(Environment::Stuck)
    }

    /// In one call: after an exec a second one would read nothing, which looks like the end.
    fn environ(&self, expected_bytes: usize) -> io::Result<Vec<u8>> {
        let read = || {
            let file = openat(&self.directory, "environ", OFlags::CLOEXEC, Mode::empty())?;
            let mut room = (expected_bytes.min(MAX_ENVIRONMENT_BYTES) + 1).max(4096);
            loop {
                let mut bytes = Vec::with_capacity(room);
                if rustix::io::pread(&file, spare_capacity(&mut bytes), 0)? < room
                    || room > MAX_ENVIRONMENT_BYTES
                {
                    return Ok(bytes);
                }
                room *= 4;
            }
        };
        read().map_err(|errno| self.error("environ", errno))
    }
}

/// `None` if there is no such file.
pub(super) fn unless_absent<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

/// `None` if there is no such file, or it is not ours to read.
pub(super) fn unless_withheld<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(None),
        read => unless_absent(read),
    }
}

fn numbers_in(directory: impl AsFd) -> Result<Vec<u32>, Errno> {
    let (mut numbers, mut buffer) = (Vec::new(), [MaybeUninit::uninit(); 16 << 10]);
    let mut entries = RawDir::new(directory, &mut buffer);
    while let Some(entry) = entries.next() {
        let name = entry?.file_name().to_str().map(str::parse::<u32>);
        numbers.extend(name.into_iter().flatten());
    }
    Ok(numbers)
}

pub(super) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| at(path, Errno::from_io_error(&error).unwrap_or(Errno::IO)))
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
