//! The records that xnu returns, laid out as in `sys/proc_info.h` and `sys/resource.h`.

use std::time::{Duration, SystemTime};

use bytemuck::{Pod, Zeroable};

const FREAD: u32 = 1;

/// A record with the flavour that asks for it.
pub trait Record: Pod {
    const FLAVOR: i32;
}

/// `None` unless the kernel wrote the whole record.
pub fn record<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytemuck::try_pod_read_unaligned(bytes).ok()
}

pub fn records<T: Pod>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).filter_map(record)
}

/// What comes before the first NUL, unless that is nothing.
pub fn text(field: &[u8]) -> Option<&[u8]> {
    let text = field.split(|&byte| byte == 0).next();
    text.filter(|text| !text.is_empty())
}

pub fn minor(device: u32) -> u32 {
    device & 0xff_ffff
}

/// Nanoseconds per tick of `mach_absolute_time`, as a fraction: 125/3 on Apple silicon.
#[derive(Clone, Copy)]
pub struct Timebase(pub u32, pub u32);

impl Timebase {
    pub fn nanos(self, ticks: u64) -> u64 {
        let nanos = u128::from(ticks) * u128::from(self.0) / u128::from(self.1.max(1));
        nanos.try_into().unwrap_or(u64::MAX)
    }
}

/// `proc_bsdshortinfo`, which anybody may read of any process.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Summary {
    _pid: u32,
    pub ppid: u32,
    _pgid: u32,
    pub status: u32,
    pub comm: [u8; 16],
    pub flags: u32,
    _effective: [u32; 2],
    pub real_uid: u32,
    _real_gid: u32,
    pub saved_uid: u32,
    _rest: [u32; 2],
}

impl Record for Summary {
    const FLAVOR: i32 = 13;
}

impl Summary {
    /// xnu closes a process's files before it makes it a zombie.
    pub fn is_zombie(&self) -> bool {
        const SZOMB: u32 = 5;
        self.status == SZOMB
    }

    pub fn is_exiting(&self) -> bool {
        const PROC_FLAG_INEXIT: u32 = 0x4;
        self.flags & PROC_FLAG_INEXIT != 0
    }

    pub fn has_execed(&self) -> bool {
        const PROC_FLAG_EXEC: u32 = 0x4000;
        self.flags & PROC_FLAG_EXEC != 0
    }
}

/// `proc_bsdinfo`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Birth {
    _before: [u8; 108],
    pub terminal: u32,
    _between: [u8; 8],
    pub seconds: u64,
    pub microseconds: u64,
}

impl Record for Birth {
    const FLAVOR: i32 = 3;
}

impl Birth {
    /// The name of its controlling terminal, which is the console or a pseudo-terminal.
    pub fn terminal_name(&self) -> Option<String> {
        const NODEV: u32 = u32::MAX;
        match self.terminal {
            NODEV => None,
            0 => Some("console".into()),
            device => Some(format!("ttys{:03}", minor(device))),
        }
    }

    /// What the wall clock showed at the fork.
    pub fn time(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH
            .checked_add(Duration::from_secs(self.seconds))?
            .checked_add(Duration::from_micros(self.microseconds))
    }
}

/// `proc_taskinfo`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Task {
    _before: [u8; 88],
    pub running_threads: i32,
    _priority: i32,
}

impl Record for Task {
    const FLAVOR: i32 = 4;
}

/// `rusage_info_v0`. Its times are in ticks: see [`Timebase`].
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Resources {
    _uuid: [u8; 16],
    pub user_time: u64,
    pub system_time: u64,
    _counts: [u64; 4],
    pub resident_bytes: u64,
    pub footprint_bytes: u64,
    /// Set at the fork, and carried through every exec.
    pub start: u64,
    _exit: u64,
}

/// `proc_fdinfo`, of which the kernel returns a list.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Descriptor {
    pub fd: i32,
    pub kind: u32,
}

impl Descriptor {
    pub const LIST_FLAVOR: i32 = 1;
    pub const VNODE: u32 = 1;
    pub const SOCKET: u32 = 2;
    pub const PIPE: u32 = 6;
}

/// `pipe_fdinfo`. Each end of a pipe has a handle of its own.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Pipe {
    pub open_flags: u32,
    _before: [u8; 156],
    pub handle: u64,
    pub peer_handle: u64,
    _status: [u32; 2],
}

impl Record for Pipe {
    const FLAVOR: i32 = 6;
}

impl Pipe {
    pub fn is_read_end(&self) -> bool {
        self.open_flags & FREAD != 0
    }
}

/// `vnode_info_path`: a file, directory, device or named pipe.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Vnode {
    pub device: u32,
    _mode_and_links: u32,
    pub inode: u64,
    _before: [u8; 100],
    pub represented_device: u32,
    _spare: [u8; 16],
    kind: u32,
    _file_system: [u8; 12],
    path: [u8; 1024],
}

impl Vnode {
    /// Empty if the kernel no longer knows it.
    pub fn path(&self) -> &[u8] {
        text(&self.path).unwrap_or_default()
    }

    pub fn is_fifo(&self) -> bool {
        const VFIFO: u32 = 7;
        self.kind == VFIFO
    }
}

/// `vnode_fdinfowithpath`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct OpenVnode {
    open_flags: u32,
    _file: [u8; 20],
    pub vnode: Vnode,
}

impl Record for OpenVnode {
    const FLAVOR: i32 = 2;
}

impl OpenVnode {
    pub fn is_readable(&self) -> bool {
        self.open_flags & FREAD != 0
    }
}

/// `proc_vnodepathinfo`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Directories {
    pub working: Vnode,
    _root: Vnode,
}

impl Record for Directories {
    const FLAVOR: i32 = 9;
}

/// `proc_uniqidentifierinfo`, from `sys/proc_info_private.h`. Anybody may read it of any process.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Versions {
    _before: [u8; 32],
    /// No two processes have the same.
    pub own: u32,
    /// That of its parent by birth. Older kernels leave it 0.
    pub first_parents: u32,
    _reserved: [u8; 16],
}

impl Record for Versions {
    const FLAVOR: i32 = 17;
}

/// The answer to `KERN_PROCARGS2`: the number of arguments, the program's path padded to eight
/// bytes, then the strings at the top of the process's stack.
#[derive(Debug, PartialEq, Eq)]
pub struct Arguments<'a> {
    /// Separated by NULs.
    pub command: &'a [u8],
    /// Separated by NULs, and followed by the loader's own strings. Empty if the kernel withholds it.
    pub environment: &'a [u8],
}

impl<'a> Arguments<'a> {
    /// The kernel gives no error for that. But even an empty environment has the loader's strings.
    pub fn is_environment_withheld(&self) -> bool {
        self.environment.iter().all(|&byte| byte == 0)
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (count, rest) = bytes.split_first_chunk()?;
        let count = usize::try_from(i32::from_ne_bytes(*count)).ok()?;
        // Skipping NULs instead would swallow an empty argv[0], and with it the first variable.
        let path_bytes = (rest.iter().position(|&byte| byte == 0)? + 1).next_multiple_of(8);
        let strings = rest.get(path_bytes..).unwrap_or_default();
        let arguments = strings.split_inclusive(|&byte| byte == 0).take(count);
        let (command, environment) = strings.split_at(arguments.map(<[u8]>::len).sum());
        Some(Self {
            command,
            environment,
        })
    }
}
