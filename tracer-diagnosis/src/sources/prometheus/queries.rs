//! The queries. Their number does not depend on the size of the fleet.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nvmelag_core::model::Nanos;
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::settings::{SwitchCounter, SwitchesConfig};
use strum::{EnumIter, IntoEnumIterator};

use super::cluster::Cluster;
use super::matchers::{LabelName, Matchers, any_of};
use super::series::{TimeSeries, short_name};
use crate::params::prometheus::{
    CHART_STEPS, CLOCK_STEPS, COARSE_STEPS, DETAIL_STEP, FINE_STEPS, LEAST_RATE, LONGEST_SILENCE,
    MOST_DETAILED, SHORTEST_RATE, SHORTEST_STEP, SWITCH_STEPS,
};
use crate::time::TimeSpan;
use crate::topology::Path;

const READS_AND_WRITES: &str = r#"op=~"read|write""#;

/// One thing to ask Prometheus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter)]
pub enum QueryKind {
    Scrapes,
    Present,
    Unreachable,
    Names,
    HostNqns,
    /// The seconds by which each host's clock is ahead of Prometheus's.
    Clocks,
    /// The same for hosts that do not export their time, from the ends of their ongoing incidents.
    #[strum(disabled)]
    ClocksFromIncidents,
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
    /// The lanes that have ever had a storm. Their counters may be too young to show a rise.
    StormCounts,
    /// The same as `Storms`, in finer steps, for the one step of those that ends at this time.
    #[strum(disabled)]
    StormsInDetail(Timestamp),
    /// A host that is not tracing has no incidents, but still raises events such as a lost path.
    Alarms,
    Latency,
    Rate,
    Bytes,
    /// The mean latency, the IOPS and the bytes a second of one disk, which the label `figure` tells apart.
    #[strum(disabled)]
    Chart,
    /// Over the whole window, with the ports at which nothing happened.
    #[strum(disabled)]
    SwitchTotal(SwitchCounter),
    #[strum(disabled)]
    SwitchRises(SwitchCounter),
}

/// What each query got. One that failed is missing.
pub type Answers = BTreeMap<QueryKind, Vec<TimeSeries>>;

impl QueryKind {
    /// What goes unknown without its answer.
    pub fn subject(self) -> String {
        match self {
            Self::Scrapes
            | Self::Present
            | Self::Unreachable
            | Self::Names
            | Self::HostNqns
            | Self::Clocks
            | Self::ClocksFromIncidents
            | Self::Tracing => "the hosts",
            Self::Disks | Self::DiskPorts | Self::Models => "the hosts' disks",
            Self::Neighbours => "the ports' neighbours",
            Self::Exports => "the targets",
            Self::Settings => "the NICs' settings",
            Self::IncidentStarts | Self::IncidentEnds | Self::Ongoing | Self::Alarms => {
                "the hosts' incidents"
            }
            Self::Storms | Self::StormCounts | Self::StormsInDetail(_) => "storms",
            Self::Latency | Self::Rate | Self::Bytes | Self::Chart => "the disks' load and latency",
            Self::SwitchTotal(counter) | Self::SwitchRises(counter) => return format!("switches.{counter}"),
        }
        .into()
    }
}

/// A query of the standard API.
#[derive(Clone, Debug)]
pub struct Query {
    pub kind: QueryKind,
    pub promql: String,
    /// The time of an instant query, or the last of a range.
    pub end: Timestamp,
    /// A range's first time, and its step.
    pub range: Option<(Timestamp, Nanos)>,
}

impl Query {
    /// Thanos moves a range back to whole steps, which would hide the newest storm or incident. This asks about the end.
    pub fn of_its_end(&self) -> Option<Self> {
        let is_urgent = matches!(
            self.kind,
            QueryKind::IncidentStarts
                | QueryKind::IncidentEnds
                | QueryKind::Storms
                | QueryKind::StormsInDetail(_)
        );
        is_urgent.then(|| Self { range: None, ..self.clone() })
    }
}

