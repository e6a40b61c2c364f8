//! `/metrics`, `/healthz` and `/readyz`. Peers are anonymous, so each gets one request and little time.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::prometheus_text;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::daemon::accept::ACCEPT_PAUSE;
use crate::daemon::{Caller, Service};
use crate::protocol::MetricsParams;

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(5);
const CONNECTION_TIME: Duration = Duration::from_secs(30);
/// All peers together take their turns as one user, whose uid no process can have.
const PEERS: u32 = u32::MAX;

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.with_context(|| format!("cannot serve metrics on {address}"))
}

pub async fn serve(service: Arc<Service>, listener: TcpListener) {
    if let Ok(address) = listener.local_addr() {
        tracing::info!("serving http://{address}/metrics");
    }
    // Oldest first, each with whether its request has come.
    let mut open: VecDeque<(JoinHandle<()>, Arc<AtomicBool>)> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        open.retain(|(task, _)| !task.is_finished());
        if open.len() == MAX_CONNECTIONS {
            // Silent peers make way, so that they cannot keep Prometheus out.
            let silent = open
                .iter()
                .position(|(_, asked)| !asked.load(Ordering::Relaxed));
            if let Some((task, _)) = open.remove(silent.unwrap_or(0)) {
                task.abort();
            }
        }
        let asked = Arc::<AtomicBool>::default();
        let task = tokio::spawn(converse(service.clone(), stream, asked.clone()));
        open.push_back((task, asked));
        tokio::task::yield_now().await;
    }
}

async fn converse(service: Arc<Service>, stream: TcpStream, asked: Arc<AtomicBool>) {
    let service = &service;
    let answer = service_fn(|request| {
        asked.store(true, Ordering::Relaxed);
        let (head, _) = request.into_parts();
        async move { Ok::<_, Infallible>(respond(service, &head.method, head.uri.path()).await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIME)
        .max_buf_size(MAX_REQUEST_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), answer);
    let _ = timeout(CONNECTION_TIME, connection).await;
}

async fn respond(service: &Service, method: &Method, path: &str) -> Response<String> {
    if !matches!(*method, Method::GET | Method::HEAD) {
        let mut refusal = plain(StatusCode::METHOD_NOT_ALLOWED, "use GET");
        refusal
            .headers_mut()
            .insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    match path {
        "/healthz" => plain(StatusCode::OK, "ok"),
        "/readyz" => {
            let _turn = service.quotas.turns.wait(PEERS).await;
            // The cause may name a process. One user's stuck process is no reason to be unready.
            match service.tracking.current(None).await.gap(Some(PEERS)) {
                None => plain(StatusCode::OK, "ok"),
                Some(_) => plain(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the index is incomplete: see tracker status",
                ),
            }
        }
        "/metrics" => {
            let _turn = service.quotas.turns.wait(PEERS).await;
            match service
                .metrics(Caller::this_process(), MetricsParams {})
                .await
            {
                Ok(metrics) => {
                    response(StatusCode::OK, prometheus_text::CONTENT_TYPE, metrics.text)
                }
                Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, &error.message),
            }
        }
        _ => plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    }
}

fn plain(status: StatusCode, line: &str) -> Response<String> {
    response(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

fn response(status: StatusCode, kind: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
