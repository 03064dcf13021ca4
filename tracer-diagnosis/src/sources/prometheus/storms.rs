//! One host's storms. Its counters say who sent the pause, and its incidents say exactly when.

use std::collections::{BTreeMap, BTreeSet};

use nvmelag_core::model::{Cause, Direction, Lane, Nanos};
use nvmelag_core::order::OrderBy;

use super::series::TimeSeries;
use crate::detect::Storm;
use crate::finding::HostFinding;
use crate::params::prometheus::SCRAPE_DELAY;
use crate::time::TimeSpan;
use crate::topology::HostId;

/// One host's series about storms.
#[derive(Default)]
pub struct StormSeries<'a> {
    /// The steps in which each lane stormed. A value of 1 means that it still did at the step's end.
    steps: BTreeMap<(&'a str, Lane), BTreeMap<TimeSpan, f64>>,
    /// The lanes that have ever stormed.
    pub counted: Vec<&'a TimeSeries>,
}

fn lane(series: &TimeSeries) -> (&str, Lane) {
    // A NIC's own count has no direction: it is of the pause that it sent.
    let direction = series.named("direction").unwrap_or(Direction::Tx);
    (series.label("interface"), Lane { priority: series.label("priority").parse().ok(), direction })
}

fn storm(host: HostId, (port, lane): (&str, Lane), span: TimeSpan, ongoing: bool) -> Storm {
    let initiators = BTreeSet::new();
    Storm {
        host,
        port: port.into(),
        lane,
        span,
        is_timed: false,
        ongoing,
        quarantined: false,
        pause: None,
        initiators,
        jobs: BTreeSet::new(),
    }
}

impl<'a> StormSeries<'a> {
    pub fn add(&mut self, series: &'a TimeSeries, steps: impl Iterator<Item = (TimeSpan, f64)>) {
        self.steps.entry(lane(series)).or_default().extend(steps);
    }

    /// Each lane's runs of consecutive steps.
    fn runs(&self, host: HostId, window: TimeSpan) -> Vec<Storm> {
        let mut runs: Vec<Storm> = Vec::new();
        for (&lane, steps) in &self.steps {
            let first = runs.len();
            for (&step, &value) in steps.iter().filter(|(step, _)| step.overlaps(window)) {
                let ongoing = step.end == window.end && value > 0.0;
                match runs[first..].last_mut().filter(|run| run.span.overlaps(step)) {
                    Some(run) => (run.span.end, run.ongoing) = (step.end, ongoing),
                    None => runs.push(storm(host, lane, step, ongoing)),
                }
            }
        }
        runs
    }

    /// The lane of a storm that no counter was seen to rise for. The host is its source only if that port
    /// has never been a victim.
    fn uncounted(&self, finding: &'a HostFinding) -> Option<(&'a str, Lane)> {
        let port = finding
            .reported_culprit
            .as_ref()
            .map(|culprit| &culprit.name)
            .or(finding.device.ports.first())?;
        let lanes = self.counted.iter().map(|&series| lane(series)).filter(|(name, _)| name == port);
        let unknown = (port.as_str(), Lane { priority: None, direction: Direction::Rx });
        Some(lanes.max_by_key(|(_, lane)| lane.direction == Direction::Rx).unwrap_or(unknown))
    }

    /// `findings` are the host's own. A run for which `is_coarse` holds may have several storms. A host that
    /// was both source and victim in one is not called the source of any incident.
    pub fn storms(
        &self,
        host: HostId,
        findings: &'a [HostFinding],
        window: TimeSpan,
        is_coarse: impl Fn(TimeSpan) -> bool,
    ) -> Vec<Storm> {
        let runs = self.runs(host, window);
        let mut stormed: Vec<&HostFinding> =
            findings.iter().filter(|each| each.cause() == Cause::PfcStorm).collect();
        stormed.order_by_key(|each| each.span());
        stormed.dedup_by_key(|each| (each.span(), each.reported_culprit.clone()));
        let mut is_timed = vec![false; runs.len()];
        let mut storms = Vec::new();
        for finding in stormed {
            let within = |delay: Nanos| -> Vec<usize> {
                let span = TimeSpan { start: finding.start, end: delay.after(finding.end) };
                (0..runs.len()).filter(|&index| runs[index].span.overlaps(span)).collect()
            };
            let own = Some(within(Nanos::ZERO))
                .filter(|own| !own.is_empty())
                .unwrap_or_else(|| within(SCRAPE_DELAY));
            let is_victim = own.iter().any(|&index| runs[index].lane.direction == Direction::Rx);
            let timed = |run: Storm| {
                let ongoing =
                    finding.ongoing || run.ongoing && SCRAPE_DELAY.after(finding.end) >= run.span.end;
                Storm { span: finding.span(), is_timed: true, ongoing, ..run }
            };
            for &index in &own {
                let run = &runs[index];
                if run.lane.direction == Direction::Rx || !is_victim || !is_coarse(run.span) {
                    storms.push(timed(run.clone()));
                    is_timed[index] = true;
                }
            }
            if own.is_empty() {
                storms.extend(
                    self.uncounted(finding).map(|lane| timed(storm(host, lane, finding.span(), false))),
                );
            }
        }
        let untimed = runs.into_iter().zip(is_timed).filter(|(_, is_timed)| !is_timed);
        storms.extend(untimed.map(|(run, _)| Storm {
            span: TimeSpan { start: SCRAPE_DELAY.before(run.span.start), ..run.span },
            ..run
        }));
        storms
    }
}
