//! What a disk's window takes from its drive, its NIC and its Fibre Channel port.

use nvmelag_core::model::{Context, Counter, Degradation, Merge};
use nvmelag_core::order::IntoOrdered;

use super::window::DeviceWindow;

/// Those of a NIC's counters that bear on every path through it.
const OF_A_NIC: [Counter; 3] =
    [Counter::PcieCorrectableErrors, Counter::PcieUncorrectableErrors, Counter::LinkDowns];

pub fn add_links(window: &mut DeviceWindow, context: &Context) {
    let device = &window.device;
    let controller = device.controller.as_ref().and_then(|name| context.controllers.get(name));
    window.degraded = Degradation::of(device, controller).map(|each| (each.kind(), each)).into_map();
    for counters in device.ports.iter().filter_map(|port| context.interfaces.get(port)) {
        for (&counter, count) in OF_A_NIC.iter().filter_map(|counter| counters.get_key_value(counter)) {
            window.counters.entry(counter).or_default().merge_from(count);
        }
    }
    if let Some(counters) = device.fc_host.as_ref().and_then(|host| context.fc_hosts.get(host)) {
        window.counters.merge_from(counters);
    }
}
