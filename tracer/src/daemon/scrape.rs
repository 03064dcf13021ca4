//! Makes the page of metrics, at a bounded cost however often it is asked for.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hyper::body::Bytes;
use nvmelag_core::guard::watchdog::Watchdog;
use nvmelag_linux::{clock, threads};

use super::Daemon;
use crate::metrics::{self, DaemonFacts, Family, Format};

/// More requests in a second than scrapers make. While they come faster, a page is used again.
const FLOOD: u32 = 50;
/// For how long it is. The figures change once a second.
const PAGE_LASTS: Duration = Duration::from_secs(1);

fn families(daemon: &Daemon) -> Vec<Family> {
    let config = daemon.config.get();
    let recorded = daemon.observations.recorded();
    let facts = DaemonFacts {
        host: config.host.clone(),
        neighbours: daemon.observations.neighbours(),
        sources: daemon.sources(),
        reload_failed: daemon.health.reload_failed(),
        events: daemon.bus.counts(),
        stalled: daemon.bus.stalled(),
        lines_dropped: daemon.bus.stdout_losses().count,
        receivers: daemon.bus.delivery_stats(),
        recorder_span: recorded.span,
        recorder_bytes: recorded.bytes,
        silences: super::silences::listed(daemon),
        accepted: daemon.observations.read(|observed| observed.accepted.clone()),
        history_since: daemon.archive.since(),
        audit: daemon.audits.latest(),
    };
    let holding = daemon.guard.quarantines.holding();
    let mut families = daemon.observations.read(|observed| metrics::of_totals(&observed.totals));
    let active = daemon.bus.active();
    let now = clock::now().time;
    families.extend(
        daemon
            .observations
            .read(|observed| metrics::of_incidents(&observed.incidents, &active, &config.metrics, now)),
    );
    families.extend(
        daemon.observations.read(|observed| metrics::of_limits(&observed.objectives, &observed.utilization)),
    );
    let ports = daemon.guard.with_watchdog(Watchdog::snapshot);
    families.extend(metrics::of_pause(&ports, &holding, clock::moment()));
    families.extend(metrics::of_daemon(&facts));
    families
}

/// How a scraper wants its page.
#[derive(Clone, Copy, PartialEq)]
pub struct Encoding {
    pub format: Format,
    pub gzip: bool,
}

fn encode(daemon: &Daemon, encoding: Encoding) -> Result<Bytes> {
    let page = metrics::encode(families(daemon), encoding.format)?;
    if !encoding.gzip {
        return Ok(page.into());
    }
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(&page)?;
    Ok(packed.finish()?.into())
}

struct Page {
    encoding: Encoding,
    bytes: Bytes,
    began: Instant,
    done: Instant,
}

/// The latest requests' times, oldest first.
#[derive(Default)]
struct Arrivals(std::collections::VecDeque<Instant>);

impl Arrivals {
    fn add(&mut self, now: Instant) {
        if self.0.len() >= FLOOD as usize {
            self.0.pop_front();
        }
        self.0.push_back(now);
    }

    fn is_flood(&self, now: Instant) -> bool {
        self.0.len() >= FLOOD as usize && now - self.0[0] < Duration::from_secs(1)
    }
}

/// Encodes one page at a time, and gives it to all who were waiting for it.
#[derive(Default)]
pub struct Pages {
    arrivals: std::sync::Mutex<Arrivals>,
    /// Held while encoding.
    recent: Arc<tokio::sync::Mutex<Vec<Page>>>,
}

impl Pages {
    /// Outside a flood, the page shows all that happened before this call.
    pub(super) async fn get(&self, daemon: Arc<Daemon>, encoding: Encoding) -> Result<Bytes> {
        let asked = Instant::now();
        let is_flood = {
            let mut arrivals = threads::lock(&self.arrivals);
            arrivals.add(asked);
            arrivals.is_flood(asked)
        };
        let mut recent = self.recent.clone().lock_owned().await;
        if let Some(page) = recent.iter().find(|page| page.encoding == encoding)
            && (page.began >= asked || is_flood && asked < page.done + PAGE_LASTS)
        {
            return Ok(page.bytes.clone());
        }
        tokio::spawn(forget_later(self.recent.clone()));
        // The lock goes with the work, which goes on even if this request is cut off.
        let work = move || {
            let began = Instant::now();
            let bytes = encode(&daemon, encoding)?;
            recent.retain(|page| page.encoding != encoding);
            recent.push(Page { encoding, bytes: bytes.clone(), began, done: Instant::now() });
            Ok(bytes)
        };
        tokio::task::spawn_blocking(work).await?
    }
}

/// Frees the page that is being made, once it is of no more use.
async fn forget_later(recent: Arc<tokio::sync::Mutex<Vec<Page>>>) {
    drop(recent.lock().await);
    tokio::time::sleep(PAGE_LASTS).await;
    recent.lock().await.retain(|page| page.done.elapsed() < PAGE_LASTS);
}
