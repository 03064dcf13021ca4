//! From what should change on a port to the commands that change it.
//!
//! Drivers refuse different things, and some commands undo other settings. So a rule says only what it
//! wants, as a [`Change`]. A [`Plan`] finds the commands for that driver in that state, and keeps track
//! of the state that they leave, so that the next change starts from there.

mod dcb;
pub mod ets;
mod restore;

use super::description::PortDescription;
use crate::model::{Dscp, Nanos, Priority, PriorityMask};
use crate::text::{join, shell_word};

/// What a fix sets the NIC's stall timeout to. It is mlx5's own automatic value.
const STALL_TIMEOUT_MILLIS: u64 = 100;

/// What to know before running a command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Caution {
    pub text: &'static str,
    /// Whether the port may carry nothing for some seconds.
    pub interrupts: bool,
}

impl Caution {
    pub const INTERRUPTS: Self = Self::interrupting("This may interrupt the port, and is lost at reboot.");
    pub const LOST_AT_REBOOT: Self = Self::plain("This is lost at reboot.");
    pub const NEW_CONNECTIONS: Self =
        Self::plain("This applies only to new connections, and is lost at reboot.");

    pub const fn plain(text: &'static str) -> Self {
        Self { text, interrupts: false }
    }

    const fn interrupting(text: &'static str) -> Self {
        Self { text, interrupts: true }
    }
}

/// One shell command.
#[derive(Clone, Debug)]
pub struct Step {
    pub command: String,
    /// The same with Mellanox's own tool.
    pub mlnx_qos: Option<String>,
    pub caution: Caution,
}

impl Step {
    /// The `dcb` of iproute2 6.1 now and then reports an error for a change that it has made. To stop
    /// there could leave a port half changed.
    pub fn has_reliable_status(&self) -> bool {
        !self.command.starts_with("dcb ")
    }
}

/// Some steps as one line.
pub fn one_line(steps: &[Step]) -> String {
    let mut line = String::new();
    for (index, step) in steps.iter().enumerate() {
        line.push_str(&step.command);
        if index + 1 < steps.len() {
            line.push_str(if step.has_reliable_status() { " && " } else { "; " });
        }
    }
    line
}

/// The drivers whose source the commands were checked against.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Mlx5,
    Ice,
    I40e,
    Bnxt,
    Other,
}

impl Family {
    pub fn of(port: &PortDescription) -> Self {
        match port.settings.driver.as_ref().map(|driver| driver.name.as_str()) {
            // The second is an uplink in switchdev mode, on older kernels.
            Some("mlx5_core" | "mlx5e_rep") => Self::Mlx5,
            Some("ice") => Self::Ice,
            Some("i40e") => Self::I40e,
            Some("bnxt_en") => Self::Bnxt,
            _ => Self::Other,
        }
    }

    pub fn is_intel(self) -> bool {
        matches!(self, Self::Ice | Self::I40e)
    }
}

/// What a rule wants of a port.
#[derive(Clone, Debug)]
pub enum Change {
    TakeDcbx,
    PauseOff,
    Pfc(PriorityMask),
    /// Packets with these code points get this priority.
    Map(Vec<Dscp>, Priority),
    /// The classes of these priorities get bandwidth.
    Bandwidth(PriorityMask),
    /// These priorities get a traffic class apart from the rest.
    OwnClass(PriorityMask),
    /// These priorities get a receive buffer.
    Buffers(PriorityMask),
    Mtu(u32),
    StallTimeout,
    /// RoCE connections get this code point.
    Tos(Dscp),
    /// The same, unless someone has set a ToS that could not be read.
    TosIfUnset(Dscp),
    RoceV2,
    Dcqcn(PriorityMask),
}

