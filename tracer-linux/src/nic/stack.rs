//! From an interface down to its physical ports, through VLANs, macvlans, bonds, bridges and VFs.
//!
//! Only `phys_port_name` and `phys_switch_id` take the RTNL lock. They are read where several
//! interfaces share a PCI function, or where an interface has none.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::host::sysfs;
use nvmelag_core::order::IntoOrdered;

/// The size of `struct __fdb_entry`, which begins with the address, and where its port's number is.
const FDB_ENTRY: usize = 16;
const FDB_PORT_LOW: usize = 6;
const FDB_PORT_HIGH: usize = 12;

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mac(pub [u8; 6]);

/// Gives the address of a path's next hop. It is asked only at a bridge.
pub type NextHop<'a> = &'a dyn Fn() -> Option<Mac>;

/// What an interface that is no port of its own is a part of.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Parent {
    /// The PCI function of a VF, subfunction or representor, and which of its ports if it has several.
    Function(PathBuf, Option<String>),
    /// On older kernels a representor has only its switch's id, and its uplink's name there.
    Switch { id: String, uplink: String },
}

/// The interfaces of a sysfs, which is mounted at this path.
#[derive(Clone, Copy)]
pub struct Stack<'a>(pub &'a Path);

impl Stack<'_> {
    pub fn of_this_host() -> Self {
        Self(Path::new("/sys"))
    }

    pub fn folder(self, interface: &str) -> PathBuf {
        self.0.join("class/net").join(interface)
    }

    fn text(self, interface: &str, file: &str) -> Option<String> {
        sysfs::text(self.folder(interface).join(file))
    }

    /// The kernel's word for a virtual interface, such as `vlan` or `vrf`.
    pub fn kind(self, interface: &str) -> Option<String> {
        self.text(interface, "uevent")?
            .lines()
            .find_map(|line| line.strip_prefix("DEVTYPE="))
            .map(String::from)
    }

    /// The interfaces directly under this one.
    pub fn lower(self, interface: &str) -> Vec<String> {
        let entries = sysfs::list(self.folder(interface));
        entries.iter().filter_map(|name| name.strip_prefix("lower_")).map(String::from).collect()
    }

    /// The interface and all that are stacked under it, from the top down.
    pub fn layers(self, interface: &str) -> Vec<String> {
        let below = self.lower(interface).into_iter().flat_map(|name| self.layers(&name));
        [interface.to_owned()].into_iter().chain(below).collect()
    }

    /// The interfaces at the bottom of a stack. A VF is one.
    pub fn bottom(self, interface: &str) -> Vec<String> {
        let lower = self.lower(interface);
        if lower.is_empty() {
            return vec![interface.to_owned()];
        }
        lower.iter().flat_map(|name| self.bottom(name)).collect()
    }

    /// The bond that a port is a member of.
    pub fn bond_of(self, port: &str) -> Option<String> {
        let folder = self.folder(port);
        sysfs::link_name(folder.join("master")).filter(|_| folder.join("bonding_slave").exists())
    }

    /// The number of the PF in a representor's name, such as `pf0vf3` or `c1pf1sf8`. An uplink is `p0`.
    fn represented_function(self, interface: &str) -> Option<String> {
        let name = self.text(interface, "phys_port_name")?;
        Some(name.split_once("pf")?.1.chars().take_while(char::is_ascii_digit).collect())
    }

    fn parent(self, interface: &str) -> Option<Parent> {
        let Ok(device) = fs::canonicalize(self.folder(interface).join("device")) else {
            let uplink = format!("p{}", self.represented_function(interface)?);
            return Some(Parent::Switch { id: self.text(interface, "phys_switch_id")?, uplink });
        };
        let is_shared = sysfs::list(device.join("net")).len() > 1;
        if let Ok(function) = fs::canonicalize(device.join("physfn")) {
            // A VF of mlx4 has an interface for each port.
            let port = if is_shared { self.text(interface, "dev_port") } else { None };
            return Some(Parent::Function(function, port));
        }
        if device.join("sfnum").exists() {
            return Some(Parent::Function(device.parent()?.to_owned(), None));
        }
        (is_shared && self.represented_function(interface).is_some())
            .then_some(Parent::Function(device, None))
    }

    /// None of them, if they are in another network namespace.
    fn ports_of_parent(self, parent: &Parent) -> Vec<String> {
        match parent {
            Parent::Function(function, port) => {
                let mut names = sysfs::list(function.join("net"));
                if names.len() > 1 {
                    names.retain(|name| port.is_none() || self.text(name, "dev_port") == *port);
                    names.retain(|name| self.represented_function(name).is_none());
                }
                names
            }
            Parent::Switch { id, uplink } => {
                let mut names = sysfs::list(self.0.join("class/net"));
                names.retain(|name| {
                    self.text(name, "phys_port_name").as_ref() == Some(uplink)
                        && self.text(name, "phys_switch_id").as_ref() == Some(id)
                });
                names
            }
        }
    }

    /// Every physical port that is under one of `interfaces`, whether or not it carries anything now.
    /// A VF whose port is out of sight, as in a virtual machine, stands for itself.
    pub fn ports<'a>(self, interfaces: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
        let mut ports = BTreeSet::new();
        // A port may have hundreds of VFs, and is looked for once.
        let mut resolved = BTreeSet::new();
        for name in interfaces.into_iter().flat_map(|name| self.bottom(name)) {
            let parent = self.parent(&name);
            if parent.as_ref().is_some_and(|parent| resolved.contains(parent)) {
                continue;
            }
            let found = parent.as_ref().map(|parent| self.ports_of_parent(parent)).unwrap_or_default();
            if found.is_empty() {
                ports.insert(name);
            } else {
                ports.extend(found);
                resolved.extend(parent);
            }
        }
        ports
    }

    /// The members of a bridge behind which it has seen an address.
    fn members_towards(self, bridge: &str, address: Mac) -> Vec<String> {
        let table = fs::read(self.folder(bridge).join("brforward")).unwrap_or_default();
        let entries = table.chunks_exact(FDB_ENTRY).filter(|entry| entry.starts_with(&address.0));
        let numbers: Vec<String> = entries
            .map(|entry| format!("{:#x}", u16::from_be_bytes([entry[FDB_PORT_HIGH], entry[FDB_PORT_LOW]])))
            .collect();
        let mut members = self.lower(bridge);
        members.retain(|name| self.text(name, "brport/port_no").is_some_and(|own| numbers.contains(&own)));
        members
    }

    /// A tap, a veth or a representor leads to a virtual machine or a container.
    fn leads_to_a_guest(self, interface: &str) -> bool {
        let is_paired = self.text(interface, "iflink") != self.text(interface, "ifindex");
        self.folder(interface).join("tun_flags").exists()
            || self.lower(interface).is_empty()
                && (is_paired || self.represented_function(interface).is_some())
    }

    /// The interfaces directly under this one that may lead to a next hop.
    pub fn lower_towards(self, interface: &str, next_hop: NextHop) -> Vec<String> {
        let lower = self.lower(interface);
        if lower.len() < 2 || !self.folder(interface).join("bridge").exists() {
            return lower;
        }
        let learned = next_hop().map(|address| self.members_towards(interface, address)).unwrap_or_default();
        if learned.is_empty() { preferring(lower, |name| !self.leads_to_a_guest(name)) } else { learned }
    }

    /// Whether a bond keeps this member in reserve, or has failed it.
    pub fn is_standby(self, member: &str) -> bool {
        self.text(member, "bonding_slave/state").as_deref() == Some("backup")
    }

    /// When bonded ports are in switchdev mode, the NIC sends their VFs' traffic through the bond too.
    fn bond_for_functions(self, port: &str) -> Option<String> {
        let siblings = sysfs::list(self.folder(port).join("device/net"));
        self.bond_of(port).filter(|_| siblings.iter().any(|name| self.represented_function(name).is_some()))
    }

    /// The physical ports that carry what `interface` sends to a next hop now.
    pub fn carriers(self, interface: &str, next_hop: NextHop) -> BTreeSet<String> {
        let lower = self.lower_towards(interface, next_hop);
        if !lower.is_empty() {
            let active = preferring(lower, |name| !self.is_standby(name));
            return active.iter().flat_map(|name| self.carriers(name, next_hop)).into_set();
        }
        let mut carriers = BTreeSet::new();
        for port in self.ports([interface]) {
            match (port != interface).then(|| self.bond_for_functions(&port)).flatten() {
                Some(bond) => carriers.extend(preferring(self.lower(&bond), |name| !self.is_standby(name))),
                None => carriers.extend([port]),
            }
        }
        carriers
    }
}

