//! Takes connections, and turns them away when there is no descriptor for them.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::UnixListener;

use super::listener::SocketClaim;
use super::{Service, connection};

/// When a connection can be neither taken nor refused.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// How often the socket's file is looked for.
const SOCKET_CHECK: Duration = Duration::from_secs(1);

/// Takes connections, on a new socket whenever the last one has been deleted.
pub async fn listen(service: Arc<Service>, mut claim: SocketClaim, mut listener: UnixListener) {
    let (mut checks, mut is_lost) = (tokio::time::interval(SOCKET_CHECK), false);
    checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut spare = spare_descriptor();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => connection::accept(&service, stream),
                Err(cause) => turn_away_next(&listener, &cause, &mut spare).await,
            },
            _ = checks.tick() => {
                let mended = claim.mend();
                let was_lost = std::mem::replace(&mut is_lost, mended.is_err());
                match mended {
                    Ok(Some(new)) => {
                        tracing::warn!("the socket was deleted, and has been made again");
                        listener = new;
                    }
                    Err(error) if !was_lost => tracing::error!("cannot make the socket again: {error:#}"),
                    _ => {}
                }
            }
        }
    }
}

fn spare_descriptor() -> Option<File> {
    File::open("/dev/null").ok()
}

/// Gives the spare descriptor up for a moment, or the client would wait in the queue with no answer.
async fn turn_away_next(listener: &UnixListener, cause: &io::Error, spare: &mut Option<File>) {
    *spare = None;
    let accepted = listener.accept().now_or_never().transpose();
    let refused =
        accepted.map(|next| next.map(|(stream, _)| connection::turn_away(&stream, cause)));
    *spare = spare_descriptor();
    if refused.is_err() {
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}
