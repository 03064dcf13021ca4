//! Turns one SPDK's totals into what each of its subsystems served since the last sample.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Buckets;
use super::answers::{Bdev, IoStat, Reactors};
use crate::model::{
    Backing, Histogram, Initiator, Latency, Merge, Nanos, Nsid, PendingCommand, Queue, ServedNamespace, Spdk,
    Target,
};
use crate::order::IntoOrdered;

/// Two calls are not answered at the same instant, so their counts differ by some requests and a share.
const STRAY_REQUESTS: u64 = 8;
const STRAY_SHARE: f64 = 0.05;

/// A subsystem, and who uses it.
#[derive(Clone, Default)]
pub struct Export {
    pub nqn: String,
    /// Each is backed by a bdev, which has no disks.
    pub namespaces: BTreeMap<Nsid, Arc<Backing>>,
    /// What all its initiators have in common, and all their ports.
    pub common: Arc<Initiator>,
    pub initiators: Option<Vec<Arc<Initiator>>>,
}

impl Export {
    /// `known` are its initiators, or else its listeners.
    pub fn common_to(known: &[Arc<Initiator>]) -> Initiator {
        fn same<T: PartialEq + Clone>(
            known: &[Arc<Initiator>],
            part: fn(&Initiator) -> &Option<T>,
        ) -> Option<T> {
            let first = part(known.first()?);
            first.clone().filter(|_| known.iter().all(|other| part(other) == first))
        }
        let mut ports: Vec<String> = known.iter().flat_map(|each| each.ports.clone()).collect();
        ports.sort();
        ports.dedup();
        Initiator {
            hostnqn: same(known, |each| &each.hostnqn),
            host_address: same(known, |each| &each.host_address),
            transport: same(known, |each| &each.transport),
            address: same(known, |each| &each.address),
            interface: same(known, |each| &each.interface),
            ports,
        }
    }

    /// With no commands.
    pub fn idle(&self) -> Target {
        let spdk = Spdk { initiators: self.initiators.clone(), ..Spdk::default() };
        Target {
            nqn: self.nqn.clone(),
            initiator: self.common.clone(),
            spdk: Some(spdk),
            ..Target::default()
        }
    }
}

/// The totals of one SPDK at one time.
pub struct Sample {
    pub io: IoStat,
    pub reactors: Option<Reactors>,
    pub buffer_waits: Option<u64>,
    /// Commands of every kind.
    pub completed: Option<u64>,
    /// Of the bdevs that have one and have been used.
    pub histograms: BTreeMap<String, Buckets>,
}

/// Remembers the last sample.
#[derive(Default)]
pub struct Meter {
    last: Option<Sample>,
    bdevs: BTreeMap<String, Bdev>,
    histograms: BTreeMap<String, Buckets>,
    /// The tick since which each bdev has had requests in flight and ended none.
    stuck_since: BTreeMap<String, u64>,
}

fn nanos(ticks: u64, io: &IoStat) -> u128 {
    u128::from(ticks) * u128::from(Nanos::SECOND.0) / u128::from(io.tick_rate.max(1))
}

fn length(ticks: u64, io: &IoStat) -> Nanos {
    Nanos(nanos(ticks, io).try_into().unwrap_or(u64::MAX))
}

/// Nothing if its counters have been reset.
fn served_since(now: &Bdev, then: &Bdev, io: &IoStat) -> Option<ServedNamespace> {
    let mut served = ServedNamespace::default();
    for ((op, now), (_, then)) in now.ops().into_iter().zip(then.ops()) {
        let [count, bytes, ticks] = [0, 1, 2].map(|figure| now[figure].checked_sub(then[figure]));
        let total = Histogram::of_mean(count?, nanos(ticks?, io));
        served.ops.extend(
            (!total.is_empty()).then_some((op, Latency { bytes: bytes?, total, ..Latency::default() })),
        );
    }
    Some(served)
}

