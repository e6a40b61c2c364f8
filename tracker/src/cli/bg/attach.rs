//! `tracker bg attach`: joins this terminal to a job's.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail, ensure};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

use super::{Bg, describe, status_of};
use crate::background::{Attachment, Pace, Refused};
use crate::cli::exit;
use crate::cli::output::say;

const EARLIER_LINES: usize = 20;
/// Ctrl-], also as a terminal sends it once the job has asked for kitty's or xterm's key codes.
const DETACH_KEYS: [&[u8]; 3] = [b"\x1d", b"\x1b[93;5u", b"\x1b[27;5;93~"];
/// What is typed beyond this, while the job reads nothing, is dropped.
const MOST_UNREAD_KEYS: usize = 1 << 20;
/// Undoes what a job may have turned on: the other screen, colours, a hidden cursor, reports of
/// the mouse, of focus and of pastes, and other codes for keys.
const RESET: &[u8] = b"\x1b[?1047l\x1b[m\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\
\x1b[?1004l\x1b[?2004l\x1b[?1l\x1b>\x1b[<u\x1b[>4m\r\n";

enum End {
    Detached,
    Finished,
    Signalled(u8),
}

impl Bg {
    pub(super) fn attach(&self, name: &str) -> Result<u8> {
        let mut attachment = self.client.attach(name, EARLIER_LINES)?;
        ensure!(
            io::stdin().is_terminal() && io::stdout().is_terminal() && !self.json,
            Refused::new(
                "`attach` is for a person at a terminal: a program uses `write` and `output`"
            )
        );
        let name = attachment.job().name.clone();
        say(format_args!("attached to {name}; Ctrl-] detaches"));
        Ok(match relay(&mut attachment)? {
            End::Detached => {
                say(format_args!("detached; {name} goes on"));
                exit::SUCCESS
            }
            End::Finished => {
                say(describe(attachment.job()));
                status_of(attachment.job())
            }
            End::Signalled(signal) => 128 + signal,
        })
    }
}

fn relay(attachment: &mut Attachment) -> Result<End> {
    let caught = Arc::new(AtomicUsize::new(0));
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register_usize(signal, caught.clone(), signal as usize)?;
    }
    let _raw = RawMode::enter().context("cannot set up this terminal")?;
    show(attachment.earlier.join("\r\n").as_bytes())?;
    let (mut keys, mut size, mut pace) = (Vec::new(), None, Pace::default());
    loop {
        if let signal @ 1.. = caught.load(Ordering::Relaxed) {
            return Ok(End::Signalled(signal as u8));
        }
        // A new size also has a full-screen program draw itself again.
        let own_size = tcgetwinsize(io::stdin()).ok().filter(|own| own.ws_col > 0);
        if let Some(own) = own_size.filter(|&own| size.replace(own) != Some(own)) {
            let _ = tcsetwinsize(&attachment.master, own);
        }
        let has_shown = attachment.read(show)?;
        match attachment.job() {
            _ if has_shown => pace = Pace::default(),
            job if job.is_finished() => return Ok(End::Finished),
            job if job.supervisor_pid.is_none() => {
                bail!("the supervisor of `{}` is gone", job.name)
            }
            _ => {}
        }
        let pause = if has_shown {
            Default::default()
        } else {
            pace.next_pause()
        };
        let goes_on = read_keys(&mut keys, &pause.try_into()?);
        if !keys.is_empty()
            && let Ok(length) = rustix::io::write(&attachment.master, &keys)
        {
            keys.drain(..length);
            pace = Pace::default();
        }
        if !goes_on {
            return Ok(End::Detached);
        }
    }
}

/// Adds what is typed within `pause`. Returns false if the person has left.
fn read_keys(keys: &mut Vec<u8>, pause: &Timespec) -> bool {
    let (stdin, mut buffer) = (io::stdin(), [0; 4096]);
    if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(pause)) != Ok(1) {
        return true;
    }
    let typed = match rustix::io::read(&stdin, &mut buffer) {
        Err(Errno::AGAIN | Errno::INTR) => return true,
        Ok(0) | Err(_) => return false,
        Ok(length) => &buffer[..length],
    };
    let detach = DETACH_KEYS
        .iter()
        .find_map(|key| memchr::memmem::find(typed, key));
    keys.extend(&typed[..detach.unwrap_or(typed.len())]);
    keys.truncate(MOST_UNREAD_KEYS);
    detach.is_none()
}

fn show(bytes: &[u8]) -> io::Result<()> {
    io::stdout()
        .write_all(bytes)
        .and_then(|()| io::stdout().flush())
}

/// Passes every key on as it is, for as long as it lives.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = show(RESET);
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}
