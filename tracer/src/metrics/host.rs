//! Metrics of what may explain a tail. Counters start from zero with the daemon.

use super::family::{Families, Labels, labels};
use super::totals::Totals;
use nvmelag_core::model::{Counter, Tally};

const CONTROLLER_STATES: [&str; 6] = ["new", "live", "resetting", "connecting", "deleting", "dead"];

pub fn add(out: &mut Families, totals: &Totals) {
    add_counters(out, totals);
    add_states(out, totals);
}

fn add_counters(out: &mut Families, totals: &Totals) {
    let context = &totals.activity.context;
    let host = [(Labels::new(), &context.host)];
    let interfaces: Vec<_> =
        context.interfaces.iter().map(|(name, counters)| (labels!(interface = name), counters)).collect();
    let controllers: Vec<_> =
        context.controllers.iter().map(|(name, each)| (labels!(controller = name), &each.counters)).collect();
    let mut ports = Vec::new();
    for (name, each) in &context.rdma_ports {
        let (device, port) = name.rsplit_once('/').unwrap_or((name, ""));
        let interface = each.interface.as_deref().unwrap_or_default();
        ports.push((labels!(rdma_device = device, port = port, interface = interface), &each.counters));
    }
    let mut counter = |name, subjects: &[(Labels, &Tally<Counter>)], counter: Counter, help| {
        let scale = if counter.is_cpu_time() { 1000.0 } else { 1.0 };
        let earlier = match counter {
            Counter::ThrottleEvents => Some(Counter::EarlierThrottleEvents),
            Counter::ThrottleSeconds => Some(Counter::EarlierThrottleSeconds),
            _ => None,
        };
        let total = |tally: &Tally<Counter>| {
            Some(tally.get(&counter)? + earlier.and_then(|earlier| tally.get(&earlier)).unwrap_or(&0))
        };
        out.amount(
            name,
            help,
            subjects
                .iter()
                .filter_map(|(labels, tally)| Some((labels.clone(), total(tally)? as f64 / scale))),
        );
    };
    counter("cpu_seconds", &host, Counter::CpuMillis, "Time of all CPUs, idle included");
    counter("cpu_softirq_seconds", &host, Counter::SoftirqMillis, "Time in softirqs");
    counter("cpu_steal_seconds", &host, Counter::StealMillis, "Time taken by the hypervisor");
    counter(
        "tcp_retransmits",
        &host,
        Counter::TcpRetransmits,
        "Retransmitted segments of all TCP connections",
    );
    counter(
        "nic_rx_drops",
        &interfaces,
        Counter::RxDrops,
        "Received packets that a port dropped, missed or discarded",
    );
    counter("nic_tx_drops", &interfaces, Counter::TxDrops, "Packets that a storage port could not send");
    counter(
        "nic_lossless_discards",
        &interfaces,
        Counter::LosslessDiscards,
        "Discards that pause should have prevented",
    );
    counter("nic_crc_errors", &interfaces, Counter::CrcErrors, "Received frames that the link damaged");
    counter("nic_symbol_errors", &interfaces, Counter::SymbolErrors, "Symbol errors that were not corrected");
    counter("nic_link_downs", &interfaces, Counter::LinkDowns, "Times that a port's link went down");
    counter("rdma_cnp_sent", &ports, Counter::CnpSent, "Congestion notifications sent");
    counter("rdma_cnp_received", &ports, Counter::CnpReceived, "Congestion notifications received");
    counter("rdma_ecn_marked", &ports, Counter::EcnMarked, "Received packets with an ECN mark");
    counter("rdma_out_of_buffer", &ports, Counter::OutOfBuffer, "Packets that found no posted receive");
    counter(
        "rdma_receiver_not_ready",
        &ports,
        Counter::ReceiverNotReady,
        "Sends that a far NIC refused for lack of a buffer",
    );
    counter("rdma_sequence_errors", &ports, Counter::SequenceErrors, "Packets out of sequence or repeated");
    counter("rdma_retransmits", &ports, Counter::Retransmits, "Retransmits and acknowledgement timeouts");
    counter(
        "controller_reconnects",
        &controllers,
        Counter::Reconnects,
        "Times that a controller was seen to come back",
    );
    counter(
        "controller_tcp_retransmits",
        &controllers,
        Counter::TcpRetransmits,
        "Retransmits on the connections to its target",
    );
    counter(
        "controller_throttle_events",
        &controllers,
        Counter::ThrottleEvents,
        "Times that a local drive throttled for heat",
    );
    counter("controller_throttle_seconds", &controllers, Counter::ThrottleSeconds, "Time for which it did");
}

fn add_states(out: &mut Families, totals: &Totals) {
    let context = &totals.activity.context;
    let mut states = Vec::new();
    for (name, controller) in &context.controllers {
        let Some(current) = &controller.state else { continue };
        for state in CONTROLLER_STATES {
            states.push((labels!(controller = name, state = state), current.starts_with(state)));
        }
    }
    out.gauge("controller_state", "1 for the state that an NVMe controller is in", states);
    let heat = context
        .controllers
        .iter()
        .filter_map(|(name, each)| Some((labels!(controller = name), each.temperature_celsius?)));
    out.gauge(
        "controller_temperature_celsius",
        "Temperature of a local drive, for 90 s after each read of its health",
        heat,
    );
    super::hardware::add(out, totals);
    let events = context.connection_events.iter().map(|(event, &count)| (labels!(event = event), count));
    out.counter("rdma_connection_events", "RDMA connection-manager events of the whole host", events);
}