impl Sample {
    /// What all subsystems share.
    fn load_since(&self, last: &Self) -> Spdk {
        let both = self
            .reactors
            .iter()
            .zip(&last.reactors)
            .flat_map(|(now, then)| now.reactors.iter().zip(&then.reactors));
        let shares = both.filter(|(now, then)| now.lcore == then.lcore).filter_map(|(now, then)| {
            let (busy, idle) =
                (now.busy.checked_sub(then.busy)? as f64, now.idle.checked_sub(then.idle)? as f64);
            (busy + idle > 0.0).then_some(busy / (busy + idle))
        });
        let busiest = shares.reduce(f64::max);
        let reactor_time =
            busiest.map_or(Nanos::ZERO, |_| length(self.io.ticks.saturating_sub(last.io.ticks), &self.io));
        Spdk {
            reactor_busy: reactor_time.times(busiest.unwrap_or(0.0)),
            reactor_time,
            buffer_waits: self
                .buffer_waits
                .zip(last.buffer_waits)
                .and_then(|(now, then)| now.checked_sub(then)),
            ..Spdk::default()
        }
    }
}

impl Meter {
    /// Whether a bdev has ended a request since the last sample.
    pub fn has_moved(&self, bdev: &Bdev) -> bool {
        self.bdevs.get(&bdev.name).map_or(0, Bdev::count) != bdev.count()
    }

    /// The times of `count` requests, unless the histogram lacks them. In 26.05, one that was turned on before its
    /// namespace was added stays empty.
    fn histogram(&self, name: &str, count: u64, sample: &Sample) -> Option<Histogram> {
        let now = sample.histograms.get(name).filter(|buckets| !buckets.is_empty())?;
        now.since(self.histograms.get(name)?)
            .filter(|times| times.count().saturating_add(STRAY_REQUESTS) >= count / 2)
    }

    fn measure(
        &self,
        export: &Export,
        bdevs: &BTreeMap<&str, &Bdev>,
        sample: &Sample,
        load: &Spdk,
    ) -> Target {
        let (mut target, mut total) = (export.idle(), Histogram::default());
        let own = || {
            export
                .namespaces
                .iter()
                .filter_map(|(&nsid, backing)| Some((nsid, backing, *bdevs.get(&*backing.path)?)))
        };
        let new = Bdev::default();
        for (nsid, backing, bdev) in own() {
            let then = self.bdevs.get(&bdev.name).unwrap_or(&new);
            if let failed @ 1.. = bdev.errors().unwrap_or(0).saturating_sub(then.errors().unwrap_or(0)) {
                target.errors.entry(Queue(0)).or_default().merge_from(&failed);
            }
            let Some(served) = served_since(bdev, then, &sample.io).filter(|served| !served.ops.is_empty())
            else {
                continue;
            };
            let means = served.total();
            let all_ops = self.histogram(&bdev.name, means.count(), sample).unwrap_or(means);
            total.merge_from(&all_ops);
            target
                .namespaces
                .insert(nsid, ServedNamespace { backing: Some(backing.clone()), all_ops, ..served });
        }
        target.queues.extend((!total.is_empty()).then_some((Queue(0), total)));
        target.knows_pending =
            sample.completed.is_some() && own().all(|(.., bdev)| bdev.queue_depth.is_some());
        let counts_errors = own().all(|(.., bdev)| bdev.errors().is_some());
        target.spdk = Some(Spdk { counts_errors, initiators: export.initiators.clone(), ..load.clone() });
        target
    }

    /// A bdev does not count its flushes and the like. So it is stuck only while the target ends no more commands than
    /// the bdevs have counted.
    fn find_stuck(
        &mut self,
        targets: &mut [Target],
        exports: &[Export],
        sample: &Sample,
        completed: Option<u64>,
    ) {
        let counted = targets.iter().map(Target::count).fold(0, u64::saturating_add) as f64;
        let is_all_counted = completed.is_some_and(|all| all as f64 <= counted * (1.0 + STRAY_SHARE));
        let waiting = sample
            .io
            .bdevs
            .iter()
            .filter(|bdev| bdev.queue_depth > Some(0) && is_all_counted && !self.has_moved(bdev));
        let since = |bdev: &Bdev| {
            (bdev.name.clone(), self.stuck_since.get(&bdev.name).copied().unwrap_or(sample.io.ticks))
        };
        self.stuck_since = waiting.map(since).into_map();
        for (target, export) in targets.iter_mut().zip(exports) {
            for (&nsid, backing) in &export.namespaces {
                let Some(&since) =
                    self.stuck_since.get(&backing.path).filter(|&&since| since < sample.io.ticks)
                else {
                    continue;
                };
                let age = length(sample.io.ticks - since, &sample.io);
                target.oldest = target.oldest.max(Some(PendingCommand {
                    age,
                    queue: Queue(0),
                    nsid: Some(nsid),
                    op: None,
                }));
                target.namespaces.entry(nsid).or_default().backing = Some(backing.clone());
            }
        }
    }

