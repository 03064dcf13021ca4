//! The counters beside the histograms: CPU time, controllers, ports and pause.

use nvmelag_core::model::{
    Activity, Controller, Counter, Cpu, Direction, Lane, Nanos, Pause, PauseState, PollContext, Polling,
    Priority, RdmaPort, Transport, Vector, WorkerWait,
};

use super::sampling::Buckets;
use super::{Host, OTHER_PRIORITY, Path, PathState, Port, STORAGE_PRIORITY};
use crate::random::Random;

const CPU_MILLIS: f64 = 16_000.0;
/// A switch renews a pause at half its length: this many frames a second hold a 100G link.
const FRAMES_TO_HOLD: f64 = 5960.0;
/// The shares of time paused from which the watchdog says congested, and storm.
const CONGESTED: f64 = 0.2;
const STORM: f64 = 0.99;
/// Packets a second that are not storage's.
const OTHER_PACKETS: f64 = 2000.0;

/// A worker waits this many seconds for a CPU on an idle host, and at most this share of its time.
const USUAL_WORKER_WAIT: f64 = 3e-6;
const MOST_WAITING: f64 = 0.95;

/// What crossed a path in one second.
#[derive(Default)]
pub struct Traffic {
    pub requests: u64,
    pub lost_packets: u64,
    pub has_reconnected: bool,
}

pub fn fill(
    activity: &mut Activity,
    host: &Host,
    paths: &[(&Path, Traffic)],
    random: &mut Random,
    scratch: &mut Buckets,
) {
    let retransmits: Vec<u64> = paths
        .iter()
        .map(|(path, traffic)| traffic.lost_packets + random.poisson(path.stray_retransmits))
        .collect();
    let retransmits_where = |chosen: &dyn Fn(&Path) -> bool| -> u64 {
        paths.iter().zip(&retransmits).filter(|((path, _), _)| chosen(path)).map(|(_, count)| count).sum()
    };
    let of_tcp = retransmits_where(&|path| path.device.transport == Transport::Tcp);
    activity.context.host = [
        (Counter::CpuMillis, CPU_MILLIS as u64),
        (Counter::SoftirqMillis, 10 * random.poisson(20.0)),
        (Counter::StealMillis, 10 * random.poisson(host.steal * CPU_MILLIS / 10.0)),
        (Counter::TcpRetransmits, of_tcp + random.poisson(0.5)),
    ]
    .into();
    for (path, traffic) in paths {
        let device = &path.device;
        let state = if path.state == PathState::Connecting { "connecting" } else { Controller::LIVE };
        let mut controller =
            Controller { transport: device.transport, state: Some(state.into()), ..Controller::default() };
        controller.counters.insert(Counter::Reconnects, traffic.has_reconnected.into());
        if device.transport == Transport::Tcp {
            // Older recordings give a controller the retransmits of all connections to its target's address.
            let is_counted = |other: &Path| {
                other.device.controller == device.controller
                    || host.is_released && other.device.address == device.address
            };
            controller.counters.insert(Counter::TcpRetransmits, retransmits_where(&is_counted));
            if !host.is_released {
                let is_silent = |other: &Path| is_counted(other) && other.is_held && !other.is_acknowledged;
                let millis = if paths.iter().any(|(other, _)| is_silent(other)) { 1000 } else { 0 };
                controller.counters.insert(Counter::TcpUnacknowledgedMillis, millis);
            }
        }
        if device.transport == Transport::Pcie && !host.is_released {
            controller.counters.insert(Counter::LostInterrupts, path.lost_interrupts);
            controller.counters.insert(Counter::TimeoutResets, path.timeout_resets);
        }
        activity.context.controllers.insert(device.controller.clone().unwrap_or_default(), controller);
    }
    let over_tcp = paths.iter().filter(|(path, _)| path.device.transport == Transport::Tcp);
    let requests: u64 = over_tcp.map(|(_, traffic)| traffic.requests).sum();
    if requests > 0 && !host.is_released {
        // One run serves all the requests that gathered while the worker waited.
        let wait = USUAL_WORKER_WAIT + host.worker_wait;
        let runs = requests.min((MOST_WAITING / wait) as u64);
        let waited = WorkerWait { wait_ns: Nanos::SECOND.times(wait * runs as f64), runs };
        activity.context.tcp_workers.insert(Cpu(0), waited);
    }
    for (number, port) in host.ports.iter().enumerate() {
        let drops = [(Counter::RxDrops, 0), (Counter::TxDrops, 0)];
        activity.context.interfaces.insert(port.name.to_string(), drops.into());
        let mut lossless_requests = 0;
        if port.transport == Transport::Rdma {
            let on_port = paths.iter().filter(|(path, _)| path.port == Some(number));
            lossless_requests = on_port.map(|(_, traffic)| traffic.requests).sum();
            let lost = retransmits_where(&|path| path.port == Some(number));
            let counters = [
                (Counter::SequenceErrors, lost),
                (Counter::Retransmits, lost / 4),
                (Counter::OutOfBuffer, 0),
                (Counter::ReceiverNotReady, random.poisson(port.refusals)),
                (Counter::EcnMarked, random.poisson(port.marks)),
                (Counter::CnpSent, random.poisson(port.marks)),
            ];
            let counters = RdmaPort { interface: Some(port.name.to_string()), counters: counters.into() };
            activity.context.rdma_ports.insert(format!("mlx5_{number}/1"), counters);

            let polling = polling(port, lossless_requests, random, scratch);
            let vectors = activity.rdma.entry(format!("mlx5_{number}")).or_default();
            vectors.entry(Vector(0)).or_default().insert(PollContext::Softirq, polling);
        }
        let lanes = activity.pause.entry(port.name.to_string()).or_default();
        for number in [STORAGE_PRIORITY, OTHER_PRIORITY] {
            for direction in [Direction::Tx, Direction::Rx] {
                let lane = Lane { priority: Priority::try_from(i64::from(number)).ok(), direction };
                lanes.insert(lane, pause(port, lane, number == STORAGE_PRIORITY, lossless_requests, random));
            }
        }
    }
}

