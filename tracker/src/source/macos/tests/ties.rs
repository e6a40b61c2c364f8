//! What ties processes together, on a made-up host whose records have a C compiler's offsets.

use std::net::{IpAddr, SocketAddr};

use super::super::network::UNSEEN_CLIENT;
use super::*;
use crate::model::{Address, Client, FileId, Pipe};

/// A descriptor's kind, the flavour that describes it, and the answer.
type File = (u32, i32, Result<Vec<u8>, Errno>);

/// Each process with its descriptors, from 0. Pid 1 is another user's.
struct Host(Vec<(u32, Vec<File>)>);

impl Host {
    fn files(&self, pid: u32) -> Result<&[File], Errno> {
        let process = self.0.iter().find(|process| process.0 == pid);
        Ok(&process.ok_or(Errno::PERM)?.1)
    }
}

impl Kernel for Host {
    fn list_pids(&self) -> Result<Vec<u8>, Errno> {
        let pids = self.0.iter().map(|process| process.0);
        Ok(words(&Vec::from_iter(pids.chain([1]))).into())
    }

    fn process_info(&self, pid: u32, flavor: i32, bytes: usize) -> Result<Vec<u8>, Errno> {
        if flavor != 1 {
            return (&Fake::always(Running)).process_info(pid, flavor, bytes);
        }
        let listing = self.files(pid)?.iter().zip(0..);
        Ok(words(&Vec::from_iter(listing.flat_map(|(file, fd)| [fd, file.0]))).into())
    }

    fn file_info(&self, pid: u32, fd: i32, flavor: i32, _: usize) -> Result<Vec<u8>, Errno> {
        let file = self.files(pid)?.get(fd as usize);
        let file = file.filter(|file| file.1 == flavor).ok_or(Errno::BADF)?;
        file.2.clone()
    }

    fn resource_usage(&self, pid: u32) -> Result<Vec<u8>, Errno> {
        self.files(pid)?;
        (&Fake::always(Running)).resource_usage(pid)
    }

    fn arguments(&self, _: u32) -> Result<Vec<u8>, Errno> {
        Err(Errno::PERM)
    }

    fn executable(&self, _: u32) -> Result<Vec<u8>, Errno> {
        Err(Errno::PERM)
    }

    fn kill(&self, _: u32, _: Signal) -> Result<(), Errno> {
        Err(Errno::PERM)
    }

    fn timebase(&self) -> Timebase {
        Timebase(125, 3)
    }

    fn is_translated(&self) -> Result<bool, Errno> {
        Ok(false)
    }
}

fn socket(handle: u64, queued: u16, kind: u32, own: &[(usize, &[u8])]) -> File {
    let (handle, queued, kind) = (handle.to_ne_bytes(), queued.to_ne_bytes(), [kind]);
    let common = [
        (160, &handle[..]),
        (176, words(&[1])),
        (194, &queued),
        (256, words(&kind)),
    ];
    (2, 3, Ok(record(792, &[&common, own].concat())))
}

/// A listener has no `remote`.
fn tcp(handle: u64, queued: u16, local: &str, remote: &str) -> File {
    let (local, remote): (SocketAddr, _) = (local.parse().unwrap(), remote.parse().ok());
    let state = [if remote.is_some() { 4 } else { 1 }];
    let ends = [remote.unwrap_or(local), local];
    let hosts = ends.map(|end| match end.ip() {
        IpAddr::V4(host) => host.to_ipv6_compatible().octets(),
        IpAddr::V6(host) => host.octets(),
    });
    let ports = ends.map(|end| u32::from(end.port().to_be()));
    let fields = [
        (264, words(&ports)),
        (288, if local.is_ipv4() { &[1] } else { &[2] }),
        (296, hosts.as_flattened()),
        (344, words(&state)),
    ];
    socket(handle, queued, 2, &fields)
}

/// A listener has no `peer`.
fn unix(handle: u64, queued: u16, path: &str, peer: u64) -> File {
    let (options, state): (u16, u16) = if peer == 0 { (2, 0) } else { (0, 2) };
    let path = format!("{path}\0");
    let fields = [
        (188, &options.to_ne_bytes()[..]),
        (192, &state.to_ne_bytes()),
        (264, &peer.to_ne_bytes()),
        (282, path.as_bytes()),
    ];
    socket(handle, queued, 3, &fields)
}

const REGULAR: u32 = 1;
const CHARACTER_DEVICE: u32 = 4;
const FIFO: u32 = 7;

/// It is open for reading, and has inode 40 on a device whose number is negative.
fn vnode(kind: u32, path: &str, major: u32) -> File {
    let (path, kind, device) = (format!("{path}\0"), [kind], [major << 24 | 12]);
    let fields = [
        (0, words(&[1])),
        (24, words(&[0x8000_0001])),
        (32, words(&[40, 0])),
        (140, words(&device)),
        (160, words(&kind)),
        (176, path.as_bytes()),
    ];
    (1, 2, Ok(record(1200, &fields)))
}

