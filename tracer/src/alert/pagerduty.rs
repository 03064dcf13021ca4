//! PagerDuty's Events API v2. It keeps an incident open until it is told otherwise, so it hears of each
//! alert once when it fires, and once when it is resolved.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use nvmelag_core::order::{IntoOrdered, OrderBy};
use nvmelag_core::text;
use serde_json::{Value, json};

use super::alerts::Alert;

pub const URL: &str = "https://events.pagerduty.com/v2/enqueue";

/// PagerDuty refuses a longer `dedup_key` or `summary`.
const MAX_KEY_BYTES: usize = 255;
const MAX_SUMMARY_BYTES: usize = 1024;
/// What tells one alert from another, with room for the longest last.
const IDENTITY: [&str; 7] = ["test", "alertname", "interface", "priority", "direction", "host", "device"];

/// The same for the same trouble after a restart of the daemon, so that it goes on in the open incident.
fn dedup_key(alert: &Alert) -> String {
    let key = text::join(IDENTITY.iter().filter_map(|&name| alert.labels.get(name)), "/");
    if key.len() <= MAX_KEY_BYTES {
        return key;
    }
    // Long NQNs differ at their ends.
    let suffix = format!("/{}", text::short_id(&key));
    format!("{}{suffix}", &key[..key.floor_char_boundary(MAX_KEY_BYTES - suffix.len())])
}

fn payload(alert: &Alert, message: &str) -> Value {
    let event = &alert.start;
    let label = |name| alert.labels.get(name);
    let host = label("host").map_or("", String::as_str);
    let incident = event.incident.as_ref().map(|id| format!(" (incident {id})")).unwrap_or_default();
    let summary = format!("{host}: {message}{incident}");
    let mut payload = json!({
        "summary": summary[..summary.floor_char_boundary(MAX_SUMMARY_BYTES)],
        "source": host,
        "severity": event.severity,
        "timestamp": event.time,
        "class": event.kind(),
        "custom_details": { "event": event, "labels": alert.labels },
    });
    if let Some(step) = alert.annotations.get("next_step") {
        payload["custom_details"]["next_step"] = json!(step);
    }
    if let Some(component) = label("interface").or(label("device")) {
        payload["component"] = json!(component);
    }
    payload
}

fn trigger(alert: &Alert) -> Value {
    let payload = payload(alert, &alert.start.message);
    json!({ "event_action": "trigger", "dedup_key": dedup_key(alert), "client": "nvmelag", "payload": payload })
}

/// An end that is no recovery says so. Left open, the incident would swallow the next page.
fn resolve(alert: &Alert) -> Value {
    let mut body = json!({ "event_action": "resolve", "dedup_key": dedup_key(alert) });
    if let Some(doubt) = alert.doubt() {
        body["payload"] = payload(alert, doubt);
    }
    body
}

/// What PagerDuty has been told.
#[derive(Default)]
pub struct Pager {
    /// Each alert's key, and when it began.
    triggered: BTreeSet<(String, Timestamp)>,
    /// Those of them whose ends it has been told, so that a failure further on does not repeat them.
    resolved: BTreeSet<(String, Timestamp)>,
}

