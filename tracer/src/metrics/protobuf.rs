//! Prometheus's protobuf format, the only one that carries native histograms.
//!
//! The messages are those of `io.prometheus.client`, with only the fields that nvmelag fills. Generating them would
//! need a protobuf compiler in every build.

use nvmelag_core::model;
use prost::Message;

use super::buckets::{SCHEMA, classic_buckets, native_buckets};
use super::family::{Family, Labels, Samples};

#[derive(Message)]
struct MetricFamily {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    help: String,
    #[prost(int32, tag = 3)]
    kind: i32,
    #[prost(message, repeated, tag = 4)]
    metrics: Vec<Metric>,
}

enum MetricType {
    Counter = 0,
    Gauge = 1,
    Histogram = 4,
}

#[derive(Message)]
struct Metric {
    #[prost(message, repeated, tag = 1)]
    labels: Vec<LabelPair>,
    /// A message with one number, as a counter is.
    #[prost(message, optional, tag = 2)]
    gauge: Option<f64>,
    #[prost(message, optional, tag = 3)]
    counter: Option<f64>,
    #[prost(message, optional, tag = 7)]
    histogram: Option<Histogram>,
}

#[derive(Message)]
struct LabelPair {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    value: String,
}

#[derive(Message)]
struct Histogram {
    #[prost(uint64, tag = 1)]
    count: u64,
    #[prost(double, tag = 2)]
    sum: f64,
    #[prost(message, repeated, tag = 3)]
    classic: Vec<Bucket>,
    #[prost(sint32, tag = 5)]
    schema: i32,
    #[prost(double, tag = 6)]
    zero_threshold: f64,
    #[prost(message, repeated, tag = 12)]
    spans: Vec<BucketSpan>,
    /// Each native bucket's count, less that of the one before.
    #[prost(sint64, repeated, tag = 13)]
    deltas: Vec<i64>,
}

#[derive(Message)]
struct Bucket {
    #[prost(uint64, tag = 1)]
    cumulative_count: u64,
    #[prost(double, tag = 2)]
    upper_bound: f64,
}

/// A run of native buckets.
#[derive(Message)]
struct BucketSpan {
    /// The gap before it.
    #[prost(sint32, tag = 1)]
    offset: i32,
    #[prost(uint32, tag = 2)]
    length: u32,
}

impl From<model::Histogram> for Histogram {
    fn from(times: model::Histogram) -> Self {
        let mut message = Self { count: times.count(), sum: times.sum_seconds(), ..Self::default() };
        let mut cumulative_count = 0;
        for (upper_bound, count) in classic_buckets(&times) {
            cumulative_count += count;
            message.classic.push(Bucket { cumulative_count, upper_bound });
        }
        if times.has_only_means() {
            return message;
        }
        message.schema = SCHEMA;
        // A threshold above zero is what marks an empty histogram as native.
        message.zero_threshold = 2_f64.powi(-128);
        let (mut next_index, mut count_before) = (0, 0);
        for (index, count) in native_buckets(&times) {
            let offset = index - next_index;
            match message.spans.last_mut() {
                Some(span) if offset == 0 => span.length += 1,
                _ => message.spans.push(BucketSpan { offset, length: 1 }),
            }
            message.deltas.push(count.cast_signed() - count_before);
            (next_index, count_before) = (index + 1, count.cast_signed());
        }
        message
    }
}

fn metrics<V>(samples: Vec<(Labels, V)>, fill: fn(&mut Metric, V)) -> Vec<Metric> {
    let metric = |(labels, value): (Labels, V)| {
        let labels = labels.into_iter().map(|(name, value)| LabelPair { name: name.into(), value });
        let mut metric = Metric { labels: labels.collect(), ..Metric::default() };
        fill(&mut metric, value);
        metric
    };
    samples.into_iter().map(metric).collect()
}

impl From<Family> for MetricFamily {
    fn from(Family { name, help, samples }: Family) -> Self {
        let (kind, suffix, metrics) = match samples {
            Samples::Counter(all) => {
                (MetricType::Counter, "_total", metrics(all, |metric, value| metric.counter = Some(value)))
            }
            Samples::Gauge(all) => {
                (MetricType::Gauge, "", metrics(all, |metric, value| metric.gauge = Some(value)))
            }
            Samples::Histogram(all) => (
                MetricType::Histogram,
                "",
                metrics(all, |metric, times| metric.histogram = Some(times.into())),
            ),
        };
        Self { name: name + suffix, help: help.into(), kind: kind as i32, metrics }
    }
}

/// A native histogram has no series of its count or its sum, and the PromQL functions that give them are an error in
/// VictoriaMetrics. With these two counters, one query works on both.
fn count_and_sum(family: &Family) -> Vec<Family> {
    let Samples::Histogram(samples) = &family.samples else { return Vec::new() };
    let counter = |part, value: fn(&model::Histogram) -> f64| Family {
        name: format!("{}_{part}", family.name),
        help: family.help,
        samples: Samples::Counter(
            samples.iter().map(|(labels, each)| (labels.clone(), value(each))).collect(),
        ),
    };
    vec![counter("count", |each| each.count() as f64), counter("sum", model::Histogram::sum_seconds)]
}

pub fn encode(mut families: Vec<Family>) -> Vec<u8> {
    families.extend(families.iter().flat_map(count_and_sum).collect::<Vec<_>>());
    let mut page = Vec::new();
    for family in families.into_iter().map(MetricFamily::from).filter(|family| !family.metrics.is_empty()) {
        page.append(&mut family.encode_length_delimited_to_vec());
    }
    page
}
