//! Counters for the `metrics.cgroups` busiest tenants, and for all others together.
//!
//! A request is counted once, under the label that its tenant has at that time, and is never moved. So no
//! counter falls or jumps when a tenant joins the busiest or leaves them, and their rates add up to the disk's.

use std::collections::{BTreeMap, BTreeSet};

use super::family::{Families, labels};
use super::totals::{IDLE_EXPIRES, Totals};
use nvmelag_core::model::{Cgroup, DeviceActivity, DiskId, Merge, Nanos, TenantActivity};
use nvmelag_core::order::{IntoOrdered, OrderBy};

/// How quickly a tenant's past load stops counting.
const HALF_LIFE: Nanos = Nanos::secs(10);
/// So many bytes weigh as much as one more request, so that a writer of large blocks counts as busy.
const BYTES_PER_REQUEST: f64 = 65_536.0;
/// A tenant takes another's place only if it is this much busier, so that equals do not take turns.
const LEAD: f64 = 1.2;
/// The load of so many tenants is followed, besides those that are exported.
const CONTENDERS: usize = 512;
/// The counters of so many that have left are kept, to go on from if they return.
const DEPARTED: usize = 256;

/// What was counted under one label.
#[derive(Default)]
struct ExportedTenant {
    disks: BTreeMap<DiskId, TenantActivity>,
    last_used: Nanos,
}

/// Who is busiest, and what each has done while it was.
#[derive(Default)]
pub struct TenantTotals {
    loads: BTreeMap<Cgroup, f64>,
    exported: BTreeSet<Cgroup>,
    /// Of the exported, the departed and `other`.
    accounts: BTreeMap<Cgroup, ExportedTenant>,
    clock: Nanos,
}

fn load_of(tenant: &TenantActivity) -> f64 {
    tenant.ops.values().map(|usage| usage.total.count() as f64 + usage.bytes as f64 / BYTES_PER_REQUEST).sum()
}

impl TenantTotals {
    /// Takes an interval of this `length`. `most` tenants are exported.
    pub fn add(&mut self, disks: &BTreeMap<DiskId, DeviceActivity>, length: Nanos, most: usize) {
        if most == 0 {
            *self = Self::default();
            return;
        }
        self.clock = self.clock + length;
        self.weigh(disks, length);
        self.choose(most);
        for (&id, disk) in disks {
            for (cgroup, tenant) in &disk.tenants.0 {
                let label = if self.exported.contains(cgroup) { cgroup.clone() } else { Cgroup::other() };
                let account = self.accounts.entry(label).or_default();
                account.disks.entry(id).or_default().merge_from(tenant);
                account.last_used = self.clock;
            }
        }
        self.forget();
    }

    fn weigh(&mut self, disks: &BTreeMap<DiskId, DeviceActivity>, length: Nanos) {
        let fading = (-length.share_of(HALF_LIFE)).exp2();
        for load in self.loads.values_mut() {
            *load *= fading;
        }
        for (cgroup, tenant) in disks.values().flat_map(|disk| &disk.tenants.0) {
            if !cgroup.is_other() {
                *self.loads.entry(cgroup.clone()).or_default() += load_of(tenant);
            }
        }
        // What is left of one request after `IDLE_EXPIRES`.
        let least = (-IDLE_EXPIRES.share_of(HALF_LIFE)).exp2();
        self.loads.retain(|_, load| *load >= least);
    }

    fn choose(&mut self, most: usize) {
        let lead = |cgroup| if self.exported.contains(cgroup) { LEAD } else { 1.0 };
        let mut ranked: Vec<(f64, Cgroup)> =
            self.loads.iter().map(|(cgroup, load)| (load * lead(cgroup), cgroup.clone())).collect();
        ranked.order_by(|a, b| b.0.total_cmp(&a.0));
        for (_, cgroup) in ranked.iter().skip(most.saturating_add(CONTENDERS)) {
            self.loads.remove(cgroup);
        }
        self.exported = ranked.into_iter().take(most).map(|(_, cgroup)| cgroup).into_set();
    }

    fn is_shown(&self, cgroup: &Cgroup) -> bool {
        cgroup.is_other() || self.exported.contains(cgroup)
    }

    fn forget(&mut self) {
        let departed = self.accounts.iter().filter(|(cgroup, _)| !self.is_shown(cgroup));
        let mut departed: Vec<_> = departed.map(|(cgroup, each)| (each.last_used, cgroup.clone())).collect();
        departed.sort_unstable();
        for (_, cgroup) in departed.iter().rev().skip(DEPARTED) {
            self.accounts.remove(cgroup);
        }
    }