/// The `names` that are preferred, or all if none is.
fn preferring(names: Vec<String>, is_preferred: impl Fn(&str) -> bool) -> Vec<String> {
    let (preferred, others): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| is_preferred(name));
    if preferred.is_empty() { others } else { preferred }
}

/// A synthetic sysfs. Each line is a file and its content, or `LINK -> FOLDER` from the root.
#[cfg(test)]
pub fn synthetic_sysfs(lines: &str) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (path, content) = line.split_once(' ').unwrap_or((line, ""));
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match content.strip_prefix("-> ") {
            Some(target) => std::os::unix::fs::symlink(root.path().join(target), path).unwrap(),
            None => fs::write(path, content).unwrap(),
        }
    }
    root
}

#[cfg(test)]
mod tests {
    use super::*;
    use nvmelag_core::text::join;

    /// A NIC of two ports in switchdev mode, one of two ports on one function, and a VF in a virtual machine.
    const CARDS: &str = "
        pci/a/net/up0
        pci/a/net/rep0
        pci/a/sf.2/sfnum 8
        pci/a/sf.2/net/sf0
        pci/a.vf/physfn -> pci/a
        pci/a.vf/net/vf0
        pci/b/net/up1
        class/net/up0/device -> pci/a
        class/net/up0/phys_port_name p0
        class/net/up0/phys_switch_id 7c
        class/net/up1/device -> pci/b
        class/net/up1/phys_port_name p1
        class/net/up1/phys_switch_id 7c
        class/net/rep0/device -> pci/a
        class/net/rep0/phys_port_name pf0vf0
        class/net/oldrep/phys_port_name pf1vf3
        class/net/oldrep/phys_switch_id 7c
        class/net/vf0/device -> pci/a.vf
        class/net/sf0/device -> pci/a/sf.2
        class/net/vf0.5/lower_vf0
        pci/c/net/first
        pci/c/net/second
        pci/c.vf/physfn -> pci/c
        pci/c.vf/net/vfa
        pci/c.vf/net/vfb
        class/net/first/device -> pci/c
        class/net/first/dev_port 0
        class/net/second/device -> pci/c
        class/net/second/dev_port 1
        class/net/vfb/device -> pci/c.vf
        class/net/vfb/dev_port 1
        pci/d/net/passed
        class/net/passed/device -> pci/d";

