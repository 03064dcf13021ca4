//! `/metrics`, `/healthz` and `/readyz`. Nothing here changes anything.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{
    ACCEPT, ACCEPT_ENCODING, ALLOW, AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, VARY,
    WWW_AUTHENTICATE,
};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use super::Daemon;
use super::connections::{Connection, Connections, Progress};
use super::scrape::{Encoding, Pages};
use crate::metrics::Format;

const MAX_HEADER_BYTES: usize = 16 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// Each connection serves one request, and ends after this long in any case.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

fn response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn plain(status: StatusCode, text: impl Into<Bytes>) -> Response<Full<Bytes>> {
    response(status, "text/plain; charset=utf-8", text)
}

fn takes_gzip(accepted: &str) -> bool {
    accepted.split(',').any(|offer| {
        let (name, weight) = offer.split_once(';').unwrap_or((offer, ""));
        name.trim() == "gzip"
            && weight.trim().strip_prefix("q=").is_none_or(|weight| weight.parse::<f32>() != Ok(0.0))
    })
}

async fn scrape(daemon: Arc<Daemon>, pages: &Pages, request: &Request<Incoming>) -> Response<Full<Bytes>> {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let encoding =
        Encoding { format: Format::negotiate(header(ACCEPT)), gzip: takes_gzip(header(ACCEPT_ENCODING)) };
    let mut response = match pages.get(daemon, encoding).await {
        Ok(page) => response(StatusCode::OK, encoding.format.content_type(), page),
        Err(error) => return plain(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
    };
    response.headers_mut().insert(VARY, HeaderValue::from_static("Accept, Accept-Encoding"));
    if encoding.gzip {
        response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    response
}

/// A probe that fails gets the daemon killed, or no longer scraped, so a working storm watchdog passes.
fn health(daemon: &Daemon) -> Response<Full<Bytes>> {
    match daemon.observations.problem() {
        None => plain(StatusCode::OK, "ok\n"),
        Some(problem) if daemon.is_useful() => plain(StatusCode::OK, format!("ok, but {problem}\n")),
        Some(problem) => plain(StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
    }
}

fn is_admitted(daemon: &Daemon, request: &Request<Incoming>) -> bool {
    daemon.access().admits(request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()))
}

async fn answer(
    daemon: Arc<Daemon>,
    pages: Arc<Pages>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut refusal = plain(StatusCode::METHOD_NOT_ALLOWED, "this server is read-only\n");
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return Ok(refusal);
    }
    Ok(match request.uri().path() {
        "/metrics" if !is_admitted(&daemon, &request) => {
            let mut refusal =
                plain(StatusCode::UNAUTHORIZED, "/metrics needs the bearer token in listen_token_file\n");
            refusal.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            refusal
        }
        "/metrics" => scrape(daemon, &pages, &request).await,
        "/readyz" if !daemon.health.is_ready() => plain(StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
        "/healthz" | "/readyz" => health(&daemon),
        _ => plain(StatusCode::NOT_FOUND, "nvmelag serves /metrics, /healthz and /readyz\n"),
    })
}

async fn greet(daemon: Arc<Daemon>, pages: Arc<Pages>, connection: Connection) {
    let progress = connection.progress.clone();
    let Some(tls) = daemon.access().tls else { return converse(daemon, pages, progress, connection).await };
    if let Ok(Ok(stream)) = tokio::time::timeout(HEADER_TIMEOUT, tls.accept(connection)).await {
        converse(daemon, pages, progress, stream).await;
    }
}

async fn converse(
    daemon: Arc<Daemon>,
    pages: Arc<Pages>,
    progress: Progress,
    connection: impl AsyncRead + AsyncWrite + Unpin,
) {
    let service = service_fn(move |request| {
        progress.has_asked();
        answer(daemon.clone(), pages.clone(), request)
    });
    let conversation = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(connection), service);
    let _ = tokio::time::timeout(CONNECTION_TIMEOUT, conversation).await;
}

/// `[::]` means every address, also on a kernel that was started without IPv6.
pub(super) fn bind(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    std::net::TcpListener::bind(address).or_else(|error| {
        let lacks_ipv6 = error.raw_os_error() == Some(rustix::io::Errno::AFNOSUPPORT.raw_os_error());
        if lacks_ipv6 && address.ip().is_unspecified() {
            std::net::TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port()))
        } else {
            Err(error)
        }
    })
}

pub(super) async fn serve(daemon: Arc<Daemon>, listener: TcpListener) {
    let pages = Arc::new(Pages::default());
    let mut connections = Connections::default();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let connection = Connection::new(stream);
        let progress = connection.progress.clone();
        connections.add(progress, tokio::spawn(greet(daemon.clone(), pages.clone(), connection)));
        // Lets the new connection be read before a flood of others can push it out.
        tokio::task::yield_now().await;
    }
}
