//! The paths of each namespace: how many there are, how they are used, and whether they come back.

use std::collections::{BTreeMap, BTreeSet};

use super::{Ruling, failure, ok, unknown, warning};
use crate::audit::description::NvmePath;
use crate::audit::fix::Caution;
use crate::audit::{Check, CheckId};
use crate::model::Degradation;
use crate::order::IntoOrdered;
use crate::settings::{Expect, expected_paths};
use crate::text::{counted, join, shell_word};

const FOR_EVER: Caution = Caution::plain(
    "This is lost at disconnect: also give nvme connect --ctrl-loss-tmo=-1. \
    With all paths down, I/O then waits until one returns, unless fast_io_fail_tmo is set.",
);

fn multipath_policy(paths: &[&NvmePath]) -> Ruling {
    let best = paths
        .iter()
        .filter(|path| path.unusable.is_none() && path.is_optimized && path.device.transport.is_fabric())
        .count();
    match paths[0].io_policy.as_deref().zip(paths[0].subsystem.as_ref()) {
        None => unknown("The multipath policy cannot be read."),
        Some(("numa", subsystem)) if best > 1 => {
            let file = shell_word(&format!("/sys/class/nvme-subsystem/{subsystem}/iopolicy"));
            warning(format!(
                "The policy is numa, which uses one of its {best} optimized paths for each node."
            ))
            .fix(format!("echo round-robin > {file}"), Caution::LOST_AT_REBOOT)
        }
        Some((policy, _)) => ok(format!("The policy is {policy}.")),
    }
}

/// The interfaces and ports of a namespace, if it is reached over a fabric.
fn fabric_interfaces(paths: &[&NvmePath]) -> Option<BTreeSet<String>> {
    let is_fabric = paths.iter().any(|path| path.device.transport.is_fabric());
    is_fabric.then(|| paths.iter().flat_map(|path| path.device.interfaces()).map(String::from).into_set())
}

/// A subsystem takes the number of its first controller, so `nvme1n1` began with `nvme1`.
fn first_controller(path: &NvmePath) -> Option<String> {
    Some(format!("nvme{}", path.subsystem.as_ref()?.strip_prefix("nvme-subsys")?))
}

/// A deleted controller leaves next to nothing behind, so a lone fabric path is never an all-clear.
fn lone_path(path: &NvmePath, all: &[NvmePath]) -> Ruling {
    const REMEDY: &str = "Connect the others, or set expect.paths = 1 if one is intended.";
    let controllers: BTreeSet<&String> = all
        .iter()
        .filter(|other| other.subsystem.is_some() && other.subsystem == path.subsystem)
        .filter_map(|other| other.device.controller.as_ref())
        .into_set();
    if controllers.len() > 1 {
        return warning(format!(
            "It has one path, though its subsystem has {} controllers. {REMEDY}",
            controllers.len()
        ));
    }
    match first_controller(path) {
        Some(first) if !controllers.contains(&first) => {
            warning(format!("It has one path, and {first}, which connected it first, has gone. {REMEDY}"))
        }
        _ => {
            unknown("It has one path, which takes I/O. Set expect.paths to say whether it should have more.")
        }
    }
}

fn dead_paths(paths: &[&NvmePath], expected: Option<u32>, all: &[NvmePath]) -> Ruling {
    let describe = |path: &&NvmePath| Some(format!("{} ({})", path.device.name, path.unusable.as_ref()?));
    let unusable = join(paths.iter().filter_map(describe), ", ");
    let reasons = || paths.iter().filter_map(|path| path.unusable.as_ref());
    let usable = paths.len() - reasons().count();
    let connected = usable + reasons().filter(|why| why.may_be_standby()).count();
    if usable == 0 {
        return failure(format!("No path takes I/O: {unusable}. See dmesg and the target."));
    }
    if let Some(expected) = expected.filter(|&expected| connected < expected as usize) {
        let without = if unusable.is_empty() { String::new() } else { format!(", without {unusable}") };
        return failure(format!(
            "It has {connected} of the {expected} paths that expect.paths asks for{without}. See dmesg and the target."
        ));
    }
    if connected < paths.len() {
        return warning(format!(
            "Only {usable} of {} paths take I/O, without {unusable}. See dmesg and the target.",
            paths.len()
        ));
    }
    match paths {
        [path] if expected.is_none() && path.device.is_multipath() && path.device.transport.is_fabric() => {
            lone_path(path, all)
        }
        _ => ok(format!("Usable paths: {usable} of {}.", paths.len())),
    }
}

