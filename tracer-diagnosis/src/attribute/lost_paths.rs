//! Paths that the kernel gave up while they were down. Their incident goes on without them, for as long as
//! their namespace has fewer paths than it had.

use jiff::Timestamp;
use nvmelag_core::model::{Detail, Interval, Reason};

use crate::finding::{HostFinding, Symptom};

/// Each with the number of paths that its namespace had with it.
#[derive(Clone, Default)]
pub struct LostPaths(Vec<(HostFinding, usize)>);

fn paths_of(namespace: &str, interval: &Interval) -> usize {
    interval
        .activity
        .devices
        .values()
        .filter(|activity| activity.device.head() == namespace && !activity.device.is_dm_multipath())
        .count()
}

impl LostPaths {
    /// Keeps the last episode of a disk that is not in `interval` any more, or gives it back as ended.
    pub fn keep(&mut self, mut affected: HostFinding, interval: &Interval) -> Option<HostFinding> {
        let namespace = affected.device.head();
        let left = paths_of(namespace, interval);
        let lost_before = self.0.iter().filter(|(lost, _)| lost.device.head() == namespace).count();
        match &mut affected.symptom {
            Symptom::PathDown { is_gone, .. } if left > 0 => *is_gone = true,
            _ => return Some(affected),
        }
        self.0.push((HostFinding { ongoing: true, ..affected }, left + lost_before + 1));
        None
    }

    /// Gives those whose namespace has its paths again, has gone too, or was said to be as it should.
    pub fn observe(&mut self, interval: &Interval, now: Timestamp) -> Vec<HostFinding> {
        for (lost, _) in &mut self.0 {
            lost.end = now;
        }
        let is_over = |(lost, had): &mut (HostFinding, usize)| {
            let namespace = lost.device.head();
            let is_restored = interval.events.iter().any(|event| matches!(&event.detail, Detail::RedundancyRestored(end) if end.device == namespace && end.ending.reason != Reason::Shutdown));
            let paths = paths_of(namespace, interval);
            paths == 0 || paths >= *had || is_restored
        };
        self.0.extract_if(.., is_over).map(|(lost, _)| HostFinding { ongoing: false, ..lost }).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &HostFinding> {
        self.0.iter().map(|(lost, _)| lost)
    }
}
