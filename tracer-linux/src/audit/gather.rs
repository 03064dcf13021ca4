//! Describes this host, through the kernel's own interfaces and without changing anything.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use super::{links, ports};
use crate::clock;
use crate::host::{self, disks, sysfs};
use crate::probe::preflight;
use nvmelag_core::audit::description::{Host, Interrupt, Interrupts, NvmePath, Tracing};
use nvmelag_core::model::{AnaState, Nanos, Sources, Transport};
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::settings::{Expect, Globs};

/// Which part of the host to describe, and under which name.
pub struct Scope<'a> {
    pub host: &'a str,
    /// With none, every interface that has RoCE or PFC or is expected, and is not excluded.
    pub only: &'a [String],
    pub exclude: &'a Globs,
    pub expect: &'a [Expect],
}

/// `queues` is the `mq` folder of one of an NVMe controller's disks.
pub(super) fn interrupts(pci: &Path, queues: Option<&Path>) -> Interrupts {
    let line = |number: String| {
        let about = Path::new("/sys/kernel/irq").join(&number);
        let counts = sysfs::text(about.join("per_cpu_count"))?;
        // The handler of NVMe's I/O queue n, counted from 1, is called nvme0qn.
        let queue = sysfs::text(about.join("actions"))?
            .rsplit_once('q')
            .and_then(|(_, id)| id.parse::<u32>().ok()?.checked_sub(1));
        Some(Interrupt {
            cpus: sysfs::cpu_list(format!("/proc/irq/{number}/effective_affinity_list"))?,
            count: counts.split(',').filter_map(|count| count.parse::<u64>().ok()).sum(),
            queue_cpus: queues
                .zip(queue)
                .and_then(|(queues, queue)| sysfs::cpu_list(queues.join(format!("{queue}/cpu_list")))),
            number: number.parse().ok()?,
        })
    };
    Interrupts {
        numa_node: sysfs::parse(pci.join("numa_node")),
        local_cpus: sysfs::cpu_list(pci.join("local_cpulist")),
        lines: sysfs::list(pci.join("msi_irqs")).into_iter().filter_map(line).collect(),
    }
}

fn paths() -> Vec<NvmePath> {
    let subsystems = Path::new("/sys/class/nvme-subsystem");
    let describe = |disk: disks::Disk| {
        let folder = disks::folder(&disk.device.name);
        let controller = disk.device.controller.as_ref()?;
        let subsystem =
            sysfs::list(subsystems).into_iter().find(|name| subsystems.join(name).join(controller).exists());
        Some(NvmePath {
            tags: sysfs::parse(folder.join("mq/0/nr_tags")),
            io_policy: subsystem
                .as_ref()
                .and_then(|name| sysfs::text(subsystems.join(name).join("iopolicy"))),
            is_optimized: disk.device.ana_state.is_none_or(|state| state == AnaState::Optimized),
            ctrl_loss_tmo: sysfs::text(folder.join("device/ctrl_loss_tmo"))
                .and_then(|text| if text == "off" { Some(-1) } else { text.parse().ok() }),
            subsystem,
            device: disk.device,
            unusable: disk.unusable,
        })
    };
    disks::all().into_values().filter_map(describe).collect()
}

/// Takes about a second if there is a port to watch.
pub fn gather(scope: &Scope, sources: Option<Sources>) -> Result<Host> {
    let paths = paths();
    let cpus = sysfs::cpu_list("/sys/devices/system/cpu/online");
    let governors = cpus
        .iter()
        .flatten()
        .filter_map(|cpu| sysfs::text(format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor")));
    let governors: BTreeSet<String> = governors.into_set();
    let local = paths.iter().map(|path| &path.device).filter(|device| device.transport == Transport::Pcie);
    let drives = local.filter_map(|device| {
        let folder = disks::folder(&device.name);
        Some((
            device.controller.clone()?,
            interrupts(&folder.join("device/device"), Some(&folder.join("mq"))),
        ))
    });
    let ports = ports::describe(scope, &paths)?;
    let of_paths = paths.iter().flat_map(|path| &path.device.ports);
    let of_paths = of_paths.filter(|name| scope.only.is_empty() && !scope.exclude.matches(name));
    Ok(Host {
        pcie: links::pcie(&paths, ports.keys().chain(of_paths).cloned().into_set()),
        fc_hosts: links::fc_hosts(),
        uptime_ns: Nanos(clock::moment().0),
        name: scope.host.to_owned(),
        kernel: host::kernel(),
        cpu_governors: (!governors.is_empty()).then(|| governors.into_iter().collect()),
        ports,
        drives: drives.into_map(),
        tracing: Tracing {
            has_btf: Path::new("/sys/kernel/btf/vmlinux").exists(),
            missing_capabilities: preflight::missing_capabilities().into_iter().map(String::from).collect(),
            lockdown: preflight::lockdown(),
            sources,
        },
        job_groups: host::tenants::job_groups(),
        cpus,
        paths,
        volumes: super::volumes::conditions(),
    })
}
