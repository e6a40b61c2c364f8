//! One client: its requests in order, within its user's quotas.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use serde_json::value::RawValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout, timeout_at};

use super::dispatch::Reply;
use super::edge::Peer;
use super::framing::Framing;
use super::quota::Permit;
use super::{Caller, Service, Subscription};
use crate::protocol::{Method, Request, RpcError, WaitParams, encode_response};

/// A connection may hold this much without it counting against its user.
const FREE_BYTES: usize = 16 << 10;
const READ_BYTES: usize = 2 << 10;
/// How long a client may take over one request once it has begun, or to take a response.
const STALL: Duration = Duration::from_secs(30);
/// A client's hang-up shows only at a look while it has sent something more.
const HANG_UP_POLL: Duration = Duration::from_secs(1);

struct Connection {
    service: Arc<Service>,
    stream: UnixStream,
    peer: Arc<Peer>,
    framing: Framing,
    buffer: BytesMut,
    /// For what the buffer and the current request hold beyond [`FREE_BYTES`].
    held: Option<Permit>,
}

/// Takes a new connection on, or refuses it at once.
pub fn accept(service: &Arc<Service>, stream: UnixStream) {
    let Ok(credentials) = stream.peer_cred() else {
        return;
    };
    let pid = credentials
        .pid()
        .and_then(|pid| u32::try_from(pid).ok())
        .unwrap_or(0);
    let caller = Caller::new(credentials.uid(), pid);
    let permit = match service.quotas.connections.take(caller.uid(), 1) {
        Ok(permit) => permit,
        Err(refusal) => return refuse(&stream, &refusal.into()),
    };
    let surroundings = match service.facts.table().surroundings(stream.as_fd(), pid) {
        Ok(surroundings) => surroundings,
        Err(error) => return turn_away(&stream, &error),
    };
    let connection = Connection {
        service: service.clone(),
        stream,
        peer: Arc::new(Peer {
            caller,
            surroundings,
        }),
        framing: Framing::default(),
        buffer: BytesMut::new(),
        held: None,
    };
    tokio::spawn(async move {
        let _ = connection.serve().await;
        drop(permit);
    });
}

/// For a want of descriptors, or the like.
pub fn turn_away(stream: &UnixStream, cause: &io::Error) {
    let message = format!("the daemon cannot take another client: {cause}");
    refuse(stream, &RpcError::new(RpcError::LIMIT, message));
}

/// Answers without waiting, in the client's framing if its first byte is there.
fn refuse(stream: &UnixStream, refusal: &RpcError) {
    let (mut framing, mut first, mut output) = (Framing::default(), [0; READ_BYTES], Vec::new());
    let received = rustix::io::read(stream, &mut first).unwrap_or(0);
    framing.decode(&mut first[..received].into());
    framing.encode(&encode_response(RawValue::NULL, Err(refusal)), &mut output);
    let _ = rustix::io::write(stream, &output);
}

