//! Snapshots of synthetic hosts whose clocks differ, under a load that repeats.

use nvmelag_core::recording::Window;
use nvmelag_diagnosis::sources::recordings::{ClockReading, Recordings};

use super::scene::Fault::{Blocked, Hang};
use super::scene::{Flow, SECONDS, Scene, time_at};

const PERIOD: u64 = 10;

/// A read is stuck in each period, by turns at the target and on the wire. The target's clock is `ahead`,
/// and its snapshot ends `stale` seconds before it is fetched.
fn snapshots(ahead: u64, stale: u64) -> Recordings {
    let stalls = (0..SECONDS / PERIOD).map(|turn| (turn * PERIOD + 5, [Hang, Blocked][turn as usize % 2]));
    let faults: Vec<_> = stalls.map(|(start, fault)| (start..start + 3, fault)).collect();
    let mut scene = Scene::new(&["a", "t"], vec![Flow::new(0, 1, &faults)]);
    scene.hosts[1].millis_ahead = ahead * 1000;
    let fetch = |host: usize, ahead: u64, stale: u64| {
        let fetched = Window { since: time_at(SECONDS + stale), until: time_at(SECONDS + stale + 1) };
        let (_, mut run) = scene.record(&scene.hosts[host], 2);
        run.clock_reading = Some(ClockReading::of_snapshot(time_at(SECONDS + ahead), fetched));
        run
    };
    Recordings::new(vec![fetch(0, 0, 0), fetch(1, ahead, stale)])
}

#[test]
fn a_hang_is_not_lined_up_with_the_next_stall_of_the_wire() {
    for ahead in [0, 7, PERIOD, 23] {
        let hosts = snapshots(ahead, 0);
        assert!((hosts.clock(1).ahead - ahead as f64).abs() < 0.5, "{ahead}: {:?}", hosts.clock(1));
    }
}

#[test]
fn the_traffic_decides_where_it_fits_no_reading() {
    assert!((snapshots(2, 3600).clock(1).ahead - 2.0).abs() < 0.5);
}
