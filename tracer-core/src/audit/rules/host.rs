//! Interrupts, queues and CPUs.

use std::collections::BTreeSet;

use super::{Ruling, ok, unknown, warning};
use crate::audit::description::{Host, Interrupts, NvmePath};
use crate::audit::fix::Caution;
use crate::audit::{Check, CheckId};
use crate::order::IntoOrdered;
use crate::text::{counted, join, percent, shell_word};

const UNREADABLE: &str = "Its interrupts cannot be read.";
const IRQBALANCE: Caution = Caution::plain("This is lost at reboot, and irqbalance may undo it.");
/// Shallower queues leave a fast device idle.
const SHALLOW: u32 = 31;
/// Interrupts that are spread evenly over two nodes are half remote, so only clearly more is a warning.
const MOST_REMOTE_SHARE: f64 = 0.6;
/// So few lines may be one for control and one for I/O, which have nothing to spread.
const FEW_LINES: usize = 2;
/// From this many queues on, it does not matter that there are more CPUs.
const ENOUGH_QUEUES: usize = 4;

/// Deals a NIC's interrupts out over its own node. The kernel alone places those of NVMe queues.
fn spread(ruling: Ruling, interrupts: &Interrupts, is_nic: bool) -> Ruling {
    let Some(cpus) = interrupts.local_cpus.as_ref().filter(|cpus| is_nic && !cpus.is_empty()) else {
        return ruling;
    };
    let pairs = join(
        interrupts.lines.iter().zip(cpus.iter().cycle()).map(|(line, cpu)| format!("{}:{cpu}", line.number)),
        " ",
    );
    ruling.fix(
        format!("for p in {pairs}; do echo ${{p#*:}} > /proc/irq/${{p%:*}}/smp_affinity_list; done"),
        IRQBALANCE,
    )
}

fn irq_numa(interrupts: &Interrupts, is_nic: bool) -> Ruling {
    let Some(local) = interrupts.local_cpus.as_ref().filter(|_| !interrupts.lines.is_empty()) else {
        return unknown(UNREADABLE);
    };
    let mut all = 0.0;
    let mut remote = 0.0;
    for line in &interrupts.lines {
        all += line.count as f64;
        if !line.cpus.iter().any(|cpu| local.contains(cpu)) {
            remote += line.count as f64;
        }
    }
    let share = remote / f64::max(all, 1.0);
    let found = format!("{} of its interrupts went to CPUs outside its NUMA node.", percent(share));
    if share <= MOST_REMOTE_SHARE {
        return ok(found);
    }
    let node = interrupts.numa_node.map(|node| format!(" Run its work on node {node}.")).unwrap_or_default();
    spread(warning(format!("{found} Each of those completions crosses sockets.{node}")), interrupts, is_nic)
}

fn irq_spread(interrupts: &Interrupts, cpus: Option<usize>, is_nic: bool) -> Ruling {
    let used: BTreeSet<u32> = interrupts.lines.iter().flat_map(|line| line.cpus.clone()).into_set();
    let found = format!(
        "{} go to {}.",
        counted(interrupts.lines.len() as u64, "interrupt line"),
        counted(used.len() as u64, "CPU")
    );
    match used.len() {
        0 => unknown(UNREADABLE),
        1 if interrupts.lines.len() > FEW_LINES && cpus.is_some_and(|cpus| cpus > 1) => {
            spread(warning(format!("{found} Completions will wait for that one.")), interrupts, is_nic)
        }
        _ => ok(found),
    }
}

fn irq_queue_cpus(interrupts: &Interrupts) -> Ruling {
    let of_queues: Vec<_> =
        interrupts.lines.iter().filter_map(|line| Some((line, line.queue_cpus.as_ref()?))).collect();
    if of_queues.is_empty() {
        return unknown(UNREADABLE);
    }
    let astray = of_queues.iter().filter(|(line, own)| !line.cpus.iter().any(|cpu| own.contains(cpu)));
    let astray = join(astray.map(|(line, _)| line.number), ", ");
    if astray.is_empty() {
        return ok("Each queue's interrupt goes to a CPU that submits to it.");
    }
    warning(format!(
        "Interrupt {astray} goes to a CPU that does not submit to its queue, so each completion needs a second interrupt."
    ))
}

