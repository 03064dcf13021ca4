//! Gives tenants their names and their limits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::mounts::Mounts;
use super::{stack, sysfs};
use crate::timed_task::TimedWorker;
use nvmelag_core::audit::description::JobGroup;
use nvmelag_core::model::{Activity, Cgroup, IoLimit, PodNames, Tenant};

/// The kubelet names its logs after pods and containers.
pub(crate) const LOG_FOLDERS: [&str; 2] = ["/var/log/pods", "/var/log/containers"];

/// The entries of each of [`LOG_FOLDERS`].
type Listing = [Vec<String>; 2];

/// One line of `io.max`: the device's number and its limits. `max` is none.
fn parse_limit<'a>(line: &'a str, set_on: &str) -> Option<(&'a str, IoLimit)> {
    let (number, settings) = line.split_once(' ')?;
    let value = |key: &str| settings.split(' ').find_map(|setting| setting.strip_prefix(key)?.parse().ok());
    let limit = IoLimit {
        set_on: Cgroup::new(set_on),
        volume: None,
        read_iops: value("riops="),
        write_iops: value("wiops="),
        read_bytes_per_second: value("rbps="),
        write_bytes_per_second: value("wbps="),
    };
    Some((number, limit))
}

/// Only the host's own root has no type. A container's view of its cgroup has one.
pub(super) fn is_cgroup_root(folder: &Path) -> bool {
    folder.join("cgroup.controllers").exists() && !folder.join("cgroup.type").exists()
}

fn find_cgroup_root() -> Option<PathBuf> {
    Mounts::read().points_of("cgroup2").map(PathBuf::from).find(|point| is_cgroup_root(point))
}

/// systemd's slice of services and Slurm's scopes, where this host has them and could give them the `io` controller.
pub fn job_groups() -> Vec<JobGroup> {
    const SERVICES: &str = "/system.slice";
    let Some(root) = find_cgroup_root() else { return Vec::new() };
    let folder = |cgroup: &str| root.join(cgroup.trim_start_matches('/'));
    let lists =
        |file: PathBuf, name| sysfs::text(file).is_some_and(|all| all.split(' ').any(|each| each == name));
    if !lists(root.join("cgroup.controllers"), "io") || !folder(SERVICES).exists() {
        return Vec::new();
    }
    let units =
        sysfs::list(folder(SERVICES)).into_iter().map(|name| Cgroup::new(&format!("{SERVICES}/{name}")));
    let describe = |cgroup: Cgroup| {
        let gives = |name| lists(folder(cgroup.as_str()).join("cgroup.subtree_control"), name);
        JobGroup { has_io: gives("io"), has_memory: gives("memory"), cgroup }
    };
    std::iter::once(Cgroup::new(SERVICES)).chain(units.filter(Cgroup::is_slurms)).map(describe).collect()
}

/// A limit, and the device that it is set for followed by all under that.
type PlacedLimit = (IoLimit, Vec<String>);

fn read_limits(root: &Path, cgroup: &str) -> Vec<PlacedLimit> {
    let text = sysfs::text(root.join(cgroup.trim_start_matches('/')).join("io.max")).unwrap_or_default();
    let place = |(number, limit): (&str, IoLimit)| {
        Some((limit, stack::downwards(&stack::disk_at(&Path::new("/sys/dev/block").join(number))?)))
    };
    text.lines().filter_map(|line| parse_limit(line, cgroup)).filter_map(place).collect()
}

/// Reads what describes tenants. None of its methods waits for a disk for long.
pub struct TenantReader {
    /// `/var/log` may lie on the disk that has stalled.
    logs: TimedWorker<(), Listing>,
    names: PodNames,
    /// Whether there has been any sign of a kubelet. Other hosts' `/var/log` is left alone.
    has_pods: bool,
    cgroup_root: Option<PathBuf>,
}

impl TenantReader {
    pub fn start() -> Self {
        let mut logs = TimedWorker::start("pod-names", |()| LOG_FOLDERS.map(sysfs::list));
        logs.ask(&());
        Self { logs, names: PodNames::default(), has_pods: false, cgroup_root: None }
    }

    /// Fills in each tenant's name and limits.
    pub fn describe(&mut self, activity: &mut Activity) {
        let mut cgroups = activity.devices.values().flat_map(|disk| disk.tenants.0.keys()).peekable();
        let has_tenants = cgroups.peek().is_some();
        self.has_pods |= cgroups.any(|cgroup| cgroup.as_str().contains("kubepods"));
        self.learn_names();
        if self.has_pods {
            self.logs.ask(&());
            self.learn_names();
        }
        for disk in activity.devices.values_mut() {
            for (cgroup, each) in &mut disk.tenants.0 {
                each.tenant = Tenant::of(cgroup, &self.names).map(Into::into);
            }
        }
        for (cgroup, each) in &mut activity.pressure.0 {
            each.tenant = Tenant::of(cgroup, &self.names).map(Into::into);
        }
        for (cgroup, job) in &mut activity.calls.jobs {
            job.name = Tenant::of(cgroup, &self.names).map(|tenant| tenant.name);
        }
        if has_tenants && let Some(root) = self.cgroup_root() {
            add_limits(root, activity);
        }
    }

    fn learn_names(&mut self) {
        if let Some([pods, containers]) = self.logs.answer() {
            self.has_pods |= !pods.is_empty() || !containers.is_empty();
            self.names.learn(&pods, &containers);
        }
    }

    /// Where the host's cgroups are mounted.
    pub fn cgroup_root(&mut self) -> Option<&Path> {
        if !self.cgroup_root.as_deref().is_some_and(is_cgroup_root) {
            self.cgroup_root = find_cgroup_root();
        }
        self.cgroup_root.as_deref()
    }
}

fn add_limits(root: &Path, activity: &mut Activity) {
    let mut read: BTreeMap<String, Vec<PlacedLimit>> = BTreeMap::new();
    for disk in activity.devices.values_mut() {
        let own = &disk.device.namespace;
        for (cgroup, tenant) in disk.tenants.0.iter_mut().filter(|(cgroup, _)| !cgroup.is_other()) {
            for path in
                Path::new(cgroup.as_str()).ancestors().filter_map(Path::to_str).filter(|&path| path != "/")
            {
                let limits = read.entry(path.to_owned()).or_insert_with(|| read_limits(root, path));
                for (limit, devices) in limits.iter().filter(|(_, devices)| devices.contains(own)) {
                    let volume = devices.first().filter(|&top| top != own).cloned();
                    tenant.limits.push(IoLimit { volume, ..limit.clone() });
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn max_is_no_limit() {
        let (number, limit) = parse_limit("259:3 rbps=max wbps=1048576 riops=12 wiops=max", "/a").unwrap();
        let values =
            [limit.read_bytes_per_second, limit.write_bytes_per_second, limit.read_iops, limit.write_iops];
        assert_eq!((number, values), ("259:3", [None, Some(1_048_576), Some(12), None]));
    }
}
