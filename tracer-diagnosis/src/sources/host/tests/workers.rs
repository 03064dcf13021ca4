//! When a wait of nvme-tcp's worker accounts for slow requests, and when it does not.

use nvmelag_core::model::{Cpu, WorkerWait};

use super::*;

/// A CPU, and the milliseconds that its worker waited before so many runs.
type Wait = (u16, u64, u64);

const CALM: Wait = (0, 10, 2000);

/// So many requests, with so many microseconds in the device stage.
fn taking(groups: &[(usize, u64)]) -> Latency {
    requests(&groups.iter().map(|&(count, micros)| (count, [3, 1, micros, 2])).collect::<Vec<_>>())
}

fn diagnosed(transport: Transport, bad: &Latency, calm: Wait, waits: &[Wait]) -> Incident {
    let mut found = run(transport, bad, |interval, is_bad| {
        for &(cpu, millis, runs) in if is_bad { waits } else { std::slice::from_ref(&calm) } {
            let wait = WorkerWait { wait_ns: Nanos::millis(millis), runs };
            interval.activity.context.tcp_workers.insert(Cpu(cpu), wait);
        }
    });
    assert_eq!(found.len(), 1);
    found.remove(0)
}

#[test]
fn a_wait_that_accounts_for_the_lost_time_is_the_cause_and_names_its_cpu() {
    for (bad, wait, confidence) in [
        (taking(&[(450, 2100)]), (5, 900, 450), Confidence::Likely),
        (taking(&[(100, 100), (3, 310_000)]), (5, 930, 103), Confidence::Likely),
        // Requests go on arriving during one wait of 100 ms. How many did is only estimated.
        (taking(&[(1800, 100), (100, 25_000), (100, 75_000)]), (5, 110, 1800), Confidence::Possible),
    ] {
        let incident = diagnosed(Transport::Tcp, &bad, CALM, &[(1, 1, 100), wait]);
        assert_eq!((incident.cause(), incident.confidence()), (Cause::HostCpu, confidence), "{wait:?}");
        let names_cpu = |each: &Evidence| matches!(each, Evidence::WorkerWait { cpu: Cpu(5), .. });
        assert!(incident.affected[0].evidence.iter().any(names_cpu));
    }
}

#[test]
fn a_busy_host_is_not_blamed_for_a_delay_that_its_worker_cannot_account_for() {
    let (slow, deep) = (taking(&[(450, 2100)]), taking(&[(3200, 10_000)]));
    for (why, transport, bad, calm, wait) in [
        ("the wait is small", Transport::Tcp, &slow, CALM, (0, 100, 450)),
        ("it is small beside a deep queue", Transport::Tcp, &deep, CALM, (0, 150, 3200)),
        ("it is as long as ever", Transport::Tcp, &slow, (0, 900, 500), (0, 900, 450)),
        ("the worker served almost none of these requests", Transport::Tcp, &slow, CALM, (3, 950, 2)),
        ("this path has no such worker", Transport::Rdma, &slow, CALM, (0, 900, 450)),
    ] {
        let incident = diagnosed(transport, bad, calm, &[wait]);
        assert!(incident.causes.iter().all(|each| each.cause != Cause::HostCpu), "{why}");
    }
}
