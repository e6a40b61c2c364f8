//! Memory, swap, CPU, I/O and ports.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashMap;

use super::network::{TCP_LISTEN, UDP_UNCONNECTED, inet_socket};
use super::table::ProcessDirectory;
use super::{Table, parse};
use crate::model::Holding;
use crate::source::deadline::locked;
use crate::source::{Io, Usage};
use tracker_common::{NANOS_PER_TICK, ProcessId};

const MAX_STATUS_BYTES: usize = 1 << 20;
const MILLIS_PER_TICK: u64 = NANOS_PER_TICK / 1_000_000;
/// Those of one process whose I/O is read.
const MAX_THREADS: usize = 256;

/// The port of each listening socket, by inode, read once for each network namespace.
#[derive(Default)]
pub struct Listeners(Mutex<HashMap<Option<u64>, Arc<OnceLock<Ports>>>>);
type Ports = HashMap<u64, u16>;

/// The tables of sockets, each with the state in which its sockets listen.
const TABLES: &[(&str, u8)] = &[
    ("tcp", TCP_LISTEN),
    ("tcp6", TCP_LISTEN),
    ("udp", UDP_UNCONNECTED),
    ("udp6", UDP_UNCONNECTED),
];
const TCP_TABLES: &[(&str, u8)] = TABLES.split_at(2).0;

impl Table {
    /// What takes none of the process's locks. One that is ending counts as gone.
    pub fn usage(&self, pid: u32) -> io::Result<(ProcessId, Usage)> {
        let found = self.read_running(pid, |stat, thread| {
            let status = thread.read("status", MAX_STATUS_BYTES)?;
            let usage = Usage {
                rss_bytes: bytes(&status, "VmRSS"),
                swap_bytes: bytes(&status, "VmSwap"),
                cpu_ms: stat.cpu_ticks.saturating_mul(MILLIS_PER_TICK),
                collected_cpu_ms: stat.collected_ticks.saturating_mul(MILLIS_PER_TICK),
                ..Usage::default()
            };
            let is_ending = stat.is_exiting() && thread.running().is_err();
            Ok((!is_ending).then_some((ProcessId::new(pid, stat.start), usage)))
        });
        found?.ok_or(io::ErrorKind::NotFound.into())
    }

    /// With the whole resident size, in one read where it can be.
    pub fn holding(&self, pid: u32) -> io::Result<Holding> {
        let status = self.process(pid)?.read("status", MAX_STATUS_BYTES)?;
        let uids = parse::credentials(&status).ok_or(io::ErrorKind::InvalidData)?;
        let memory_bytes = match bytes(&status, "VmRSS") {
            // Its first thread has exited.
            0 => self.usage(pid)?.1.rss_bytes,
            resident => resident,
        };
        let uid = uids.real;
        Ok(Holding { uid, memory_bytes })
    }

    /// It takes the process's memory lock, for a time that grows with its size.
    pub fn proportional_bytes(&self, pid: u32) -> io::Result<u64> {
        // It fails if the first thread has exited, and only then is another looked for.
        if let Ok(sizes) = self.process(pid)?.read("smaps_rollup", MAX_STATUS_BYTES) {
            return Ok(bytes(&sizes, "Pss"));
        }
        self.read_running(pid, |_, thread| {
            match thread.read("smaps_rollup", MAX_STATUS_BYTES) {
                // It has no memory, or no longer.
                Err(error)
                    if error.kind() == io::ErrorKind::NotFound && thread.link("exe").is_err() =>
                {
                    Ok(0)
                }
                sizes => Ok(bytes(&sizes?, "Pss")),
            }
        })
    }

    /// Its own, and that with the children that it has collected. The kernel gives only their sum
    /// and each live thread's part.
    pub fn io(&self, pid: u32) -> io::Result<(Io, Io)> {
        let process = self.process(pid)?;
        let family = process.parse("io", io_counts)?;
        if family == Io::default() || !process.stat()?.has_collected {
            return Ok((family, family));
        }
        let mut own = Io::default();
        for thread in process.list("task")?.into_iter().take(MAX_THREADS) {
            own += (process.parse(&format!("task/{thread}/io"), io_counts)).unwrap_or_default();
        }
        Ok((own, family))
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

fn io_counts(text: &[u8]) -> Option<Io> {
    let count = |name| parse::status_field(text, name)?.parse().ok();
    Some(Io {
        read_bytes: count("read_bytes")?,
        written_bytes: count("write_bytes")?,
    })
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
        let known = locked(&listeners.0).entry(namespace).or_default().clone();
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
