//! The system calls. Nothing here looks at what they return.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::mem::offset_of;
use std::{io, ptr};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use super::Kernel;
use super::decode::{
    Birth, Descriptor, Directories, Record, Resources, Summary, Task, Timebase, Vnode,
};

/// `PID_MAX` is 99,999, so the listing is never cut short.
const MAX_PIDS: usize = 100_000;

#[derive(Clone, Copy)]
pub struct Xnu;

// libc's declaration is deprecated in favour of a crate that we need for nothing else.
unsafe extern "C" {
    fn mach_timebase_info(numerator_and_denominator: *mut [u32; 2]) -> c_int;
}

impl Kernel for Xnu {
    fn list_pids(&self) -> Result<Vec<u8>, Errno> {
        const PROC_ALL_PIDS: u32 = 1;
        // SAFETY: it writes at most `size` bytes.
        libproc(MAX_PIDS * size_of::<c_int>(), |buffer, size| unsafe {
            libc::proc_listpids(PROC_ALL_PIDS, 0, buffer, size)
        })
    }

    fn process_info(&self, pid: u32, flavor: i32, bytes: usize) -> Result<Vec<u8>, Errno> {
        let pid = positive(pid)?.as_raw_pid();
        let find_exiting = [Summary::FLAVOR, Birth::FLAVOR].contains(&flavor);
        // SAFETY: it writes at most `size` bytes.
        libproc(bytes, |buffer, size| unsafe {
            libc::proc_pidinfo(pid, flavor, find_exiting.into(), buffer, size)
        })
    }

    fn file_info(&self, pid: u32, fd: i32, flavor: i32, bytes: usize) -> Result<Vec<u8>, Errno> {
        let pid = positive(pid)?.as_raw_pid();
        // SAFETY: it writes at most `size` bytes.
        libproc(bytes, |buffer, size| unsafe {
            libc::proc_pidfdinfo(pid, fd, flavor, buffer, size)
        })
    }

    fn resource_usage(&self, pid: u32) -> Result<Vec<u8>, Errno> {
        let pid = positive(pid)?.as_raw_pid();
        // SAFETY: it writes one record, for which the buffer has room.
        libproc(size_of::<libc::rusage_info_v0>(), |buffer, size| unsafe {
            match libc::proc_pid_rusage(pid, libc::RUSAGE_INFO_V0, buffer.cast()) {
                0 => size,
                _ => 0,
            }
        })
    }

    fn arguments(&self, pid: u32) -> Result<Vec<u8>, Errno> {
        let pid = positive(pid)?.as_raw_pid();
        let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid];
        // SAFETY: `name` has three numbers, and it writes at most `size` bytes, or none to null.
        let mut call = |buffer, size: &mut usize| unsafe {
            libc::sysctl(name.as_mut_ptr(), 3, buffer, size, ptr::null_mut(), 0)
        };
        let mut needed = 0;
        sysctl(0, |_, _| call(ptr::null_mut(), &mut needed))?;
        // After an exec the buffer may be too small, and then gets the wrong end of the strings
        // with no error. So it must not come back full.
        let bytes = sysctl(needed + 1, call)?;
        (bytes.len() <= needed).then_some(bytes).ok_or(Errno::INVAL)
    }

    fn executable(&self, pid: u32) -> Result<Vec<u8>, Errno> {
        let (pid, most) = (positive(pid)?.as_raw_pid(), libc::PROC_PIDPATHINFO_MAXSIZE);
        // SAFETY: it writes at most `size` bytes.
        libproc(most as usize, |buffer, size| unsafe {
            libc::proc_pidpath(pid, buffer, size as u32)
        })
    }

    fn kill(&self, pid: u32, signal: Signal) -> Result<(), Errno> {
        kill_process(positive(pid)?, signal)
    }

    fn timebase(&self) -> Timebase {
        let mut fraction = [1, 1];
        // SAFETY: it writes two 32-bit numbers.
        unsafe { mach_timebase_info(&raw mut fraction) };
        Timebase(fraction[0], fraction[1])
    }

    fn is_translated(&self) -> Result<bool, Errno> {
        match named(c"sysctl.proc_translated") {
            // A system with no Rosetta.
            Err(Errno::NOENT) => Ok(false),
            value => Ok(value? == 1_i32.to_ne_bytes()),
        }
    }
}

/// A short value, by its name.
pub fn named(name: &CStr) -> Result<Vec<u8>, Errno> {
    // SAFETY: `name` ends in NUL, and it writes at most `size` bytes.
    sysctl(64, |buffer, size| unsafe {
        libc::sysctlbyname(name.as_ptr(), buffer, size, ptr::null_mut(), 0)
    })
}

/// Nanoseconds on the clock of `mach_absolute_time`.
pub fn time_awake() -> u64 {
    let mut now = libc::timespec::default();
    // SAFETY: it writes one `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_UPTIME_RAW, &raw mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// To `kill`, any other number means a group.
fn positive(pid: u32) -> Result<Pid, Errno> {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
    pid.ok_or(Errno::SRCH)
}

/// libproc returns the number of bytes that it wrote, and 0 on failure.
fn libproc(most: usize, call: impl FnOnce(*mut c_void, c_int) -> c_int) -> Result<Vec<u8>, Errno> {
    sysctl(most, |buffer, size| {
        *size = usize::try_from(call(buffer, most as c_int)).unwrap_or(0);
        -c_int::from(*size == 0)
    })
}

fn sysctl(
    most: usize,
    call: impl FnOnce(*mut c_void, &mut usize) -> c_int,
) -> Result<Vec<u8>, Errno> {
    let (mut bytes, mut size) = (vec![0_u8; most], most);
    if call(bytes.as_mut_ptr().cast(), &mut size) != 0 {
        return Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO));
    }
    bytes.truncate(size);
    Ok(bytes)
}

/// Our records against libc's, which its CI checks against Apple's headers.
macro_rules! same_layout {
    ($ours:ty = $theirs:ty { $($our_field:ident = $($their_field:ident).+),* }) => {
        const _: () = {
            assert!(size_of::<$ours>() == size_of::<$theirs>());
            $(assert!(offset_of!($ours, $our_field) == offset_of!($theirs, $($their_field).+));)*
        };
    };
}

same_layout!(Summary = libc::proc_bsdshortinfo {
    ppid = pbsi_ppid, status = pbsi_status, comm = pbsi_comm, flags = pbsi_flags,
    real_uid = pbsi_ruid, saved_uid = pbsi_svuid
});
same_layout!(Birth = libc::proc_bsdinfo {
    terminal = e_tdev, seconds = pbi_start_tvsec, microseconds = pbi_start_tvusec
});
same_layout!(Vnode = libc::vnode_info_path {
    device = vip_vi.vi_stat.vst_dev, inode = vip_vi.vi_stat.vst_ino,
    represented_device = vip_vi.vi_stat.vst_rdev
});
same_layout!(Directories = libc::proc_vnodepathinfo { working = pvi_cdir });
same_layout!(Task = libc::proc_taskinfo { running_threads = pti_numrunning });
same_layout!(Resources = libc::rusage_info_v0 {
    user_time = ri_user_time, system_time = ri_system_time, resident_bytes = ri_resident_size,
    footprint_bytes = ri_phys_footprint, start = ri_proc_start_abstime
});
same_layout!(Descriptor = libc::proc_fdinfo { fd = proc_fd, kind = proc_fdtype });
