//! From a request to the method that answers it.

use std::sync::Arc;

use super::{Caller, Service, Subscription};
use crate::protocol::*;

const USUAL_REPLY_BYTES: usize = 4 << 10;

pub struct Reply {
    /// JSON.
    pub result: String,
    pub subscription: Option<Box<Subscription>>,
}

pub fn reply(result: impl serde::Serialize) -> Result<Reply, RpcError> {
    let mut json = Vec::with_capacity(USUAL_REPLY_BYTES);
    serde_json::to_writer(&mut json, &result).map_err(RpcError::internal)?;
    Ok(Reply {
        result: String::from_utf8(json).map_err(RpcError::internal)?,
        subscription: None,
    })
}

pub async fn call(
    service: &Arc<Service>,
    caller: Caller,
    request: &Request<'_>,
) -> Result<Reply, RpcError> {
    if request.method == PingParams::NAME {
        request.params::<PingParams>()?;
        return reply(Pong {
            ok: true,
            pid: std::process::id(),
        });
    }
    // Methods that go on to wait give their turn up first.
    let turn = service.quotas.turns.wait(caller.uid()).await;
    match &*request.method {
        StatusParams::NAME => reply(service.status(caller, request.params()?).await),
        MarkersParams::NAME => {
            let MarkersParams {} = request.params()?;
            reply(MarkerList {
                sees_every_exec: service.sees_every_exec,
                ..MarkerList::from(&*service.config())
            })
        }
        ListParams::NAME => reply(service.list(caller, request.params()?).await?),
        LeaksParams::NAME => reply(service.leaks(caller, request.params()?).await?),
        TreeParams::NAME => reply(service.tree(caller, request.params()?).await?),
        WhyParams::NAME => reply(service.why(caller, request.params()?, turn).await?),
        KindParams::NAME => reply(service.kind_for_panes(caller, request.params()?).await),
        ClassifyParams::NAME => reply(service.classify(caller, request.params()?).await),
        SummaryParams::NAME => reply(service.summary(caller, request.params()?).await?),
        UsageParams::NAME => reply(service.usage(caller, request.params()?).await?),
        WaitParams::NAME => reply(service.wait(caller, request.params()?, turn).await?),
        CheckParams::NAME => {
            reply(caller.verdict(service.check(caller, request.params()?, turn).await?)?)
        }
        ReapParams::NAME => {
            reply(caller.verdict(service.reap(caller, request.params()?, turn).await?)?)
        }
        SweepParams::NAME => reply(service.sweep(caller, request.params()?, turn).await?),
        AdoptParams::NAME => reply(service.adopt(caller, request.params()?).await?),
        MetricsParams::NAME => reply(service.metrics(caller, request.params()?).await?),
        HistoryParams::NAME => reply(service.history(caller, request.params()?).await?),
        SubscribeParams::NAME => {
            let (subscribed, subscription) = service.subscribe(caller, request.params()?).await?;
            Ok(Reply {
                subscription: Some(Box::new(subscription)),
                ..reply(subscribed)?
            })
        }
        unknown => Err(RpcError::new(
            RpcError::UNKNOWN_METHOD,
            format!("unknown method: {unknown:?}"),
        )),
    }
}
