//! What else moved on the host: CPU, network and controller counters.

use nvmelag_core::model::{Context, Controller, Counter, Tally};
use nvmelag_core::text::{self, grouped};

fn moved(counters: &Tally<Counter>) -> Vec<String> {
    let shown = counters.iter().filter(|&(counter, &count)| count > 0 && !counter.is_cpu_time());
    shown.map(|(counter, &count)| format!("{counter} +{}", grouped(count))).collect()
}

fn host_parts(counters: &Tally<Counter>) -> Vec<String> {
    let mut parts = Vec::new();
    for (counter, name) in [(Counter::SoftirqMillis, "softirq"), (Counter::StealMillis, "steal")] {
        if let Some(share) = counter.cpu_share(counters) {
            parts.push(format!("CPU {name} {}", text::percent(share)));
        }
    }
    parts.extend(moved(counters));
    parts
}

fn controller_parts(controller: &Controller) -> Vec<String> {
    let mut parts = Vec::new();
    if let Some(state) = &controller.state
        && state != Controller::LIVE
    {
        parts.push(state.clone());
    }
    if let Some(degrees) = controller.temperature_celsius {
        parts.push(format!("{degrees} °C"));
    }
    parts.extend(moved(&controller.counters));
    parts
}

/// A line for each part of the host on which something moved.
pub fn context_lines(context: &Context) -> Vec<String> {
    let mut lines = Vec::new();
    let mut add = |name: &str, parts: Vec<String>| {
        if !parts.is_empty() {
            lines.push(format!("{name}: {}", parts.join(", ")));
        }
    };
    add("host", host_parts(&context.host));
    for (name, counters) in &context.interfaces {
        add(name, moved(counters));
    }
    for (name, counters) in &context.fc_hosts {
        add(&format!("Fibre Channel {name}"), moved(counters));
    }
    for (name, port) in &context.rdma_ports {
        add(name, moved(&port.counters));
    }
    for (name, controller) in &context.controllers {
        add(name, controller_parts(controller));
    }
    let events = context.connection_events.iter().map(|(name, &count)| format!("{name} +{}", grouped(count)));
    add("RDMA connections", events.collect());
    lines
}
