//! Faults between a host and its targets, where who was not hurt tells the place.

use nvmelag_core::model::{Cause, Op, Stage, Transport};

use crate::case::{Case, Chosen, Span, on_array, on_controller, on_port, on_volume};
use crate::host::{Array, KIB, Load, Path, Tail};

kinds![
    lone_path_slow,
    lone_path_slow_with_stray_retransmits,
    rdma_side_slow,
    rdma_side_tail,
    rdma_data_alone_is_late,
    lone_target_hangs,
    target_lacks_buffers,
    lone_wire_stops,
    one_namespace_slow,
    one_namespace_hangs,
    one_path_slow,
    one_target_slow,
    one_port_slow,
    wire_slow_with_target_here,
    disk_slow_with_target_here,
    path_always_slow,
    path_always_slow_and_a_blip,
    packet_loss,
    loss_on_one_of_two_controllers,
];

fn slow_wire(case: &mut Case, chosen: impl Chosen) -> Span {
    let span = case.episode(4, 60);
    let factor = case.draw("factor", 4.0, 100.0);
    case.delay(&span, chosen, Stage::Device, factor);
    span
}

fn slow_disks(case: &mut Case, chosen: impl Chosen) -> Span {
    let span = case.episode(4, 60);
    let factor = case.draw("factor", 4.0, 100.0);
    case.change(&span, move |host| {
        for volume in host.volumes.iter_mut().filter(|volume| chosen(&volume.paths[0])) {
            volume.slow_by(factor);
        }
    });
    span
}

fn lone_path_slow(case: &mut Case) {
    let transport = case.transport();
    case.lone_path(transport);
    case.drives(0..=1);
    let is_the_wire = case.maybe("truly_the_wire");
    let span = if is_the_wire { slow_wire(case, on_volume(0)) } else { slow_disks(case, on_volume(0)) };
    case.expect_side(&span, is_the_wire);
}

/// A sudden delay makes TCP resend a few segments, far too few to be why every request is slow.
fn lone_path_slow_with_stray_retransmits(case: &mut Case) {
    case.demand.least_rate = 2000.0;
    case.demand.is_open = true;
    case.lone_path(Transport::Tcp);
    let span = slow_wire(case, on_volume(0));
    let stray = case.draw("stray", 0.5, 5.0);
    case.change_paths(&span, on_volume(0), move |path| path.stray_retransmits += stray);
    case.expect(Cause::FabricOrTarget, &span, on_volume(0));
}

/// A lone path with small requests, recorded as today.
fn lone_path_of_small_requests(case: &mut Case, transport: Transport) {
    case.as_today();
    case.lone_path(transport);
    for stream in &mut case.host.volumes[0].streams {
        stream.bytes = stream.bytes.min(16 * KIB);
    }
}

fn rdma_side_slow(case: &mut Case) {
    lone_path_of_small_requests(case, Transport::Rdma);
    let is_the_wire = case.maybe("truly_the_wire");
    let span = if is_the_wire { slow_wire(case, on_volume(0)) } else { slow_disks(case, on_volume(0)) };
    case.expect_side(&span, is_the_wire);
}

/// Only a few requests are slow, and only a sample has its round trip timed.
fn rdma_side_tail(case: &mut Case) {
    case.demand.least_rate = 500.0;
    lone_path_of_small_requests(case, Transport::Rdma);
    let span = case.episode(5, 60);
    let extra = (case.draw("factor", 30.0, 300.0) * case.latency(on_volume(0))).min(0.1);
    let tail = Some(Tail { share: case.draw("share", 0.02, 0.08), stage: Stage::Device, extra });
    let is_the_wire = case.maybe("truly_the_wire");
    if is_the_wire {
        case.change_paths(&span, on_volume(0), move |path| path.tail = tail);
    } else {
        case.change(&span, move |host| {
            host.volumes[0].streams.iter_mut().for_each(|stream| stream.tail = tail);
        });
    }
    case.expect_side(&span, is_the_wire);
}

