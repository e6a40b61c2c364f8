//! The daemon's service, inside a command.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::value::RawValue;
use tokio::runtime::Runtime;

use crate::config::Config;
use crate::daemon::{Caller, Service, dispatch, follow};
use crate::model::Doubt;
use crate::protocol::{Method, Request, StreamEvent, SubscribeParams, encode_request};
use crate::source::Tracking;
use crate::source::platform::{self, Table};
use crate::source::scanner::Subreaper;

pub struct LocalService {
    pub(super) runtime: Runtime,
    pub(super) service: Arc<Service>,
}

/// One thread: the index has one writer, and what can block runs elsewhere.
pub fn runtime() -> Result<Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the runtime")
}

impl LocalService {
    /// With a `doubt`, no answer is `clean`.
    pub fn scanning(
        config: Config,
        subreaper: Option<Subreaper>,
        doubt: Option<Doubt>,
    ) -> Result<Self> {
        let table = Arc::new(Table::host());
        let tracking = Tracking::scanning(table.clone(), &config, subreaper)?;
        Self::new(Service::new(tracking, table, config, None).doubting(doubt))
    }

    /// Follows the processes that this one starts from now on, with probes of its own.
    pub fn probing_descendants(config: Config) -> Result<Self> {
        let table = Arc::new(Table::host());
        let tracking = platform::probe_descendants(table.clone(), &config)?;
        let local = Self::new(Service::new(tracking, table, config, None))?;
        local.runtime.block_on(local.service.tracking.current(None));
        Ok(local)
    }

    fn new(service: Service) -> Result<Self> {
        Ok(Self {
            runtime: runtime()?,
            service: Arc::new(service),
        })
    }

    pub fn doubt(&self) -> Option<&Doubt> {
        self.service.doubt()
    }

    /// Goes through the wire format, so that it is checked and answered as the daemon would.
    pub fn call<M: Method>(&self, params: &M) -> Result<Box<RawValue>> {
        let frame = encode_request(params)?;
        let request = Request::parse(frame.as_bytes()).map_err(|(_, error)| error)?;
        let reply = self.runtime.block_on(dispatch::call(
            &self.service,
            Caller::this_process(),
            &request,
        ))?;
        Ok(RawValue::from_string(reply.result)?)
    }

    /// Keeps the index close to current, for as long as this process runs.
    pub fn follow(&self) -> std::io::Result<()> {
        (self.runtime).block_on(follow(self.service.tracking.clone()))
    }

    pub fn subscribe(
        &self,
        params: SubscribeParams,
        ready: impl FnOnce(),
        mut receive: impl FnMut(StreamEvent) -> Result<()>,
    ) -> Result<()> {
        self.runtime.block_on(async {
            let (_, mut subscription) = self
                .service
                .subscribe(Caller::this_process(), params)
                .await?;
            tokio::spawn(follow(self.service.tracking.clone()));
            ready();
            loop {
                subscription
                    .next(&self.service)
                    .await
                    .into_iter()
                    .try_for_each(&mut receive)?;
            }
        })
    }
}
