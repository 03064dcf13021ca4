//! The changes that go through DCB, where drivers differ most. The sources are `en_dcbnl.c` and
//! `port_buffer.c` of mlx5, `ice_dcb_nl.c`, `i40e_dcb_nl.c` and `bnxt_dcb.c`, in Linux 6.12.

use super::{Caution, Family, Obstacle, Plan, Step, UNKNOWN_DRIVER, ets};
use crate::model::{DcbxOwner, Dscp, Ets, NicSettings, Priority, PriorityMask, kernel_priority_of};
use crate::text::{join, shell_word};

const FIRMWARE_REFUSES: Obstacle =
    "The driver refuses that while the firmware owns DCBX: set it on the switch, or fix dcbx-owner first.";
const BOND_REFUSES: Obstacle = "ice refuses that in a bond, so take the port out of it meanwhile.";
const IN_NVRAM: Obstacle = "bnxt_en keeps that in NVRAM: turn off DCBX and LLDP in the NIC's BIOS menu or with \
    Broadcom's niccli, and reboot.";
const WOULD_LOSE_SETTINGS: Obstacle =
    "That resets the port's ETS, PFC and DSCP settings, and no command would put them all back.";
const WOULD_LOSE_CLASSES: Obstacle = "A first DSCP entry makes ice replace the port's traffic classes. Without \
    one, a ToS reaches only priority 0, 2, 4 or 6, and others need a VLAN's egress-qos-map.";
const TOO_FEW_CLASSES: Obstacle = "The NIC has too few traffic classes for that.";
const NO_DSCP: Obstacle = "i40e cannot go by DSCP, so use a VLAN's egress-qos-map.";
const UNREAD_VLAN: Obstacle = "How this port's VLAN chooses a priority cannot be read.";
const WOULD_MOVE_ALL: Obstacle =
    "The VLAN's map cannot tell that code point from unmarked traffic, so choose another, such as 26.";
const NO_ROOM: Obstacle = "No other buffer is large enough to spare half.";
const QUARANTINED: Obstacle = "First run `nvmelag release`, because a priority is in quarantine.";

const ICE_AGENT: Caution = Caution::interrupting(
    "This resets the port's DCB settings. It outlasts a reboot and they do not, so set them at each boot.",
);
const I40E_AGENT: Caution =
    Caution::interrupting("This resets the port and its DCB settings, and is lost at reboot.");
const PFC: Caution = Caution::interrupting(
    "This interrupts the port, and is lost at reboot. The switch needs the same priorities.",
);
const BUFFER_FIRST: Caution =
    Caution::plain("PFC needs its buffer first, with mlnx_qos too: see receive-buffer.");

/// The unit of mlx5's buffers.
const CELL_BYTES: u32 = 128;

/// mlx5 refuses a lossless buffer that is smaller than this, if it is told of 100 m of cable.
fn least_buffer(settings: &NicSettings) -> u32 {
    const BYTES_PER_GIGABIT: f64 = 517.0;
    const SLOWEST_GIGABITS: f64 = 40.0;
    /// Nearly four frames of the largest size, whatever the MTU is raised to.
    const FRAMES: u32 = 38 << 10;
    let gigabits = settings.speed_mbps.map_or(0.0, |speed| speed.bits_per_second() / 1e9);
    (gigabits.max(SLOWEST_GIGABITS) * BYTES_PER_GIGABIT) as u32 + FRAMES
}

impl Plan {
    /// `mlnx_qos` has the arguments of each call of that tool.
    pub(super) fn dcb(&mut self, object: &str, arguments: &str, mlnx_qos: &[String], caution: Caution) {
        let calls = mlnx_qos.iter().map(|arguments| format!("mlnx_qos -i {} {arguments}", self.word));
        self.steps.push(Step {
            command: format!("dcb {object} dev {} {arguments}", self.word),
            mlnx_qos: (self.family == Family::Mlx5 && !mlnx_qos.is_empty()).then(|| join(calls, " && ")),
            caution,
        });
    }

    fn is_bonded_ice(&self) -> bool {
        self.family == Family::Ice && self.port.details.bond.is_some()
    }

    fn require_dcb(&self) -> Result<(), Obstacle> {
        match self.family {
            Family::Other => Err(UNKNOWN_DRIVER),
            Family::Mlx5 => self.require_own_port(),
            _ if self.is_bonded_ice() => Err(BOND_REFUSES),
            _ if self.port.settings.dcbx_owner == Some(DcbxOwner::Firmware) => Err(FIRMWARE_REFUSES),
            _ => Ok(()),
        }
    }

