//! Synthetic disks that are replaced or renamed between two runs of the daemon.

use nvmelag_core::model::HardwareId;

use super::*;

fn identified(device: Device, id: &str) -> Device {
    Device { hardware_id: Some(HardwareId(id.into())), ..device }
}

/// Runs for ten seconds. Gives whether there was an incident, and what is stored afterwards.
fn run_on(baselines: Baselines, device: &Device, latency: &Latency) -> (bool, Baselines) {
    let mut diagnosis = Diagnosis::new(baselines);
    for second in 0..10 {
        diagnosis.observe(&interval(second, device, latency.clone()));
    }
    (!diagnosis.incidents().is_empty(), diagnosis.baselines())
}

/// Whether the last of `devices`, which is slow, is judged by what the others have left behind.
fn inherits(devices: &[&Device]) -> bool {
    let (last, earlier) = devices.split_last().unwrap();
    let stored =
        earlier.iter().fold(Baselines::default(), |stored, device| run_on(stored, device, &normal()).1);
    run_on(stored, last, &slow_in(2)).0
}

#[test]
fn a_baseline_goes_with_its_drive_and_not_with_its_name_or_slot() {
    let in_slot = |slot: &str| Device { address: Some(slot.into()), ..path("nvme0n1", Transport::Pcie) };
    for (here, elsewhere) in [(Device::named("sda"), Device::named("sdb")), (in_slot("1"), in_slot("2"))] {
        let old = identified(here.clone(), "a");
        assert!(!inherits(&[&old, &identified(here, "b")]));
        assert!(inherits(&[&old, &identified(elsewhere, "a")]));
    }
}

#[test]
fn a_baseline_that_was_stored_by_name_goes_only_to_the_drive_that_is_there_at_first() {
    let by_name = Device::named("sda");
    let [old, new] = ["a", "b"].map(|id| identified(by_name.clone(), id));
    assert!(inherits(&[&by_name, &old]));
    assert!(!inherits(&[&by_name, &old, &new]));
    assert!(!inherits(&[&by_name, &identified(Device::named("sdb"), "c"), &new]));
}
