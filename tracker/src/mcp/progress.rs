//! Tells a client that a long call is still at work. Claude Code gives up on one that is silent.

use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use tokio::time::{Instant, timeout};

const INTERVAL: Duration = Duration::from_secs(5);

/// MCP allows progress only with the request's token, and only until its answer or cancellation.
pub async fn report_during<T>(
    call: impl Future<Output = T>,
    context: &RequestContext<RoleServer>,
) -> T {
    let Some(token) = context.meta.get_progress_token() else {
        return call.await;
    };
    let (began, mut call) = (Instant::now(), std::pin::pin!(call));
    loop {
        match timeout(INTERVAL, &mut call).await {
            Ok(result) => return result,
            Err(_) if context.ct.is_cancelled() => return call.await,
            Err(_) => {
                let seconds = began.elapsed().as_secs();
                let progress = ProgressNotificationParam::new(token.clone(), seconds as f64)
                    .with_message(format!("still waiting after {seconds} s"));
                let _ = context.peer.notify_progress(progress).await;
            }
        }
    }
}