/// Congestion control slows the target's sending, and acknowledgements pass it by.
fn rdma_data_alone_is_late(case: &mut Case) {
    lone_path_of_small_requests(case, Transport::Rdma);
    let is_marked = case.maybe("marked");
    let reads = &mut case.host.volumes[0].streams;
    reads.retain(|stream| stream.op == Op::Read);
    if !is_marked {
        reads.iter_mut().for_each(|stream| stream.bytes = 512 * KIB);
    }
    let span = case.episode(5, 60);
    let extra = case.latency(on_volume(0)) * case.draw("factor", 6.0, 30.0);
    case.change(&span, move |host| {
        host.ports[0].marks = if is_marked { 5000.0 } else { 0.0 };
        host.volumes[0].streams.iter_mut().for_each(|stream| stream.extra[Stage::Device] += extra);
    });
    case.expect(Cause::FabricOrTarget, &span, on_volume(0));
}

/// The first volume's commands arrive, and get no answer.
fn hang(case: &mut Case) {
    let span = case.episode(3, 20);
    case.change_paths(&span, on_volume(0), |path| path.is_held = true);
    case.change_paths(&(0..case.seconds), on_volume(0), |path| path.is_acknowledged = true);
    case.expect_target(&span, on_volume(0));
}

fn lone_target_hangs(case: &mut Case) {
    let transport = case.transport();
    lone_path_of_small_requests(case, transport);
    hang(case);
    allow_doubt_after_a_last_command(case);
}

/// On RDMA, a program that sends nothing more leaves the same acknowledged commands whichever side has stopped.
fn allow_doubt_after_a_last_command(case: &mut Case) {
    if case.host.volumes[0].paths[0].device.transport == Transport::Rdma {
        case.faults.last_mut().unwrap().or(Cause::FabricOrTarget);
    }
}

/// Its NIC refuses each command a few times, so acknowledgements are late as on a slow wire.
fn target_lacks_buffers(case: &mut Case) {
    lone_path_of_small_requests(case, Transport::Rdma);
    let span = slow_wire(case, on_volume(0));
    case.change(&span, |host| host.ports[0].refusals = 500.0);
    case.expect_target(&span, on_volume(0));
}

/// As when the target storms: nothing is acknowledged, so timers fire, though no packet is lost.
fn lone_wire_stops(case: &mut Case) {
    let transport = case.transport();
    case.lone_path(transport);
    let span = case.episode(3, 20);
    let timers = case.draw("retransmits", 1.0, 10.0);
    case.change_paths(&span, on_volume(0), move |path| {
        path.is_held = true;
        path.stray_retransmits += timers;
    });
    if case.host.is_released {
        case.expect(Cause::FabricOrTarget, &span, on_volume(0));
    } else {
        case.expect_path(Cause::Fabric, &span, on_volume(0));
        if case.host.volumes[0].streams.iter().all(|stream| matches!(stream.load, Load::Closed(_))) {
            allow_doubt_after_a_last_command(case);
        }
    }
}

fn array_of_several_namespaces(case: &mut Case) {
    let transport = case.transport();
    let ports = 0..case.random.whole(1..=2);
    case.array(transport, ports, 2..=4);
}

fn one_namespace_slow(case: &mut Case) {
    array_of_several_namespaces(case);
    let span = slow_disks(case, on_volume(0));
    case.expect_target(&span, on_volume(0));
}

fn one_namespace_hangs(case: &mut Case) {
    array_of_several_namespaces(case);
    hang(case);
}

fn multipath_host(case: &mut Case) {
    let transport = case.transport();
    for _ in 0..case.random.whole(1..=2) {
        case.array(transport, 0..2, 1..=2);
    }
}

fn one_path_slow(case: &mut Case) {
    multipath_host(case);
    let span = slow_wire(case, on_controller(0, 0));
    case.expect_path(Cause::Fabric, &span, on_controller(0, 0));
}

