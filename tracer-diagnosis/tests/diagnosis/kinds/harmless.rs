//! Changes that are no incident: like requests stay about as quick as they were.

use std::f64::consts::TAU;

use nvmelag_core::model::{Op, Transport};

use super::pause::{pause, unused_port};
use crate::case::{Case, Span, on_array, on_volume};
use crate::host::{Host, KIB, Load, OTHER_PRIORITY, Path, PathState, STORAGE_PRIORITY};

kinds![
    harmless_steady_load,
    harmless_mix_of_operations,
    harmless_change_of_size,
    harmless_mix_of_sizes,
    harmless_fsyncs,
    harmless_start_from_idle,
    harmless_bursts,
    harmless_rise_or_fall,
    harmless_deeper_queue,
    harmless_daily_swing,
    harmless_unlike_drives,
    harmless_like_drives_under_unlike_load,
    harmless_pause_on_another_priority,
    harmless_pause_on_another_port,
    harmless_always_congested_port,
    harmless_standby_path,
    harmless_disk_comes_or_goes,
];

fn harmless_steady_load(case: &mut Case) {
    case.any_host();
    case.throughout();
}

/// Replaces the first volume's workload by two streams, and shifts the load from one to the other.
fn shift_between(case: &mut Case, streams: [(Op, u32); 2], least_share: f64) {
    case.any_host();
    let span = case.episode(10, 120);
    let volume = &mut case.host.volumes[0];
    volume.streams.clear();
    let [from, to] = streams.map(|(op, kib)| volume.add_stream(op, kib * KIB, Load::Idle));
    let most = 0.4 * volume.drive.parallelism / volume.service(from).max(volume.service(to));
    let rate = case.draw("rate", 50.0, most.max(50.0));
    let share = move |host: &mut Host, moved: f64| {
        host.volumes[0].streams[from].load = Load::Open(rate * (1.0 - moved));
        host.volumes[0].streams[to].load = Load::Open(rate * moved);
    };
    share(&mut case.host, least_share);
    case.change(&span, move |host| share(host, 1.0 - least_share));
}

fn in_either_order(case: &mut Case, mut streams: [(Op, u32); 2]) -> [(Op, u32); 2] {
    if case.maybe("reversed") {
        streams.reverse();
    }
    streams
}

fn harmless_mix_of_operations(case: &mut Case) {
    let write_size = case.random.pick(&[4, 4, 64, 512]);
    let streams = in_either_order(case, [(Op::Write, write_size), (Op::Read, 4)]);
    let least_share = case.random.pick(&[0.0, 0.02, 0.1, 0.3]);
    shift_between(case, streams, least_share);
}

/// Some changes stay inside one size class, where only the bytes tell.
fn harmless_change_of_size(case: &mut Case) {
    let op = case.random.pick(&[Op::Read, Op::Write]);
    let (small, large) = case.random.pick(&[(4, 128), (4, 1024), (8, 32), (64, 512), (256, 2048)]);
    let streams = in_either_order(case, [(op, small), (op, large)]);
    shift_between(case, streams, 0.0);
}

fn harmless_mix_of_sizes(case: &mut Case) {
    let large = case.random.pick(&[128, 512, 1024]);
    let least_share = case.random.pick(&[0.002, 0.05, 0.2]);
    shift_between(case, [(Op::Read, 4), (Op::Read, large)], least_share);
}

fn harmless_fsyncs(case: &mut Case) {
    case.any_host();
    let span = case.episode(10, 120);
    let rate = case.draw("flushes", 5.0, 2000.0);
    let volume = &mut case.host.volumes[0];
    let flushes = volume.add_stream(Op::Flush, 0, Load::Idle);
    let rate = rate.min(0.5 / volume.service(flushes));
    case.change(&span, move |host| host.volumes[0].streams[flushes].load = Load::Open(rate));
}

