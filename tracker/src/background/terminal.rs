//! The terminal of a job that was started with one: what is typed on it, and what it is sent.

use std::fs::DirBuilder;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::termios::{LocalModes, SpecialCodeIndex, Winsize, tcgetattr, tcgetwinsize};

use super::Refused;
use super::log::{Stream, Writer};
use super::transcript::Transcript;

/// Wide, so that programs rarely cut or wrap the lines of the log.
pub const SIZE: Winsize = Winsize {
    ws_row: 24,
    ws_col: 200,
    ws_xpixel: 0,
    ws_ypixel: 0,
};
/// While the kernel collects input into lines, it silently drops the rest of a longer one.
const LONGEST_TYPED_LINE: usize = if cfg!(target_os = "linux") {
    4095
} else {
    1023
};

/// The master and the slave of a new terminal.
pub fn open() -> io::Result<(OwnedFd, OwnedFd)> {
    let pty = rustix_openpty::openpty(None, Some(&SIZE))
        .map_err(|errno| io::Error::other(format!("cannot open a terminal: {errno}")))?;
    Ok((pty.controller, pty.user))
}

pub fn raw_log_dir(job_dir: &Path) -> PathBuf {
    job_dir.join("terminal")
}

pub fn create_raw_log(job_dir: &Path) -> Result<()> {
    let dir = raw_log_dir(job_dir);
    (DirBuilder::new().mode(0o700).create(&dir))
        .with_context(|| format!("cannot create {}", dir.display()))
}

/// Keeps what a job sends to its terminal, and turns it into text for the job's log.
pub struct Recorder {
    raw: Writer,
    transcript: Transcript,
    /// The master would report the end while the command has closed its streams, although the
    /// command can still open `/dev/tty`.
    slave: Option<OwnedFd>,
}

impl Recorder {
    pub fn new(job_dir: &Path, slave: OwnedFd) -> Self {
        Self {
            raw: Writer::new(&raw_log_dir(job_dir)),
            transcript: Transcript::default(),
            slave: Some(slave),
        }
    }

    /// Returns whether the bytes were stored, and their text.
    pub fn record(&mut self, master: BorrowedFd, bytes: &[u8]) -> (io::Result<()>, Vec<u8>) {
        let width = tcgetwinsize(master).unwrap_or(SIZE).ws_col;
        let text = self.transcript.push(bytes, width.into());
        (self.raw.append(Stream::Stdout, bytes), text.into_bytes())
    }

    /// Call it when the command has exited, so that the output can end.
    pub fn release(&mut self) {
        self.slave = None;
    }
}

/// Turns text into the keys that a person would press for it.
#[derive(Default)]
pub struct Keyboard {
    /// The bytes since the last Enter.
    open_line: usize,
}

impl Keyboard {
    pub fn press(&mut self, master: BorrowedFd, text: &mut [u8]) -> Result<()> {
        let collects_lines = collects_lines(master)?;
        for byte in text {
            // Programs that read single keys know Enter as a carriage return.
            if matches!(byte, b'\n' | b'\r') {
                (*byte, self.open_line) = (b'\r', 0);
            } else {
                self.open_line += 1;
            }
            ensure!(
                !collects_lines || self.open_line <= LONGEST_TYPED_LINE,
                Refused::new(format!(
                    "the job's terminal takes lines of at most {LONGEST_TYPED_LINE} bytes"
                ))
            );
        }
        Ok(())
    }

    /// Ctrl-D. After an unfinished line, the first one only hands that line over.
    pub fn end_of_input(&self, master: BorrowedFd) -> Result<Vec<u8>> {
        let key = tcgetattr(master)?.special_codes[SpecialCodeIndex::VEOF];
        let is_needed_twice = self.open_line > 0 && collects_lines(master)?;
        Ok(vec![key; 1 + usize::from(is_needed_twice)])
    }
}

fn collects_lines(master: BorrowedFd) -> Result<bool> {
    let settings = tcgetattr(master).context("cannot read the settings of the job's terminal")?;
    Ok(settings.local_modes.contains(LocalModes::ICANON))
}
