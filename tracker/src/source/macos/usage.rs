//! The memory, CPU time and listening ports of a process.

use std::io;

use super::Kernel;
use super::socket::Socket;
use super::table::Table;
use crate::model::Holding;
use crate::source::{Io, Usage};
use tracker_common::ProcessId;

/// Each descriptor tells its own, so there is nothing to share between processes.
#[derive(Default)]
pub struct Listeners(());

impl<K: Kernel> Table<K> {
    /// Without the ports.
    pub fn usage(&self, pid: u32) -> io::Result<(ProcessId, Usage)> {
        self.read(pid, |_| {
            let used = self.resources(pid)?;
            let ticks = used.user_time.saturating_add(used.system_time);
            Ok(Usage {
                rss_bytes: used.resident_bytes,
                // The footprint also counts what has been compressed or swapped out.
                swap_bytes: used.footprint_bytes.saturating_sub(used.resident_bytes),
                cpu_ms: self.0.timebase().nanos(ticks) / 1_000_000,
                ..Usage::default()
            })
        })
    }

    /// Whether `port`, which the process listens on, takes TCP connections.
    pub fn is_tcp_port(&self, pid: u32, port: u16) -> io::Result<bool> {
        let sockets = self.sockets(pid)?;
        let mut tcp = sockets.iter().filter(|socket| socket.as_tcp(0).is_some());
        Ok(tcp.any(|socket| socket.listening_port() == Some(port)))
    }

    pub fn holding(&self, pid: u32) -> io::Result<Holding> {
        Ok(Holding {
            uid: self.credentials(pid)?.real,
            memory_bytes: self.usage(pid)?.1.rss_bytes,
        })
    }

    /// The footprint leaves out the pages of files, and those that another process is charged for.
    pub fn proportional_bytes(&self, pid: u32) -> io::Result<u64> {
        let used = self.resources(pid)?;
        Ok(used.footprint_bytes.min(used.resident_bytes))
    }

    pub fn io(&self, _: u32) -> io::Result<(Io, Io)> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Every port that the process listens on.
    pub fn ports(&self, pid: u32, _: &Listeners) -> io::Result<(ProcessId, Vec<u16>)> {
        self.read(pid, |_| {
            let sockets = self.sockets(pid)?;
            Ok(sockets.iter().filter_map(Socket::listening_port).collect())
        })
    }
}