fn scale_load(host: &mut Host, volume: usize, factor: f64) {
    for stream in &mut host.volumes[volume].streams {
        stream.load = stream.load.times(factor);
    }
}

/// Leaves nothing, or a monitor's read or two a second.
pub fn idle(case: &mut Case, span: &Span, volume: usize, trickle: Load) {
    case.change(span, move |host| {
        for stream in &mut host.volumes[volume].streams {
            stream.load = Load::Idle;
        }
        host.volumes[volume].streams[0].load = trickle;
    });
}

fn harmless_start_from_idle(case: &mut Case) {
    case.any_host();
    let busy = case.lasting(30, 120);
    let trickle = if case.maybe("trickle") { Load::Open(2.0) } else { Load::Idle };
    idle(case, &(0..busy.start), 0, trickle);
}

fn harmless_bursts(case: &mut Case) {
    case.any_host();
    case.throughout();
    let mut second = 0;
    while second < case.seconds {
        let rest = case.random.whole(1..=20) as u32;
        idle(case, &(second..second + rest), 0, Load::Idle);
        second += rest + case.random.whole(1..=20) as u32;
    }
}

fn harmless_rise_or_fall(case: &mut Case) {
    case.demand.is_open = true;
    case.any_host();
    let span = case.episode(10, 120);
    let low = 1.0 / case.draw("ratio", 2.0, 50.0);
    let busy = case.draw("utilization", 0.1, 0.55);
    let volume = &mut case.host.volumes[0];
    volume.streams.truncate(1);
    volume.streams[0].load = volume.load_at(busy, 0);
    if case.maybe("rises") {
        scale_load(&mut case.host, 0, low);
        case.change(&span, move |host| scale_load(host, 0, 1.0 / low));
    } else {
        case.change(&span, move |host| scale_load(host, 0, low));
    }
}

/// Latency grows by up to a half, and the rate many times over.
fn harmless_deeper_queue(case: &mut Case) {
    case.any_host();
    let span = case.episode(10, 120);
    let depth =
        (case.draw("depth_over_parallelism", 0.3, 1.0) * case.host.volumes[0].drive.parallelism).round();
    case.host.volumes[0].streams[0].load = Load::Closed(1.0);
    case.host.volumes[0].streams[0].queues = 0..case.host.volumes[0].queue_count();
    case.change(&span, move |host| host.volumes[0].streams[0].load = Load::Closed(depth));
}

/// Load falls to a tenth and comes back, `periods` times over the case.
fn swing(case: &mut Case, periods: f64) {
    let phase = case.random.uniform(0.0, 1.0);
    case.change_gradually(&(0..case.seconds), move |host, progress| {
        let factor = 0.55 + 0.45 * (TAU * (phase + periods * progress)).sin();
        for volume in 0..host.volumes.len() {
            scale_load(host, volume, factor);
        }
    });
}

/// A day in ten minutes. The long runs have it at its true pace.
fn harmless_daily_swing(case: &mut Case) {
    case.drives(1..=2);
    case.lasting(500, 600);
    swing(case, 1.0);
}

/// Half of the time under the same load, which makes them look like peers in all but their model.
fn harmless_unlike_drives(case: &mut Case) {
    for _ in 0..case.random.whole(2..=3) {
        case.drives(1..=3);
    }
    case.throughout();
    if case.maybe("same_load") {
        for volume in &mut case.host.volumes {
            volume.streams.clear();
            volume.add_stream(Op::Read, 4 * KIB, Load::Closed(4.0));
        }
    }
}

/// One of a stripe has a far deeper queue, larger requests or writes alone, and is slower for it.
fn harmless_like_drives_under_unlike_load(case: &mut Case) {
    let drives = case.drives(3..=6);
    case.host.stripe(drives);
    case.throughout();
    let depth =
        (case.draw("depth_over_parallelism", 1.5, 6.0) * case.host.volumes[0].drive.parallelism).round();
    let unlike = [(Op::Read, 4, depth), (Op::Read, 4, depth), (Op::Read, 1024, 4.0), (Op::Write, 128, 4.0)];
    let (op, kib, depth) = case.random.pick(&unlike);
    case.host.volumes[0].streams.clear();
    case.host.volumes[0].add_stream(op, kib * KIB, Load::Closed(depth));
}