    /// Drops what was counted on the disks that are not `kept`.
    pub fn keep_disks(&mut self, kept: &BTreeMap<DiskId, DeviceActivity>) {
        for account in self.accounts.values_mut() {
            account.disks.retain(|id, _| kept.contains_key(id));
        }
    }

    fn shown(&self) -> impl Iterator<Item = (&Cgroup, &ExportedTenant)> {
        self.accounts.iter().filter(|(cgroup, _)| self.is_shown(cgroup))
    }
}

pub fn add(out: &mut Families, totals: &Totals) {
    let mut usages = Vec::new();
    let mut held = Vec::new();
    let mut names = Vec::new();
    for (cgroup, account) in totals.tenants.shown() {
        for (id, tenant) in &account.disks {
            let Some(disk) = totals.activity.devices.get(id) else { continue };
            let device = &disk.device.name;
            for (op, usage) in &tenant.ops {
                usages.push((labels!(device = device, cgroup = cgroup, op = op), usage));
            }
            held.extend(tenant.held_by_limit.map(|count| (labels!(device = device, cgroup = cgroup), count)));
        }
        if let Some(tenant) = account.disks.values().max_by_key(|tenant| tenant.tenant.is_some())
            && !cgroup.is_other()
        {
            names.push((labels!(cgroup = cgroup, name = tenant.name(cgroup), kind = tenant.kind()), 1));
        }
    }
    out.histogram(
        "cgroup_io_duration_seconds",
        "Total time of a tenant's requests that succeeded; only with metrics.cgroups",
        usages.iter().map(|(labels, usage)| (labels.clone(), &usage.total)),
    );
    let waited = usages.iter().filter(|(_, usage)| !usage.wait.is_empty());
    out.histogram(
        "cgroup_io_wait_seconds",
        "Their wait before the request started",
        waited.map(|(labels, usage)| (labels.clone(), &usage.wait)),
    );
    out.counter(
        "cgroup_io_bytes",
        "Their bytes",
        usages.iter().map(|(labels, usage)| (labels.clone(), usage.bytes)),
    );
    out.counter("cgroup_io_held_by_limit", "A tenant's bios that io.max held back", held);
    out.gauge("cgroup_info", "What people call each exported tenant", names);
}

#[cfg(test)]
mod tests {
    use super::*;
    use nvmelag_core::testing::tenant;

    /// One second, with each cgroup's reads. Gives the count under each label that is shown.
    fn second(totals: &mut TenantTotals, reads: &[(&str, usize)]) -> BTreeMap<String, u64> {
        let mut disk = DeviceActivity::default();
        disk.tenants.0.extend(reads.iter().map(|&(path, count)| tenant(path, count, 100)));
        totals.add(&[(DiskId(1), disk)].into(), Nanos::SECOND, 2);
        let count = |account: &ExportedTenant| account.disks[&DiskId(1)].usage().total.count();
        totals.shown().map(|(cgroup, account)| (cgroup.to_string(), count(account))).collect()
    }

    #[test]
    fn as_tenants_come_go_and_return_no_counter_falls_and_the_rises_add_up() {
        let mut totals = TenantTotals::default();
        let mut last = BTreeMap::<String, u64>::new();
        for (busy, quiet) in [("/a", "/b"), ("/b", "/a"), ("/a", "/b")] {
            let mut shown = BTreeMap::new();
            for _ in 0..60 {
                shown = second(&mut totals, &[(busy, 100), ("/steady", 50), (quiet, 1), ("other", 2)]);
                let rise = |(label, &count): (&String, &u64)| {
                    count.checked_sub(last.insert(label.clone(), count).unwrap_or(0)).expect("it fell")
                };
                assert_eq!(shown.iter().map(rise).sum::<u64>(), 153);
            }
            assert_eq!(shown.keys().collect::<Vec<_>>(), [busy, "/steady", "other"]);
        }
    }

    #[test]
    fn equals_do_not_take_turns() {
        let mut totals = TenantTotals::default();
        second(&mut totals, &[("/a", 100), ("/b", 100), ("/c", 90)]);
        for _ in 0..60 {
            assert!(!second(&mut totals, &[("/a", 100), ("/b", 100), ("/c", 110)]).contains_key("/c"));
        }
    }

    #[test]
    fn ten_thousand_short_lived_cgroups_leave_memory_and_series_flat() {
        let mut totals = TenantTotals::default();
        for round in 0..1000 {
            let paths: Vec<String> = (0..10).map(|job| format!("/job-{round}-{job}")).collect();
            let reads: Vec<_> = paths.iter().map(|path| (path.as_str(), 1)).collect();
            assert_eq!(second(&mut totals, &reads).len(), 3);
        }
        assert_eq!([totals.accounts.len(), totals.loads.len()], [DEPARTED + 3, CONTENDERS + 2]);
    }
}
