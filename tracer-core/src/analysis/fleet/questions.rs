//! The queries. Their number does not depend on the size of the fleet.

use std::collections::BTreeMap;

use jiff::Timestamp;
use strum::{EnumIter, IntoEnumIterator};

use super::matchers::{LabelName, Matchers, any_of};
use super::series::{Series, Span};
use crate::model::Nanos;
use crate::settings::{SwitchCounter, SwitchesConfig};

/// One thing to ask Prometheus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter)]
pub enum Question {
    Scrapes,
    Present,
    Unreachable,
    Names,
    Tracing,
    Disks,
    DiskPorts,
    Models,
    Neighbours,
    Exports,
    Settings,
    IncidentStarts,
    IncidentEnds,
    Ongoing,
    Storms,
    /// A host that is not tracing has no incidents, but still raises events such as a lost path.
    Alarms,
    Latency,
    Rate,
    Bytes,
    /// Over the whole window, with the ports at which nothing happened.
    #[strum(disabled)]
    SwitchTotal(SwitchCounter),
    #[strum(disabled)]
    SwitchRises(SwitchCounter),
}

/// What each question got. One that failed is missing.
pub type Answers = BTreeMap<Question, Vec<Series>>;

impl Question {
    /// What goes unknown without its answer.
    pub fn subject(self) -> String {
        match self {
            Self::Scrapes | Self::Present | Self::Unreachable | Self::Names | Self::Tracing => "the hosts",
            Self::Disks | Self::DiskPorts | Self::Models => "the hosts' disks",
            Self::Neighbours => "the ports' neighbours",
            Self::Exports => "the targets",
            Self::Settings => "the NICs' settings",
            Self::IncidentStarts | Self::IncidentEnds | Self::Ongoing | Self::Alarms => {
                "the hosts' incidents"
            }
            Self::Storms => "storms",
            Self::Latency | Self::Rate | Self::Bytes => "the disks' load and latency",
            Self::SwitchTotal(counter) | Self::SwitchRises(counter) => return format!("switches.{counter}"),
        }
        .into()
    }
}

/// A query of the standard API.
#[derive(Clone, Debug)]
pub struct Query {
    pub question: Question,
    pub promql: String,
    /// The time of an instant query, or the last of a range.
    pub end: Timestamp,
    /// A range's first time, and its step.
    pub range: Option<(Timestamp, Nanos)>,
}

/// Which hosts, and when.
#[derive(Clone, Debug)]
pub struct Scope {
    pub window: Span,
    pub matchers: Matchers,
    /// The label whose values tell clusters apart.
    pub cluster_label: LabelName,
}

/// A rate needs two scrapes, which Prometheus allows to be about two minutes apart.
const SHORTEST_RATE: Nanos = Nanos::secs(300);
/// A storm may keep its own host from being scraped. It is still seen if that host is back within this.
const LONGEST_SILENCE: Nanos = Nanos::secs(600);
const SHORTEST_STEP: Nanos = Nanos::secs(5);
/// How many steps a window has for what is rare, for switches, and for what every disk has.
const FINE_STEPS: u64 = 60;
const SWITCH_STEPS: u64 = 30;
const COARSE_STEPS: u64 = 12;
/// A disk that does less than this many requests a second is idle.
const LEAST_RATE: f64 = 1.0;

fn seconds(length: Nanos) -> String {
    format!("{}s", length.0.div_ceil(Nanos::SECOND.0).max(1))
}

impl Scope {
    /// The step of a question that is asked over a range.
    pub fn step(&self, question: Question) -> Option<Nanos> {
        let (steps, shortest) = match question {
            Question::IncidentStarts | Question::IncidentEnds | Question::Storms => {
                (FINE_STEPS, SHORTEST_STEP)
            }
            Question::Scrapes | Question::Latency => (COARSE_STEPS, SHORTEST_RATE),
            Question::SwitchRises(_) => (SWITCH_STEPS, SHORTEST_RATE),
            _ => return None,
        };
        Some(Nanos::secs(self.window.length().0.div_ceil(steps * Nanos::SECOND.0)).max(shortest))
    }

    /// How many points a series has that is there all the time.
    pub fn step_count(&self, step: Nanos) -> u64 {
        self.window.length().0.div_ceil(step.0).max(1)
    }

    fn query(&self, question: Question, promql: String) -> Query {
        let end = self.window.end;
        let range = |step: Nanos| (Nanos(step.0 * (self.step_count(step) - 1)).before(end), step);
        Query { question, promql, end, range: self.step(question).map(range) }
    }

    /// The time that each value of a question covers.
    fn covered(&self, question: Question) -> String {
        seconds(self.step(question).unwrap_or(self.window.length().max(SHORTEST_RATE)))
    }

    fn select(&self, metric: &str, more: &str) -> String {
        let matchers = self.matchers.to_string();
        let comma = if matchers.is_empty() || more.is_empty() { "" } else { "," };
        format!("{metric}{{{matchers}{comma}{more}}}")
    }

    /// Replicas of one Prometheus give each series twice, which `max` makes one.
    fn by_host(&self, labels: &str, series: &str) -> String {
        let comma = if labels.is_empty() { "" } else { "," };
        format!("max by ({},instance{comma}{labels}) ({series})", self.cluster_label.as_str())
    }