impl Change {
    /// For someone who has to do it by hand.
    fn in_words(&self) -> String {
        match self {
            Self::TakeDcbx => "turn off the firmware's DCBX agent".into(),
            Self::PauseOff => "turn global pause off".into(),
            Self::Pfc(mask) => format!("set PFC to {mask}"),
            Self::Map(dscps, priority) => format!("map DSCP {} to priority {priority}", join(dscps, ",")),
            Self::Bandwidth(mask) => format!("give the class of priority {mask} a share of the bandwidth"),
            Self::OwnClass(mask) => format!("give priority {mask} a traffic class of its own"),
            Self::Buffers(mask) => format!("give priority {mask} a receive buffer"),
            Self::Mtu(mtu) => format!("set the MTU to {mtu}"),
            Self::StallTimeout => format!("set the stall timeout to {STALL_TIMEOUT_MILLIS} ms"),
            Self::Tos(dscp) | Self::TosIfUnset(dscp) => format!("set RoCE's ToS to {}", dscp.tos()),
            Self::RoceV2 => "make RoCE v2 the default".into(),
            Self::Dcqcn(mask) => format!("turn DCQCN on for priority {mask}"),
        }
    }
}

/// Why no command is given, as a sentence.
type Obstacle = &'static str;

const UNKNOWN_DRIVER: Obstacle = "No command is known to be safe with this driver, so use its vendor's tool.";
const NOT_THE_PORTS_OWNER: Obstacle = "This looks like a VF, so do it on the host that has its port.";

/// Commands for one port, and the port as they will leave it.
pub struct Plan {
    pub steps: Vec<Step>,
    pub port: PortDescription,
    /// The port's name, quoted.
    word: String,
    family: Family,
}

impl Plan {
    /// All of the `changes`, or else what to do by hand and why.
    pub fn of(name: &str, port: &PortDescription, changes: &[Change]) -> Result<Self, String> {
        let mut plan =
            Self { steps: Vec::new(), port: port.clone(), word: shell_word(name), family: Family::of(port) };
        match changes.iter().try_for_each(|change| plan.make(change)) {
            Ok(()) => Ok(plan),
            Err(why) => Err(format!("{}. {why}", join(changes.iter().map(Change::in_words), ", and "))),
        }
    }

    fn run(&mut self, command: String, caution: Caution) {
        self.steps.push(Step { command, mlnx_qos: None, caution });
    }

    fn make(&mut self, change: &Change) -> Result<(), Obstacle> {
        match *change {
            Change::TakeDcbx => self.take_dcbx(),
            Change::PauseOff => self.turn_pause_off(),
            Change::Pfc(mask) => self.set_pfc(mask),
            Change::Map(ref dscps, priority) => self.map(dscps, priority),
            Change::Bandwidth(mask) => self.give_bandwidth(mask),
            Change::OwnClass(mask) => self.give_own_class(mask),
            Change::Buffers(mask) => self.give_buffers(mask),
            Change::Mtu(mtu) => {
                self.set_mtu(mtu);
                Ok(())
            }
            Change::StallTimeout => self.set_stall_timeout(),
            Change::Tos(dscp) => self.write_tos(dscp.tos(), false),
            Change::TosIfUnset(dscp) => self.write_tos(dscp.tos(), true),
            Change::RoceV2 => self.prefer_roce_v2(),
            Change::Dcqcn(mask) => self.turn_dcqcn_on(mask),
        }
    }

    /// Only the function that manages a port has DCB, and only it may change the port's pause.
    fn require_own_port(&self) -> Result<(), Obstacle> {
        if self.family == Family::Mlx5 && self.port.settings.pfc.is_none() {
            Err(NOT_THE_PORTS_OWNER)
        } else {
            Ok(())
        }
    }

    fn turn_pause_off(&mut self) -> Result<(), Obstacle> {
        self.require_own_port()?;
        self.run(format!("ethtool -A {} rx off tx off", self.word), Caution::INTERRUPTS);
        self.port.settings.global_pause = Some(false);
        Ok(())
    }

    fn set_stall_timeout(&mut self) -> Result<(), Obstacle> {
        self.require_own_port()?;
        // Each driver has a range of its own.
        if self.family != Family::Mlx5 {
            return Err(UNKNOWN_DRIVER);
        }
        self.write_stall_timeout(Nanos::millis(STALL_TIMEOUT_MILLIS));
        Ok(())
    }