fn queue_count(path: &NvmePath, cpus: Option<usize>) -> Ruling {
    let Some((queues, cpus)) = path.device.hardware_queues.zip(cpus) else {
        return unknown("The number of queues cannot be read.");
    };
    let found = format!("It has {} for {}.", counted(queues.into(), "queue"), counted(cpus as u64, "CPU"));
    let remedy = if path.device.transport.is_fabric() {
        " Connect without a low --nr-io-queues, or raise the target's limit."
    } else {
        ""
    };
    if (queues as usize) < cpus.min(ENOUGH_QUEUES) {
        warning(format!("{found} CPUs that share a queue wait for each other.{remedy}"))
    } else {
        ok(found)
    }
}

fn queue_depth(path: &NvmePath) -> Ruling {
    let Some(tags) = path.tags else { return unknown("The depth of its queues cannot be read.") };
    let found = format!("Each queue holds {}.", counted(tags.into(), "command"));
    let remedy = if path.device.transport.is_fabric() {
        " Connect with a larger --queue-size."
    } else {
        " See the nvme module's io_queue_depth."
    };
    if tags < SHALLOW {
        warning(format!("{found} A burst will have to wait for tags.{remedy}"))
    } else {
        ok(found)
    }
}

fn scheduler(path: &NvmePath) -> Ruling {
    match path.device.scheduler.as_deref() {
        None => unknown("The I/O scheduler cannot be read."),
        Some("none") => ok("It has no I/O scheduler."),
        Some(name) => {
            let file = shell_word(&format!("/sys/block/{}/queue/scheduler", path.device.name));
            warning(format!("Its I/O scheduler is {name}, which adds a lock and a wait to each request."))
                .fix(format!("echo none > {file}"), Caution::LOST_AT_REBOOT)
        }
    }
}

fn cpu_governor(governors: Option<&[String]>) -> Ruling {
    match governors {
        None => unknown("The kernel does not control CPU frequency here."),
        Some([only]) if only == "performance" => ok("The CPU governor is performance."),
        Some(others) => warning(format!(
            "The CPU governor is {}. A CPU that has slowed down is late with completions.",
            others.join(" and ")
        ))
        .fix(
            "echo performance | tee /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor".into(),
            Caution::LOST_AT_REBOOT,
        ),
    }
}

pub fn judge(host: &Host) -> Vec<Check> {
    let cpus = host.cpus.as_ref().map(Vec::len);
    let mut checks = Vec::new();
    for (name, port) in &host.ports {
        checks.push(irq_numa(&port.interrupts, true).about(CheckId::IrqNuma, name));
        checks.push(irq_spread(&port.interrupts, cpus, true).about(CheckId::IrqSpread, name));
    }
    for (name, interrupts) in &host.drives {
        checks.push(irq_numa(interrupts, false).about(CheckId::IrqNuma, name));
        checks.push(irq_spread(interrupts, cpus, false).about(CheckId::IrqSpread, name));
        checks.push(irq_queue_cpus(interrupts).about(CheckId::IrqQueueCpus, name));
    }
    let mut controllers = BTreeSet::new();
    for path in &host.paths {
        if let Some(controller) = &path.device.controller
            && !controllers.contains(controller)
        {
            controllers.insert(controller);
            checks.push(queue_count(path, cpus).about(CheckId::QueueCount, controller));
            checks.push(queue_depth(path).about(CheckId::QueueDepth, controller));
        }
        checks.push(scheduler(path).about(CheckId::Scheduler, &path.device.name));
    }
    checks.push(cpu_governor(host.cpu_governors.as_deref()).about(CheckId::CpuGovernor, "host"));
    checks
}
