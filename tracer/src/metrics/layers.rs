//! The daemon's totals of volumes and of tenants' pressure, and their metrics.

use std::collections::BTreeMap;

use strum::IntoEnumIterator;

use super::family::{Families, labels, or_empty};
use super::totals::{IDLE_EXPIRES, Totals};
use nvmelag_core::analysis::report::{ApplicationReport, StateChanges, VolumeReport, not_measured};
use nvmelag_core::model::{
    Interval, Merge, Nanos, Pressures, Resource, VolumeActivity, VolumeStack, VolumeState,
};
use nvmelag_core::order::OrderBy;

/// Pressure is shown over at least this long, and at most twice as long.
const RECENT: Nanos = Nanos::secs(10);

struct VolumeTotal {
    /// Its requests since the daemon started. The rest is of the last interval that had it.
    sum: VolumeActivity,
    own_time: Option<Nanos>,
    unseen: Nanos,
}

/// What `status` and the metrics show of the layers above the disks.
#[derive(Default)]
pub struct LayerTotals {
    volumes: BTreeMap<String, VolumeTotal>,
    /// Of the last interval.
    pub latest_volumes: Vec<VolumeReport>,
    pub not_measured: Vec<String>,
    /// The earlier and the later part of the recent past, and the length of the later.
    pressure: [Pressures; 2],
    later_length: Nanos,
}

impl LayerTotals {
    pub fn add(&mut self, interval: &Interval) {
        let activity = &interval.activity;
        for total in self.volumes.values_mut() {
            total.unseen.merge_from(&interval.length);
            // A volume that an interval leaves out is idle.
            total.sum.longest_wait = None;
            total.sum.states.retain(|&state| state == VolumeState::Active);
        }
        let stack = VolumeStack::of(activity);
        for volume in activity.each_volume() {
            let name = &volume.description.volume.name;
            let known = self
                .volumes
                .remove(name)
                .filter(|known| known.sum.description.volume == volume.description.volume);
            let (mut ops, mut own_time) =
                known.map(|known| (known.sum.ops, known.own_time)).unwrap_or_default();
            ops.merge_from(&volume.ops);
            own_time.merge_from(&stack.own_time(volume).filter(|_| !volume.ops.is_empty()));
            let sum = VolumeActivity { ops, ..volume.clone() };
            self.volumes.insert(name.clone(), VolumeTotal { sum, own_time, unseen: Nanos::ZERO });
        }
        self.volumes.retain(|_, total| total.unseen < IDLE_EXPIRES);
        self.latest_volumes = VolumeReport::all(activity, &StateChanges::default());

        if self.later_length >= RECENT {
            self.pressure = [std::mem::take(&mut self.pressure[1]), Pressures::default()];
            self.later_length = Nanos::ZERO;
        }
        self.pressure[1].merge_from(&activity.pressure);
        self.later_length.merge_from(&interval.length);
        // A late reading leaves one interval without pressure.
        if !activity.pressure.0.is_empty() || self.pressure.iter().all(|part| part.0.is_empty()) {
            self.not_measured = not_measured(activity);
        }
    }

    fn recent_pressure(&self) -> Pressures {
        let mut both = self.pressure[0].clone();
        both.merge_from(&self.pressure[1]);
        both
    }

    pub fn applications(&self) -> Vec<ApplicationReport> {
        ApplicationReport::all(&self.recent_pressure(), RECENT)
    }
}

pub fn add(out: &mut Families, totals: &Totals) {
    let volumes = &totals.layers.volumes;
    let ops = || {
        volumes.iter().flat_map(|(name, total)| {
            total.sum.ops.iter().map(move |(op, io)| (labels!(volume = name, op = op), io))
        })
    };
    let info = volumes.iter().map(|(name, total)| {
        let about = &total.sum.description;
        (
            labels!(
                volume = name,
                label = or_empty(about.volume.label.as_ref()),
                kind = or_empty(about.kind.as_ref())
            ),
            1,
        )
    });
    out.gauge("volume_info", "What each dm or md device is", info);
    out.counter(
        "volume_requests",
        "Requests that ended on a volume",
        ops().map(|(labels, io)| (labels, io.count)),
    );
    out.amount(
        "volume_request_seconds",
        "Their time together",
        ops().map(|(labels, io)| (labels, io.time.seconds())),
    );
    let own =
        volumes.iter().filter_map(|(name, total)| Some((labels!(volume = name), total.own_time?.seconds())));
    out.amount("volume_own_seconds", "The part of that time that was not spent in the layers below", own);
    let stalled = volumes
        .iter()
        .map(|(name, total)| (labels!(volume = name), total.sum.longest_wait.unwrap_or_default().seconds()));
    out.gauge("volume_stalled_seconds", "For how long a request has waited in a volume", stalled);
    let states = volumes
        .iter()
        .filter_map(|(name, total)| Some((labels!(volume = name, state = total.sum.state()?), 1)));
    out.gauge("volume_state", "1 for the most serious state that a volume is in", states);

    let mut pressure =
        if totals.cgroups > 0 { totals.layers.recent_pressure() } else { Pressures::default() };
    pressure.0.retain(|cgroup, _| cgroup.as_str() != Pressures::HOST);
    let mut tenants: Vec<_> = pressure.0.iter().collect();
    tenants.order_by_key(|(_, each)| std::cmp::Reverse(each.longest_wait()));
    let ratios = tenants.into_iter().take(totals.cgroups).flat_map(|(cgroup, each)| {
        Resource::iter().filter_map(move |resource| {
            Some((labels!(cgroup = cgroup, resource = resource), each.ratio(resource)?))
        })
    });
    out.gauge(
        "cgroup_pressure_ratio",
        "Share of the last 10 to 20 s that a tenant waited; only with metrics.cgroups",
        ratios,
    );
}

#[cfg(test)]
mod tests {
    use super::super::{Format, encode, of_totals};
    use super::*;
    use nvmelag_core::model::{Cgroup, Device, Pressure};
    use nvmelag_core::testing::{add_volume, interval, requests};

    #[test]
    fn a_volumes_counters_add_up_and_a_tenant_is_named_only_when_asked_for() {
        let mut totals = Totals::default();
        for second in 0..3 {
            let mut interval = interval(second, &Device::named("sda"), requests(&[]));
            add_volume(&mut interval, "md0", "raid1", "sda", (10, 1000)).states.insert(VolumeState::Degraded);
            let waits = [(Resource::Io, Nanos::millis(500))].into();
            interval
                .activity
                .pressure
                .0
                .insert(Cgroup::new("/payroll"), Pressure { tenant: None, observed: Nanos::SECOND, waits });
            totals.add(&interval, false, Nanos::SECOND);
        }
        let page =
            |totals: &Totals| String::from_utf8(encode(of_totals(totals), Format::Text).unwrap()).unwrap();
        let private = page(&totals);
        assert!(private.contains("volume_requests_total{volume=\"md0\",op=\"read\"} 30\n"), "{private}");
        assert!(
            private.contains("volume_state{volume=\"md0\",state=\"degraded\"} 1")
                && !private.contains("payroll")
        );
        totals.cgroups = 1;
        assert!(page(&totals).contains("cgroup_pressure_ratio{cgroup=\"/payroll\",resource=\"io\"} 0.5\n"));
    }
}
