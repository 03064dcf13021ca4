//! The switch port at the other end of a cable.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::order::IntoOrdered;
use crate::text::printable;

/// The other end of a port's cable, as LLDP tells it. The switch chose these names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Neighbour {
    pub switch: String,
    pub port: String,
}

/// As in `switch leaf-1, port Ethernet12`, and harmless to a terminal.
impl fmt::Display for Neighbour {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "switch {}, port {}", printable(&self.switch), printable(&self.port))
    }
}

/// One of those that a port has heard from.
struct Sender {
    neighbour: Neighbour,
    /// It says that it bridges or routes.
    is_switch: bool,
    /// lldpd can also listen to CDP and its kin, which pass through other makers' switches.
    is_lldp: bool,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `json0` makes a list of every field.
fn text_of(field: &Value) -> Option<&str> {
    field[0]["value"].as_str().map(str::trim).filter(|text| !text.is_empty())
}

impl Sender {
    fn parse(entry: &Value) -> Option<Self> {
        let (chassis, port) = (&entry["chassis"][0], &entry["port"][0]);
        let (id, description) = (text_of(&port["id"]), text_of(&port["descr"]));
        // Linux-based switches send a MAC address as the id, and Junos a number, with the name as the description.
        let is_name = port["id"][0]["type"] != "mac" && id.is_some_and(|id| id.parse::<u64>().is_err());
        let forwards = |capability: &Value| {
            matches!(capability["type"].as_str(), Some("Bridge" | "Router")) && capability["enabled"] == true
        };
        Some(Self {
            neighbour: Neighbour {
                switch: text_of(&chassis["name"]).or(text_of(&chassis["id"]))?.to_owned(),
                port: if is_name { id } else { description.or(id) }?.to_owned(),
            },
            is_switch: list(&chassis["capability"]).iter().any(forwards),
            is_lldp: entry["via"] == "LLDP",
        })
    }
}

/// A NIC's firmware, a virtual machine or a BMC may speak on a port too. Between two switches nothing can
/// decide, and a wrong port would be worse than none.
fn the_switch(senders: &[Sender]) -> Option<Neighbour> {
    let rank = |sender: &Sender| (sender.is_lldp, sender.is_switch);
    let best = senders.iter().max_by_key(|sender| rank(sender))?;
    let is_alone = senders.iter().all(|other| rank(other) < rank(best) || other.neighbour == best.neighbour);
    is_alone.then(|| best.neighbour.clone())
}

impl Neighbour {
    /// Each interface's, from what `lldpcli -f json0 show neighbors` prints. `None` if it is something else.
    pub fn from_lldpcli(output: &[u8]) -> Option<BTreeMap<String, Self>> {
        let answer: Value = serde_json::from_str(&String::from_utf8_lossy(output)).ok()?;
        let mut heard: BTreeMap<&str, Vec<Sender>> = BTreeMap::new();
        for entry in list(&answer.get("lldp")?[0]["interface"]) {
            if let Some(interface) = entry["name"].as_str() {
                heard.entry(interface).or_default().extend(Sender::parse(entry));
            }
        }
        let chosen =
            heard.iter().filter_map(|(&name, senders)| Some((name.to_owned(), the_switch(senders)?)));
        Some(chosen.into_map())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entry(via: &str, switch: &str, role: &str, port_type: &str, port: &str) -> Value {
        json!({
            "name": "eth0", "via": via,
            "chassis": [{
                "id": [{"type": "mac", "value": "02:00:00:00:00:01"}], "name": [{"value": switch}],
                "capability": [{"type": "Router", "enabled": false}, {"type": role, "enabled": true}],
            }],
            "port": [{"id": [{"type": port_type, "value": port}], "descr": [{"value": "described"}]}],
        })
    }

    fn chosen(entries: &[&Value]) -> Option<String> {
        let output = json!({"lldp": [{"interface": entries}]}).to_string();
        Neighbour::from_lldpcli(output.as_bytes()).unwrap().get("eth0").map(Neighbour::to_string)
    }

    #[test]
    fn a_switch_and_its_port_get_the_names_that_people_know() {
        let one =
            |switch, port_type, port| chosen(&[&entry("LLDP", switch, "Bridge", port_type, port)]).unwrap();
        assert_eq!(one("leaf", "ifname", "Ethernet1/2"), "switch leaf, port Ethernet1/2");
        assert_eq!(one("leaf", "local", "Eth1"), "switch leaf, port Eth1");
        assert_eq!(one("leaf", "local", "517"), "switch leaf, port described");
        assert_eq!(one("", "mac", "02:00:00:00:00:02"), "switch 02:00:00:00:00:01, port described");
        assert_eq!(one("a\x1b[2J", "ifname", "b\nc"), "switch a\\u{1b}[2J, port b\\nc");
    }

    #[test]
    fn of_several_senders_only_a_lone_switch_is_named() {
        let leaf = entry("LLDP", "leaf", "Bridge", "ifname", "swp1");
        let rival = entry("LLDP", "spine", "Bridge", "ifname", "swp1");
        let firmware = entry("LLDP", "nic", "Station", "ifname", "p0");
        let far = entry("CDPv2", "core", "Bridge", "ifname", "Gi0/1");
        assert_eq!(chosen(&[&firmware, &leaf, &far, &leaf]).unwrap(), "switch leaf, port swp1");
        assert_eq!(chosen(&[&firmware]).unwrap(), "switch nic, port p0");
        assert_eq!(chosen(&[&leaf, &rival]), None);
    }

    #[test]
    fn no_neighbours_is_an_answer_and_other_text_is_not() {
        assert_eq!(Neighbour::from_lldpcli(br#"{"lldp": [{}]}"#), Some(BTreeMap::new()));
        assert_eq!([&b""[..], b"[]", b"LLDP neighbors:"].map(Neighbour::from_lldpcli), [None, None, None]);
    }
}
