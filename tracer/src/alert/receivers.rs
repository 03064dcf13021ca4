//! The hooks, webhooks and Alertmanagers of a configuration, and the way of an event to each.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use anyhow::{Context, Result, anyhow};
use nvmelag_core::model::{Event, EventKind, Nanos, Reason, Severity};
use nvmelag_linux::{clock, threads};
use strum::IntoEnumIterator;

use super::delivery_stats::{DROPPED, Outcome};
use super::filter::Filter;
use super::held::Held;
use super::{Delivery, DeliveryStats, Losses, Notice, Queue, alerts, hook, pagerduty, retry, slack};
use crate::config::{AlertmanagerConfig, Config, HookConfig, Url, WebhookConfig, WebhookFormat};
use crate::web::{Client, Token, read_secret};

/// For a receiver that takes one event at a time.
const CAPACITY: usize = 256;
/// Alertmanager takes all that waits in one request, so a long queue costs it no time.
const BATCH_CAPACITY: usize = 1024;

/// What the configuration says of one receiver.
#[derive(Clone, PartialEq)]
enum Spec {
    Hook(HookConfig),
    Webhook(Url, WebhookConfig),
    Alertmanager(Url, AlertmanagerConfig),
}

impl Spec {
    fn is_pagerduty(&self) -> bool {
        matches!(self, Self::Webhook(_, webhook) if webhook.format == WebhookFormat::Pagerduty)
    }

    /// Whether people read each of its messages, and it has not chosen between sources and victims itself.
    /// Alertmanager groups what it gets.
    fn puts_sources_first(&self) -> bool {
        matches!(self, Self::Webhook(_, webhook) if webhook.format != WebhookFormat::Event && webhook.roles.is_empty())
    }

    /// Whether it is told of alerts, which fire and resolve, and not of single events.
    fn takes_alerts(&self) -> bool {
        matches!(self, Self::Alertmanager(..)) || self.is_pagerduty()
    }
}

/// Only PagerDuty's may be left out of the configuration.
fn url_of(webhook: &WebhookConfig) -> Result<Url> {
    if let Some(path) = &webhook.url_file {
        let url = Url::try_from(read_secret("url_file", path)?);
        return url.map_err(|problem| anyhow!("url_file {}: {problem}", path.display()));
    }
    Ok(webhook.url.clone().unwrap_or_else(|| pagerduty::URL.parse().expect("it is a URL")))
}

fn filter_of(spec: &Spec) -> Filter {
    let for_people = |given: Option<Severity>| given.or(Some(Severity::Warning));
    // Whatever opens an alert must be able to resolve it, so the ends are asked for by name.
    let with_ends = |events: &[EventKind]| -> Vec<EventKind> {
        let is_wanted = |kind: &EventKind| events.is_empty() || events.contains(kind);
        EventKind::iter()
            .filter(|kind| is_wanted(kind) || kind.started_by().as_ref().is_some_and(is_wanted))
            .collect()
    };
    match spec {
        Spec::Hook(hook) => Filter::new(&hook.events, &hook.roles, hook.cooldown).at_least(hook.min_severity),
        Spec::Webhook(_, WebhookConfig { format, events, roles, cooldown, min_severity, .. }) => {
            let (events, min_severity) = match format {
                WebhookFormat::Event => (events.clone(), *min_severity),
                WebhookFormat::Slack => (events.clone(), for_people(*min_severity)),
                WebhookFormat::Pagerduty => (with_ends(events), for_people(*min_severity)),
            };
            Filter::new(&events, roles, *cooldown).at_least(min_severity)
        }
        Spec::Alertmanager(_, config) => {
            Filter::new(&with_ends(&[]), &[], Nanos::ZERO).at_least(for_people(config.min_severity))
        }
    }
}

/// Each receiver with its name.
fn specs(config: &Config) -> Result<Vec<(String, Spec)>> {
    let mut specs = Vec::new();
    for (number, hook) in config.hooks.iter().enumerate() {
        specs.push((format!("hook:{number}"), Spec::Hook(hook.clone())));
    }
    for (number, webhook) in config.webhooks.iter().enumerate() {
        let name = format!("webhook:{number}");
        let url = url_of(webhook).with_context(|| name.clone())?;
        specs.push((name, Spec::Webhook(url, webhook.clone())));
    }
    for (number, url) in config.alertmanager.urls.iter().enumerate() {
        let spec = Spec::Alertmanager(url.clone(), config.alertmanager.clone());
        specs.push((format!("alertmanager:{number}"), spec));
    }
    Ok(specs)
}

/// What a receiver's thread delivers with.
enum Notifier {
    Hook(HookConfig),
    /// With what makes the body of a request.
    Webhook(Client, fn(&Notice) -> String),
    /// With the routing key.
    Pagerduty(Client, Token),
    /// With the least time for which an alert fires.
    Alertmanager(Client, Nanos),
}

