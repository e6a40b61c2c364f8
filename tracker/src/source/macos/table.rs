//! The process table, read through libproc.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::io::Errno;

use super::Kernel;
use super::decode::{
    self, Arguments, Birth, Descriptor, Directories, Pipe, Record, Resources, Summary, Task,
    Versions,
};
use crate::config::Markers;
use crate::index::Comm;
use crate::model::{Nesting, Surroundings, UidMap};
use crate::source::{Credentials, Depth, Details, Environment, Observation, Phase};
use tracker_common::ProcessId;

/// How many milliseconds to wait for a spawn or an exec to set up its stack.
const EXEC_PATIENCE: u32 = 100;
const LAUNCHD: u32 = 1;
/// The descriptors that a listing has room for at first.
const FIRST_DESCRIPTORS: usize = 1024;

/// Reads of a process that is gone, or a zombie, fail with [`ErrorKind::NotFound`]. Only root may
/// read the start time of another user's process, so to anybody else it has no id.
pub struct Table<K>(pub(super) K);

impl<K: Kernel> Table<K> {
    /// Fails if start times would be on another clock than ours.
    pub fn check(&self) -> io::Result<()> {
        if self.0.is_translated()? {
            return Err(io::Error::other(
                "this build runs under Rosetta, whose clock is not the kernel's: install the arm64 build",
            ));
        }
        Ok(())
    }

    /// What users should know about the processes that this table does not show.
    pub fn caveat(&self) -> Option<String> {
        Some("macOS hides the environment of Apple's own programs, which are found only through their parents".into())
    }

    /// macOS shows a process's arguments only to its own user and to root.
    pub fn hides_others_from(&self, _pid: u32) -> bool {
        true
    }

    pub fn pids(&self) -> io::Result<Vec<u32>> {
        let listing = self
            .0
            .list_pids()
            .map_err(|errno| io::Error::other(format!("cannot list the processes: {errno}")))?;
        // Pid 0 is the kernel.
        Ok(decode::records(&listing).filter(|&pid| pid != 0).collect())
    }

    /// xnu does not tell, and needs not: its listing is atomic.
    pub fn newest_pid(&self) -> Option<u32> {
        None
    }

    /// Whether a live process that we cannot read may have the pid.
    pub fn hides(&self, pid: u32) -> bool {
        self.identify(pid)
            .is_err_and(|error| error.kind() != ErrorKind::NotFound)
    }

    /// macOS has no namespaces. Pid 0 stands for a peer that the kernel did not name.
    pub fn surroundings(&self, _: BorrowedFd, pid: u32) -> io::Result<Option<Surroundings>> {
        Ok((pid != 0).then(Surroundings::default))
    }

    pub fn nesting(&self, pid: u32) -> io::Result<(ProcessId, Nesting)> {
        Ok((self.identify(pid)?, Nesting::host()))
    }

    pub fn user_namespace_maker(&self, _pid: u32) -> io::Result<Option<(u32, UidMap)>> {
        Ok(None)
    }

    pub fn group_numbered(&self, _pid: u32, _number: (usize, u32)) -> Option<u32> {
        None
    }

    pub fn has_thread_numbered(&self, _pid: u32, _number: (usize, u32)) -> bool {
        false
    }

    pub fn with_the_hosts_cgroups(self) -> Self {
        self
    }

    pub fn identify(&self, pid: u32) -> io::Result<ProcessId> {
        self.read(pid, |_| Ok(())).map(|(id, ())| id)
    }

    /// The current parent.
    pub fn parent(&self, pid: u32) -> io::Result<u32> {
        Ok(self.summary(pid)?.ppid)
    }

    /// Threads have ids of another kind.
    pub fn is_thread(&self, _id: u32) -> io::Result<bool> {
        Ok(false)
    }

    pub fn phase(&self, pid: u32) -> io::Result<Phase> {
        Ok(Phase {
            execed: self.summary(pid)?.has_execed(),
            busy: self.info::<Task>(pid)?.running_threads > 0,
        })
    }

    pub fn credentials(&self, pid: u32) -> io::Result<Credentials> {
        let summary = self.summary(pid)?;
        Ok(Credentials::new(summary.real_uid, summary.saved_uid))
    }

    /// macOS has no cgroups.
    pub fn cgroup(&self, _pid: u32) -> io::Result<Option<String>> {
        Ok(None)
    }

    pub fn cgroup_id(&self, _path: &str) -> io::Result<Option<u64>> {
        Ok(None)
    }