impl Connection {
    async fn serve(mut self) -> io::Result<()> {
        while let Some(frame) = self.next_frame().await? {
            match frame {
                Ok(frame) => self.answer(&frame).await?,
                Err(error) => {
                    self.send(&[encode_response(RawValue::NULL, Err(&error))])
                        .await?
                }
            }
            if self.held.is_some() && self.buffer.len() <= FREE_BYTES {
                (self.buffer, self.held) = (self.buffer[..].into(), None);
            }
            if !self.buffer.is_empty() {
                // A client that sends requests ahead must not keep the others waiting.
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn next_frame(&mut self) -> io::Result<Option<Result<Bytes, RpcError>>> {
        let mut deadline = None;
        loop {
            if let Some(frame) = self.framing.decode(&mut self.buffer) {
                return Ok(Some(frame));
            }
            if let Err(refusal) = self.make_room() {
                self.framing.abandon(&mut self.buffer);
                self.framing.decode(&mut self.buffer);
                return Ok(Some(Err(refusal)));
            }
            let begun = !self.buffer.is_empty();
            let read = self.stream.read_buf(&mut self.buffer);
            let received = match begun {
                true => {
                    timeout_at(
                        *deadline.get_or_insert_with(|| Instant::now() + STALL),
                        read,
                    )
                    .await??
                }
                false => read.await?,
            };
            if received == 0 {
                return Ok(self.framing.finish(&mut self.buffer));
            }
        }
    }

    fn make_room(&mut self) -> Result<(), RpcError> {
        if self.buffer.capacity() - self.buffer.len() >= READ_BYTES / 2 {
            return Ok(());
        }
        let wanted = (2 * self.buffer.len())
            .clamp(READ_BYTES, crate::protocol::MAX_REQUEST_BYTES + READ_BYTES);
        if wanted > FREE_BYTES {
            self.held = None;
            self.held = Some(
                self.service
                    .quotas
                    .bytes
                    .take(self.peer.caller.uid(), wanted)?,
            );
        }
        let mut grown = BytesMut::with_capacity(wanted);
        grown.extend_from_slice(&self.buffer);
        self.buffer = grown;
        Ok(())
    }

    async fn answer(&mut self, frame: &[u8]) -> io::Result<()> {
        let request = match Request::parse(frame) {
            Ok(request) => request,
            Err((id, error)) => return self.send(&[encode_response(id, Err(&error))]).await,
        };
        let (service, peer) = (self.service.clone(), self.peer.clone());
        let call = Box::pin(peer.call(&service, &request));
        let reply = match &*request.method {
            // The one method that may never end by itself.
            WaitParams::NAME => {
                tokio::select! { reply = call => reply, error = hang_up(&self.stream) => return Err(error) }
            }
            method => {
                let began = Instant::now();
                let reply = call.await;
                if !matches!(&reply, Err(error) if error.code == RpcError::UNKNOWN_METHOD) {
                    service.metrics.activity.answered(method, began.elapsed());
                }
                reply
            }
        };
        let Some(id) = request.id else { return Ok(()) };
        let reply = reply.and_then(|reply| {
            let large = reply.result.len() > FREE_BYTES;
            Ok((
                large
                    .then(|| {
                        self.service
                            .quotas
                            .bytes
                            .take(self.peer.caller.uid(), reply.result.len())
                    })
                    .transpose()?,
                reply,
            ))
        });
        match reply {
            Err(error) => self.send(&[encode_response(id, Err(&error))]).await,
            Ok((
                permit,
                Reply {
                    result,
                    subscription,
                },
            )) => {
                let output = self.encode(&[encode_response(id, Ok(&result))]);
                drop(result);
                timeout(STALL, self.stream.write_all(&output)).await??;
                drop(permit);
                match subscription {
                    Some(subscription) => self.stream_events(*subscription).await,
                    None => Ok(()),
                }
            }
        }
    }

    /// Ends only with the connection.
    async fn stream_events(&mut self, mut subscription: Subscription) -> io::Result<()> {
        loop {
            let events = tokio::select! {
                events = subscription.next(&self.service) => events,
                error = hang_up(&self.stream) => return Err(error),
            };
            let mut events = serde_json::json!(events);
            (self.peer)
                .translate_for(subscription.caller, &self.service, &mut events)
                .await;
            let notification =
                |event| format!(r#"{{"jsonrpc":"2.0","method":"events.event","params":{event}}}"#);
            let events = events.as_array().into_iter().flatten();
            let output = self.encode(&events.map(notification).collect::<Vec<_>>());
            // No time limit: a pager may hold a stream up, which then reports what it has missed.
            self.stream.write_all(&output).await?;
        }
    }

    fn encode(&self, messages: &[String]) -> Vec<u8> {
        let mut output = Vec::new();
        messages
            .iter()
            .for_each(|message| self.framing.encode(message, &mut output));
        output
    }

    async fn send(&mut self, messages: &[String]) -> io::Result<()> {
        let output = self.encode(messages);
        timeout(STALL, self.stream.write_all(&output)).await?
    }
}

/// Returns once the client has closed the connection. One that has only stopped sending still reads.
async fn hang_up(stream: &UnixStream) -> io::Error {
    loop {
        let _ = stream.ready(Interest::READABLE).await;
        if stream
            .ready(Interest::WRITABLE)
            .await
            .is_ok_and(|ready| !ready.is_write_closed())
        {
            tokio::time::sleep(HANG_UP_POLL).await;
        } else {
            return io::ErrorKind::BrokenPipe.into();
        }
    }
}
