//! The HTTP port: the metrics, the health checks, the status, the senders and signatures, and
//! the guard's reports.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
use sigverify_runtime::Warning;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::status::Status;
use super::status_page::StatusPage;
use super::{activity, health, metrics};
use crate::config::url::resolve_host_port;

const DEFAULT_PORT: u16 = 9464;

/// A connection beyond this many closes the oldest, so that stalled clients can't lock out a health
/// check.
const MAX_CONNECTIONS: usize = 512;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;

pub(crate) fn bind(setting: Option<&str>) -> anyhow::Result<(TcpListener, Option<Warning>)> {
    let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let address = setting
        .map_or(Ok(loopback(DEFAULT_PORT)), resolve_host_port)
        .context("metrics")?;
    match listen(address) {
        Err(error) if setting.is_none() && error.kind() == io::ErrorKind::AddrInUse => {
            let warning = format!(
                "{address} is in use, so metrics are on another port; choose one with --metrics"
            );
            listen(loopback(0)).map(|listener| (listener, Some(warning)))
        }
        result => result.map(|listener| (listener, None)),
    }
    .with_context(|| {
        format!("cannot serve metrics on {address}; choose another address with --metrics")
    })
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(2 * MAX_CONNECTIONS as u32)
}

/// Connections take at most half of the `spare_files`, so that a destination can always reconnect.
pub(crate) async fn serve(listener: TcpListener, status: Arc<Status>, spare_files: usize) {
    let max_connections = (spare_files / 2).clamp(2, MAX_CONNECTIONS);
    let registry = Arc::new(metrics::registry(Arc::clone(&status)));
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let accepted = listener.accept().await;
        connections.retain(|connection| !connection.is_finished());
        // An error most likely means that there are no file descriptors left, so that closes the
        // oldest connection too.
        if (accepted.is_err() || connections.len() == max_connections)
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let Ok((stream, client)) = accepted else {
            sleep(Duration::from_millis(1)).await;
            continue;
        };
        let (status, registry) = (Arc::clone(&status), Arc::clone(&registry));
        let service = service_fn(move |request: Request<Incoming>| {
            let (status, registry) = (Arc::clone(&status), Arc::clone(&registry));
            async move {
                let is_report = request.method() == Method::POST && request.uri() == "/guard";
                Ok::<_, Infallible>(if is_report {
                    receive_report(request.into_body(), &status).await
                } else {
                    respond(&request, client.ip(), &status, &registry)
                })
            }
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        connections.push_back(tokio::spawn(async {
            // An error is ignored, since it concerns only the client that caused it.
            let _ = timeout(CONNECTION_LIFETIME, connection).await;
        }));
        // Yielding lets this connection be answered before a crowd behind it can push it out.
        tokio::task::yield_now().await;
    }
}

async fn receive_report(body: Incoming, status: &Status) -> Response<String> {
    let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await;
    let request = body.map(|body| serde_json::from_slice(&body.to_bytes()));
    match request {
        Ok(Ok(request)) => json(&status.guard.receive(request, &status.daemon)),
        _ => text(StatusCode::BAD_REQUEST, "that is not a report of the guard"),
    }
}

fn respond<B>(
    request: &Request<B>,
    client: IpAddr,
    status: &Status,
    registry: &Registry,
) -> Response<String> {
    let monitor = &*status.monitor;
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "use GET");
        response
            .headers_mut()
            .insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let path = request.uri().path();
    let signature = path.strip_prefix("/signatures/");
    if (path == "/sources" || signature.is_some())
        && !client.to_canonical().is_loopback()
        && !status.allow_remote_activity.load(Relaxed)
    {
        let reason = "senders are shown only over loopback, unless activity.allow_remote is set";
        return text(StatusCode::FORBIDDEN, reason);
    }
    if let Some(signature) = signature {
        return find_signature(status, signature);
    }
    match path {
        "/sources" => json(&activity::sources(monitor)),
        "/status" => json(&StatusPage::new(status)),
        "/stakes" => json(&**status.stakes.cluster.load()),
        "/metrics" => {
            let mut body = String::new();
            match prometheus_text::encode(&mut body, registry) {
                Ok(()) => response(StatusCode::OK, prometheus_text::CONTENT_TYPE, body),
                Err(_) => text(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "cannot encode the metrics",
                ),
            }
        }
        "/healthz" => verdict(health::live(monitor)),
        "/readyz" => verdict(health::ready(monitor)),
        "/forwardingz" => verdict(health::forwarding(monitor)),
        _ => text(
            StatusCode::NOT_FOUND,
            "try /metrics, /status, /stakes, /sources, /signatures/SIGNATURE, /healthz, /readyz or /forwardingz",
        ),
    }
}

fn find_signature(status: &Status, signature: &str) -> Response<String> {
    if status.daemon.spec().pipeline.signature_memory == 0 {
        let reason = "signatures are not recorded; set activity.signature_memory, and restart";
        return text(StatusCode::NOT_FOUND, reason);
    }
    match activity::signature(&status.monitor, signature) {
        Some(report) => json(&report),
        None => text(
            StatusCode::BAD_REQUEST,
            "give the transaction's first signature: 64 bytes, in base58",
        ),
    }
}

fn json(value: &impl serde::Serialize) -> Response<String> {
    match serde_json::to_string_pretty(value) {
        Ok(body) => response(StatusCode::OK, "application/json", body + "\n"),
        Err(_) => text(
            StatusCode::INTERNAL_SERVER_ERROR,
            "cannot encode the answer",
        ),
    }
}

fn verdict(result: Result<(), String>) -> Response<String> {
    match result {
        Ok(()) => text(StatusCode::OK, "ok"),
        Err(reason) => text(StatusCode::SERVICE_UNAVAILABLE, &reason),
    }
}

fn text(status: StatusCode, line: &str) -> Response<String> {
    response(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
