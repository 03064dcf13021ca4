//! Keeps the number of tenants bounded. Those that matter least are added to [`Cgroup::other`], so that the
//! sum stays exact.

use std::collections::BTreeSet;

use super::{Cgroup, TenantActivity, Tenants};
use crate::model::{Activity, Merge};
use crate::order::IntoOrdered;

/// The rows of a sum that go to the greatest tenants of all its time. The rest go to the greatest of its
/// latest interval: one second of a newcomer never outweighs an hour of the others.
const GREATEST_OVERALL: usize = 192;
/// The rows of one interval, over all disks. They are most of a recording's size.
const MOST_IN_AN_INTERVAL: usize = 512;
/// A disk keeps this many however many disks there are: enough for a culprit and its victims.
const LEAST_FOR_A_DISK: usize = 4;

/// The ways in which a tenant can matter: requests, bytes, time spent, and bios that a limit held.
fn measures(tenant: &TenantActivity) -> [f64; 4] {
    let (mut count, mut bytes, mut seconds) = (0.0, 0.0, 0.0);
    for usage in tenant.ops.values() {
        count += usage.total.count() as f64;
        bytes += usage.bytes as f64;
        seconds += usage.total.sum_seconds() + usage.wait.sum_seconds();
    }
    [count, bytes, seconds, tenant.held_by_limit.unwrap_or(0) as f64]
}

impl Tenants {
    /// The most that one disk has, besides [`Cgroup::other`].
    pub const MOST: usize = 256;

    fn named_count(&self) -> usize {
        self.0.keys().filter(|cgroup| !cgroup.is_other()).count()
    }

    /// Greatest first, each by the largest share that it has of any measure.
    fn ranked(&self) -> impl Iterator<Item = &Cgroup> {
        let named = self.0.iter().filter(|(cgroup, _)| !cgroup.is_other());
        let measured: Vec<_> = named.map(|(cgroup, tenant)| (cgroup, measures(tenant))).collect();
        let sums: [f64; 4] = std::array::from_fn(|index| measured.iter().map(|(_, own)| own[index]).sum());
        // `max` passes over the NaN of a measure that nobody has.
        let weight = |own: [f64; 4]| own.iter().zip(sums).map(|(own, sum)| own / sum).fold(0.0, f64::max);
        let mut weighed: Vec<_> = measured.iter().map(|&(cgroup, own)| (cgroup, weight(own))).collect();
        weighed.sort_by(|a, b| b.1.total_cmp(&a.1));
        weighed.into_iter().map(|(cgroup, _)| cgroup)
    }

    fn keep_only(&mut self, kept: &BTreeSet<Cgroup>) {
        let mut other = TenantActivity::default();
        for (_, tenant) in self.0.extract_if(.., |cgroup, _| !kept.contains(cgroup)) {
            other.merge_from(&TenantActivity { tenant: None, limits: Vec::new(), ..tenant });
        }
        self.0.insert(Cgroup::other(), other);
    }

    /// Adds all but the `most` greatest tenants to [`Cgroup::other`].
    pub fn keep_greatest(&mut self, most: usize) {
        if self.named_count() > most {
            self.keep_only(&self.ranked().take(most).cloned().into_set());
        }
    }

    /// Bounds the tenants of one interval's disks together. Those with few tenants keep them all.
    pub fn bound_interval(activity: &mut Activity) {
        Self::bound_interval_to(MOST_IN_AN_INTERVAL, activity);
    }

    /// The same with another number of rows.
    pub fn bound_interval_to(rows: usize, activity: &mut Activity) {
        let mut disks: Vec<&mut Self> = activity.devices.values_mut().map(|disk| &mut disk.tenants).collect();
        disks.sort_by_cached_key(|tenants| tenants.named_count());
        let mut rows_left = rows;
        for (disks_left, tenants) in (1..=disks.len()).rev().zip(disks) {
            tenants.keep_greatest((rows_left / disks_left).clamp(LEAST_FOR_A_DISK, Self::MOST));
            rows_left = rows_left.saturating_sub(tenants.named_count());
        }
    }
}