fn harmless_pause_on_another_priority(case: &mut Case) {
    let transport = case.transport();
    case.fabric_host(transport);
    let span = case.episode(5, 60);
    let share = case.draw("paused", 0.05, 0.8);
    pause(case, &span, 0, OTHER_PRIORITY, share);
}

fn harmless_pause_on_another_port(case: &mut Case) {
    case.any_host();
    let port = unused_port(case);
    let span = case.episode(5, 60);
    let share = case.draw("paused", 0.05, 0.8);
    pause(case, &span, port, STORAGE_PRIORITY, share);
}

fn harmless_always_congested_port(case: &mut Case) {
    case.array(Transport::Rdma, 0..1, 1..=3);
    let span = case.throughout();
    let share = case.draw("paused", 0.15, 0.5);
    pause(case, &span, 0, STORAGE_PRIORITY, share);
}

fn harmless_standby_path(case: &mut Case) {
    let transport = case.transport();
    case.array(transport, 0..2, 1..=3);
    case.throughout();
    for volume in &mut case.host.volumes {
        volume.paths[1].state = PathState::AnaInaccessible;
    }
}

/// It is idle for a few seconds before it is taken away, with all its paths at once.
fn harmless_disk_comes_or_goes(case: &mut Case) {
    case.any_host();
    case.drives(1..=1);
    let later = case.lasting(30, 90);
    let absent = if case.maybe("goes") { later } else { 0..later.start };
    let is_local = case.host.volumes[0].paths[0].array.is_none();
    let chosen = move |path: &Path| if is_local { on_volume(0)(path) } else { on_array(0)(path) };
    for volume in 0..case.host.volumes.len() {
        if chosen(&case.host.volumes[volume].paths[0]) {
            idle(case, &(absent.start.saturating_sub(3)..absent.end), volume, Load::Idle);
        }
    }
    case.change_paths(&absent, chosen, |path| path.state = PathState::Absent);
}

/// Hours of an ordinary host: the daily swing, and every few minutes a lull or a change of mix or size.
pub fn healthy_hours(case: &mut Case) {
    case.any_host();
    case.as_recorded = true;
    case.seconds = (3600.0 * case.draw("hours", 1.5, 4.0)) as u32;
    let mut second = 0;
    while second < case.seconds {
        second += case.random.whole(60..=900) as u32;
        let span = second..second + case.random.whole(5..=300) as u32;
        second = span.end;
        let volume = case.random.whole(0..=case.host.volumes.len() - 1);
        if case.random.chance(0.3) {
            idle(case, &span, volume, Load::Idle);
            continue;
        }
        let (op, kib) =
            case.random.pick(&[(Op::Write, 4), (Op::Write, 256), (Op::Read, 128), (Op::Flush, 0)]);
        let utilization = case.random.log_uniform(0.001, 0.05);
        let streams = &case.host.volumes[volume].streams;
        let unused = streams
            .iter()
            .position(|each| matches!(each.load, Load::Idle) && each.op == op && each.bytes == kib * KIB);
        let stream =
            unused.unwrap_or_else(|| case.host.volumes[volume].add_stream(op, kib * KIB, Load::Idle));
        let load = case.host.volumes[volume].load_at(utilization, stream);
        case.change(&span, move |host| host.volumes[volume].streams[stream].load = load);
    }
    super::tenants::one_for_each_stream(case);
    if !case.host.is_released && case.host.ports.is_empty() && case.maybe("serves") {
        super::target::export_all(case, false);
    }
    swing(case, f64::from(case.seconds) / 86_400.0);
}