    fn storms(&self, step: &str) -> String {
        let began = |metric| {
            let count = self.select(metric, "");
            format!("({count} > last_over_time({count}[{}] offset {step})) * 0", seconds(LONGEST_SILENCE))
        };
        let state = self.select("nvmelag_pfc_state", r#"state="storm""#);
        let lane = |series: &str| self.by_host("interface,priority,direction", series);
        // 1 while it lasts, and 0 for one that came and went between two looks.
        let lasting = lane(&format!("{state} == 1"));
        format!(
            "{lasting} or {} or {}",
            lane(&began("nvmelag_pfc_storms_total")),
            lane(&began("nvmelag_pfc_nic_storms_total"))
        )
    }

    fn promql(&self, question: Question) -> Option<String> {
        const INCIDENT: &str = "device,cause,confidence,culprit_kind,culprit";
        let covered = self.covered(question);
        let over = |function: &str, metric: &str, more: &str, labels: &str| {
            self.by_host(labels, &format!("{function}({}[{covered}])", self.select(metric, more)))
        };
        let info = |metric, labels| over("last_over_time", metric, "", labels);
        let rate = |metric: &str| format!("rate({}[{covered}])", self.select(metric, r#"op=~"read|write""#));
        // A Prometheus that scrapes native histograms has no `_sum` or `_count`.
        let requests = |part: &str| {
            let classic = rate(&format!("nvmelag_io_duration_seconds_{part}"));
            self.by_host(
                "device,op",
                &format!("{classic} or histogram_{part}({})", rate("nvmelag_io_duration_seconds")),
            )
        };
        let busy = || format!("({} >= {LEAST_RATE})", requests("count"));
        Some(match question {
            Question::Scrapes => over("count_over_time", "nvmelag_build_info", "", "job"),
            Question::Present => self.by_host("", &self.select("nvmelag_build_info", "")),
            Question::Unreachable => {
                let is_ours = format!("count by (job) (last_over_time(nvmelag_build_info[{covered}]))");
                self.by_host("", &format!("{} == 0 and on (job) {is_ours}", self.select("up", "")))
            }
            Question::Names => info("nvmelag_host_info", "host_name"),
            Question::Tracing => {
                over("min_over_time", "nvmelag_source_up", r#"source=~"block|target""#, "source")
            }
            Question::Disks => info("nvmelag_device_info", "device,transport,address,nqn"),
            Question::DiskPorts => info("nvmelag_device_port_info", "device,interface"),
            Question::Models => info("nvmelag_device_model_info", "device,model"),
            Question::Neighbours => info("nvmelag_port_neighbour_info", "interface,switch,switch_port"),
            Question::Exports => info("nvmelag_target_port_info", "nqn,address,interface"),
            Question::Settings => {
                self.by_host("interface,setting,value", &self.select("nvmelag_nic_setting_info", ""))
            }
            Question::IncidentStarts => {
                over("max_over_time", "nvmelag_incident_start_timestamp_seconds", "", INCIDENT)
            }
            Question::IncidentEnds => {
                over("max_over_time", "nvmelag_incident_end_timestamp_seconds", "", INCIDENT)
            }
            Question::Ongoing => self.by_host(INCIDENT, &self.select("nvmelag_incident_ongoing", "")),
            Question::Storms => self.storms(&covered),
            Question::Alarms => {
                let events = r#"event=~"latency_spike|io_stalled|path_lost""#;
                format!("{} > 0", over("increase", "nvmelag_events_total", events, "event"))
            }
            Question::Latency => format!("{} / {}", requests("sum"), busy()),
            Question::Rate => busy(),
            Question::Bytes => format!("{} > 0", self.by_host("device,op", &rate("nvmelag_io_bytes_total"))),
            Question::SwitchTotal(_) | Question::SwitchRises(_) => return None,
        })
    }

    /// All that is asked of the hosts.
    pub fn host_queries(&self) -> Vec<Query> {
        Question::iter().filter_map(|question| Some(self.query(question, self.promql(question)?))).collect()
    }

    /// All that is asked of the switches. `{switches}` in a template matches those that `answers` name as
    /// neighbours, with or without a domain and a port number.
    pub fn switch_queries(&self, config: &SwitchesConfig, answers: &Answers) -> Vec<Query> {
        let neighbours = answers.get(&Question::Neighbours).into_iter().flatten();
        let names: std::collections::BTreeSet<&str> =
            neighbours.map(|series| super::switches::short_name(series.label("switch"))).collect();
        let switches = format!("(?i){}(?:[.:].*)?", any_of(names));
        let mut queries = Vec::new();
        for counter in SwitchCounter::iter() {
            let Some(template) = config.template(counter) else { continue };
            // The line ends keep a comment at the end of a template from swallowing what follows.
            let fill = |question| {
                let filled =
                    template.replace("{window}", &self.covered(question)).replace("{switches}", &switches);
                format!("max by ({},switch,port,priority) ({filled}\n)", self.cluster_label.as_str())
            };
            let (total, rises) = (Question::SwitchTotal(counter), Question::SwitchRises(counter));
            queries.push(self.query(total, fill(total)));
            if counter != SwitchCounter::Watermark {
                queries.push(self.query(rises, format!("{} > 0", fill(rises))));
            }
        }
        queries
    }
}
