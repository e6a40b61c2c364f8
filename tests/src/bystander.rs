//! Forced pid reuse.

use std::{io, mem};

use rustix::process::{Pid, WaitOptions, waitpid};

use crate::{Signal, procfs};

/// An unmarked child of the test on a chosen pid. It blocks every signal, so any that is sent to it
/// stays pending as evidence. Takes [`crate::Need::Root`].
pub struct Bystander {
    pid: u32,
}

impl Bystander {
    /// `None` while the pid is taken, if only by a zombie, a process group or a session.
    #[allow(unsafe_code)]
    pub fn at(pid: u32) -> Option<Self> {
        let wanted = pid as libc::pid_t;
        // SAFETY: all-zero is valid for both structs, and `wanted` outlives the call. The child only
        // makes system calls, and never returns.
        let cloned = unsafe {
            let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let mut args: libc::clone_args = mem::zeroed();
            args.exit_signal = libc::SIGCHLD as u64;
            args.set_tid = &raw const wanted as u64;
            args.set_tid_size = 1;
            let cloned = match libc::syscall(libc::SYS_clone3, &args, size_of_val(&args)) {
                -1 => Err(io::Error::last_os_error()),
                0 => loop {
                    libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0);
                    libc::pause();
                },
                _ => Ok(()),
            };
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
            cloned
        };
        match cloned {
            Ok(()) => Some(Self { pid }),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => None,
            Err(error) => panic!("cannot start a process with pid {pid}: {error}"),
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        let pid = self.pid;
        let pending = procfs::status(pid, "ShdPnd").expect("an uncollected child has a status");
        assert_eq!(
            pending.trim_matches('0'),
            "",
            "bystander {pid} got the signals {pending}"
        );
        assert!(procfs::is_live(pid), "bystander {pid} was killed");
        assert!(!procfs::is_stopped(pid), "bystander {pid} was stopped");
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        procfs::signal_own(self.pid, Signal::KILL);
        let _ = waitpid(Pid::from_raw(self.pid as i32), WaitOptions::empty());
    }
}
