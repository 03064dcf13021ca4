//! `/metrics`, `/healthz` and `/readyz`. Nothing here changes anything.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ACCEPT, ACCEPT_ENCODING, ALLOW, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, VARY};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::hub::Hub;
use crate::metrics::{self, Format};

/// One more closes the oldest, so that stalled clients cannot keep a scraper out.
const MAX_CONNECTIONS: usize = 32;
const MAX_HEADER_BYTES: usize = 16 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// Each connection serves one request, and ends after this long in any case.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// Scrapes are encoded one at a time, which bounds their CPU and memory.
static ENCODER: Semaphore = Semaphore::const_new(1);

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

async fn scrape(hub: Arc<Hub>, request: &Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (format, gzip) = (Format::negotiate(header(ACCEPT)), takes_gzip(header(ACCEPT_ENCODING)));
    let turn = ENCODER.acquire().await?;
    let encode = move || -> Result<Vec<u8>> {
        let (page, _turn) = (metrics::encode(hub.metrics(), format)?, turn);
        if !gzip {
            return Ok(page);
        }
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(&page)?;
        Ok(packed.finish()?)
    };
    let mut response =
        response(StatusCode::OK, format.content_type(), tokio::task::spawn_blocking(encode).await??);
    response.headers_mut().insert(VARY, HeaderValue::from_static("Accept, Accept-Encoding"));
    response.headers_mut().extend(gzip.then(|| (CONTENT_ENCODING, HeaderValue::from_static("gzip"))));
    Ok(response)
}

async fn answer(hub: Arc<Hub>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut refusal = plain(StatusCode::METHOD_NOT_ALLOWED, "this server is read-only\n");
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return Ok(refusal);
    }
    Ok(match request.uri().path() {
        "/metrics" => scrape(hub, &request)
            .await
            .unwrap_or_else(|error| plain(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n"))),
        "/healthz" | "/readyz" if !hub.is_alive() => {
            plain(StatusCode::SERVICE_UNAVAILABLE, "the observing loop has stopped\n")
        }
        "/readyz" if !hub.is_ready() => plain(StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
        "/healthz" | "/readyz" => plain(StatusCode::OK, "ok\n"),
        _ => plain(StatusCode::NOT_FOUND, "nvmelag serves /metrics, /healthz and /readyz\n"),
    })
}

pub async fn serve(hub: Arc<Hub>, listener: TcpListener) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        open.drain(..(open.len() + 1).saturating_sub(MAX_CONNECTIONS)).for_each(|oldest| oldest.abort());
        let hub = hub.clone();
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service_fn(move |request| answer(hub.clone(), request)));
        open.push_back(tokio::spawn(async move {
            drop(tokio::time::timeout(CONNECTION_TIMEOUT, connection).await);
        }));
        // Lets the new connection be read before a flood of others can push it out.
        tokio::task::yield_now().await;
    }
}