impl Merge for Tenants {
    fn merge_from(&mut self, later: &Self) {
        self.0.merge_from(&later.0);
        if self.named_count() <= Self::MOST {
            return;
        }
        let overall: Vec<&Cgroup> = self.ranked().collect();
        let (greatest, rest) = overall.split_at(GREATEST_OVERALL);
        let mut kept = BTreeSet::new();
        for cgroup in greatest.iter().copied().chain(later.ranked()).chain(rest.iter().copied()) {
            if kept.len() < Self::MOST {
                kept.insert(cgroup.clone());
            }
        }
        self.keep_only(&kept);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DeviceActivity, DiskId, Histogram, Op, Usage};

    /// Each with that many reads of 4 KiB and 1 ms.
    fn tenants(rows: impl IntoIterator<Item = (String, u64)>) -> Tenants {
        let row = |(path, count): (String, u64)| {
            let total = Histogram::new(200, &[count], u128::from(count) * 1_000_000);
            let ops = [(Op::Read, Usage { bytes: count * 4096, total, ..Usage::default() })].into();
            (Cgroup::new(&path), TenantActivity { ops, ..TenantActivity::default() })
        };
        Tenants(rows.into_iter().map(row).collect())
    }

    fn many(prefix: &str, how_many: usize, count: u64) -> impl Iterator<Item = (String, u64)> {
        (0..how_many).map(move |index| (format!("/{prefix}-{index}"), count))
    }

    fn count_of(tenants: &Tenants, path: &str) -> Option<u64> {
        Some(tenants.0.get(&Cgroup::new(path))?.usage().total.count())
    }

    fn sum(tenants: &Tenants) -> u64 {
        tenants.0.values().map(|tenant| tenant.usage().total.count()).sum()
    }

    #[test]
    fn ten_thousand_cgroups_leave_a_sum_flat_and_exact_with_its_early_and_late_heavy_tenants() {
        let mut all = tenants(many("old", 255, 1000).chain([("/early".into(), 1_000_000)]));
        for second in 0..100 {
            all.merge_from(&tenants(many(&second.to_string(), 100, 1).chain([("/late".into(), 50)])));
            assert_eq!(all.0.len(), Tenants::MOST + 1);
        }
        assert_eq!(sum(&all), 255_000 + 1_000_000 + 10_000 + 5000);
        assert_eq!(["/early", "/late"].map(|path| count_of(&all, path)), [Some(1_000_000), Some(5000)]);
    }

    #[test]
    fn a_tenant_that_does_little_because_it_is_held_back_keeps_its_row() {
        let mut all = tenants(many("busy", 20, 1000).chain([("/held".into(), 2), ("/idle".into(), 3)]));
        all.0.get_mut(&Cgroup::new("/held")).unwrap().held_by_limit = Some(2);
        all.keep_greatest(21);
        assert_eq!(["/held", "/idle", "other"].map(|path| count_of(&all, path)), [Some(2), None, Some(3)]);
    }

    #[test]
    fn an_intervals_rows_are_shared_among_the_disks_that_need_them() {
        let rows = |wanted: &[usize]| -> Vec<usize> {
            let disk =
                |&rows| DeviceActivity { tenants: tenants(many("t", rows, 1)), ..DeviceActivity::default() };
            let devices = (0..).map(DiskId).zip(wanted.iter().map(disk)).collect();
            let mut activity = Activity { devices, ..Activity::default() };
            Tenants::bound_interval(&mut activity);
            assert!(
                activity.devices.values().map(|disk| sum(&disk.tenants) as usize).eq(wanted.iter().copied())
            );
            activity.devices.values().map(|disk| disk.tenants.named_count()).collect()
        };
        assert_eq!(rows(&[50; 8]), [50; 8]);
        assert_eq!(rows(&[900, 2, 0]), [256, 2, 0]);
        assert_eq!(rows(&[500, 500, 500, 32]), [160, 160, 160, 32]);
        assert_eq!(rows(&[9; 300]), [4; 300]);
    }
}
