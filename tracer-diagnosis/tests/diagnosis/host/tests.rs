//! The synthetic host must obey what real ones do, or its verdicts mean nothing.

use nvmelag_core::model::{Histogram, Merge, Op};

use super::sampling::Buckets;
use super::{KIB, Load};
use crate::case::Case;
use crate::kinds;
use crate::random::Random;

/// Twenty seconds of reads from one drive. The noise is the same for every load.
fn reads(load: Load, kib: u32) -> Histogram {
    let mut case = Case::new("physics", 0);
    case.host.add_drives(&mut case.random, 1, case.demand);
    case.host.volumes[0].drive.parallelism = 16.0;
    case.host.volumes[0].streams.clear();
    case.host.volumes[0].add_stream(Op::Read, kib * KIB, load);
    case.seconds = 20;
    let mut total = Histogram::default();
    for interval in case.intervals() {
        total.merge_from(&interval.activity.devices.values().next().unwrap().total());
    }
    total
}

#[test]
fn a_closed_load_obeys_littles_law() {
    for depth in [1.0, 8.0, 200.0] {
        let in_flight = reads(Load::Closed(depth), 4).sum_seconds() / 20.0;
        assert!((in_flight / depth - 1.0).abs() < 0.02, "{in_flight} at depth {depth}");
    }
}

#[test]
fn latency_rises_with_depth_and_size() {
    let mean = |depth, kib| reads(Load::Closed(depth), kib).mean().unwrap();
    assert!(mean(160.0, 4) > mean(1.0, 4).times(5.0));
    assert!(mean(1.0, 4096) > mean(1.0, 4).times(1.2));
}

#[test]
fn drawn_buckets_have_the_shape_and_the_noise_of_drawn_requests() {
    let mut random = Random::new("sampling", 0);
    let mut buckets = Buckets::default();
    let mut slow_counts = Vec::new();
    for _ in 0..400 {
        buckets.draw(&mut random, 10_000, 100e-6, 0.3);
        let histogram = buckets.take();
        assert_eq!(histogram.count(), 10_000);
        assert!((histogram.sum_seconds() - 1.0).abs() < 0.02);
        // The bucket of 190 µs ends at 196.6 µs, 2.40 deviations up, beyond which lies 0.81%.
        slow_counts.push(histogram.count_above(nvmelag_core::model::Nanos::micros(190)) as f64);
    }
    let mean = slow_counts.iter().sum::<f64>() / 400.0;
    let variance = slow_counts.iter().map(|count| (count - mean).powi(2)).sum::<f64>() / 400.0;
    assert!((mean - 81.0).abs() < 3.0 && (variance / mean - 1.0).abs() < 0.25, "{mean} {variance}");
}

#[test]
fn stages_add_up_and_a_seed_gives_the_same_intervals_in_every_kind() {
    for kind in kinds::all() {
        let first = kind.case(2).intervals().next().unwrap();
        assert_eq!(kind.case(2).intervals().next().as_ref(), Some(&first), "{}", kind.name);
        for latency in first.activity.devices.values().flat_map(|activity| activity.ops.values()) {
            let in_stages: f64 = latency.stages.values().map(Histogram::sum_seconds).sum();
            assert!((in_stages - latency.total.sum_seconds()).abs() < 1e-9, "{}", kind.name);
            assert!(latency.stages.values().all(|stage| stage.count() == latency.total.count()));
        }
    }
}