    fn carriers(files: &str, interface: &str) -> String {
        join(Stack(synthetic_sysfs(files).path()).carriers(interface, &|| None), " ")
    }

    #[test]
    fn functions_and_representors_resolve_to_their_port() {
        for (interface, port) in [
            ("up0", "up0"),
            ("vf0", "up0"),
            ("vf0.5", "up0"),
            ("sf0", "up0"),
            ("rep0", "up0"),
            ("oldrep", "up1"),
            ("second", "second"),
            ("vfb", "second"),
            ("passed", "passed"),
        ] {
            assert_eq!(carriers(CARDS, interface), port, "{interface}");
        }
        let all = Stack(synthetic_sysfs(CARDS).path()).ports(["vf0", "rep0", "sf0", "vfb", "passed"]);
        assert_eq!(join(all, " "), "passed second up0");
    }

    #[test]
    fn a_bond_is_carried_by_its_active_members_and_so_are_its_vfs_in_switchdev_mode() {
        let bond = |first: &str, second: &str| {
            format!(
                "{CARDS}
                class/net/bond0/lower_up0
                class/net/bond0/lower_up1
                class/net/up0/master -> class/net/bond0
                class/net/up0/bonding_slave/state {first}
                class/net/up1/bonding_slave/state {second}"
            )
        };
        assert_eq!(carriers(&bond("active", "active"), "bond0"), "up0 up1");
        assert_eq!(carriers(&bond("backup", "active"), "bond0"), "up1");
        assert_eq!(carriers(&bond("backup", "backup"), "bond0"), "up0 up1");
        assert_eq!(carriers(&bond("backup", "active"), "vf0"), "up1");
        assert_eq!(carriers(&bond("backup", "active").replace("pci/a/net/rep0", ""), "vf0"), "up0");
    }

    #[test]
    fn a_bridge_is_carried_by_the_member_that_has_seen_the_next_hop_or_else_by_its_uplinks() {
        let root = synthetic_sysfs(
            "
            class/net/br0/bridge/stp_state 0
            class/net/br0/lower_eth0
            class/net/br0/lower_eth1
            class/net/br0/lower_tap0
            class/net/br0/lower_veth0
            class/net/eth0/brport/port_no 0x1
            class/net/eth1/brport/port_no 0x101
            class/net/tap0/tun_flags 0x1002
            class/net/veth0/iflink 9",
        );
        let stack = Stack(root.path());
        fs::write(stack.folder("br0").join("brforward"), [2, 0, 0, 0, 0, 7, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0])
            .unwrap();
        let towards = |last| join(stack.carriers("br0", &|| Some(Mac([2, 0, 0, 0, 0, last]))), " ");
        assert_eq!([towards(7), towards(8)], ["eth1", "eth0 eth1"]);
    }
}
