//! Turns events into alerts that fire and resolve, for the receivers that keep such a state.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::{DeliveryStats, Notice, Queue, retry};
use crate::web::Refusal;
use nvmelag_core::model::{Event, EventKind, Moment, Nanos, Now, Place, Priority, Reason};
use nvmelag_linux::clock;

/// Alertmanager forgets an alert that is not repeated.
const RESEND: Duration = Duration::from_secs(15);
/// The wait after a first failure, which doubles with each further one.
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// An alert that is no longer re-sent ends after this long, as does one for a single moment.
const VALID_FOR: Nanos = Nanos::secs(120);
/// How long to go on trying to deliver an end.
const RESOLVED_KEPT: Nanos = Nanos::secs(300);
/// How long a storm's alert outlasts its quarantine: time for the link to come back, and the storm with it.
const TRIAL: Nanos = Nanos::secs(10);

type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Firing,
    /// Its storm has ended without a recovery. It fires while a quarantine, or what the storm eased into, does.
    Lingering,
    /// Nothing keeps it firing any more, and it is resolved then unless the storm is back.
    OnTrial {
        until: Moment,
    },
    Ended,
}

/// One alert, in the shape of Alertmanager's v2 API.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    pub labels: Labels,
    pub annotations: Labels,
    starts_at: Timestamp,
    ends_at: Timestamp,
    #[serde(skip)]
    pub start: Event,
    #[serde(skip)]
    state: State,
    /// When it was first due to be sent as ended.
    #[serde(skip)]
    ended_at: Option<Moment>,
    /// When its receiver first took it.
    #[serde(skip)]
    delivered_at: Option<Moment>,
    /// It is resolved, but was last sent as firing for the rest of `min_firing`.
    #[serde(skip)]
    is_end_put_off: bool,
}

fn name(kind: EventKind) -> Option<&'static str> {
    Some(match kind {
        EventKind::StormStarted => "NvmelagPfcStorm",
        EventKind::StormSuspected => "NvmelagPfcStormSuspected",
        EventKind::CongestionStarted => "NvmelagPfcCongestion",
        EventKind::QuarantineApplied => "NvmelagQuarantine",
        EventKind::QuarantineSkipped => "NvmelagQuarantineSkipped",
        EventKind::QuarantineFailed => "NvmelagQuarantineFailed",
        EventKind::IoStalled => "NvmelagIoStalled",
        EventKind::PathLost => "NvmelagPathLost",
        EventKind::RedundancyLost => "NvmelagRedundancyLost",
        EventKind::LatencySpike => "NvmelagLatencySpike",
        _ => return None,
    })
}

/// Whether the event starts or ends an alert. The test of an end has nothing to end.
pub fn takes(event: &Event) -> bool {
    name(event.kind()).is_some() || event.is_end() && !event.test
}

