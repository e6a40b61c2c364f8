//! Moves a job's output from its pipes into the logs, past the watches.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use crate::background::lines::Lines;
use crate::background::log::{PerStream, Stream, Writer};
use crate::background::notice::{Attention, Event};
use crate::background::terminal::Recorder;
use crate::background::watch::Watches;

const READ_SIZE: usize = 256 << 10;
const USUAL_PIPE_SIZE: usize = 64 << 10;
/// A terminal counts only the first 4 KiB that wait in it, so this bound stands in for the count.
const MOST_IN_A_TERMINAL: usize = 1 << 20;
/// A line without its line break, such as a prompt, is matched once it is this old.
const PROMPT_DELAY: Duration = Duration::from_millis(200);

pub struct Capture {
    pipes: PerStream<Option<OwnedFd>>,
    /// If the one pipe is a terminal's master.
    pub terminal: Option<Recorder>,
    is_widened: PerStream<bool>,
    buffer: Vec<u8>,
    log: Writer,
    has_lost_output: bool,
    lines: PerStream<Lines>,
    match_open_line_at: PerStream<Option<Instant>>,
    pub watches: Watches,
    /// For the supervisor to take.
    pub events: Vec<(Attention, Event)>,
}

impl Capture {
    pub fn new(
        dir: &Path,
        pipes: PerStream<Option<OwnedFd>>,
        terminal: Option<Recorder>,
        watches: Watches,
    ) -> Self {
        Self {
            pipes,
            terminal,
            is_widened: PerStream::default(),
            buffer: vec![0; READ_SIZE],
            log: Writer::new(dir),
            has_lost_output: false,
            lines: PerStream::from_fn(|_| Lines::for_matching()),
            match_open_line_at: PerStream::default(),
            watches,
            events: Vec::new(),
        }
    }

    pub fn open_pipes(&self) -> impl Iterator<Item = (Stream, BorrowedFd<'_>)> {
        Stream::BOTH
            .into_iter()
            .filter_map(|stream| Some((stream, self.pipes[stream].as_ref()?.as_fd())))
    }

    /// Reads once, and returns how many bytes came.
    pub fn read(&mut self, stream: Stream) -> usize {
        let Some(pipe) = &self.pipes[stream] else {
            return 0;
        };
        let length =
            match rustix::io::retry_on_intr(|| rustix::io::read(pipe, &mut self.buffer[..])) {
                Err(Errno::AGAIN) => return 0,
                Ok(0) | Err(_) => {
                    self.pipes[stream] = None;
                    return 0;
                }
                Ok(length) => length,
            };
        // Pipe space is rationed for each user, so only a stream that fills its pipe gets more.
        if length >= USUAL_PIPE_SIZE && !std::mem::replace(&mut self.is_widened[stream], true) {
            #[cfg(target_os = "linux")]
            let _ = rustix::pipe::fcntl_setpipe_size(pipe, 4 * READ_SIZE);
        }
        let buffer = std::mem::take(&mut self.buffer);
        match &mut self.terminal {
            Some(terminal) => {
                let (stored, text) = terminal.record(pipe.as_fd(), &buffer[..length]);
                stored.unwrap_or_else(|error| self.note_loss(&error));
                self.record(stream, &text);
            }
            None => self.record(stream, &buffer[..length]),
        }
        self.buffer = buffer;
        length
    }

    /// Output that cannot be stored is dropped: a full disk must not stall the job.
    pub fn record(&mut self, stream: Stream, bytes: &[u8]) {
        if let Err(error) = self.log.append(stream, bytes) {
            self.note_loss(&error);
        }
        let now = Instant::now();
        self.lines[stream].push(bytes, |block| {
            self.events.extend(self.watches.search(stream, block, now))
        });
        if self.lines[stream].open_line().is_some() {
            self.match_open_line_at[stream].get_or_insert(now + PROMPT_DELAY);
        }
    }

    fn note_loss(&mut self, error: &io::Error) {
        if !std::mem::replace(&mut self.has_lost_output, true) {
            self.events.push((
                Attention::Turn,
                Event::LogError {
                    error: error.to_string(),
                },
            ));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.match_open_line_at
            .0
            .into_iter()
            .chain([self.watches.deadline()])
            .flatten()
            .min()
    }

    pub fn tick(&mut self, now: Instant) {
        self.events.extend(self.watches.tick(now));
        for stream in Stream::BOTH {
            if self.match_open_line_at[stream]
                .take_if(|at| *at <= now)
                .is_some()
            {
                self.match_open_line(stream, now);
            }
        }
    }

    fn match_open_line(&mut self, stream: Stream, now: Instant) {
        if let Some(block) = self.lines[stream].open_line() {
            self.events.extend(self.watches.search(stream, block, now));
        }
    }

    /// Takes in what the pipes hold now, and no more: a kept process may write for ever.
    pub fn finish(&mut self) {
        for stream in Stream::BOTH {
            let waiting = self.pipes[stream]
                .as_ref()
                .and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok());
            let mut waiting = match self.terminal {
                Some(_) => MOST_IN_A_TERMINAL,
                None => waiting.unwrap_or(0) as usize,
            };
            while let length @ 1.. = self.read(stream) {
                let Some(rest) = waiting.checked_sub(length) else {
                    break;
                };
                waiting = rest;
            }
            self.match_open_line(stream, Instant::now());
        }
        self.events
            .extend(std::mem::take(&mut self.watches).report_held_back());
    }
}
