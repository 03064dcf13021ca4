//! Metrics of timeouts, of PCIe and Fibre Channel links, and of what is degraded.

use super::family::{Families, Labels, labels};
use super::totals::Totals;
use nvmelag_core::model::{Counter, Tally};

pub fn add(out: &mut Families, totals: &Totals) {
    let context = &totals.activity.context;
    let controllers = || context.controllers.iter().map(|(name, each)| (name, &each.counters));
    let of_controllers: Vec<_> =
        controllers().map(|(name, each)| (labels!(controller = name), each)).collect();
    let on_pcie: Vec<_> = controllers()
        .chain(&context.interfaces)
        .map(|(name, each)| (labels!(subject = name), each))
        .collect();
    let fc_hosts: Vec<_> =
        context.fc_hosts.iter().map(|(name, each)| (labels!(fc_host = name), each)).collect();
    let mut counter = |name, subjects: &[(Labels, &Tally<Counter>)], counter, help| {
        let known =
            subjects.iter().filter_map(|(labels, tally)| Some((labels.clone(), *tally.get(&counter)?)));
        out.counter(name, help, known);
    };
    for (name, subjects, which, help) in [
        ("controller_io_timeouts", &of_controllers, Counter::IoTimeouts, "I/O commands that timed out"),
        ("controller_timeout_resets", &of_controllers, Counter::TimeoutResets, "Resets after a timeout"),
        (
            "controller_lost_interrupts",
            &of_controllers,
            Counter::LostInterrupts,
            "Completions found by polling",
        ),
        (
            "pcie_correctable_errors",
            &on_pcie,
            Counter::PcieCorrectableErrors,
            "PCIe errors that were corrected",
        ),
        ("pcie_uncorrectable_errors", &on_pcie, Counter::PcieUncorrectableErrors, "Other PCIe errors"),
        ("fc_crc_errors", &fc_hosts, Counter::CrcErrors, "Damaged frames that a Fibre Channel port received"),
        ("fc_invalid_words", &fc_hosts, Counter::SymbolErrors, "Invalid transmission words that it received"),
        ("fc_link_downs", &fc_hosts, Counter::LinkDowns, "Times that its link failed"),
    ] {
        counter(name, subjects, which, help);
    }
    let degraded =
        totals.degraded.iter().map(|each| (labels!(kind = each.kind, subject = each.subject), true));
    out.gauge("degraded", "1 while a namespace, a link or a drive is degraded", degraded);
}
