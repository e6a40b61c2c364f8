//! `socket_fdinfo`, laid out as in `sys/proc_info.h`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable};

use super::decode::{self, Record};
use crate::model::{TcpSocket, UnixSocket};

const SOCKINFO_IN: i32 = 1;
const SOCKINFO_TCP: i32 = 2;
const SOCKINFO_UN: i32 = 3;
const TSI_S_LISTEN: i32 = 1;
const TSI_S_ESTABLISHED: i32 = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Socket {
    _file: [u8; 160],
    /// The same for every descriptor of this socket, in any process.
    pub handle: u64,
    _control_block: u64,
    style: i32,
    protocol: i32,
    _family: i32,
    options: u16,
    _linger: u16,
    state: u16,
    /// The connections that it has yet to accept.
    pub queued: u16,
    _buffers: [u8; 60],
    kind: i32,
    _reserved: u32,
    /// An [`Internet`] or a [`Unix`], by `kind`.
    union: [u8; 528],
}

impl Record for Socket {
    const FLAVOR: i32 = 3;
}

/// `tcp_sockinfo`, which begins with an `in_sockinfo`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Internet {
    /// Each port is in network order, in the low half.
    foreign_port: u32,
    local_port: u32,
    _before: [u8; 16],
    versions: u8,
    _between: [u8; 7],
    foreign_address: [u8; 16],
    local_address: [u8; 16],
    _options: [u8; 16],
    tcp_state: i32,
    _rest: [u8; 444],
}

impl Internet {
    fn address(&self, host: [u8; 16], port: u32) -> SocketAddr {
        const INI_IPV4: u8 = 1;
        let [.., a, b, c, d] = host;
        let host = match self.versions & INI_IPV4 {
            0 => Ipv6Addr::from(host).to_canonical(),
            _ => IpAddr::from(Ipv4Addr::new(a, b, c, d)),
        };
        SocketAddr::new(host, u16::from_be(port as u16))
    }

    fn local(&self) -> SocketAddr {
        self.address(self.local_address, self.local_port)
    }
}

/// `un_sockinfo`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Unix {
    /// 0 if there is none.
    peer_handle: u64,
    _peers_control_block: u64,
    _length_and_family: [u8; 2],
    /// An accepted socket has that of its listener.
    path: [u8; 253],
    _peers_address: [u8; 257],
}

impl Socket {
    /// The port of a listening TCP socket, or of a bound and unconnected UDP one.
    pub fn listening_port(&self) -> Option<u16> {
        let internet: Internet = bytemuck::cast(self.union);
        let listens = match self.kind {
            SOCKINFO_TCP => internet.tcp_state == TSI_S_LISTEN,
            SOCKINFO_IN => self.protocol == libc::IPPROTO_UDP && internet.foreign_port == 0,
            _ => false,
        };
        Some(internet.local().port()).filter(|&port| listens && port != 0)
    }

    /// `None` unless it is a TCP socket that listens or is connected.
    pub fn as_tcp(&self, uid: u32) -> Option<TcpSocket> {
        let internet: Internet = bytemuck::cast(self.union);
        let remote = match (self.kind, internet.tcp_state) {
            (SOCKINFO_TCP, TSI_S_LISTEN) => None,
            (SOCKINFO_TCP, TSI_S_ESTABLISHED) => {
                Some(internet.address(internet.foreign_address, internet.foreign_port))
            }
            _ => return None,
        };
        Some(TcpSocket {
            inode: self.handle,
            uid,
            local: internet.local(),
            remote,
        })
    }

    pub fn is_unix(&self) -> bool {
        self.kind == SOCKINFO_UN
    }

    /// Without the clients that wait, which xnu only counts.
    pub fn as_unix(&self, uid: u32) -> Option<UnixSocket> {
        const SO_ACCEPTCONN: u16 = 2;
        const SOI_S_ISCONNECTED: u16 = 2;
        let unix: Unix = bytemuck::cast(self.union);
        let path = decode::text(&unix.path);
        self.is_unix().then(|| UnixSocket {
            inode: self.handle,
            uid: Some(uid),
            name: path.map(|path| String::from_utf8_lossy(path).into()),
            is_datagram: self.style == libc::SOCK_DGRAM,
            listens: self.options & SO_ACCEPTCONN != 0,
            is_connected: self.state & SOI_S_ISCONNECTED != 0,
            peer: Some(unix.peer_handle),
            waiting: Vec::new(),
        })
    }
}
