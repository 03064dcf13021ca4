//! Pause that hurts, and pause that is only nearby.

use nvmelag_core::model::{Cause, Direction, Lane, Priority, Stage, Transport};

use crate::case::{Case, Span, nowhere, on_port, on_volume};
use crate::host::{OTHER_PRIORITY, STORAGE_PRIORITY, Tail};

kinds![
    storm,
    congestion,
    short_pauses_make_the_tail,
    storm_on_another_priority,
    storm_on_another_port,
    slow_submit_beside_a_storm,
    spike_on_an_always_congested_port,
    spike_beside_pause_on_another_port,
];

pub fn pause(case: &mut Case, span: &Span, port: usize, priority: u8, share: f64) {
    let direction = case.random.pick(&[Direction::Rx, Direction::Rx, Direction::Tx]);
    let lane = Lane { priority: Priority::try_from(i64::from(priority)).ok(), direction };
    case.change(span, move |host| host.ports[port].paused.push((lane, share)));
}

/// Adds an RDMA port that no disk uses.
pub fn unused_port(case: &mut Case) -> usize {
    case.host.add_port(&mut case.random, Transport::Rdma);
    case.host.ports.len() - 1
}

fn storm(case: &mut Case) {
    let ports = 0..case.random.whole(1..=2);
    for _ in 0..case.random.whole(1..=3) {
        case.array(Transport::Rdma, ports.clone(), 1..=3);
    }
    let span = case.episode(2, 15);
    pause(case, &span, 0, STORAGE_PRIORITY, 1.0);
    case.change_paths(&span, on_port(0), |path| path.is_held = true);
    case.expect_port(Cause::PfcStorm, &span, 0, on_port(0));
}

fn congestion(case: &mut Case) {
    case.fabric_host(Transport::Rdma);
    let span = case.episode(4, 60);
    let share = case.draw("paused", 0.25, 0.8);
    let factor = case.draw("factor", 3.0, 30.0);
    pause(case, &span, 0, STORAGE_PRIORITY, share);
    case.delay(&span, on_port(0), Stage::Device, factor);
    case.expect_port(Cause::PfcCongestion, &span, 0, on_port(0));
}

/// Only the requests that arrive during a pause wait, so they are at most the share of time paused.
fn short_pauses_make_the_tail(case: &mut Case) {
    case.demand.least_rate = 2000.0;
    case.demand.is_open = true;
    case.fabric_host(Transport::Rdma);
    let span = case.episode(8, 60);
    let paused = case.draw("paused", 0.04, 0.08);
    let extra = case.latency(on_port(0)) * case.draw("factor", 25.0, 100.0);
    let tail = Tail { share: paused * case.random.uniform(0.6, 1.0), stage: Stage::Device, extra };
    pause(case, &span, 0, STORAGE_PRIORITY, paused);
    case.change_paths(&span, on_port(0), move |path| path.tail = Some(tail));
    case.expect_port(Cause::PfcCongestion, &span, 0, on_port(0));
}

fn harmless_storm(case: &mut Case, span: &Span, port: usize, priority: u8) {
    pause(case, span, port, priority, 1.0);
    case.expect_port(Cause::PfcStorm, span, port, nowhere);
}

fn storm_on_another_priority(case: &mut Case) {
    let transport = case.transport();
    case.fabric_host(transport);
    let span = case.episode(2, 30);
    harmless_storm(case, &span, 0, OTHER_PRIORITY);
}

fn storm_on_another_port(case: &mut Case) {
    case.any_host();
    let port = unused_port(case);
    let span = case.episode(2, 30);
    harmless_storm(case, &span, port, STORAGE_PRIORITY);
}

/// The storm begins in the spike's last second, and the disk goes on through it.
fn slow_submit_beside_a_storm(case: &mut Case) {
    case.lone_path(Transport::Rdma);
    let span = case.passing(5, 20);
    let factor = case.draw("factor", 5.0, 50.0);
    case.delay(&span, on_volume(0), Stage::Submit, factor);
    case.expect(Cause::HostQueueing, &span, on_volume(0));
    harmless_storm(case, &(span.end - 1..span.end + 5), 0, OTHER_PRIORITY);
}

fn unexplained_spike(case: &mut Case) -> Span {
    case.lone_path(Transport::Rdma);
    let span = case.passing(4, 30);
    let factor = case.draw("factor", 5.0, 50.0);
    case.delay(&span, on_volume(0), Stage::Device, factor);
    case.expect_side(&span, true);
    span
}

fn spike_on_an_always_congested_port(case: &mut Case) {
    unexplained_spike(case);
    let share = case.draw("paused", 0.15, 0.5);
    pause(case, &(0..case.seconds), 0, STORAGE_PRIORITY, share);
}

fn spike_beside_pause_on_another_port(case: &mut Case) {
    let span = unexplained_spike(case);
    let port = unused_port(case);
    let share = case.draw("paused", 0.2, 0.7);
    pause(case, &span, port, STORAGE_PRIORITY, share);
}