    pub(super) fn take_dcbx(&mut self) -> Result<(), Obstacle> {
        let (flag, caution) = match self.family {
            Family::Other => return Err(UNKNOWN_DRIVER),
            Family::Bnxt => return Err(IN_NVRAM),
            Family::Ice if self.is_bonded_ice() => return Err(BOND_REFUSES),
            Family::Ice => ("fw-lldp-agent off", ICE_AGENT),
            Family::I40e => ("disable-fw-lldp on", I40E_AGENT),
            Family::Mlx5 => {
                self.dcb("dcbx set", "host ieee", &["--dcbx os".into()], Caution::INTERRUPTS);
                self.port.settings.dcbx_owner = Some(DcbxOwner::Host);
                return Ok(());
            }
        };
        if self.port.settings.dscp_map.as_ref().is_some_and(|map| !map.is_empty()) {
            return Err(WOULD_LOSE_SETTINGS);
        }
        self.run(format!("ethtool --set-priv-flags {} {flag}", self.word), caution);
        self.port.settings.dcbx_owner = Some(DcbxOwner::Host);
        // Intel's drivers start again from their defaults, so what the switch had negotiated is put back.
        if let Some(classes) = self.port.settings.ets.filter(|classes| !ets::is_one_class(classes)) {
            self.set_ets(classes).map_err(|_| WOULD_LOSE_SETTINGS)?;
        }
        if let Some(pfc) = self.port.settings.pfc.filter(|pfc| !pfc.is_empty()) {
            self.write_pfc(pfc);
        }
        Ok(())
    }

    pub(super) fn set_ets(&mut self, classes: Ets) -> Result<(), Obstacle> {
        self.dcb("ets set", &ets::arguments(&classes).ok_or(UNKNOWN_DRIVER)?, &[], Caution::INTERRUPTS);
        self.port.settings.ets = Some(classes);
        Ok(())
    }

    pub(super) fn give_own_class(&mut self, lossless: PriorityMask) -> Result<(), Obstacle> {
        self.require_dcb()?;
        if self.port.details.classes == Some(1) {
            return Err(TOO_FEW_CLASSES);
        }
        self.set_ets(ets::two_classes(lossless))
    }

    /// `floor` is the least share of the other weighted classes.
    fn share_out(&mut self, lossless: PriorityMask, floor: u8) {
        let Some(classes) = &mut self.port.settings.ets else { return };
        if ets::starved(classes, lossless).is_empty() {
            return;
        }
        let shares = ets::shares(classes, lossless, floor);
        classes.bandwidth = shares;
        let vendor = format!("--tcbw {}", join(shares, ","));
        self.dcb("ets set", &format!("tc-bw {}", ets::pairs(shares)), &[vendor], Caution::INTERRUPTS);
    }

    pub(super) fn give_bandwidth(&mut self, lossless: PriorityMask) -> Result<(), Obstacle> {
        self.require_dcb()?;
        // bnxt_en refuses to leave a weighted class with nothing.
        self.share_out(lossless, u8::from(self.family == Family::Bnxt));
        Ok(())
    }

    pub(super) fn write_pfc(&mut self, wanted: PriorityMask) {
        let on = join(wanted.iter().map(|priority| format!(" {priority}:on")), "");
        let flags = join(Priority::all().map(|priority| u8::from(wanted.contains(priority))), ",");
        self.dcb("pfc set", &format!("prio-pfc all:off{on}"), &[format!("--pfc {flags}")], PFC);
        self.port.settings.pfc = Some(wanted);
    }

    pub(super) fn set_pfc(&mut self, wanted: PriorityMask) -> Result<(), Obstacle> {
        if !self.port.details.quarantined.is_empty() {
            return Err(QUARANTINED);
        }
        self.require_dcb()?;
        // Once PFC is on, Intel's drivers hide global pause and refuse to change it.
        if !wanted.is_empty() && self.port.settings.global_pause == Some(true) {
            self.turn_pause_off()?;
        }
        if self.family == Family::Bnxt {
            // It refuses PFC until it has been given ETS, and has only a few lossless queues.
            if self.port.settings.ets.is_none_or(|classes| classes == Ets::default()) {
                self.give_own_class(wanted)?;
            }
            let needed = self.port.settings.ets.map_or(0, |classes| ets::classes_of(&classes, wanted).len());
            if self.port.details.lossless_classes.is_some_and(|most| needed > usize::from(most)) {
                return Err(TOO_FEW_CLASSES);
            }
        }
        if self.family == Family::Mlx5 {
            // Without a buffer it would change the mask, flap the link, and then report an error.
            let before = self.steps.len();
            self.give_buffers(wanted)?;
            for step in &mut self.steps[before..] {
                step.mlnx_qos = None;
                step.caution = BUFFER_FIRST;
            }
        }
        self.write_pfc(wanted);
        Ok(())
    }

