//! Starts a job's command, on pipes or on a terminal.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::background::log::PerStream;
use crate::background::program::Program;
use crate::background::terminal;
use crate::launch::JobLaunch;
use crate::source::detach::leading_a_terminal;

/// The supervisor's ends of a job's streams.
#[derive(Default)]
pub struct Pipes {
    pub stdin: Option<OwnedFd>,
    pub output: PerStream<Option<OwnedFd>>,
    /// The job's own end, if those are a terminal's master.
    pub terminal: Option<OwnedFd>,
}

/// Returns the command's pid.
pub fn spawn(
    launcher: &JobLaunch,
    program: &Program,
    dir: &Path,
    pipes: &mut Pipes,
) -> io::Result<u32> {
    if program.pty {
        let (master, slave) = terminal::open()?;
        *pipes = Pipes {
            stdin: Some(master.try_clone()?),
            output: PerStream([Some(master), None]),
            terminal: Some(slave),
        };
    }
    let mut child = launcher.spawn(&program.argv, |command| {
        command.current_dir(dir).env("PWD", dir);
        match &pipes.terminal {
            Some(slave) => on_terminal(command, slave),
            None => on_pipes(command),
        }
        command.envs(program.env.iter());
    })?;
    if !program.pty {
        pipes.stdin = child.stdin.take().map(Into::into);
        pipes.output = PerStream([
            child.stdout.take().map(Into::into),
            child.stderr.take().map(Into::into),
        ]);
    }
    Ok(child.id())
}

fn on_pipes(command: &mut Command) {
    // In a group of its own, so that the job's `kill 0` spares the supervisor.
    command
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
}

fn on_terminal(command: &mut Command, slave: &OwnedFd) {
    leading_a_terminal(command, slave.as_raw_fd());
    // These would describe the caller's terminal.
    command.env_remove("COLUMNS").env_remove("LINES");
    if std::env::var_os("TERM").is_none_or(|name| name.is_empty()) {
        command.env("TERM", "xterm-256color");
    }
}