    /// One target for each export. The first sample gives none.
    pub fn advance(&mut self, mut sample: Sample, exports: &[Export]) -> Vec<Target> {
        let mut targets = Vec::new();
        if let Some(last) = self.last.take() {
            let (load, bdevs) =
                (sample.load_since(&last), sample.io.bdevs.iter().map(|bdev| (&*bdev.name, bdev)).into_map());
            targets = exports.iter().map(|export| self.measure(export, &bdevs, &sample, &load)).collect();
            let completed =
                sample.completed.zip(last.completed).and_then(|(now, then)| now.checked_sub(then));
            self.find_stuck(&mut targets, exports, &sample, completed);
        }
        // A histogram that was not read while its bdev worked is out of date.
        for bdev in sample.io.bdevs.iter().filter(|bdev| self.has_moved(bdev)).collect::<Vec<_>>() {
            self.histograms.remove(&bdev.name);
        }
        self.bdevs = sample.io.bdevs.drain(..).map(|bdev| (bdev.name.clone(), bdev)).into_map();
        self.histograms.append(&mut sample.histograms);
        self.histograms.retain(|name, _| self.bdevs.contains_key(name));
        self.last = Some(sample);
        targets
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::buckets::tests::answer;
    use super::*;

    /// A synthetic bdev whose reads take 2 ms, with one in flight.
    fn after(
        meter: &mut Meter,
        second: u64,
        reads: u64,
        flushes: u64,
        in_histogram: Option<u64>,
    ) -> Option<Target> {
        let bdev = json!({
            "name": "b", "num_read_ops": reads, "bytes_read": 512 * reads, "read_latency_ticks": 2 * reads, "queue_depth": 1,
            "num_write_ops": 0, "bytes_written": 0, "write_latency_ticks": 0,
            "num_unmap_ops": 0, "bytes_unmapped": 0, "unmap_latency_ticks": 0,
        });
        let io = serde_json::from_value(json!({"tick_rate": 1000, "ticks": 1000 * second, "bdevs": [bdev]}))
            .unwrap();
        let histograms = in_histogram.map(|count| ("b".into(), answer(count, None))).into_iter().collect();
        let backing = Arc::new(Backing { path: "b".into(), disks: Vec::new() });
        let export = Export { nqn: "n".into(), namespaces: [(Nsid(1), backing)].into(), ..Export::default() };
        let sample =
            Sample { io, reactors: None, buffer_waits: None, completed: Some(reads + flushes), histograms };
        meter.advance(sample, &[export]).pop()
    }

    #[test]
    fn percentiles_come_only_from_a_histogram_that_has_the_requests_and_a_reset_counts_nothing() {
        let mut meter = Meter::default();
        assert_eq!(after(&mut meter, 0, 50, 0, Some(0)), None);
        let mut figures = |reads, in_histogram| {
            let target = after(&mut meter, 1, reads, 0, in_histogram).unwrap();
            (target.count(), target.total().quantile(0.5).is_some())
        };
        assert_eq!(figures(150, Some(0)), (100, false), "it stays empty");
        assert_eq!(figures(250, Some(101)), (100, true));
        assert_eq!(figures(350, Some(102)), (100, false), "it counts only another operation");
        assert_eq!(figures(450, None), (100, false));
        assert_eq!(figures(550, Some(402)), (100, false), "it has the last second's too");
        assert_eq!(figures(7, None), (0, false));
    }

    #[test]
    fn a_bdev_with_a_request_in_flight_is_stuck_unless_the_target_ends_commands_that_no_bdev_counts() {
        let mut meter = Meter::default();
        let mut age = |second, reads, flushes| {
            after(&mut meter, second, reads, flushes, None)?.oldest.map(|command| command.age)
        };
        let ages = [age(0, 5, 0), age(1, 9, 0), age(2, 9, 0), age(4, 9, 0), age(5, 9, 3), age(6, 9, 4)];
        assert_eq!(ages, [None, None, None, Some(Nanos::secs(2)), None, None]);
    }
}