/// Nothing for a namespace without ANA, or one that has no usable path at all.
fn optimized_path(paths: &[&NvmePath]) -> Option<Ruling> {
    let usable = || paths.iter().filter(|path| path.unusable.is_none() && path.device.ana_state.is_some());
    usable().next()?;
    Some(match usable().filter(|path| path.is_optimized).count() {
        0 => warning(
            "Every usable path is ANA non-optimized, so each request takes a detour inside the target.",
        )
        .by_hand(Degradation::NoOptimizedPath.remedy()),
        count => ok(format!("Optimized paths: {count} of {}.", paths.len())),
    })
}

/// With a lone path, failing I/O after a time is a choice. With several, one would go unnoticed.
fn ctrl_loss_tmo(path: &NvmePath, controller: &str, is_redundant: bool) -> Ruling {
    let Some(seconds) = path.ctrl_loss_tmo else { return unknown("Its ctrl_loss_tmo cannot be read.") };
    let Ok(seconds) = u64::try_from(seconds) else { return ok("It tries to reconnect for ever.") };
    let found = format!("The kernel deletes it after an outage of {}.", counted(seconds, "second"));
    if !is_redundant {
        return ok(found);
    }
    let file = shell_word(&format!("/sys/class/nvme/{controller}/ctrl_loss_tmo"));
    warning(format!("{found} Its paths then stay away until someone connects them again."))
        .fix(format!("echo -1 > {file}"), FOR_EVER)
}

fn by_namespace(all: &[NvmePath]) -> BTreeMap<&str, Vec<&NvmePath>> {
    let mut namespaces: BTreeMap<&str, Vec<&NvmePath>> = BTreeMap::new();
    for path in all {
        namespaces.entry(&path.device.namespace).or_default().push(path);
    }
    namespaces
}

/// Whether the `paths` of an `[[expect]]` are about some namespace of this host.
pub fn is_about_a_namespace(expect: &Expect, all: &[NvmePath]) -> bool {
    let is_covered =
        |paths: &Vec<&NvmePath>| fabric_interfaces(paths).is_some_and(|used| expect.covers(&used));
    expect.paths.is_some() && by_namespace(all).values().any(is_covered)
}

pub fn judge(all: &[NvmePath], expects: &[Expect]) -> Vec<Check> {
    let mut checks = Vec::new();
    let mut redundant = BTreeSet::new();
    for (namespace, paths) in by_namespace(all) {
        let expected = fabric_interfaces(&paths).and_then(|interfaces| expected_paths(expects, &interfaces));
        if paths.len() > 1 {
            checks.push(multipath_policy(&paths).about(CheckId::MultipathPolicy, namespace));
        }
        if paths.len() > 1 || expected.is_some_and(|expected| expected > 1) {
            redundant.extend(paths.iter().filter_map(|path| path.device.controller.as_ref()));
        }
        checks.push(dead_paths(&paths, expected, all).about(CheckId::DeadPaths, namespace));
        checks.extend(optimized_path(&paths).map(|ruling| ruling.about(CheckId::OptimizedPath, namespace)));
    }
    let fabric = all.iter().filter(|path| path.device.transport.is_fabric());
    let controllers: BTreeMap<&String, &NvmePath> =
        fabric.filter_map(|path| Some((path.device.controller.as_ref()?, path))).into_map();
    for (name, path) in controllers {
        checks.push(ctrl_loss_tmo(path, name, redundant.contains(name)).about(CheckId::CtrlLossTmo, name));
    }
    checks
}