    /// The buffers share one pool, which is often full. So an empty one gets half of the largest.
    pub(super) fn give_buffers(&mut self, lossless: PriorityMask) -> Result<(), Obstacle> {
        if self.family != Family::Mlx5 {
            return Err(UNKNOWN_DRIVER);
        }
        let least = least_buffer(&self.port.settings);
        let Some(buffers) = &mut self.port.settings.buffers else { return Ok(()) };
        let mut sizes = buffers.bytes;
        for priority in lossless.iter() {
            let own = buffers.buffer_of(priority);
            if sizes[own] > 0 {
                continue;
            }
            let largest = (0..8).max_by_key(|&buffer| sizes[buffer]).unwrap_or(0);
            let half = sizes[largest] / 2 / CELL_BYTES * CELL_BYTES;
            if half < least {
                return Err(NO_ROOM);
            }
            sizes[largest] = half;
            sizes[own] = half;
        }
        if sizes != buffers.bytes {
            buffers.bytes = sizes;
            let vendor = format!("--buffer_size {}", join(sizes, ","));
            self.dcb(
                "buffer set",
                &format!("buffer-size {}", ets::pairs(sizes)),
                &[vendor],
                Caution::INTERRUPTS,
            );
        }
        Ok(())
    }

    /// A port that goes by VLAN tags stays so, since other traffic may rely on them.
    fn map_in_vlan(&mut self, dscps: &[Dscp], priority: Priority) -> Result<(), Obstacle> {
        let vlan = self.port.details.vlan.as_mut().ok_or(UNREAD_VLAN)?;
        let keys: Vec<u32> = dscps.iter().map(|dscp| kernel_priority_of(dscp.tos())).collect();
        if keys.contains(&0) {
            return Err(WOULD_MOVE_ALL);
        }
        vlan.egress.extend(keys.iter().map(|&key| (key, priority)));
        let pairs = join(keys.iter().map(|key| format!("{key}:{priority}")), " ");
        let name = vlan.name.clone();
        self.write_egress_map(&name, &pairs);
        Ok(())
    }

    pub(super) fn write_egress_map(&mut self, vlan: &str, pairs: &str) {
        let command = format!("ip link set dev {} type vlan egress-qos-map {pairs}", shell_word(vlan));
        self.run(command, Caution::NEW_CONNECTIONS);
    }

    /// `verb` is `del`, or else one that adds.
    pub(super) fn edit_dscp_map(&mut self, verb: &str, entries: &[(Dscp, Priority)], mlnx_qos: &[String]) {
        let pairs = join(entries.iter().map(|(dscp, priority)| format!("{dscp}:{priority}")), " ");
        self.dcb(&format!("app {verb}"), &format!("dscp-prio {pairs}"), mlnx_qos, Caution::INTERRUPTS);
        let map = self.port.settings.dscp_map.get_or_insert_default();
        map.retain(|entry| !entries.contains(entry));
        if verb != "del" {
            map.extend(entries);
        }
    }

    pub(super) fn map(&mut self, dscps: &[Dscp], priority: Priority) -> Result<(), Obstacle> {
        let map = self.port.settings.dscp_map.clone().unwrap_or_default();
        if map.is_empty() && self.port.is_tagged {
            return self.map_in_vlan(dscps, priority);
        }
        self.require_dcb()?;
        let classes = self.port.details.classes.unwrap_or(8);
        let has_classes = self.port.settings.ets.is_some_and(|classes| !ets::is_one_class(&classes));
        match self.family {
            Family::I40e => return Err(NO_DSCP),
            Family::Ice if map.is_empty() && has_classes => return Err(WOULD_LOSE_CLASSES),
            Family::Ice if priority.index() >= usize::from(classes) => return Err(TOO_FEW_CLASSES),
            _ => {}
        }

        // `dcb app replace` adds first. ice refuses that; mlx5 then fails to delete; bnxt_en unmaps both.
        let stale: Vec<_> = map.iter().copied().filter(|(dscp, _)| dscps.contains(dscp)).collect();
        if self.family == Family::Ice && !map.is_empty() && stale.len() == map.len() {
            // With its last entry ice also drops PFC and ETS. This one says what holds anyway, and stays.
            let spare = Dscp::all().find(|dscp| !dscps.contains(dscp)).ok_or(WOULD_LOSE_SETTINGS)?;
            self.edit_dscp_map("add", &[(spare, spare.usual_priority())], &[]);
        }
        if !stale.is_empty() {
            self.edit_dscp_map("del", &stale, &[]);
        }
        // mlnx_qos refuses --trust and --dscp2prio together.
        let trust = map.is_empty().then(|| "--trust dscp".to_owned());
        let vendor: Vec<String> = trust
            .into_iter()
            .chain(dscps.iter().map(|dscp| format!("--dscp2prio set,{dscp},{priority}")))
            .collect();
        let entries: Vec<_> = dscps.iter().map(|&dscp| (dscp, priority)).collect();
        // An empty map fails two checks, which print the same fix. Only `replace` may be run twice.
        self.edit_dscp_map(if map.is_empty() { "replace" } else { "add" }, &entries, &vendor);

        if self.family == Family::Ice && map.is_empty() {
            // Every code point now leads to some class, and all but class 0 have no bandwidth.
            self.port.settings.ets = Some(ets::of_ice_in_dscp_mode(classes));
            self.share_out(self.port.settings.pfc.unwrap_or_default().with(priority, true), 1);
        }
        Ok(())
    }
}