fn pause(port: &Port, lane: Lane, is_storage: bool, requests: u64, random: &mut Random) -> Pause {
    let mut share: f64 =
        port.paused.iter().filter(|(paused, _)| *paused == lane).map(|(_, share)| share).sum();
    if share < STORM {
        share = (share * random.uniform(0.85, 1.15)).min(0.9);
    }
    if is_storage && random.chance(0.5) {
        share = (share + port.background_pause * random.normal().exp()).min(1.0);
    }
    let state = match share {
        STORM.. => PauseState::Storm,
        CONGESTED.. => PauseState::Congested,
        _ => PauseState::Ok,
    };
    let packets = if is_storage { requests * 2 } else { random.poisson(OTHER_PACKETS) };
    Pause {
        state: Some(state),
        frames: Some((share * FRAMES_TO_HOLD).ceil() as u64),
        paused: Some(Nanos::SECOND.times(share)),
        packets: Some(if state == PauseState::Storm { 0 } else { packets }),
        observed: Nanos::SECOND,
    }
}

/// A poll takes one more completion for each 100,000 requests a second. One that is late takes a whole queue's.
fn polling(port: &Port, completions: u64, random: &mut Random, scratch: &mut Buckets) -> Polling {
    const HELD_BY_A_LATE_POLL: u64 = 64;
    let (late_share, lateness) = port.late_polls.map_or((0.0, 0.0), |tail| (tail.share, tail.extra));
    let late = random.binomial(completions, late_share);
    let (prompt_polls, late_polls) =
        ((completions - late).div_ceil(2 + completions / 100_000), late.div_ceil(HELD_BY_A_LATE_POLL));
    let mut draw = |prompt, late| {
        scratch.draw(random, prompt, port.wakeup, 0.3);
        scratch.draw(random, late, port.wakeup + lateness, 0.3);
        scratch.take()
    };
    Polling {
        wakeup: draw(prompt_polls, late_polls),
        completion_wait: draw(completions - late, late),
        polls: prompt_polls + late_polls,
        completions,
    }
}