/// Which hosts, and when.
#[derive(Clone, Debug)]
pub struct Scope {
    pub window: TimeSpan,
    pub matchers: Matchers,
    /// The label whose values tell clusters apart.
    pub cluster_label: LabelName,
    /// Whether the server answers [`Self::native_histogram_query`]. VictoriaMetrics does not.
    pub has_native_histograms: bool,
}

/// Whether a step is too long to tell one storm from the next.
pub fn is_coarse(step: Nanos) -> bool {
    step > DETAIL_STEP.times(2.0)
}

fn seconds(length: Nanos) -> String {
    format!("{}s", length.0.div_ceil(Nanos::SECOND.0).max(1))
}

impl Scope {
    /// The step of a query that is asked over a range.
    pub fn step(&self, kind: QueryKind) -> Option<Nanos> {
        let (steps, shortest) = match kind {
            QueryKind::IncidentStarts | QueryKind::IncidentEnds | QueryKind::Storms => {
                (FINE_STEPS, SHORTEST_STEP)
            }
            QueryKind::Scrapes | QueryKind::Latency => (COARSE_STEPS, SHORTEST_RATE),
            QueryKind::Chart => (CHART_STEPS, SHORTEST_STEP),
            QueryKind::SwitchRises(_) => (SWITCH_STEPS, SHORTEST_RATE),
            QueryKind::StormsInDetail(_) => return Some(DETAIL_STEP),
            _ => return None,
        };
        Some(Nanos::secs(self.window.length().0.div_ceil(steps * Nanos::SECOND.0)).max(shortest))
    }

    /// How many points a series has that is there all the time.
    pub fn step_count(&self, step: Nanos) -> u64 {
        self.window.length().0.div_ceil(step.0).max(1)
    }

    fn query(&self, kind: QueryKind, promql: String) -> Query {
        let end = self.window.end;
        let range = |step: Nanos| (Nanos(step.0 * (self.step_count(step) - 1)).before(end), step);
        Query { kind, promql, end, range: self.step(kind).map(range) }
    }