    pub fn observe(&self, pid: u32, depth: Depth, markers: &Markers) -> io::Result<Observation> {
        let (id, (summary, environment)) = self.read(pid, |summary| match depth {
            _ if summary.is_exiting() => Ok((summary, Environment::Hidden)),
            Depth::Shallow => Ok((summary, Environment::Stuck)),
            Depth::Full => self.environment(pid, summary, markers),
        })?;
        Ok(Observation {
            id,
            ppid: summary.ppid,
            uid: summary.real_uid,
            comm: Comm::new(&summary.comm),
            kernel_thread: false,
            ending: summary.is_exiting(),
            has_execed: summary.has_execed(),
            image: None,
            environment,
        })
    }

    /// A detail is missing only if the process has none, or we lack permission.
    pub fn details(&self, pid: u32, depth: Depth) -> io::Result<(ProcessId, Details)> {
        self.read(pid, |summary| {
            let stack = match depth {
                Depth::Full if !summary.is_exiting() => self.stack(pid)?,
                _ => Stack::Hidden,
            };
            let command = match &stack {
                Stack::Found(bytes) => Arguments::parse(bytes).ok_or_else(|| garbled(pid))?.command,
                Stack::Hidden => &[],
                Stack::Stuck => return Err(about(pid, Errno::TIMEDOUT)),
            };
            let executable = match self.0.executable(pid) {
                // The first two: the file has been deleted, or the process is exiting.
                Err(Errno::NOENT | Errno::SRCH | Errno::PERM | Errno::ACCESS) => None,
                path => Some(path.map_err(|errno| about(pid, errno))?.into()),
            };
            let directory =
                match self
                    .0
                    .process_info(pid, Directories::FLAVOR, size_of::<Directories>())
                {
                    Err(Errno::NOENT | Errno::SRCH | Errno::PERM | Errno::ACCESS) => None,
                    answer => decode::text(whole::<Directories>(pid, answer)?.working.path())
                        .map(Into::into),
                };
            let birth = self.info::<Birth>(pid)?;
            Ok(Details {
                ppid: summary.ppid,
                uid: summary.real_uid,
                comm: Comm::new(&summary.comm),
                command: Details::command_from(command),
                executable,
                cgroup: None,
                directory,
                terminal: birth.terminal_name().map(|name| Comm::new(name.as_bytes())),
                is_init: pid == LAUNCHD,
                is_mere_fork: !summary.has_execed(),
                started: birth.time(),
            })
        })
    }

    /// The pipes on the process's stdout and stderr, by the handles of their read ends.
    pub fn output_pipes(&self, pid: u32) -> io::Result<Vec<u64>> {
        let (_, pipes) = self.read(pid, |_| self.files::<Pipe>(pid, vec![1, 2]))?;
        Ok(pipes.iter().map(|pipe| pipe.peer_handle).collect())
    }

    /// The pipes that the process has open for reading: on stdin, or with `anywhere` on any
    /// descriptor.
    pub fn input_pipes(&self, pid: u32, anywhere: bool) -> io::Result<Vec<u64>> {
        let (_, pipes) = self.read(pid, |_| match anywhere {
            true => self.files::<Pipe>(pid, self.descriptors(pid, Descriptor::PIPE)?),
            false => self.files(pid, vec![0]),
        })?;
        let read_ends = pipes.iter().filter(|pipe| pipe.is_read_end());
        Ok(read_ends.map(|pipe| pipe.handle).collect())
    }

    /// Calls go by pid, so what `read` finds counts only if the start time is the same before and
    /// after it.
    pub(super) fn read<T>(
        &self,
        pid: u32,
        read: impl FnOnce(Summary) -> io::Result<T>,
    ) -> io::Result<(ProcessId, T)> {
        let before = self.resources(pid);
        // Another user's zombie is gone too, so this error comes first.
        let summary = self.summary(pid)?;
        let start = before?.start;
        let found = read(summary);
        if self.resources(pid)?.start != start {
            return Err(ErrorKind::NotFound.into());
        }
        Ok((ProcessId::new(pid, self.0.timebase().nanos(start)), found?))
    }

    /// Also returns the summary as it is afterwards, if there was no stack to read.
    fn environment(
        &self,
        pid: u32,
        summary: Summary,
        markers: &Markers,
    ) -> io::Result<(Summary, Environment)> {
        Ok(match self.stack(pid)? {
            Stack::Found(bytes) => {
                let found = Arguments::parse(&bytes).ok_or_else(|| garbled(pid))?;
                if found.is_environment_withheld() {
                    let is_orphan = self.is_orphan(pid)?;
                    return Ok((summary, Environment::Withheld { is_orphan }));
                }
                (
                    summary,
                    Environment::Entries(markers.select(found.environment)),
                )
            }
            Stack::Hidden => (self.summary(pid)?, Environment::Hidden),
            Stack::Stuck => (self.summary(pid)?, Environment::Stuck),
        })
    }

