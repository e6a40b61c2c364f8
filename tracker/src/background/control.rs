//! How a client asks a job's supervisor for a change.
//!
//! A connection carries one [`Request`] and one [`Reply`], each a line of JSON, after one byte
//! from the supervisor that may bring a descriptor with it. The version in the job's record
//! covers this too.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::record::Record;
use super::restart::Restart;
use super::watch::Change;
use super::{Refused, StopOptions};

const LARGEST_MESSAGE: u64 = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered once the reap has begun. The record tells the rest.
    Stop(StopOptions),
    /// Answered with the record of the new job, once that runs.
    Restart(Restart),
    Update(Change),
    /// Lends the job's stdin, so that a job that never reads it holds up only that client.
    LendStdin,
    CloseStdin,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done(Box<Record>),
    Refused(String),
    Failed(String),
}

impl Reply {
    pub fn of(result: Result<&Record, &anyhow::Error>) -> Self {
        match result {
            Ok(record) => Self::Done(Box::new(record.clone())),
            Err(error) if error.is::<Refused>() => Self::Refused(format!("{error:#}")),
            Err(error) => Self::Failed(format!("{error:#}")),
        }
    }

    pub fn into_result(self) -> Result<Record> {
        match self {
            Self::Done(record) => Ok(*record),
            Self::Refused(why) => Err(Refused::new(why).into()),
            Self::Failed(why) => Err(anyhow!(why)),
        }
    }
}

pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line).and_then(|()| to.flush())
}

pub fn receive<T: DeserializeOwned>(from: impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    if from.take(LARGEST_MESSAGE).read_until(b'\n', &mut line)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(serde_json::from_slice(&line)?)
}

/// A socket's address holds about 100 bytes, so a deep directory is named by a descriptor.
fn at_socket<T>(dir: &Path, action: impl FnOnce(&SocketAddr) -> io::Result<T>) -> io::Result<T> {
    match SocketAddr::from_pathname(dir.join("control")) {
        Err(_) if cfg!(target_os = "linux") => {
            let dir = File::open(dir)?;
            action(&SocketAddr::from_pathname(format!(
                "/proc/self/fd/{}/control",
                dir.as_raw_fd()
            ))?)
        }
        address => action(&address?),
    }
}

fn limit_waits(stream: &UnixStream, patience: Duration) -> io::Result<()> {
    stream.set_read_timeout(Some(patience))?;
    stream.set_write_timeout(Some(patience))
}

pub fn listen(dir: &Path) -> Result<UnixListener> {
    at_socket(dir, UnixListener::bind_addr)
        .with_context(|| format!("cannot listen in {}", dir.display()))
}

pub struct Caller(UnixStream);

pub fn accept(listener: &UnixListener) -> io::Result<(Request, Caller)> {
    let (stream, _) = listener.accept()?;
    limit_waits(&stream, PATIENCE / 5)?;
    Ok((receive(BufReader::new(&stream))?, Caller(stream)))
}

impl Caller {
    pub fn answer(self, reply: &Reply, lent: Option<BorrowedFd>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if lent.is_some() {
            ancillary.push(SendAncillaryMessage::ScmRights(lent.as_slice()));
        }
        rustix::net::sendmsg(
            &self.0,
            &[IoSlice::new(&[0])],
            &mut ancillary,
            SendFlags::empty(),
        )?;
        send(&self.0, reply)
    }
}

/// An error means that the supervisor did not answer.
pub fn call(dir: &Path, request: &Request) -> io::Result<(Reply, Option<OwnedFd>)> {
    #[cfg(target_os = "linux")]
    const FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    const FLAGS: RecvFlags = RecvFlags::empty();

    let stream = at_socket(dir, UnixStream::connect_addr)?;
    let patience = match request {
        Request::Restart(restart) => restart.stop.patience(),
        _ => PATIENCE,
    };
    limit_waits(&stream, patience)?;
    send(&stream, request)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let first_byte = || {
        rustix::net::recvmsg(
            &stream,
            &mut [IoSliceMut::new(&mut [0])],
            &mut ancillary,
            FLAGS,
        )
    };
    rustix::io::retry_on_intr(first_byte).map_err(|errno| match errno {
        rustix::io::Errno::AGAIN => io::ErrorKind::TimedOut.into(),
        other => io::Error::from(other),
    })?;
    let lent = ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((receive(BufReader::new(&stream))?, lent))
}