    fn write_stall_timeout(&mut self, timeout: Nanos) {
        let millis = timeout.0 / Nanos::millis(1).0;
        self.run(
            format!("ethtool --set-tunable {} pfc-prevention-tout {millis}", self.word),
            Caution::LOST_AT_REBOOT,
        );
        self.port.settings.stall_timeout_ns = Some(timeout);
    }

    fn write_mtu(&mut self, word: &str, mtu: u32) {
        self.run(format!("ip link set dev {word} mtu {mtu}"), Caution::INTERRUPTS);
    }

    /// From the bottom up, since no interface may exceed the one under it. A bond sets its members'.
    fn set_mtu(&mut self, mtu: u32) {
        let bond = self.port.details.bond.clone();
        let mut words = Vec::new();
        if self.port.settings.mtu != Some(mtu) {
            words.push(bond.as_deref().map_or_else(|| self.word.clone(), shell_word));
        }
        for (name, own) in &mut self.port.details.layers {
            if *own != mtu && !words.contains(&shell_word(name)) {
                words.push(shell_word(name));
            }
            *own = mtu;
        }
        for word in words {
            self.write_mtu(&word, mtu);
        }
        self.port.settings.mtu = Some(mtu);
    }

    /// Makes rdma_cm's folder for the device, and gives the quoted path of one of its files.
    fn open_rdma_cm(&mut self, file: &str) -> Result<String, Obstacle> {
        let roce = self.port.roce.as_ref().ok_or(UNKNOWN_DRIVER)?;
        let folder = format!("/sys/kernel/config/rdma_cm/{}", roce.device);
        let path = shell_word(&format!("{folder}/ports/{}/{file}", roce.port));
        self.run("modprobe rdma_cm".into(), Caution::NEW_CONNECTIONS);
        self.run(format!("mkdir -p {}", shell_word(&folder)), Caution::NEW_CONNECTIONS);
        Ok(path)
    }

    fn write_tos(&mut self, tos: u8, only_if_unset: bool) -> Result<(), Obstacle> {
        let roce = self.port.roce.as_mut().ok_or(UNKNOWN_DRIVER)?;
        roce.tos = Some(tos);
        let file = if self.port.details.is_tos_forced {
            // Mellanox's own driver overrides rdma_cm with this.
            shell_word(&format!("/sys/class/infiniband/{}/tc/{}/traffic_class", roce.device, roce.port))
        } else {
            self.open_rdma_cm("default_roce_tos")?
        };
        let write = format!("echo {tos} > {file}");
        let command = if only_if_unset { format!("if grep -qx 0 {file}; then {write}; fi") } else { write };
        self.run(command, Caution::NEW_CONNECTIONS);
        Ok(())
    }

    fn prefer_roce_v2(&mut self) -> Result<(), Obstacle> {
        let file = self.open_rdma_cm("default_roce_mode")?;
        self.run(format!("echo 'RoCE v2' > {file}"), Caution::NEW_CONNECTIONS);
        self.port.roce.as_mut().ok_or(UNKNOWN_DRIVER)?.prefers_v2 = Some(true);
        Ok(())
    }

    fn turn_dcqcn_on(&mut self, mask: PriorityMask) -> Result<(), Obstacle> {
        if self.family != Family::Mlx5 {
            return Err(UNKNOWN_DRIVER);
        }
        let files = mask.iter().flat_map(|priority| {
            ["np", "rp"].map(|side| format!("/sys/class/net/{}/ecn/roce_{side}/enable/{priority}", self.word))
        });
        self.run(format!("echo 1 | tee {}", join(files, " ")), Caution::LOST_AT_REBOOT);
        let enabled = &mut self.port.roce.as_mut().ok_or(UNKNOWN_DRIVER)?.dcqcn_priorities;
        *enabled = Some(PriorityMask(enabled.unwrap_or_default().0 | mask.0));
        Ok(())
    }
}