impl Alert {
    fn new(notice: &Notice, name: &str) -> Self {
        let event = &notice.event;
        let place = event.detail.place();
        let own = [
            ("alertname", Some(name.to_owned())),
            ("host", Some(notice.host.clone())),
            ("severity", Some(event.severity.to_string())),
            ("interface", place.map(|place| place.interface.clone())),
            ("priority", place.map(|place| Priority::label(place.priority))),
            ("direction", place.map(|place| place.direction.to_string())),
            ("role", place.map(|place| place.role.to_string())),
            ("device", event.detail.device().map(String::from)),
            ("test", event.test.then(|| "true".into())),
        ];
        let mut labels = notice.labels.clone();
        labels.extend(own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
        let mut annotations = Labels::from([("summary".into(), event.message.clone())]);
        if let Some(paths) = place.and_then(|place| place.paths.as_ref()).filter(|paths| !paths.is_empty()) {
            annotations.insert("paths".into(), paths.join(", "));
        }
        annotations.extend(event.incident.clone().map(|id| ("incident".into(), id)));
        annotations.extend(notice.next_step.clone().map(|step| ("next_step".into(), step)));
        let will_end = event.is_start() && event.id.is_some() && !event.test;
        Self {
            labels,
            annotations,
            starts_at: event.time,
            ends_at: VALID_FOR.after(event.time),
            start: event.clone(),
            state: if will_end { State::Firing } else { State::Ended },
            ended_at: None,
            delivered_at: None,
            is_end_put_off: false,
        }
    }

    /// Whether what it told of has ended. An alert of a single moment is over without that.
    pub fn is_resolved(&self) -> bool {
        self.annotations.contains_key("resolution")
    }

    /// Why it was resolved, unless that was a recovery.
    pub fn doubt(&self) -> Option<&str> {
        let reason =
            self.annotations.get("reason").filter(|reason| **reason != Reason::Recovered.to_string());
        reason.and(self.annotations.get("resolution")).map(String::as_str)
    }

    /// Sets its times by the clock as it is now, which may have been stepped since they were taken. Says
    /// whether it is still worth sending. One that is resolved early ends once its receiver has had it for `min_firing`.
    fn renew(&mut self, now: Now, min_firing: Nanos) -> bool {
        let age = match self.state {
            State::Ended => now.moment - *self.ended_at.get_or_insert(now.moment),
            _ => Nanos::ZERO,
        };
        let is_resolved = self.is_resolved();
        let is_silenced = self.annotations.get("reason") == Some(&Reason::Silenced.to_string());
        let owed = min_firing - self.delivered_at.map_or(Nanos::ZERO, |since| now.moment - since);
        self.is_end_put_off = is_resolved && owed > Nanos::ZERO && !is_silenced;
        self.ends_at = match is_resolved {
            true if self.is_end_put_off => owed.after(now.time),
            true => self.ends_at.min(now.time),
            false => (VALID_FOR - age).after(now.time),
        };
        self.starts_at = self.starts_at.min(now.time);
        age < RESOLVED_KEPT + if is_resolved { Nanos::ZERO } else { VALID_FOR }
    }

    fn storm_place(&self) -> Option<&Place> {
        self.start.detail.place().filter(|_| self.start.kind() == EventKind::StormStarted)
    }

    /// Whether this alert shows that the storm at `storm` is not behind us.
    fn prolongs(&self, storm: &Place) -> bool {
        let Some(place) = self.start.detail.place() else { return false };
        if self.state != State::Firing || place.interface != storm.interface {
            return false;
        }
        match self.start.kind() {
            EventKind::QuarantineApplied => place.priority == storm.priority,
            EventKind::CongestionStarted | EventKind::StormSuspected => place.lane() == storm.lane(),
            _ => false,
        }
    }

    fn resolve(&mut self, time: Timestamp, resolution: String) {
        self.state = State::Ended;
        self.ends_at = time.max(self.starts_at);
        self.annotations.remove("update");
        self.annotations.insert("resolution".into(), resolution);
    }
}

/// What a receiver has yet to hear, or to hear again. Its labels are an alert's identity.
#[derive(Default)]
struct Alerts(BTreeMap<Labels, Alert>);

impl Alerts {
    /// Says whether there is news.
    fn apply(&mut self, notice: &Notice) -> bool {
        if notice.event.test
            && let Some(name) = notice.event.kind().started_by().and_then(name)
        {
            let mut alert = Alert::new(notice, name);
            alert.resolve(notice.event.time, notice.event.message.clone());
            self.0.insert(alert.labels.clone(), alert);
            return true;
        }
        if notice.event.is_end() {
            return self.end(&notice.event);
        }
        let Some(name) = name(notice.event.kind()) else { return false };
        let mut alert = Alert::new(notice, name);
        if let Some(open) = self.0.get(&alert.labels).filter(|old| old.state != State::Ended) {
            (alert.starts_at, alert.delivered_at) = (open.starts_at, open.delivered_at);
        }
        self.0.insert(alert.labels.clone(), alert);
        true
    }

    fn end(&mut self, end: &Event) -> bool {
        let reason = end.detail.reason();
        // Stopping resolves nothing but a quarantine. A restart fires again, or the alert runs out.
        if reason == Some(Reason::Shutdown) && end.kind() != EventKind::QuarantineReleased {
            return false;
        }
        // A spike whose severity has risen has an alert of each severity.
        let key = end.pair_key();
        let is_its_start = |alert: &&Alert| alert.state == State::Firing && alert.start.pair_key() == key;
        let started: Vec<Alert> = self.0.values().filter(is_its_start).cloned().collect();
        let has_news = !started.is_empty();
        for alert in started {
            self.end_alert(alert, end);
        }
        has_news
    }

    fn end_alert(&mut self, mut alert: Alert, end: &Event) {
        let reason = end.detail.reason();
        if let Some(reason) = reason {
            alert.annotations.insert("reason".into(), reason.to_string());
        }
        let lingers = alert.storm_place().filter(|_| reason != Some(Reason::Silenced)).is_some_and(|place| {
            matches!(reason, Some(Reason::Quarantined | Reason::Eased)) || self.is_quarantined(place)
        });
        if lingers {
            alert.state = State::Lingering;
            alert.annotations.insert("update".into(), end.message.clone());
        } else {
            alert.resolve(end.time, end.message.clone());
        }
        self.0.insert(alert.labels.clone(), alert);
    }

