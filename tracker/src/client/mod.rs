//! Whoever answers a command's requests: the daemon, or without it a service of the command's own.

mod connection;
pub mod detached_reaper;
mod link;
mod local;
mod own_job;
mod stderr;

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::value::RawValue;

use crate::config::Config;
use crate::protocol::{Method, ReapParams, StreamEvent, SubscribeParams, Verdict};
pub use link::{Link, NO_SOCKET, Purpose, Unavailable};
pub use local::{LocalService, runtime};
pub use own_job::{OwnJob, Watcher};
pub use stderr::{SCANS_MISS, say, say_if_daemon_is_lost, say_no_daemon, terminal_width, wrap};

pub fn parse<M: Method>(result: &RawValue) -> Result<M::Result> {
    serde_json::from_str(result.get()).with_context(|| {
        format!(
            "cannot read the answer to {}; after an upgrade, restart the daemon",
            M::NAME
        )
    })
}

pub struct Backend {
    link: Link,
    /// It stands in for as long as the daemon is unavailable.
    local: Option<LocalService>,
}

impl Backend {
    /// `socket` is that of `--socket`. If a daemon is there but fails, that is said on stderr.
    pub fn connect(socket: Option<&Path>) -> Result<Self> {
        let mut link = Link::new(socket, Purpose::Answer);
        let local = link.connect()?.err().map(work_alone).transpose()?;
        Ok(Self { link, local })
    }

    pub fn is_alone(&self) -> bool {
        self.local.is_some()
    }

    pub fn call<M: Method>(&mut self, params: &M) -> Result<M::Result> {
        parse::<M>(&self.call_raw(params)?)
    }

    /// The result as it was sent, with any members that this release does not know.
    pub fn call_raw<M: Method>(&mut self, params: &M) -> Result<Box<RawValue>> {
        self.route(params, |local| local.call(params))
    }

    /// Like [`Self::call`]. With no daemon, a reap that outlasts its answer gets a process of its own.
    pub fn reap(&mut self, params: &ReapParams) -> Result<Verdict> {
        parse::<ReapParams>(&self.route(params, |local| match params.is_deferred() {
            true => detached_reaper::hand_over(params, local.doubt()),
            false => local.call(params),
        })?)
    }

    fn route<M: Method>(
        &mut self,
        params: &M,
        alone: impl FnOnce(&LocalService) -> Result<Box<RawValue>>,
    ) -> Result<Box<RawValue>> {
        let earlier = self.local.take();
        let unavailable = match self.link.call_raw(params)? {
            Ok(result) => return Ok(result),
            Err(unavailable) => unavailable,
        };
        let fits = |local: &LocalService| local.doubt() == unavailable.doubt().as_ref();
        let local = earlier
            .filter(fits)
            .map_or_else(|| work_alone(unavailable), Ok)?;
        alone(self.local.insert(local))
    }

    /// Passes events to `receive` until it fails or the daemon goes. `ready` is called first, once
    /// no later event can be missed.
    pub fn subscribe(
        mut self,
        params: SubscribeParams,
        ready: impl FnOnce(),
        mut receive: impl FnMut(StreamEvent) -> Result<()>,
    ) -> Result<()> {
        self.route(&params, |_| Ok(RawValue::NULL.to_owned()))?;
        if let Some(local) = self.local {
            return local.subscribe(params, ready, receive);
        }
        let mut connection = self.link.into_connection().context("no daemon answered")?;
        ready();
        loop {
            receive(connection.notification()?)?;
        }
    }
}

fn work_alone(unavailable: Unavailable) -> Result<LocalService> {
    say_if_daemon_is_lost(&unavailable);
    LocalService::scanning(Config::load(None)?, None, unavailable.doubt())
}