#[test]
fn a_tcp_listeners_clients_are_found_or_are_unseen() {
    let server = vec![
        tcp(1, 0, "0.0.0.0:80", ""),
        tcp(2, 0, "127.0.0.1:80", "127.0.0.1:5000"),
        tcp(3, 0, "[::1]:81", ""),
        tcp(4, 0, "[::1]:81", "[::1]:5001"),
        tcp(5, 0, "10.0.0.1:82", ""),
        tcp(6, 0, "10.0.0.1:82", "10.0.0.9:5002"),
        tcp(7, 1, "127.0.0.1:83", ""),
        tcp(8, 0, "127.0.0.1:84", ""),
    ];
    let client = vec![tcp(9, 0, "127.0.0.1:5000", "127.0.0.1:80")];
    let table = Table(Host(vec![(PID, server), (78, client)]));
    let network = table.network(PID, 0).unwrap();
    let uid = Some(501);
    let [found, unseen] = [9, UNSEEN_CLIENT].map(|inode| Client::Local { inode, uid });
    let [from, to] = ["10.0.0.9:5002", "10.0.0.1:82"].map(|text| text.parse().unwrap());
    assert_eq!(network.clients_of(1), [found]);
    assert_eq!(network.clients_of(3), [unseen]);
    assert_eq!(network.clients_of(5), [Client::Remote { from, to }]);
    assert_eq!(network.clients_of(7), [unseen]);
    assert_eq!(network.clients_of(8), []);

    let holder = |pid| table.holder_of(pid, |socket| socket == 9).unwrap();
    let (found, sockets) = holder(78).unwrap();
    assert_eq!((found.id.pid, found.uid, sockets), (78, 501, vec![9]));
    assert!(holder(PID).is_none());
}

#[test]
fn a_unix_connection_leads_to_its_listeners_path_and_its_client() {
    let server = vec![
        unix(1, 0, "/tmp/s", 0),
        unix(2, 0, "/tmp/s", 9),
        unix(3, 1, "/tmp/busy", 0),
        tcp(4, 0, "0.0.0.0:80", ""),
    ];
    let table = Table(Host(vec![(PID, server), (78, vec![unix(9, 0, "", 2)])]));
    let network = table.network(PID, 0).unwrap();
    let (connection, address) = (
        network.opened_by(9).unwrap(),
        Address::Unix("/tmp/s".into()),
    );
    assert_eq!((connection.accepted, &connection.address), (2, &address));
    assert_eq!(network.listeners[&1], address);
    let (inode, uid) = (UNSEEN_CLIENT, None);
    assert_eq!(network.clients_of(1), []);
    assert_eq!(network.clients_of(3), [Client::Local { inode, uid }]);
    let is_unix = [0, 3, 4].map(|fd| table.is_unix_socket(PID, fd).unwrap());
    assert_eq!(is_unix, [true, false, false]);
}

#[test]
fn a_socket_that_cannot_be_read_fails_the_listing() {
    let table = Table(Host(vec![(PID, vec![(2, 3, Err(Errno::NOMEM))])]));
    assert!(table.network(PID, 0).is_err());
    assert!(table.open_files(PID).is_err());
}

#[test]
fn open_files_show_terminals_named_pipes_and_locks() {
    let files = vec![
        vnode(CHARACTER_DEVICE, "/dev/ttys012", 16),
        vnode(CHARACTER_DEVICE, "/dev/ttys012", 16),
        (1, 2, Err(Errno::NOENT)),
        vnode(CHARACTER_DEVICE, "/dev/ptmx", 15),
        vnode(FIFO, "/tmp/fifo", 0),
        vnode(REGULAR, "/tmp/session.lock", 0),
        unix(9, 0, "/tmp/s", 0),
    ];
    let (id, files) = Table(Host(vec![(PID, files)])).open_files(PID).unwrap();
    let (device, inode) = (0x8000_0001, 40);
    assert_eq!(
        Vec::from_iter(files.pipes.iter().map(|end| (end.fd, end.pipe, end.reads))),
        [
            (1, Pipe::Terminal(12), false),
            (3, Pipe::Terminal(12), true),
            (4, Pipe::Fifo { device, inode }, true)
        ]
    );
    assert_eq!((id, files.locks), (ID, vec![b"session"[..].into()]));
    let sockets = files.sockets.iter().map(|one| (one.fd, one.inode));
    assert_eq!(Vec::from_iter(sockets), [(6, 9)]);
}

#[test]
fn a_file_is_held_by_its_device_and_inode() {
    let table = Table(Host(vec![(PID, vec![vnode(REGULAR, "/tmp/log", 0)])]));
    let holds = |device, inode| table.holds(PID, FileId { device, inode }).unwrap().1;
    let device = i32::MIN as u64 + 1;
    assert!(holds(device, 40) && !holds(device, 41) && !holds(1, 40));
}

#[test]
fn a_revoked_terminal_is_a_closed_one() {
    let terminal = |stdout| {
        let files = vec![vnode(CHARACTER_DEVICE, "/dev/null", 3), stdout];
        let traces = Table(Host(vec![(PID, files)])).traces(PID).unwrap();
        let (name, is_closed) = traces.terminal?;
        Some(format!("{} {is_closed}", name.text()))
    };
    let open = vnode(CHARACTER_DEVICE, "/dev/ttys012", 16);
    assert_eq!(terminal(open).unwrap(), "ttys012 false");
    assert_eq!(terminal((1, 2, Err(Errno::NOENT))).unwrap(), "tty true");
    assert_eq!(terminal(vnode(REGULAR, "/tmp/log", 0)), None);
}