    /// Whether launchd is its parent, and is not known to have started it.
    fn is_orphan(&self, pid: u32) -> io::Result<bool> {
        if self.summary(pid)?.ppid != LAUNCHD {
            return Ok(false);
        }
        let first_parent = self.info::<Versions>(pid)?.first_parents;
        Ok(first_parent == 0 || first_parent != self.info::<Versions>(LAUNCHD)?.own)
    }

    fn stack(&self, pid: u32) -> io::Result<Stack> {
        for _ in 0..EXEC_PATIENCE {
            match self.0.arguments(pid) {
                Ok(bytes) => return Ok(Stack::Found(bytes)),
                Err(Errno::PERM | Errno::ACCESS) => return Ok(Stack::Hidden),
                Err(Errno::INVAL | Errno::IO) => {}
                Err(errno) => return Err(about(pid, errno)),
            }
            // It has gone, is going, has become another user's, or has no stack yet.
            if self.summary(pid)?.is_exiting() {
                return Ok(Stack::Hidden);
            }
            self.resources(pid)?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(Stack::Stuck)
    }

    fn summary(&self, pid: u32) -> io::Result<Summary> {
        Some(self.info::<Summary>(pid)?)
            .filter(|summary| !summary.is_zombie())
            .ok_or(ErrorKind::NotFound.into())
    }

    pub(super) fn resources(&self, pid: u32) -> io::Result<Resources> {
        whole(pid, self.0.resource_usage(pid))
    }

    fn info<T: Record>(&self, pid: u32) -> io::Result<T> {
        whole(pid, self.0.process_info(pid, T::FLAVOR, size_of::<T>()))
    }

    /// `None` if the descriptor is closed, or of another kind.
    pub(super) fn file<T: Record>(&self, pid: u32, fd: i32) -> io::Result<Option<T>> {
        match self.0.file_info(pid, fd, T::FLAVOR, size_of::<T>()) {
            Err(Errno::BADF | Errno::NOTSOCK) => Ok(None),
            answer => whole(pid, answer).map(Some),
        }
    }

    pub(super) fn files<T: Record>(&self, pid: u32, fds: Vec<i32>) -> io::Result<Vec<T>> {
        let files = fds.into_iter().map(|fd| self.file(pid, fd));
        files.filter_map(Result::transpose).collect()
    }

    pub(super) fn descriptors(&self, pid: u32, kind: u32) -> io::Result<Vec<i32>> {
        let all = self.all_descriptors(pid)?.into_iter();
        let of_kind = all.filter(|descriptor| descriptor.kind == kind);
        Ok(of_kind.map(|descriptor| descriptor.fd).collect())
    }

    pub(super) fn all_descriptors(&self, pid: u32) -> io::Result<Vec<Descriptor>> {
        let mut bytes = FIRST_DESCRIPTORS * size_of::<Descriptor>();
        loop {
            let listing = self.0.process_info(pid, Descriptor::LIST_FLAVOR, bytes);
            let listing = listing.map_err(|errno| about(pid, errno))?;
            // A full buffer may have been too small.
            if listing.len() < bytes {
                return Ok(decode::records(&listing).collect());
            }
            bytes *= 4;
        }
    }
}

/// Where a process's arguments and environment are.
enum Stack {
    Found(Vec<u8>),
    /// It is exiting, or we lack permission.
    Hidden,
    /// An exec did not set it up in time.
    Stuck,
}

pub(super) fn whole<T: bytemuck::Pod>(pid: u32, answer: Result<Vec<u8>, Errno>) -> io::Result<T> {
    decode::record(&answer.map_err(|errno| about(pid, errno))?).ok_or_else(|| garbled(pid))
}

fn garbled(pid: u32) -> io::Error {
    let message = format!("cannot parse what the kernel says of pid {pid}");
    io::Error::new(ErrorKind::InvalidData, message)
}

fn about(pid: u32, errno: Errno) -> io::Error {
    let kind = match errno {
        Errno::SRCH => ErrorKind::NotFound,
        Errno::PERM | Errno::ACCESS => ErrorKind::PermissionDenied,
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, format!("cannot read pid {pid}: {errno}"))
}
