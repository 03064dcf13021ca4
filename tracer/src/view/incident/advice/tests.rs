//! Advice and headlines of synthetic runs.

use nvmelag_core::analysis::report::IncidentReport;
use nvmelag_core::model::{
    Cause, Confidence, Device, DiskId, Interval, Latency, Nanos, Op, Selection, Setup, Transport, Unusable,
};
use nvmelag_core::testing::{interval, path, requests};
use nvmelag_diagnosis::finding::{CauseShare, Change, Evidence};
use nvmelag_diagnosis::incident::Incident;
use nvmelag_diagnosis::sources::host::Analysis;
use nvmelag_diagnosis::topology::Host;
use strum::IntoEnumIterator;

use crate::view::incident::Wording;

fn reads(count: usize, micros: u64) -> Latency {
    requests(&[(count, [3, 1, micros, 2])])
}

fn first_incident(second: impl Fn(u64) -> Interval) -> Incident {
    let mut analysis = Analysis::new(Setup::default(), Selection::default());
    (0..40).for_each(|each| analysis.observe(&second(each), true));
    analysis.incidents().remove(0)
}

fn slowdown(device: &Device) -> Incident {
    first_incident(|second| {
        interval(second, device, if second < 30 { reads(2000, 100) } else { reads(100, 2000) })
    })
}

fn told(incident: &Incident) -> IncidentReport {
    Wording(&[Host::named("host")]).describe(incident)
}

fn as_cause(incident: &Incident, cause: Cause) -> Incident {
    let mut changed = incident.clone();
    changed.causes = vec![CauseShare::whole(cause, Confidence::Likely)];
    changed
}

#[test]
fn only_an_nvme_drive_gets_nvme_commands() {
    let drive = told(&slowdown(&path("nvme1n1", Transport::Pcie)));
    assert!(drive.advice.contains("`nvme smart-log /dev/nvme1`"), "{}", drive.advice);
    for name in ["vda", "sdb", "loop3"] {
        let incident = slowdown(&Device::named(name));
        for cause in Cause::iter() {
            let advice = told(&as_cause(&incident, cause)).advice;
            assert!(!advice.contains("`nvme "), "{name}, {cause}: {advice}");
        }
    }
}

#[test]
fn each_nvmelag_command_in_any_advice_is_valid() {
    let incident = slowdown(&path("nvme1c1n1", Transport::Tcp));
    let all: Vec<String> = Cause::iter().map(|cause| told(&as_cause(&incident, cause)).advice).collect();
    let quoted = all.iter().flat_map(|advice| advice.split('`').skip(1).step_by(2));
    let commands: Vec<&str> = quoted.filter(|command| command.starts_with("nvmelag ")).collect();
    assert!(commands.len() >= 5, "{commands:?}");
    for command in commands {
        assert!(<crate::cli::Cli as clap::Parser>::try_parse_from(command.split(' ')).is_ok(), "{command}");
    }
}

#[test]
fn a_flapping_path_is_disconnected_only_beside_one_that_serves_well() {
    let advice = |other_reads: usize| {
        let other = Device { controller: Some("nvme2".into()), ..path("nvme1c2n1", Transport::Tcp) };
        let incident = first_incident(|second| {
            let mut all = interval(second, &path("nvme1c1n1", Transport::Tcp), reads(2000, 100));
            let own = all.activity.devices.get_mut(&DiskId(1)).unwrap();
            if [15, 25, 35].contains(&second) {
                own.unusable = Some(Unusable::Controller("connecting".into()));
                own.ops.insert(Op::Read, reads(1, 1_100_000));
            }
            let others = interval(second, &other, reads(other_reads, 100)).activity.devices.into_values();
            all.activity.devices.extend(others.map(|activity| (DiskId(2), activity)));
            all
        });
        told(&incident).advice
    };
    assert!(advice(2000).contains("`nvme disconnect -d nvme1`"), "{}", advice(2000));
    assert!(advice(0).contains("flapping") && !advice(0).contains("disconnect"), "{}", advice(0));
}

#[test]
fn saturation_has_its_rate_and_the_limit_that_fits_the_device() {
    let devices = [(Device::named("vda"), "rate cap"), (path("nvme1c1n1", Transport::Tcp), "full link")];
    for (device, limit) in devices {
        let mut incident = as_cause(&slowdown(&device), Cause::Saturated);
        let depth = Change { value: 64.0, normal: Some(4.0) };
        let evidence = Evidence::Saturation { requests_per_second: 3000.0, bytes_per_second: 12e6, depth };
        incident.affected[0].evidence.push(evidence);
        let IncidentReport { summary, advice, .. } = told(&incident);
        assert!(
            summary.contains("3,000 requests a second") && summary.contains("Nothing shows a fault"),
            "{summary}"
        );
        assert!(advice.contains(limit), "{advice}");
    }
}

#[test]
fn a_long_request_comes_before_a_small_rise() {
    let mut incident = slowdown(&Device::named("vda"));
    incident.affected[0].evidence.insert(0, Evidence::Longest(Nanos::millis(1700)));
    let headline = told(&incident).headline;
    assert!(headline.starts_with("Requests on vda took up to 1.70 s"), "{headline}");
}
