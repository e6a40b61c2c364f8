//! The daemon's only way to change or delete a value that a probe may be using.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::Program;
use bytemuck::Zeroable;

use super::refusal;
use super::runs::wait_for_probe;
use super::sys::{self, Map};
use tracker_common::{Doubts, Edit, Entry, MarkId, action, edited};

/// How long a preempted probe may hold a value before an edit of it fails.
const HOLDER_PATIENCE: Duration = Duration::from_millis(250);

/// Each method returns whether the value was still there to be changed.
pub struct Editor {
    program: OwnedFd,
    /// A socket filter has to be run on one, although ours ignores it.
    packet: Option<&'static [u8]>,
    request: Map<u32, Edit>,
}

impl Editor {
    pub fn load(object: &mut Ebpf) -> Result<Self> {
        const ETHERNET_HEADER: &[u8] = &[0; 14];
        let program = object
            .program_mut("edit")
            .context("the probe object has no editor")?;
        let (loaded, packet) = match program {
            Program::SocketFilter(filter) => (filter.load(), Some(ETHERNET_HEADER)),
            Program::RawTracePoint(tracepoint) => (tracepoint.load(), None),
            _ => anyhow::bail!("the editor is of an unknown type"),
        };
        loaded
            .map_err(refusal::of_program)
            .context("the kernel refused the program that edits the maps")?;
        Ok(Self {
            program: program.fd()?.as_fd().try_clone_to_owned()?,
            packet,
            request: Map::new(super::load::take_map(object, "EDIT")?)?,
        })
    }

    /// Gives `stored` the marks and keep of `entry`, unless its process has exited or execed.
    pub fn amend_entry(&self, stored: &Entry, entry: &Entry) -> io::Result<bool> {
        self.run(action::AMEND_ENTRY, |edit| {
            (edit.entry, edit.execs_before) = (*entry, stored.execs);
            edit.entry.start = stored.start;
        })
    }

    pub fn delete_entry(&self, stored: &Entry) -> io::Result<bool> {
        self.run(action::DELETE_ENTRY, |edit| edit.entry = *stored)
    }

    pub fn add_doubts(&self, mark: MarkId, doubts: Doubts) -> io::Result<bool> {
        self.run(action::ADD_DOUBTS, |edit| {
            (edit.mark, edit.doubts) = (mark, doubts)
        })
    }

    pub fn delete_record(&self, mark: MarkId) -> io::Result<bool> {
        self.run(action::DELETE_RECORD, |edit| edit.mark = mark)
    }

    /// If this fails, the user's share is off until the next rebuild.
    pub fn refund(&self, uid: u32, records: i64) {
        let _ = self.run(action::REFUND, |edit| {
            (edit.mark.uid, edit.records) = (uid, records)
        });
    }

    fn run(&self, action: u32, fill: impl FnOnce(&mut Edit)) -> io::Result<bool> {
        let mut edit = Edit {
            action,
            ..Edit::zeroed()
        };
        fill(&mut edit);
        self.request.set(0, &edit)?;
        let mut waiting_since = None;
        loop {
            let outcome = match sys::run(self.program.as_fd(), self.packet) {
                // The program has run all the same.
                Err(error) if error.kind() == ErrorKind::Interrupted => {
                    self.request.only()?.outcome
                }
                outcome => outcome?,
            };
            return match outcome {
                edited::DONE => Ok(true),
                edited::OUTDATED => Ok(false),
                edited::BUSY if wait_for_probe(&mut waiting_since, HOLDER_PATIENCE) => continue,
                edited::BUSY => Err(io::Error::other(
                    "a probe was preempted while it held a map's value",
                )),
                _ => Err(io::Error::other("the kernel refused a change to a map")),
            };
        }
    }
}
