//! Synthetic readings of a live port.

use super::*;
use crate::model::PriorityMask;

fn read(watch: &mut LossWatch, pfc: u8, discards: u64) {
    let counters = LossLayout::find(["x", "rx_prio3_discards", "rx_discards_phy"].into_iter())
        .read(&[7, discards, discards]);
    watch.observe(
        &LossReading { counters, flow_control: FlowControl::of_pfc(PriorityMask(pfc)) },
        PriorityMask(0),
    );
}

#[test]
fn a_momentary_zero_or_a_reset_adds_no_false_discards() {
    let mut watch = LossWatch::default();
    let increases = [9000, 9001, 0, 9004, 0, 5, 2, 3].map(|total| {
        read(&mut watch, 0b1000, total);
        watch.take_window().lossless_discards().unwrap()
    });
    assert_eq!(increases, [0, 1, 0, 3, 0, 5, 0, 1]);
}

#[test]
fn discards_from_before_a_priority_got_pfc_are_not_lossless() {
    let mut watch = LossWatch::default();
    for (pfc, total) in [(0b1, 0), (0b1, 100), (0b1001, 150), (0b1001, 157)] {
        read(&mut watch, pfc, total);
    }
    assert_eq!((watch.totals.lossless_discards(), watch.totals.discarded(|_| true)), (Some(7), Some(157)));
}

#[test]
fn drops_count_once_whether_or_not_the_kernel_counts_the_ports_discards() {
    let drops = |of_kernel: [u64; 8], of_port: [u64; 8]| {
        let mut watch = LossWatch::default();
        let (mut total, mut drops) = (0, 0);
        read(&mut watch, 0b1000, total);
        for (of_kernel, of_port) in of_kernel.into_iter().zip(of_port) {
            total += of_port;
            read(&mut watch, 0b1000, total);
            let mut counters = Tally::from([(Counter::RxDrops, of_kernel)]);
            watch.close_interval(&mut counters);
            assert_eq!(counters[&Counter::LosslessDiscards], of_port);
            drops += counters[&Counter::RxDrops];
        }
        drops
    };
    let burst = [0, 0, 0, 0, 500, 30, 0, 0];
    assert_eq!(drops([0; 8], burst), 530);
    assert_eq!(drops(burst, burst), 530);
    assert_eq!(drops([0, 0, 0, 0, 0, 0, 500, 30], burst), 530);
    assert_eq!(drops([9000, 0, 0, 0, 0, 0, 0, 0], burst), 9530);
}