    fn is_quarantined(&self, storm: &Place) -> bool {
        self.0
            .values()
            .any(|other| other.start.kind() == EventKind::QuarantineApplied && other.prolongs(storm))
    }

    /// Moves on the storms that have ended without a recovery. Says whether one is resolved.
    fn follow_storms(&mut self, now: Now) -> bool {
        let is_followed = |alert: &&Alert| matches!(alert.state, State::Lingering | State::OnTrial { .. });
        let followed: Vec<Alert> = self.0.values().filter(is_followed).cloned().collect();
        let mut has_news = false;
        for mut alert in followed {
            let is_prolonged =
                alert.storm_place().is_some_and(|place| self.0.values().any(|other| other.prolongs(place)));
            match alert.state {
                _ if is_prolonged => alert.state = State::Lingering,
                State::Lingering => alert.state = State::OnTrial { until: now.moment + TRIAL },
                State::OnTrial { until } if now.moment >= until => {
                    let resolution = format!("No storm, congestion or quarantine has been seen for {TRIAL}.");
                    alert.resolve(now.time, resolution);
                    has_news = true;
                }
                _ => {}
            }
            self.0.insert(alert.labels.clone(), alert);
        }
        has_news
    }

    /// How long until the first trial is over.
    fn next_verdict(&self, now: Moment) -> Option<Duration> {
        let left = self.0.values().filter_map(|alert| match alert.state {
            State::OnTrial { until } => Some((until - now).into()),
            _ => None,
        });
        left.min()
    }

    fn batch(&mut self, now: Now, min_firing: Nanos) -> Vec<&Alert> {
        self.0.retain(|_, alert| alert.renew(now, min_firing));
        self.0.values().collect()
    }

    /// Alertmanager keeps the later of two ends that are both still to come. So an alert that was sent with such an
    /// end is sent again until that has passed.
    fn delivered(&mut self, now: Moment) {
        self.0.retain(|_, alert| alert.state != State::Ended || alert.is_end_put_off);
        self.0.values_mut().for_each(|alert| _ = alert.delivered_at.get_or_insert(now));
    }
}

/// Until `queue` is closed, gives `deliver` all that fires or has just ended. That returns `None` if it
/// had nothing to send.
pub fn serve(
    queue: &Queue<Notice>,
    stats: &DeliveryStats,
    min_firing: Nanos,
    mut deliver: impl FnMut(&[&Alert]) -> Option<Result<()>>,
) {
    let mut alerts = Alerts::default();
    let mut due = Instant::now() + RESEND;
    // While requests fail: how long the last wait was.
    let mut retry: Option<Duration> = None;
    let mut refusals = 0;
    loop {
        let is_last = queue.is_closed();
        let timeout = due.saturating_duration_since(Instant::now());
        let mut news = Vec::new();
        for notice in queue.take_all(timeout.min(alerts.next_verdict(clock::moment()).unwrap_or(timeout))) {
            if alerts.apply(&notice) {
                news.push(notice);
            }
        }
        let has_resolved = alerts.follow_storms(clock::now());
        let is_due = Instant::now() >= due || is_last && retry.is_some();
        if !news.is_empty() || has_resolved || is_due {
            let batch = alerts.batch(clock::now(), min_firing);
            let result = deliver(&batch);
            let highest = batch.iter().map(|alert| alert.start.importance()).max();
            let refusal = result.as_ref().and_then(|result| result.as_ref().err()?.downcast_ref());
            let asked_wait = if let Some(&Refusal::RateLimited(wait)) = refusal { Some(wait) } else { None };
            if let Some(result) = &result {
                stats.record(result, &news);
            }
            if result.is_none_or(|result| result.is_ok()) {
                alerts.delivered(clock::moment());
                (retry, refusals) = (None, 0);
            } else if let Some((asked, importance)) = asked_wait.zip(highest).filter(|_| !is_last) {
                // Not even news goes out before the receiver's time is over.
                std::thread::sleep(asked);
                refusals += 1;
                retry = Some(retry::after_rate_limit(Duration::ZERO, importance, refusals));
            } else {
                retry = Some(retry.map_or(FIRST_RETRY, |last| RESEND.min(last * 2)));
            }
            due = Instant::now() + retry.unwrap_or(RESEND);
        }
        if is_last {
            return;
        }
    }
}

#[cfg(test)]
mod tests;
