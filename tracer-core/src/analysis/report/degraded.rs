//! When each namespace, link and drive was degraded.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Degradation, Interval};
use crate::text::clock_time;

/// One [`Degradation`] of one subject, from the first time that it was seen to the last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DegradationReport {
    pub kind: String,
    pub subject: String,
    pub start: Timestamp,
    /// `None` while it lasts.
    pub end: Option<Timestamp>,
    pub text: String,
    pub advice: String,
}

impl DegradationReport {
    /// When, what, and while it lasts what to do.
    pub fn line(&self) -> String {
        let Self { text, advice, .. } = self;
        let start = clock_time(self.start);
        match self.end {
            None => format!("Since {start} or earlier, {text}. {advice}"),
            Some(end) => format!("Seen between {start} and {}: {text}.", clock_time(end)),
        }
    }
}

/// By kind and subject.
#[derive(Default)]
pub struct Degradations(BTreeMap<(&'static str, String), DegradationReport>);

impl Degradations {
    /// Takes the next interval.
    pub fn observe(&mut self, interval: &Interval) {
        for report in self.0.values_mut() {
            report.end.get_or_insert(interval.start);
        }
        let controllers = &interval.activity.context.controllers;
        for device in interval.activity.devices.values().map(|disk| &disk.device) {
            let controller = device.controller.as_ref().and_then(|name| controllers.get(name));
            for each in Degradation::of(device, controller) {
                let key = (each.kind(), each.subject(device));
                let report = DegradationReport {
                    kind: key.0.into(),
                    subject: key.1.clone(),
                    start: self.0.get(&key).map_or(interval.start, |earlier| earlier.start),
                    end: None,
                    text: each.describe(device),
                    advice: each.remedy(),
                };
                self.0.insert(key, report);
            }
        }
    }

    pub fn forget_ended(&mut self) {
        self.0.retain(|_, report| report.end.is_none());
    }

    pub fn iter(&self) -> impl Iterator<Item = &DegradationReport> {
        self.0.values()
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::report::{Builder, Verdict};
    use crate::model::{Device, Latency, Setup, Transport};
    use crate::testing::{interval, path};

    #[test]
    fn a_report_tells_of_a_time_without_an_optimized_path_that_has_ended() {
        let lines_after = |seconds: u64| {
            let mut builder = Builder::new(Setup::default());
            for second in 0..seconds {
                let lacks_optimized_path = (2..5).contains(&second);
                let device = Device { lacks_optimized_path, ..path("nvme1c1n1", Transport::Tcp) };
                builder.add(&interval(second, &device, Latency::default()));
            }
            builder.report(Verdict::default()).degraded
        };
        assert!(lines_after(2).is_empty());
        assert!(
            lines_after(4)[0].line().contains("every usable path to nvme1n1 is ANA non-optimized. Connect")
        );
        let ended = &lines_after(9)[0];
        assert_eq!((ended.start.as_second(), ended.end.map(jiff::Timestamp::as_second)), (2, Some(5)));
    }
}