    /// The time that each value of a query covers.
    fn covered(&self, kind: QueryKind) -> String {
        seconds(self.step(kind).unwrap_or(self.window.length().max(SHORTEST_RATE)))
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

    /// The rate of each disk's reads and writes, by `function` over `range`.
    fn rate(&self, metric: &str, function: &str, range: &str) -> String {
        self.by_host("device,op", &format!("{function}({}[{range}])", self.select(metric, READS_AND_WRITES)))
    }

    /// The same of the `sum` or the `count` of their latencies. Native histograms have no such series.
    fn requests(&self, part: &str, function: &str, range: &str) -> String {
        let [classic, native] = [&format!("_{part}"), ""].map(|suffix| {
            let series = self.select(&format!("nvmelag_io_duration_seconds{suffix}"), READS_AND_WRITES);
            format!("{function}({series}[{range}])")
        });
        let either = format!("{classic} or histogram_{part}({native})");
        self.by_host("device,op", if self.has_native_histograms { &either } else { &classic })
    }

    /// It asks for nothing, with the functions that native histograms need.
    pub fn native_histogram_query(&self) -> Query {
        self.query(QueryKind::Present, "histogram_count(vector(0)) + histogram_sum(vector(0))".into())
    }

    /// What one disk did around `span`. Each point is of the last two scrapes, however often those come.
    pub fn chart_query(&self, cluster: &Cluster, path: &Path, span: TimeSpan) -> Query {
        let around = span.widened(SHORTEST_RATE);
        let window = TimeSpan { end: around.end.min(self.window.end), ..around };
        let matchers = (self.matchers.clone())
            .and(self.cluster_label.as_str(), cluster.name.as_deref().unwrap_or_default())
            .and("instance", &cluster.hosts[path.host.0].instance)
            .and("device", &path.device.name);
        let (scope, range) = (Self { window, matchers, ..self.clone() }, seconds(SHORTEST_RATE));
        let [time, count] =
            ["sum", "count"].map(|part| format!("sum({})", scope.requests(part, "irate", &range)));
        let bytes = format!("sum({})", scope.rate("nvmelag_io_bytes_total", "irate", &range));
        let figures = [("mean", format!("{time} / {count}")), ("iops", count), ("bytes", bytes)]
            .map(|(name, series)| format!(r#"label_replace({series}, "figure", "{name}", "", "")"#));
        scope.query(QueryKind::Chart, figures.join(" or "))
    }

    fn storms(&self, kind: QueryKind) -> String {
        let step = self.covered(kind);
        let is_coarse = self.step(kind).is_some_and(is_coarse);
        let began = |metric| {
            let count = self.select(metric, "");
            let since_last_step =
                format!("{count} > last_over_time({count}[{}] offset {step})", seconds(LONGEST_SILENCE));
            // A counter may begin or end within a long step.
            if is_coarse {
                format!("({since_last_step} or increase({count}[{step}]) > 0) * 0")
            } else {
                format!("({since_last_step}) * 0")
            }
        };
        let state = self.select("nvmelag_pfc_state", r#"state="storm""#);
        let lane = |series: &str| self.by_host("interface,priority,direction", series);
        // 1 while it lasts, and 0 for one that came and went between two looks.
        let lasting = lane(&format!("{state} == 1"));
        let counted =
            ["nvmelag_pfc_storms_total", "nvmelag_pfc_nic_storms_total"].map(|metric| lane(&began(metric)));
        format!("{lasting} or {}", counted.join(" or "))
    }

    /// It costs Prometheus much, so it is asked only if a host with an incident has not told its time.
    pub fn clock_query(&self, answers: &Answers) -> Option<Query> {
        let hosts = |kind| -> BTreeSet<_> {
            let all = answers.get(&kind).into_iter().flatten();
            all.map(|series| (series.label(self.cluster_label.as_str()), series.label("instance"))).into_set()
        };
        if hosts(QueryKind::IncidentEnds).is_subset(&hosts(QueryKind::Clocks)) {
            return None;
        }
        let [end, ongoing] = ["nvmelag_incident_end_timestamp_seconds", "nvmelag_incident_ongoing"]
            .map(|metric| self.select(metric, ""));
        let length = self.window.length().max(SHORTEST_RATE);
        let step = Nanos(length.0 / CLOCK_STEPS).max(SHORTEST_STEP);
        // Prometheus may repeat a series that has gone, so both must be of one scrape.
        let in_incident = format!("{end} - (timestamp({end}) == timestamp({ongoing}))");
        let earlier = format!("max_over_time(({in_incident})[{}:{}])", seconds(length), seconds(step));
        let promql = [earlier, in_incident].map(|series| self.by_host("", &series)).join(" or ");
        Some(self.query(QueryKind::ClocksFromIncidents, promql))
    }

    fn promql(&self, kind: QueryKind) -> Option<String> {
        const INCIDENT: &str = "device,cause,confidence,severity,culprit_kind,culprit";
        let covered = self.covered(kind);
        let over = |function: &str, metric: &str, more: &str, labels: &str| {
            self.by_host(labels, &format!("{function}({}[{covered}])", self.select(metric, more)))
        };
        let scraped_at = |metric| format!("timestamp({})", self.select(metric, ""));
        let info = |metric, labels| over("last_over_time", metric, "", labels);
        let requests = |part| self.requests(part, "rate", &covered);
        let busy = || format!("({} >= {LEAST_RATE})", requests("count"));
        Some(match kind {
            QueryKind::Scrapes => over("count_over_time", "nvmelag_build_info", "", "job"),
            QueryKind::Present => self.by_host("", &scraped_at("nvmelag_build_info")),
            QueryKind::HostNqns => info("nvmelag_path_info", "hostnqn"),
            QueryKind::Clocks => {
                let time = self.select("nvmelag_time_seconds", "");
                self.by_host("", &format!("{time} - timestamp({time})"))
            }
            QueryKind::Unreachable => {
                let is_ours = format!("count by (job) (last_over_time(nvmelag_build_info[{covered}]))");
                self.by_host("", &format!("{} == 0 and on (job) {is_ours}", self.select("up", "")))
            }
            QueryKind::Names => info("nvmelag_host_info", "host_name"),
            QueryKind::Tracing => {
                over("min_over_time", "nvmelag_source_up", r#"source=~"block|target|nic""#, "source")
            }
            QueryKind::Disks => info("nvmelag_device_info", "device,transport,address,nqn"),
            QueryKind::DiskPorts => info("nvmelag_device_port_info", "device,interface"),
            QueryKind::Models => info("nvmelag_device_model_info", "device,model"),
            QueryKind::Neighbours => info("nvmelag_port_neighbour_info", "interface,switch,switch_port"),
            QueryKind::Exports => info("nvmelag_target_port_info", "nqn,address,interface"),
            QueryKind::Settings => {
                self.by_host("interface,setting,value", &self.select("nvmelag_nic_setting_info", ""))
            }
            QueryKind::IncidentStarts => {
                over("max_over_time", "nvmelag_incident_start_timestamp_seconds", "", INCIDENT)
            }
            QueryKind::IncidentEnds => {
                over("max_over_time", "nvmelag_incident_end_timestamp_seconds", "", INCIDENT)
            }
            QueryKind::Ongoing => self.by_host(INCIDENT, &scraped_at("nvmelag_incident_ongoing")),
            QueryKind::Storms | QueryKind::StormsInDetail(_) => self.storms(kind),
            QueryKind::StormCounts => format!(
                "{} > 0",
                over("max_over_time", "nvmelag_pfc_storms_total", "", "interface,priority,direction")
            ),
            QueryKind::Alarms => {
                let events = r#"event=~"latency_spike|io_stalled|path_lost""#;
                format!("{} > 0", over("increase", "nvmelag_events_total", events, "event"))
            }
            QueryKind::Latency => format!("{} / {}", requests("sum"), busy()),
            QueryKind::Rate => busy(),
            QueryKind::Bytes => format!("{} > 0", self.rate("nvmelag_io_bytes_total", "rate", &covered)),
            QueryKind::ClocksFromIncidents
            | QueryKind::Chart
            | QueryKind::SwitchTotal(_)
            | QueryKind::SwitchRises(_) => {
                return None;
            }
        })
    }

    /// All that is asked of the hosts.
    pub fn host_queries(&self) -> Vec<Query> {
        QueryKind::iter().filter_map(|kind| Some(self.query(kind, self.promql(kind)?))).collect()
    }

    /// In a long window, two storms may fall into one step. This asks again about the last steps that had any.
    pub fn storm_queries(&self, answers: &Answers) -> Vec<Query> {
        let Some(step) = self.step(QueryKind::Storms).filter(|&step| is_coarse(step)) else {
            return Vec::new();
        };
        let points = answers.get(&QueryKind::Storms).into_iter().flatten().flat_map(|series| &series.points);
        let ends: BTreeSet<Timestamp> = points.map(|&(end, _)| end).into_set();
        let query = |end| {
            let (kind, scope) = (
                QueryKind::StormsInDetail(end),
                Self { window: TimeSpan { start: step.before(end), end }, ..self.clone() },
            );
            scope.query(kind, scope.storms(kind))
        };
        ends.into_iter().rev().take(MOST_DETAILED).map(query).collect()
    }

    /// All that is asked of the switches. `{switches}` in a template matches those that `answers` name as
    /// neighbours, with or without a domain and a port number.
    pub fn switch_queries(&self, config: &SwitchesConfig, answers: &Answers) -> Vec<Query> {
        let neighbours = answers.get(&QueryKind::Neighbours).into_iter().flatten();
        let names: BTreeSet<&str> = neighbours.map(|series| short_name(series.label("switch"))).into_set();
        let switches = format!("(?i){}(?:[.:].*)?", any_of(names));
        let mut queries = Vec::new();
        for counter in SwitchCounter::iter() {
            let Some(template) = config.template(counter) else { continue };
            // The line ends keep a comment at the end of a template from swallowing what follows.
            let fill = |kind| {
                let filled =
                    template.replace("{window}", &self.covered(kind)).replace("{switches}", &switches);
                format!("max by ({},switch,port,priority) ({filled}\n)", self.cluster_label.as_str())
            };
            let (total, rises) = (QueryKind::SwitchTotal(counter), QueryKind::SwitchRises(counter));
            queries.push(self.query(total, fill(total)));
            if counter != SwitchCounter::Watermark {
                queries.push(self.query(rises, format!("{} > 0", fill(rises))));
            }
        }
        queries
    }
}
