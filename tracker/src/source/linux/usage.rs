//! Memory, swap, CPU and ports. None of these reads takes the process's memory lock.

use std::io;
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use foldhash::HashMap;

use super::network::{TCP_LISTEN, UDP_UNCONNECTED, inet_socket};
use super::table::ProcessDirectory;
use super::{Table, parse};
use crate::source::Usage;
use tracker_common::{NANOS_PER_TICK, ProcessId};

const MAX_STATUS_BYTES: usize = 1 << 20;

/// The port of each listening socket, by inode, read once for each network namespace.
#[derive(Default)]
pub struct Listeners(DashMap<Option<u64>, Arc<OnceLock<HashMap<u64, u16>>>>);

/// The tables of sockets, each with the state in which its sockets listen.
const TABLES: &[(&str, u8)] = &[
    ("tcp", TCP_LISTEN),
    ("tcp6", TCP_LISTEN),
    ("udp", UDP_UNCONNECTED),
    ("udp6", UDP_UNCONNECTED),
];
const TCP_TABLES: &[(&str, u8)] = TABLES.split_at(2).0;

impl Table {
    /// Without the ports.
    pub fn usage(&self, pid: u32) -> io::Result<(ProcessId, Usage)> {
        self.read_running(pid, |stat, thread| {
            let status = thread.read("status", MAX_STATUS_BYTES)?;
            let usage = Usage {
                rss_bytes: bytes(&status, "VmRSS"),
                swap_bytes: bytes(&status, "VmSwap"),
                cpu_ms: stat.cpu_ticks.saturating_mul(NANOS_PER_TICK / 1_000_000),
                ..Usage::default()
            };
            Ok((ProcessId::new(pid, stat.start), usage))
        })
    }

    /// Every port that the process listens on.
    pub fn ports(&self, pid: u32, listeners: &Listeners) -> io::Result<(ProcessId, Vec<u16>)> {
        self.read_files(pid, |thread| thread.ports(listeners))
    }

    /// Whether `port`, which the process listens on, takes TCP connections.
    pub fn is_tcp_port(&self, pid: u32, port: u16) -> io::Result<bool> {
        let sockets = self.read_running(pid, |_, thread| thread.listening_sockets(TCP_TABLES))?;
        Ok(sockets.values().any(|&own| own == port))
    }

    /// The inodes of the sockets that listen on the port, in the network that `pid` is in.
    pub fn sockets_on(&self, pid: u32, port: u16) -> io::Result<Vec<u64>> {
        let sockets = self.read_running(pid, |_, thread| thread.listening_sockets(TABLES))?;
        let on_the_port = sockets.into_iter().filter(|&(_, own)| own == port);
        Ok(on_the_port.map(|(inode, _)| inode).collect())
    }
}

/// A kernel thread has no such line.
fn bytes(status: &[u8], name: &str) -> u64 {
    let kibibytes = parse::status_field(status, name)
        .and_then(|value| value.strip_suffix(" kB")?.parse::<u64>().ok());
    kibibytes.unwrap_or(0).saturating_mul(1024)
}

impl ProcessDirectory {
    fn ports(&self, listeners: &Listeners) -> io::Result<Vec<u16>> {
        let sockets = self.sockets()?;
        if sockets.is_empty() {
            return Ok(Vec::new());
        }
        // A kernel may have no namespaces but the one.
        let namespace = self.inode("ns/net", "net")?;
        let known = listeners.0.entry(namespace).or_default().clone();
        let ports = match known.get() {
            Some(ports) => ports,
            None => {
                let ports = self.listening_sockets(TABLES)?;
                // One that has begun to exit shows no table.
                self.running()?;
                known.get_or_init(|| ports)
            }
        };
        Ok(sockets
            .iter()
            .filter_map(|inode| ports.get(inode).copied())
            .collect())
    }

    fn listening_sockets(&self, tables: &[(&str, u8)]) -> io::Result<HashMap<u64, u16>> {
        let mut ports = HashMap::default();
        for &(table, wanted) in tables {
            self.each_row(table, |row| match inet_socket(row) {
                Some((state, socket)) if state == wanted => {
                    ports.insert(socket.inode, socket.local.port());
                    true
                }
                // Listeners come first, and a busy host has a great many connections after them.
                _ => wanted != TCP_LISTEN,
            })?;
        }
        Ok(ports)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swapped_out_process_is_small_only_by_resident_size() {
        let status = b"Name:\tVmSwap: 9 kB\nVmRSS:\t     12 kB\nVmSwap:\t 4194304 kB\n";
        assert_eq!(
            ["VmRSS", "VmSwap", "VmPin"].map(|name| bytes(status, name)),
            [12 << 10, 4 << 30, 0]
        );
    }
}
