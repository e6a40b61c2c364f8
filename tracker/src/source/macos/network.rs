//! Who is connected to whom. libproc has no list of the host's sockets, so this gathers those of
//! each process that we may read.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};

use foldhash::{HashMap, HashSet};

use super::Kernel;
use super::decode::Descriptor;
use super::socket::Socket;
use super::table::Table;
use crate::index::Comm;
use crate::model::{Holder, Network, TcpSocket};

const MAX_SOCKETS: usize = 1 << 16;
/// Stands for a client that is known to be there, and whose socket we cannot see. No holder is ever
/// found for it, so its server is left, as one that may be in use.
pub const UNSEEN_CLIENT: u64 = u64::MAX;

impl<K: Kernel> Table<K> {
    /// There is only one.
    pub fn own_network(&self) -> io::Result<u64> {
        Ok(0)
    }

    pub fn network(&self, _pid: u32, _inode: u64) -> io::Result<Network> {
        let mut found = HashMap::default();
        for pid in self.pids()? {
            match self.read(pid, |summary| Ok((summary.real_uid, self.sockets(pid)?))) {
                Ok((_, (uid, sockets))) => {
                    found.extend(sockets.into_iter().map(|one| (one.handle, (one, uid))));
                }
                Err(error) => match error.kind() {
                    ErrorKind::NotFound | ErrorKind::PermissionDenied => {}
                    _ => return Err(error),
                },
            }
            if found.len() > MAX_SOCKETS {
                let message = format!("the host has more than {MAX_SOCKETS} sockets");
                return Err(io::Error::other(message));
            }
        }
        let (mut unix, mut tcp) = (Vec::new(), Vec::new());
        for (socket, uid) in found.into_values() {
            let has_a_queue = socket.queued != 0;
            if let Some(mut one) = socket.as_unix(uid) {
                one.waiting.extend(has_a_queue.then_some(UNSEEN_CLIENT));
                unix.push(one);
            } else if let Some(one) = socket.as_tcp(uid) {
                tcp.push(one);
                tcp.extend(has_a_queue.then(|| not_yet_accepted(one)));
            }
        }
        add_unseen_ends(&mut tcp);
        Ok(Network::new(&unix, &tcp))
    }

    pub(super) fn sockets(&self, pid: u32) -> io::Result<Vec<Socket>> {
        self.files(pid, self.descriptors(pid, Descriptor::SOCKET)?)
    }

    /// The process, with those of its sockets that are `wanted`. `None` if it has none of them.
    pub fn holder_of(
        &self,
        pid: u32,
        wanted: impl Fn(u64) -> bool,
    ) -> io::Result<Option<(Holder, Vec<u64>)>> {
        let (id, (summary, sockets)) =
            self.read(pid, |summary| Ok((summary, self.sockets(pid)?)))?;
        let handles = sockets.iter().map(|socket| socket.handle);
        let handles = Vec::from_iter(handles.filter(|&handle| wanted(handle)));
        let (uid, comm) = (summary.real_uid, Comm::new(&summary.comm));
        Ok((!handles.is_empty()).then_some((Holder { id, uid, comm }, handles)))
    }

    pub fn is_unix_socket(&self, pid: u32, fd: u32) -> io::Result<bool> {
        let socket = self.file::<Socket>(pid, fd as i32)?;
        Ok(socket.is_some_and(|socket| socket.is_unix()))
    }

    /// Each process has to be asked for its ports.
    pub fn sockets_on(&self, _pid: u32, _port: u16) -> io::Result<Vec<u64>> {
        Err(ErrorKind::Unsupported.into())
    }
}

/// A connection in the listener's queue. Where it comes from is not known.
fn not_yet_accepted(listener: TcpSocket) -> TcpSocket {
    TcpSocket {
        inode: 0,
        remote: Some(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))),
        ..listener
    }
}

/// The other end of a connection over loopback may be another user's. Without it, the connection
/// would pass for one that has just been closed.
fn add_unseen_ends(sockets: &mut Vec<TcpSocket>) {
    let ends = |socket: &TcpSocket| Some((socket.local, socket.remote?));
    let seen: HashSet<_> = sockets.iter().filter_map(ends).collect();
    let unseen = |socket: &TcpSocket| {
        let (local, remote) = ends(socket)?;
        (remote.ip().is_loopback() && !seen.contains(&(remote, local))).then_some(TcpSocket {
            inode: UNSEEN_CLIENT,
            uid: socket.uid,
            local: remote,
            remote: Some(local),
        })
    };
    let added = Vec::from_iter(sockets.iter().filter_map(unseen));
    sockets.extend(added);
}
