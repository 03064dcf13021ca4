//! Settings that should be the same from host to host.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::description::{Host, PortDescription};
use super::{Check, CheckId, Verdict};
use crate::model::{Dscp, Priority};
use crate::order::IntoOrdered;
use crate::text::join;

/// The most unknown settings that a message names.
const MAX_NAMED: usize = 10;

/// The host in a saved `check --json`, perhaps of another release.
#[derive(Clone)]
pub struct SavedHost {
    pub host: Host,
    /// The settings of its ports whose names or values this release does not know.
    pub passed_over: BTreeSet<String>,
}

fn dscp_map_text(map: &[(Dscp, Priority)]) -> String {
    if map.is_empty() {
        return "none".into();
    }
    join(map.iter().map(|(dscp, priority)| format!("{dscp}:{priority}")), ",")
}

/// Each setting that could be read, as text.
pub fn fleet_settings(port: &PortDescription) -> BTreeMap<String, String> {
    let settings = &port.settings;
    let roce = port.roce.as_ref();
    let map = settings.dscp_map.as_deref();
    let named = [
        ("pfc", settings.pfc.map(|pfc| pfc.to_string())),
        ("trust", map.map(|map| if map.is_empty() { "pcp" } else { "dscp" }.into())),
        ("dscp_map", map.map(dscp_map_text)),
        ("global_pause", settings.global_pause.map(|is_on| if is_on { "on" } else { "off" }.into())),
        ("ets_classes", settings.ets.map(|ets| join(ets.class_of_priority, ","))),
        ("ets_algorithms", settings.ets.map(|ets| join(ets.algorithm, ","))),
        ("ets_bandwidth", settings.ets.map(|ets| join(ets.bandwidth, ","))),
        ("buffer_of_priority", settings.buffers.map(|buffers| join(buffers.buffer_of_priority, ","))),
        ("buffer_bytes", settings.buffers.map(|buffers| join(buffers.bytes, ","))),
        ("dcbx_owner", settings.dcbx_owner.map(|owner| owner.to_string())),
        ("mtu", settings.mtu.map(|mtu| mtu.to_string())),
        ("stall_timeout", settings.stall_timeout_ns.map(|timeout| format!("{}ms", timeout.0 / 1_000_000))),
        ("driver", settings.driver.as_ref().map(|driver| driver.name.clone())),
        ("firmware", settings.driver.as_ref().and_then(|driver| driver.firmware.clone())),
        ("roce_tos", roce.and_then(|roce| roce.tos).map(|tos| tos.to_string())),
        ("dcqcn", roce.and_then(|roce| roce.dcqcn_priorities).map(|priorities| priorities.to_string())),
    ];
    let mut all = BTreeMap::new();
    for (name, value) in named {
        if let Some(value) = value {
            all.insert(name.to_owned(), value);
        }
    }
    for (name, value) in roce.iter().flat_map(|roce| &roce.dcqcn_parameters) {
        all.insert(format!("dcqcn_{name}"), value.clone());
    }
    all
}

fn check(subject: &str, result: Verdict, message: String) -> Check {
    Check {
        id: CheckId::Fleet,
        subject: subject.to_owned(),
        result,
        message,
        fix: None,
        vendor_fix: None,
        caution: None,
        by_hand: None,
        steps: Vec::new(),
    }
}

/// `place` names the other port for a sentence.
fn port_differences(name: &str, own: &PortDescription, other: &PortDescription, place: &str) -> Vec<Check> {
    let own = fleet_settings(own);
    let other = fleet_settings(other);
    let settings: BTreeSet<&String> = own.keys().chain(other.keys()).into_set();
    let mut checks = Vec::new();
    for &setting in &settings {
        let here = own.get(setting).map(String::as_str);
        let there = other.get(setting).map(String::as_str);
        if here == there {
            continue;
        }
        let result = if here.is_some() && there.is_some() { Verdict::Warning } else { Verdict::Unknown };
        let message = format!(
            "{setting} is {} here, and {} on {place}.",
            here.unwrap_or("unknown"),
            there.unwrap_or("unknown")
        );
        checks.push(check(&format!("{name} {setting}"), result, message));
    }
    if checks.is_empty() {
        checks.push(check(name, Verdict::Ok, format!("All {} settings are as on {place}.", settings.len())));
    }
    checks
}

/// The other host's port for each of this one's. They are paired by name, and those left over in order,
/// since names differ between models.
pub(super) fn counterparts<'a>(own: &'a Host, other: &'a Host) -> BTreeMap<&'a str, &'a str> {
    let mut spare = other.ports.keys().filter(|name| !own.ports.contains_key(*name));
    let pair = |name: &'a String| {
        let theirs = if other.ports.contains_key(name) { name } else { spare.next()? };
        Some((name.as_str(), theirs.as_str()))
    };
    own.ports.keys().filter_map(pair).into_map()
}

