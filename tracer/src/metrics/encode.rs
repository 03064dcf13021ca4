//! The choice of an exposition format, and the two text formats.

use std::fmt;

use anyhow::Result;
use nvmelag_core::model::Histogram;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::buckets::classic_buckets;
use super::family::{Family, Labels, Samples};
use super::protobuf;

/// Just under 2⁵³, up to which a float holds every whole number.
const LARGEST_WHOLE: f64 = 9e15;

/// How a scrape is encoded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text,
    OpenMetrics,
    /// The only one that carries native histograms.
    Protobuf,
}

impl Format {
    /// The one that an `Accept` header weighs highest.
    pub fn negotiate(accept: &str) -> Self {
        let offer = |offer: &str| {
            let mut parts = offer.split(';').map(str::trim);
            let format = match parts.next()? {
                "application/vnd.google.protobuf" if offer.contains("encoding=delimited") => Self::Protobuf,
                "application/openmetrics-text" => Self::OpenMetrics,
                "text/plain" | "*/*" => Self::Text,
                _ => return None,
            };
            let weight: f32 = match parts.find_map(|part| part.strip_prefix("q=")) {
                Some(weight) => weight.parse().ok()?,
                None => 1.0,
            };
            (weight > 0.0).then_some((weight, format))
        };
        accept
            .rsplit(',')
            .filter_map(offer)
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map_or(Self::Text, |(_, format)| format)
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text => "text/plain; version=0.0.4; charset=utf-8",
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Protobuf => {
                "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited"
            }
        }
    }
}

fn is_whole(value: f64) -> bool {
    value.fract() == 0.0 && value.abs() < LARGEST_WHOLE
}

fn encode_counter(encoder: &mut MetricEncoder, value: f64) -> fmt::Result {
    if is_whole(value) {
        encoder.encode_counter::<NoLabelSet, _, u64>(&(value as u64), None)
    } else {
        encoder.encode_counter::<NoLabelSet, _, u64>(&value, None)
    }
}

fn encode_gauge(encoder: &mut MetricEncoder, value: f64) -> fmt::Result {
    if is_whole(value) { encoder.encode_gauge(&(value as i64)) } else { encoder.encode_gauge(&value) }
}

fn encode_histogram(encoder: &mut MetricEncoder, histogram: &Histogram) -> fmt::Result {
    let (sum, count) = (histogram.sum_seconds(), histogram.count());
    encoder.encode_histogram::<NoLabelSet>(sum, count, &classic_buckets(histogram), None)
}

#[derive(Debug)]
struct Scrape {
    families: Vec<Family>,
}

fn encode_family<V>(
    encoder: &mut DescriptorEncoder,
    family: &Family,
    kind: MetricType,
    samples: &[(Labels, V)],
    encode: impl Fn(&mut MetricEncoder, &V) -> fmt::Result,
) -> fmt::Result {
    if samples.is_empty() {
        return Ok(());
    }
    let mut encoder = encoder.encode_descriptor(&family.name, family.help, None, kind)?;
    for (labels, value) in samples {
        if labels.is_empty() {
            encode(&mut encoder, value)?;
        } else {
            encode(&mut encoder.encode_family(labels)?, value)?;
        }
    }
    Ok(())
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in &self.families {
            match &family.samples {
                Samples::Counter(samples) => {
                    encode_family(&mut encoder, family, MetricType::Counter, samples, |out, &value| {
                        encode_counter(out, value)
                    })?;
                }
                Samples::Gauge(samples) => {
                    encode_family(&mut encoder, family, MetricType::Gauge, samples, |out, &value| {
                        encode_gauge(out, value)
                    })?;
                }
                Samples::Histogram(samples) => {
                    encode_family(&mut encoder, family, MetricType::Histogram, samples, encode_histogram)?;
                }
            }
        }
        Ok(())
    }
}

/// The older text format is OpenMetrics without the end mark, and with `_total` in a counter's header.
fn without_openmetrics(text: &str, counters: &[String]) -> String {
    let mut plain = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let name = line.starts_with("# ").then(|| line.split(' ').nth(2)).flatten();
        match name.filter(|name| counters.iter().any(|counter| counter == name)) {
            Some(name) => plain.push_str(&line.replacen(name, &format!("{name}_total"), 1)),
            None if line == "# EOF\n" => {}
            None => plain.push_str(line),
        }
    }
    plain
}

pub fn encode(families: Vec<Family>, format: Format) -> Result<Vec<u8>> {
    if format == Format::Protobuf {
        return Ok(protobuf::encode(families));
    }
    let counters = families.iter().filter(|family| matches!(family.samples, Samples::Counter(_)));
    let counters: Vec<String> = counters.map(|family| family.name.clone()).collect();
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Scrape { families }));
    let mut page = String::new();
    text::encode(&mut page, &registry)?;
    Ok(if format == Format::Text { without_openmetrics(&page, &counters) } else { page }.into_bytes())
}