impl Notifier {
    /// Fails if a file that the receiver needs cannot be used.
    fn new(spec: Spec) -> Result<Self> {
        Ok(match spec {
            Spec::Hook(hook) => {
                hook::check(&hook)?;
                Self::Hook(hook)
            }
            Spec::Webhook(url, webhook) => {
                let client = Client::new(url, webhook.token_file, webhook.ca_file.as_deref())?;
                match webhook.format {
                    WebhookFormat::Event => Self::Webhook(client, Notice::to_json),
                    WebhookFormat::Slack => Self::Webhook(client, slack::message),
                    WebhookFormat::Pagerduty => {
                        let path = webhook.routing_key_file.context("PagerDuty needs routing_key_file")?;
                        Self::Pagerduty(client, Token::open("routing_key_file", path)?)
                    }
                }
            }
            Spec::Alertmanager(url, config) => {
                let url = url.join("/api/v2/alerts");
                Self::Alertmanager(
                    Client::new(url, config.token_file, config.ca_file.as_deref())?,
                    config.min_firing,
                )
            }
        })
    }

    /// Delivers until `queue` is closed and empty.
    fn serve(&self, queue: &Queue<Notice>, stats: &DeliveryStats) {
        match self {
            Self::Hook(hook) => {
                while let Some(notice) = queue.next() {
                    stats.record(&hook::run(hook, &notice), &[notice]);
                }
            }
            Self::Webhook(client, body) => {
                client.look_up_host();
                retry::serve(queue, stats, |notice| client.post(&body(notice)));
            }
            Self::Pagerduty(client, routing_key) => {
                client.look_up_host();
                let mut pager = pagerduty::Pager::default();
                let post = |mut body: serde_json::Value| {
                    body["routing_key"] = routing_key.current().into();
                    client.post(&body.to_string())
                };
                alerts::serve(queue, stats, Nanos::ZERO, |alerts| pager.tell(alerts, post));
            }
            Self::Alertmanager(client, min_firing) => {
                client.look_up_host();
                alerts::serve(queue, stats, *min_firing, |alerts| {
                    (!alerts.is_empty()).then(|| client.post(&serde_json::json!(alerts).to_string()))
                });
            }
        }
    }
}

/// A receiver that is running. Dropping this lets its thread deliver what waits, and end.
struct Route {
    spec: Spec,
    held: Held,
    filter: Filter,
    queue: Arc<Queue<Notice>>,
    stats: Arc<DeliveryStats>,
    /// Hangs up when the receiver's thread has ended.
    done: Option<Receiver<()>>,
}

impl Drop for Route {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl Route {
    fn start(name: String, spec: Spec, notifier: Notifier) -> Self {
        let (target, capacity) = match &spec {
            Spec::Hook(hook) => (hook.command[0].clone(), CAPACITY),
            Spec::Webhook(url, _) => (url.to_string(), CAPACITY),
            Spec::Alertmanager(url, _) => (url.to_string(), BATCH_CAPACITY),
        };
        let filter = filter_of(&spec);
        let queue = Arc::new(Queue::new(capacity));
        let stats = Arc::new(DeliveryStats::new(name, target));
        let (alive, done) = mpsc::channel();
        let route = Self {
            spec,
            held: Held::default(),
            filter,
            queue: queue.clone(),
            stats: stats.clone(),
            done: Some(done),
        };
        threads::spawn("delivery", move || {
            notifier.serve(&queue, &stats);
            drop(alive);
        });
        route
    }

    /// Says whether the event is for this receiver, even if it had to be dropped.
    fn offer(&mut self, notice: &Notice) -> bool {
        let is_told = self.filter.has_passed(&notice.event);
        if self.held.keeps(notice, notice.silenced, self.spec.puts_sources_first(), is_told) && !is_told {
            return false;
        }
        // A start that was told before its silence is not told again, but its end is.
        !(notice.silenced && notice.event.is_start()) && self.pass_on(notice)
    }