/// With one way to the target, it may as well be the target's own link.
fn one_target_slow(case: &mut Case) {
    let transport = case.transport();
    let ports = 0..case.random.whole(1..=2);
    for _ in 0..case.random.whole(2..=3) {
        case.array(transport, ports.clone(), 1..=2);
    }
    let span = slow_disks(case, on_array(0));
    let fault = case.expect_target(&span, on_array(0));
    if ports.len() == 1 {
        fault.or(Cause::FabricOrTarget);
    }
}

fn one_port_slow(case: &mut Case) {
    let transport = case.transport();
    let ports = 0..case.random.whole(1..=2);
    for _ in 0..case.random.whole(2..=4) {
        case.array(transport, ports.clone(), 1..=2);
    }
    case.drives(1..=1);
    let span = slow_wire(case, on_port(0));
    case.expect_port(Cause::Fabric, &span, 0, on_port(0));
}

fn lone_path_to_this_host(case: &mut Case) {
    let transport = case.transport();
    case.lone_path(transport);
    case.host.has_target = true;
}

fn wire_slow_with_target_here(case: &mut Case) {
    lone_path_to_this_host(case);
    let span = slow_wire(case, on_volume(0));
    case.expect_path(Cause::Fabric, &span, on_volume(0));
}

fn disk_slow_with_target_here(case: &mut Case) {
    lone_path_to_this_host(case);
    let span = slow_disks(case, on_volume(0));
    case.expect_target(&span, on_volume(0));
}

fn path_always_slow(case: &mut Case) {
    case.demand.least_rate = 50.0;
    let transport = case.transport();
    let ports = 0..case.random.whole(2..=4);
    case.array(transport, ports, 1..=1);
    let span = case.throughout();
    let most = if case.maybe("barely") { 2.2 } else { 20.0 };
    let factor = case.draw("factor", 1.7, most);
    case.delay(&span, on_port(0), Stage::Device, factor);
    case.expect_path(Cause::Fabric, &span, on_port(0));
}

fn path_always_slow_and_a_blip(case: &mut Case) {
    path_always_slow(case);
    let onset = case.random.whole(40..=80) as u32;
    let span = onset..onset + case.random.whole(2..=5) as u32;
    let factor = case.draw("blip", 10.0, 30.0);
    case.change_paths(&span, on_port(0), move |path| {
        path.stages[Stage::Device] = path.stages[Stage::Device] * factor + 0.02;
    });
    case.expect_path(Cause::Fabric, &span, on_port(0));
}

/// Each lost packet holds one request until it is sent again.
pub fn lose_packets(case: &mut Case, span: &Span, chosen: impl Chosen) {
    let share = case.draw("loss", 0.02, 0.1);
    let is_tcp = case.host.paths().any(|path| chosen(path) && path.device.transport == Transport::Tcp);
    let longest_ms = if is_tcp { 200.0 } else { 30.0 };
    let extra = (case.draw("recovery_ms", 4.0, longest_ms) / 1000.0).max(30.0 * case.latency(chosen));
    case.change_paths(span, chosen, move |path: &mut Path| {
        path.tail = Some(Tail { share, stage: Stage::Device, extra });
        path.is_losing = true;
    });
}

fn packet_loss(case: &mut Case) {
    case.demand.least_rate = 500.0;
    let transport = case.transport();
    case.fabric_host(transport);
    let span = case.episode(5, 60);
    lose_packets(case, &span, on_port(0));
    if case.host.paths().any(|path| path.array == Some(1)) {
        case.expect_port(Cause::FabricLoss, &span, 0, on_port(0));
    } else {
        case.expect_path(Cause::FabricLoss, &span, on_port(0));
    }
}

/// They share a target address, and the other controller is not hurt.
fn loss_on_one_of_two_controllers(case: &mut Case) {
    case.demand.least_rate = 500.0;
    case.lone_path(Transport::Tcp);
    let other = Array { transport: Transport::Tcp, ports: 0..1, namespaces: 1, shares_address: true };
    case.host.add_array(&mut case.random, &other, case.demand);
    let span = case.episode(5, 60);
    lose_packets(case, &span, on_array(0));
    case.expect_path(Cause::FabricLoss, &span, on_array(0));
}
