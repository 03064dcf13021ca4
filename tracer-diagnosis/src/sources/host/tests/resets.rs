//! Synthetic runs in which a request is stuck from second 10 until the driver gives it up.

use super::*;

const TIMEOUT: u64 = 30;

/// `log` is what the kernel's log has in the second of the reset, if it can be read.
fn verdict(
    transport: Transport,
    log: Option<&[Counter]>,
    while_stuck: impl Fn(&mut Interval),
) -> Vec<(Cause, Confidence, Option<CulpritKind>)> {
    let waited = if transport == Transport::Pcie { 2 * TIMEOUT } else { TIMEOUT };
    let device = Device { io_timeout_ns: Some(Nanos::secs(TIMEOUT)), ..path("disk", transport) };
    let found = incidents((0..90).map(|second| {
        let (is_stuck, is_reset) = ((10..10 + waited).contains(&second), second == 10 + waited);
        let mut interval = interval(second, &device, if is_stuck { Latency::default() } else { normal() });
        let counters = &mut interval.activity.context.controllers.entry("nvme1".into()).or_default().counters;
        if let Some(log) = log {
            counters.insert(Counter::TimeoutResets, 0);
            counters.extend(log.iter().map(|&counter| (counter, is_reset.into())));
        }
        if is_stuck || is_reset {
            let age = Nanos::secs(waited.min(second - 9));
            disk(&mut interval).oldest = Some(Waiting::aged(age));
            while_stuck(&mut interval);
        }
        if is_reset && transport == Transport::Pcie {
            disk(&mut interval).counts.insert(IoCount::Retries, 1);
        } else if is_reset {
            disk(&mut interval).counts.insert(IoCount::Failovers, 1);
            disk(&mut interval).failed = [Nanos::secs(waited)].into_iter().collect();
        }
        interval
    }));
    let culprit = |incident: &Incident| incident.culprit.as_ref().map(|culprit| culprit.kind);
    found.iter().map(|each| (each.cause(), each.confidence(), culprit(each))).collect()
}

const RESET: Option<&[Counter]> = Some(&[Counter::IoTimeouts, Counter::TimeoutResets]);

#[test]
fn a_reset_after_a_timeout_is_proven_by_the_log_and_likely_without_it() {
    for (transport, kind) in [
        (Transport::Pcie, CulpritKind::Device),
        (Transport::Tcp, CulpritKind::Path),
        (Transport::Rdma, CulpritKind::Path),
        (Transport::Fc, CulpritKind::Path),
    ] {
        for (log, confidence) in [(RESET, Confidence::Proven), (None, Confidence::Likely)] {
            assert_eq!(verdict(transport, log, |_| {}), [(Cause::ControllerReset, confidence, Some(kind))]);
        }
    }
}

#[test]
fn a_timeout_without_a_reset_is_not_one() {
    assert_ne!(verdict(Transport::Pcie, Some(&[Counter::IoTimeouts]), |_| {})[0].0, Cause::ControllerReset);
}

#[test]
fn a_storm_or_a_dead_wire_that_leads_to_a_timeout_keeps_its_own_cause() {
    let storm = |interval: &mut Interval| pause(interval, "eth0", "3-rx", PauseState::Storm, 1000);
    let unacknowledged = |interval: &mut Interval| {
        let controller = interval.activity.context.controllers.get_mut("nvme1").unwrap();
        controller.counters.insert(Counter::TcpUnacknowledgedMillis, 1000);
    };
    let lost = |interval: &mut Interval| disk(interval).oldest.as_mut().unwrap().acknowledged = Some(false);
    for log in [RESET, None] {
        assert_eq!(verdict(Transport::Rdma, log, storm)[0].0, Cause::PfcStorm);
        assert_eq!(verdict(Transport::Tcp, log, unacknowledged)[0].0, Cause::PathFailover);
        assert_eq!(
            verdict(Transport::Tcp, log, |interval| retransmits(interval, 1))[0].0,
            Cause::PathFailover
        );
        assert_eq!(verdict(Transport::Rdma, log, lost)[0].0, Cause::PathFailover);
    }
    let keep_alive: &[Counter] = &[Counter::AdminTimeouts, Counter::TimeoutResets];
    assert_eq!(verdict(Transport::Tcp, Some(keep_alive), |_| {})[0].0, Cause::PathFailover);
}