    fn pass_on(&mut self, notice: &Notice) -> bool {
        // A person would take this end for the trouble's. The next run tells of what still goes on.
        let is_slack =
            matches!(&self.spec, Spec::Webhook(_, webhook) if webhook.format == WebhookFormat::Slack);
        let is_stop = notice.event.detail.reason() == Some(Reason::Shutdown);
        if is_slack && is_stop && notice.event.kind() != EventKind::QuarantineReleased {
            return false;
        }
        // A test opens an incident at PagerDuty, which only the test of its end can resolve.
        let resolves_test = self.spec.is_pagerduty() && notice.event.test && notice.event.is_end();
        if self.spec.takes_alerts() && !alerts::takes(&notice.event) && !resolves_test {
            return false;
        }
        let admitted = self.filter.admits(&notice.event, clock::moment());
        if admitted == Some(true) {
            for dropped in self.queue.push(notice.clone()) {
                self.stats.count(Outcome::Dropped);
                dropped.report(self.stats.delivery(Some(DROPPED.into())));
            }
            return true;
        }
        if admitted == Some(false) {
            self.stats.count(Outcome::Suppressed);
        }
        self.queue.pass_over(&notice.event);
        false
    }
}

/// The receivers of a configuration, ready to start.
pub struct Prepared(Vec<(String, Spec, Notifier)>);

/// Reads the files that the receivers need, and starts nothing.
pub fn prepare(config: &Config) -> Result<Prepared> {
    let mut prepared = Vec::new();
    for (name, spec) in specs(config)? {
        let notifier = Notifier::new(spec.clone()).with_context(|| name.clone())?;
        prepared.push((name, spec, notifier));
    }
    Ok(Prepared(prepared))
}

/// The receivers that are running. Nothing here blocks.
#[derive(Default)]
pub struct Receivers(Vec<Route>);

impl Receivers {
    /// A receiver that has not changed keeps its queue and cooldown. One that has been removed
    /// still gets what was queued for it. A new one that takes alerts is told what is `firing`.
    pub fn replace(&mut self, prepared: Prepared, firing: &[Notice]) {
        let mut old = std::mem::take(&mut self.0);
        for (name, spec, notifier) in prepared.0 {
            if let Some(same) = old.iter().position(|route| route.spec == spec && route.stats.name == name) {
                self.0.push(old.remove(same));
                continue;
            }
            let mut route = Route::start(name, spec, notifier);
            if route.spec.takes_alerts() {
                for notice in firing {
                    route.offer(notice);
                }
            }
            self.0.push(route);
        }
    }

    pub fn send(&mut self, notice: &Notice) {
        for route in &mut self.0 {
            route.offer(notice);
        }
    }

    /// Ends the alerts of a start that has just been silenced. They fire again if it outlasts the silence.
    pub fn withdraw(&mut self, start: &Notice, end: &Notice) {
        for route in
            self.0.iter_mut().filter(|route| route.spec.takes_alerts() && !route.held.has(&start.event))
        {
            route.pass_on(end);
            route.held.keeps(start, true, false, false);
        }
    }

    /// Sends the starts that were held back, and whose time has come.
    pub fn release_due(&mut self, is_silenced: impl Fn(&Event) -> bool) {
        for route in &mut self.0 {
            for notice in route.held.take_due(clock::moment(), &is_silenced) {
                route.pass_on(&Notice { silenced: false, ..notice });
            }
        }
    }

    /// For each receiver that takes the test, gives what to say if the sender hears nothing.
    pub fn send_test(&mut self, notice: &Notice) -> Vec<Delivery> {
        let mut unanswered = Vec::new();
        for route in &mut self.0 {
            if route.offer(notice) {
                unanswered.push(route.stats.delivery(Some("it has not been delivered yet".into())));
            }
        }
        unanswered
    }

    pub fn delivery_stats(&self) -> Vec<Arc<DeliveryStats>> {
        self.0.iter().map(|route| route.stats.clone()).collect()
    }

    /// By the receiver's name.
    pub fn losses(&self) -> Vec<(String, Losses)> {
        self.0.iter().map(|route| (route.stats.name.clone(), route.queue.losses())).collect()
    }

    /// Lets each thread deliver what waits and end. Gives something for each that hangs up when it has.
    pub fn close(&mut self) -> Vec<Receiver<()>> {
        self.0.drain(..).filter_map(|mut route| route.done.take()).collect()
    }
}

#[cfg(test)]
mod tests {
    use nvmelag_core::model::{Moment, Role};

    use super::*;

    #[test]
    fn only_receivers_that_interrupt_people_leave_out_info_unless_they_ask_for_it() {
        let example = Event::example(EventKind::LatencySpike, Role::Source, jiff::Timestamp::UNIX_EPOCH);
        let spike = |severity| Event { severity, test: false, ..example.clone() };
        let url = "'http://127.0.0.1:9'";
        for (table, gets_info) in [
            ("[[hook]]\ncommand = ['true']".into(), true),
            (format!("[[webhook]]\nurl = {url}"), true),
            (format!("[[webhook]]\nurl = {url}\nformat = 'slack'"), false),
            (format!("[[webhook]]\nurl = {url}\nformat = 'slack'\nevents = ['latency_spike']"), false),
            (format!("[[webhook]]\nurl = {url}\nformat = 'pagerduty'\nrouting_key_file = 'key'"), false),
            (format!("[alertmanager]\nurls = [{url}]"), false),
        ] {
            let gets = |more: &str, severity| {
                let (_, spec) =
                    specs(&crate::config::parse(&format!("{table}\n{more}")).unwrap()).unwrap().remove(0);
                filter_of(&spec).admits(&spike(severity), Moment(0)).is_some()
            };
            assert_eq!([gets("", Severity::Info), gets("", Severity::Warning)], [gets_info, true], "{table}");
            assert!(gets("min_severity = 'info'", Severity::Info), "{table}");
            assert!(!gets("min_severity = 'critical'", Severity::Warning), "{table}");
        }
    }
}
