//! An independent witness of what a command leaves behind.

use std::ffi::CString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::{ptr, thread};

use crate::{
    CommandExt as _, Finished, Mark, Signal, bin, fixture, fresh, procfs, read_pid, wait_for,
    wait_until,
};

/// A subreaper (`fixture judge`) that is the parent of one command. Nothing that the command starts
/// can leave it, and it kills whatever is left when dropped. It has the command's user, but not
/// its environment or its standard streams.
pub struct Judge {
    judge: Child,
    control: UnixStream,
    pid: u32,
    /// The command's streams, where they were piped.
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    pub stderr: Option<ChildStderr>,
}

impl Judge {
    /// Starts the command, which must not be used again.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let (control, far_end) = UnixStream::pair().expect("make a socket pair");
        insert_judge(command, far_end.as_raw_fd());
        let mut judge = command.spawn().expect("start a command under a judge");
        drop(far_end);
        let mut pid = [0; 4];
        (&control)
            .read_exact(&mut pid)
            .expect("the judge names its child");
        Self {
            stdin: judge.stdin.take(),
            stdout: judge.stdout.take(),
            stderr: judge.stderr.take(),
            pid: u32::from_ne_bytes(pid),
            judge,
            control,
        }
    }

    /// Starts the command and waits until it has exited with status 0.
    #[track_caller]
    pub fn finished(command: &mut Command) -> Self {
        let judge = Self::spawn(command);
        assert_eq!(
            judge.wait().code(),
            Some(0),
            "the command under the judge failed"
        );
        judge
    }

    /// Starts a job of one idle process, and waits until it runs.
    #[track_caller]
    pub fn idle(mark: &Mark) -> Self {
        Self::idle_with(|command| command.mark(mark))
    }

    /// Starts `fixture idle` with the given arguments, environment or user, and waits until it runs.
    #[track_caller]
    pub fn idle_with(prepare: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let ready = fresh();
        let judge = Self::spawn(prepare(&mut fixture(["idle", "--ready", &ready])));
        read_pid(ready);
        judge
    }

    /// Starts the command with its output piped, for [`Self::output`].
    #[track_caller]
    pub fn capture(command: &mut Command) -> Self {
        Self::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))
    }

    /// Waits for the command, and for the end of its captured output.
    #[track_caller]
    pub fn output(&mut self) -> Finished {
        fn drain(stream: Option<impl Read + Send + 'static>) -> thread::JoinHandle<String> {
            let mut stream = stream.expect("the output is captured");
            thread::spawn(move || {
                let mut bytes = Vec::new();
                stream.read_to_end(&mut bytes).expect("read the output");
                String::from_utf8_lossy(&bytes).into()
            })
        }
        let readers = [drain(self.stdout.take()), drain(self.stderr.take())];
        let status = self.wait();
        wait_until("the output ends", || {
            readers.iter().all(|reader| reader.is_finished())
        });
        let [stdout, stderr] = readers.map(|reader| reader.join().expect("read the output"));
        Finished {
            status,
            stdout,
            stderr,
        }
    }

    /// The pid of the command.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The pid of the judge, which is the command's launcher.
    pub fn launcher(&self) -> u32 {
        self.judge.id()
    }

    /// Waits for the command itself.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        self.wait_pid(self.pid)
    }

    /// Waits for the command or one of its orphans, and tells how it ended.
    #[track_caller]
    pub fn wait_pid(&self, pid: u32) -> ExitStatus {
        wait_for(&format!("process {pid} exits"), || {
            self.ask(pid).1.map(ExitStatus::from_raw)
        })
    }

    /// The live descendants, the command included, by rising pid. A fork can race with this walk.
    pub fn left(&self) -> Vec<u32> {
        procfs::descendants(self.launcher())
    }

    /// Waits until exactly `count` processes are left, and returns them.
    #[track_caller]
    pub fn wait_left(&self, count: usize) -> Vec<u32> {
        wait_for(&format!("{count} processes are left"), || {
            Some(self.left()).filter(|left| left.len() == count)
        })
    }

    /// Whether the judge has no child at all. No fork can race with this.
    pub fn is_empty(&self) -> bool {
        self.ask(0).0
    }

    /// Asserts that nothing is left at this very moment.
    #[track_caller]
    pub fn assert_empty(&self) {
        assert!(self.is_empty(), "processes are left: {:?}", self.left());
    }

    #[track_caller]
    pub fn wait_empty(&self) {
        wait_until("nothing is left", || self.is_empty());
    }

    /// Signals a live descendant of the judge, and refuses any other process.
    #[track_caller]
    pub fn signal(&self, pid: u32, signal: Signal) {
        assert!(
            self.left().contains(&pid),
            "process {pid} is not under this judge"
        );
        procfs::signal_own(pid, signal);
    }

    /// Whether the judge is childless, and the wait status of `pid` if it has collected that.
    fn ask(&self, pid: u32) -> (bool, Option<i32>) {
        (&self.control)
            .write_all(&pid.to_ne_bytes())
            .expect("the judge is alive");
        let mut line = String::new();
        BufReader::new(&self.control)
            .read_line(&mut line)
            .expect("the judge is alive");
        serde_json::from_str(&line).expect("the judge answers")
    }
}

impl Drop for Judge {
    fn drop(&mut self) {
        let _ = self.control.shutdown(std::net::Shutdown::Both);
        let _ = self.judge.wait();
    }
}

/// Forks once more just before the exec: the child goes on to be the command, and the parent becomes
/// the judge. So a command needs no rewriting to be judged, and its marks stay off the judge.
#[allow(unsafe_code)]
fn insert_judge(command: &mut Command, control: RawFd) {
    let program = CString::new(bin("fixture").into_os_string().into_vec()).expect("a plain path");
    // SAFETY: between fork and exec the closure only makes system calls, on memory that it owns.
    unsafe {
        command.pre_exec(move || {
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => Ok(()),
                child => {
                    libc::write(control, (&raw const child).cast(), size_of_val(&child));
                    for stream in 0..3 {
                        libc::dup2(control, stream);
                    }
                    let arguments = [program.as_ptr(), c"judge".as_ptr(), ptr::null()];
                    libc::execve(program.as_ptr(), arguments.as_ptr(), [ptr::null()].as_ptr());
                    Err(io::Error::last_os_error())
                }
            }
        });
    }
}