/// A check for each setting that differs.
pub fn differences(own: &Host, saved: &SavedHost) -> Vec<Check> {
    let other = &saved.host;
    let pairs = counterparts(own, other);
    let mut checks = Vec::new();
    for (name, port) in &own.ports {
        if let Some(&their_name) = pairs.get(name.as_str()) {
            let theirs = &other.ports[their_name];
            checks.extend(port_differences(name, port, theirs, &format!("{their_name} of {}", other.name)));
        } else {
            checks.push(check(
                name,
                Verdict::Unknown,
                format!("{} has no port to compare it with.", other.name),
            ));
        }
    }
    for name in other.ports.keys().filter(|name| !pairs.values().any(|paired| paired == name)) {
        checks.push(check(
            name,
            Verdict::Unknown,
            format!("This port of {} has no counterpart here.", other.name),
        ));
    }
    if checks.is_empty() {
        checks.push(check("host", Verdict::Unknown, "Neither host has a port with RoCE or PFC.".into()));
    }
    if !saved.passed_over.is_empty() {
        let message = format!(
            "The ports of {} have settings unknown to this release, which were passed over: {}{}.",
            other.name,
            join(saved.passed_over.iter().take(MAX_NAMED), ", "),
            if saved.passed_over.len() > MAX_NAMED { " and more" } else { "" }
        );
        checks.push(check("host", Verdict::Unknown, message));
    }
    checks
}

/// The keys of a saved object that have a value there, and none in what was `read` from it.
fn lost_keys(saved: &Value, read: &Value) -> Vec<String> {
    let entries = saved.as_object().into_iter().flatten();
    entries
        .filter(|(key, value)| !value.is_null() && read[key].is_null())
        .map(|(key, _)| key.clone())
        .collect()
}

/// Reads the output of `check --json`.
pub fn parse_saved(text: &str) -> Result<SavedHost> {
    const FOREIGN: &str = "it is not the output of `nvmelag check --json`";
    let saved: Value = serde_json::from_str(text).context(FOREIGN)?;
    let version = saved["version"].as_u64().filter(|_| saved["checks"].is_array()).context(FOREIGN)?;
    ensure!(version <= 1, "it has format version {version}, from a newer nvmelag");
    let host = Host::deserialize(&saved["host"]).context("its description of the host is damaged")?;
    let mut passed_over = BTreeSet::new();
    for (name, port) in &host.ports {
        let as_saved = &saved["host"]["ports"][name];
        let as_read = serde_json::to_value(port)?;
        passed_over.extend(lost_keys(as_saved, &as_read));
        passed_over.extend(lost_keys(&as_saved["roce"], &as_read["roce"]));
    }
    Ok(SavedHost { host, passed_over })
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = include_str!("../../formats/check-v1.json");

    #[test]
    fn a_version_1_file_opens_whole() {
        let stored: serde_json::Value = serde_json::from_str(STORED).unwrap();
        crate::testing::assert_contains(
            &serde_json::to_value(parse_saved(STORED).unwrap().host).unwrap(),
            &stored["host"],
        );
    }

    #[test]
    fn a_later_release_s_file_opens_and_what_is_unknown_is_never_called_equal() {
        let own = parse_saved(STORED).unwrap().host;
        let mut later: Value = serde_json::from_str(STORED).unwrap();
        later["checks"][0]["id"] = "a-later-check".into();
        let host = &mut later["host"];
        host["ports"]["pfc0"]["dcbx_owner"] = "switch".into();
        host["ports"]["pfc0"]["cable_metres"] = 3.into();
        host["ports"]["pfc0"]["window"]["rdma_counters"]["switch_drops"] = 1.into();
        host["paths"] = serde_json::json!([{"device": {"transport": "ib"}, "unusable": {"fenced": "yes"}}]);
        host["tracing"]["sources"] = serde_json::json!({"block": null, "cgroup": "missing"});
        let saved = parse_saved(&later.to_string()).unwrap();
        assert!(saved.host.paths[0].unusable.is_some());
        let checks = differences(&own, &saved);
        assert!(!checks.iter().any(|check| check.subject == "pfc0"));
        let last = checks.last().unwrap();
        assert_eq!(last.result, Verdict::Unknown);
        assert!(last.message.ends_with("passed over: cable_metres, dcbx_owner."), "{}", last.message);
    }

    #[test]
    fn only_what_differs_is_listed_even_under_another_name() {
        let other = parse_saved(STORED).unwrap();
        let mut own = other.host.clone();
        assert!(differences(&own, &other).iter().all(|check| check.result == Verdict::Ok));
        let mut port = own.ports.remove("pfc0").unwrap();
        port.settings.mtu = Some(4200);
        port.settings.pfc = None;
        own.ports.insert("ens1".into(), port);
        let listed = differences(&own, &other).into_iter().filter(|check| check.result != Verdict::Ok);
        assert_eq!(
            join(listed.map(|check| format!("{} {}", check.subject, check.result)), ", "),
            "ens1 mtu warning, ens1 pfc unknown"
        );
    }
}