impl Pager {
    /// Posts what is news in `alerts`, up to the first failure. `None` if nothing is.
    pub fn tell(
        &mut self,
        alerts: &[&Alert],
        mut post: impl FnMut(Value) -> Result<()>,
    ) -> Option<Result<()>> {
        let identity = |alert: &Alert| (dedup_key(alert), alert.start.time);
        let current = alerts.iter().map(|alert| identity(alert)).into_set();
        self.triggered.retain(|told| current.contains(told));
        let is_resolved =
            |told: &_| alerts.iter().any(|alert| alert.is_resolved() && identity(alert) == *told);
        self.resolved.retain(is_resolved);
        let mut result = None;
        let mut by_importance = alerts.to_vec();
        by_importance.order_by_key(|alert| Reverse(alert.start.importance()));
        for alert in by_importance {
            // The test of an end has no start.
            if !alert.start.is_end() && !self.triggered.contains(&identity(alert)) {
                if let Err(error) = post(trigger(alert)) {
                    return Some(Err(error));
                }
                self.triggered.insert(identity(alert));
                result = Some(Ok(()));
            }
            if alert.is_resolved() && !self.resolved.contains(&identity(alert)) {
                if let Err(error) = post(resolve(alert)) {
                    return Some(Err(error));
                }
                self.resolved.insert(identity(alert));
                result = Some(Ok(()));
            }
        }
        // The ends have all been delivered, so the same start may come again after a silence.
        for ended in std::mem::take(&mut self.resolved) {
            self.triggered.remove(&ended);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use nvmelag_core::model::{Event, Nanos, Reason};
    use nvmelag_core::testing::storm;

    use super::super::alerts::serve;
    use super::super::{DeliveryStats, Notice, Queue};
    use super::*;
    use crate::config::Config;

    /// What is posted for these events, on a host of this name.
    fn posts(host: &str, events: &[Event]) -> Vec<Value> {
        let (queue, config) = (Queue::new(9), Config { host: host.into(), ..Config::default() });
        for event in events {
            queue.push(Notice::new(event.clone(), &config));
        }
        queue.close();
        let (mut pager, mut posts) = (Pager::default(), Vec::new());
        serve(&queue, &DeliveryStats::new(String::new(), String::new()), Nanos::ZERO, |alerts| {
            pager.tell(alerts, |body| {
                posts.push(body);
                Ok(())
            })
        });
        posts
    }

    #[test]
    fn only_a_storm_that_is_over_is_resolved() {
        let start = Event { time: Timestamp::now(), ..storm("eth0", "3-tx") };
        let actions = |reason| {
            let end = start.end(start.time, Nanos::SECOND, reason, String::new()).unwrap();
            let posts = posts("db1", &[start.clone(), end]);
            assert!(posts.iter().all(|post| post["dedup_key"] == "NvmelagPfcStorm/eth0/3/tx/db1"));
            text::join(posts.iter().map(|post| post["event_action"].as_str().unwrap()), " ")
        };
        assert_eq!(actions(Reason::Recovered), "trigger resolve");
        assert_eq!(actions(Reason::Quarantined), "trigger");
        assert_eq!(actions(Reason::Shutdown), "trigger");
    }

    #[test]
    fn the_source_is_sent_before_the_victims_whatever_its_name() {
        let first =
            posts("db1", &[storm("eth0", "3-rx"), storm("eth1", "3-rx"), storm("eth9", "3-tx")]).remove(0);
        assert_eq!(first["dedup_key"], "NvmelagPfcStorm/eth9/3/tx/db1");
        assert!(first["payload"]["custom_details"]["next_step"].is_string());
    }

    #[test]
    fn an_end_that_is_no_recovery_is_resolved_with_its_message() {
        let start = storm("eth0", "3-tx");
        let summary = |reason| {
            let end = start.end(start.time, Nanos::SECOND, reason, "Not known.".into()).unwrap();
            posts("db1", &[start.clone(), end])[1]["payload"]["summary"].clone()
        };
        assert_eq!(
            [summary(Reason::Idle), summary(Reason::Recovered)],
            [json!("db1: Not known."), Value::Null]
        );
    }

    #[test]
    fn long_names_are_cut_to_the_limits_and_keep_their_keys_apart() {
        let post = |last| posts(&format!("{}{last}", "é".repeat(600)), &[storm("eth0", "3-tx")]).remove(0);
        let (a, b) = (post('a'), post('b'));
        assert_ne!(a["dedup_key"], b["dedup_key"]);
        assert!(a["dedup_key"].as_str().unwrap().len() <= 255);
        assert!(a["payload"]["summary"].as_str().unwrap().len() <= 1024);
    }
}
