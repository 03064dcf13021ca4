//! Finds a port's pause counters among all its counters, by their names.

mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use self::table::{DIALECTS, DISCARDS, Dialect, PORT_TOTALS, Patterns, SOME_PACKETS};
pub use self::table::{GENERIC, NIC_STORMS};
use super::losses::{self, FlowControl};
use super::{CounterSemantics, Counters, StallCounters};
use crate::guard::assumptions::traffic::PortPackets;
use crate::model::{Direction, Lane, Priority, PriorityMask};
use crate::order::IntoOrdered;

/// The names that `patterns` stand for on a lane. For the whole port, `{n}` is every priority.
fn expand(patterns: &[&str], lane: Lane) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for pattern in patterns {
        let pattern = pattern
            .replace("{d}", &lane.direction.to_string())
            .replace("{t}", &lane.direction.opposite().to_string());
        for priority in Priority::all().filter(|&each| lane.priority.is_none_or(|only| only == each)) {
            names.insert(pattern.replace("{n}", &priority.to_string()));
        }
    }
    names
}

/// The names of every priority and both directions.
fn expand_all(patterns: &[&str]) -> BTreeSet<String> {
    let whole_port = [Direction::Tx, Direction::Rx].map(|direction| Lane { priority: None, direction });
    whole_port.into_iter().flat_map(|lane| expand(patterns, lane)).into_set()
}

/// Whether a counter of this name is read, for pause, traffic or losses.
pub fn is_known(name: &str) -> bool {
    static KNOWN: LazyLock<BTreeSet<String>> = LazyLock::new(|| {
        let mut known = expand_all(&[SOME_PACKETS, &NIC_STORMS].concat());
        for dialect in DIALECTS.iter().chain(PORT_TOTALS) {
            let Dialect { frames, paused, packets, port_frames, port_paused, port_packets, .. } = *dialect;
            known.extend(expand_all(
                &[frames, paused, packets, port_frames, port_paused, port_packets].concat(),
            ));
        }
        known
    });
    KNOWN.contains(name) || losses::known(name).is_some()
}

/// Where each name first comes in a port's list of counters.
struct Positions<'a>(BTreeMap<&'a str, usize>);

impl<'a> Positions<'a> {
    fn of(names: impl Iterator<Item = &'a str>) -> Self {
        let mut positions = BTreeMap::new();
        for (position, name) in names.enumerate() {
            positions.entry(name).or_insert(position);
        }
        Self(positions)
    }

    fn find(&self, patterns: &[&str], lane: Lane) -> Vec<usize> {
        expand(patterns, lane).iter().filter_map(|name| self.0.get(name.as_str()).copied()).collect()
    }
}

fn sum(places: &[usize], values: &[u64]) -> Option<u64> {
    places.iter().filter_map(|&place| values.get(place).copied()).reduce(u64::wrapping_add)
}

/// Whose packets a lane is judged by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PacketScope {
    /// Just those that its pause would stop.
    Lane,
    /// Those of the whole port, where the lane is one priority.
    Port,
    /// Some of those that its pause would stop.
    Part,
}

/// One lane in two readings, with the same counters chosen in both.
pub struct LanePair {
    pub before: Counters,
    pub after: Counters,
    pub scope: PacketScope,
}

/// One lane's positions in a port's list of counters.
#[derive(Debug, Default)]
struct Places {
    frames: Vec<usize>,
    paused: Vec<usize>,
    packets: Vec<usize>,
    port_packets: Vec<usize>,
    /// Each shows a part of the port's traffic, and they may overlap.
    some_packets: Vec<Vec<usize>>,
}

impl Places {
    fn of(dialect: &Dialect, lane: Lane, positions: &Positions) -> Self {
        let find = |patterns: Patterns| positions.find(patterns, lane);
        let mut port_packets = positions.find(dialect.port_packets, Lane { priority: None, ..lane });
        // Text that was filtered down to some priorities does not show the port's traffic.
        let is_by_priority = dialect.port_packets.iter().any(|pattern| pattern.contains("{n}"));
        if is_by_priority && port_packets.len() < Priority::all().count() {
            port_packets.clear();
        }
        if lane.priority.is_some() {
            return Self {
                frames: find(dialect.frames),
                paused: find(dialect.paused),
                packets: find(dialect.packets),
                port_packets,
                some_packets: Vec::new(),
            };
        }
        let parts = SOME_PACKETS.iter().map(|pattern| positions.find(&[pattern], lane));
        Self {
            frames: find(dialect.port_frames),
            paused: find(dialect.port_paused),
            packets: Vec::new(),
            port_packets,
            some_packets: parts.filter(|part| !part.is_empty()).collect(),
        }
    }

    fn read(&self, packets: &[usize], values: &[u64]) -> Counters {
        Counters {
            frames: sum(&self.frames, values),
            paused_micros: sum(&self.paused, values),
            packets: sum(packets, values),
        }
    }
}

/// Where one port keeps its pause counters.
pub struct Layout {
    dialect: &'static Dialect,
    lanes: BTreeMap<Lane, Places>,
    nic_storms: Option<usize>,
    discards: Vec<usize>,
}

impl Layout {
    fn of(dialect: &'static Dialect, positions: &Positions) -> Self {
        let mut lanes = BTreeMap::new();
        for lane in Lane::all() {
            let places = Places::of(dialect, lane, positions);
            if !places.frames.is_empty() || !places.paused.is_empty() {
                lanes.insert(lane, places);
            }
        }
        Self {
            dialect,
            lanes,
            nic_storms: NIC_STORMS.iter().find_map(|name| positions.0.get(name).copied()),
            discards: positions.find(DISCARDS, Lane { priority: None, direction: Direction::Tx }),
        }
    }

    /// How much it explains: first the priorities, then the pause counters, then the traffic.
    fn fit(&self) -> (usize, usize, usize) {
        let priorities = self.lanes.keys().filter(|lane| lane.priority.is_some()).count();
        let pause_counters = self.lanes.values().map(|lane| lane.frames.len() + lane.paused.len()).sum();
        // Nearly every driver has the generic traffic counters, beside any of its own.
        let has_own_traffic = |lane: &&Places| self.dialect.name != GENERIC && !lane.port_packets.is_empty();
        (priorities, pause_counters, self.lanes.values().filter(has_own_traffic).count())
    }

    fn best(dialects: &'static [Dialect], positions: &Positions) -> Option<Self> {
        let layouts = dialects.iter().rev().map(|dialect| Self::of(dialect, positions));
        layouts.filter(|layout| !layout.lanes.is_empty()).max_by_key(Self::fit)
    }

    /// The dialect that explains the most of these names, if any has pause counters among them.
    pub fn find<'a>(names: impl Iterator<Item = &'a str>) -> Option<Self> {
        Self::best(DIALECTS, &Positions::of(names))
    }

    /// As [`Self::find`], but settles for port totals.
    pub fn find_any<'a>(names: impl Iterator<Item = &'a str>) -> Option<Self> {
        let positions = Positions::of(names);
        Self::best(DIALECTS, &positions).or_else(|| Self::best(PORT_TOTALS, &positions))
    }

    pub fn semantics(&self) -> CounterSemantics {
        let Dialect { name, xoff_only, cache, .. } = *self.dialect;
        CounterSemantics { dialect: name, xoff_only, cache, sees_all_traffic: true }
    }

    pub fn has_priorities(&self) -> bool {
        self.lanes.keys().any(|lane| lane.priority.is_some())
    }

    /// The positions of its counts of pause frames and of paused time.
    pub fn pause_places(&self) -> BTreeSet<usize> {
        self.lanes.values().flat_map(|lane| lane.frames.iter().chain(&lane.paused)).copied().into_set()
    }

    fn packet_places<'a>(
        &self,
        lane: Lane,
        places: &'a Places,
        values: &[u64],
    ) -> (&'a [usize], PacketScope) {
        match sum(&places.packets, values) {
            Some(packets) if packets > 0 || !self.dialect.packets_may_be_dead => {
                (&places.packets, PacketScope::Lane)
            }
            _ if lane.priority.is_some() && !places.port_packets.is_empty() => {
                (&places.port_packets, PacketScope::Port)
            }
            _ => (&places.port_packets, PacketScope::Lane),
        }
    }

    pub fn read(&self, values: &[u64]) -> BTreeMap<Lane, Counters> {
        let read = |(&lane, places): (&Lane, &Places)| {
            let (packets, _) = self.packet_places(lane, places, values);
            (lane, places.read(packets, values))
        };
        self.lanes.iter().map(read).into_map()
    }

    /// Whether a lane is one priority, and yet is judged by the packets of the whole port.
    pub fn has_port_wide_packets(&self, lane: Lane, values: &[u64]) -> bool {
        self.lanes
            .get(&lane)
            .is_some_and(|places| self.packet_places(lane, places, values).1 == PacketScope::Port)
    }

    /// Two readings of these counters. Where not all traffic is among them, the part that moved most counts.
    pub fn read_pair(&self, before: &[u64], after: &[u64]) -> BTreeMap<Lane, LanePair> {
        let increase =
            |part: &&Vec<usize>| sum(part, after).unwrap_or(0).saturating_sub(sum(part, before).unwrap_or(0));
        let mut pairs = BTreeMap::new();
        for (&lane, places) in &self.lanes {
            let (packets, scope) = match places.some_packets.iter().max_by_key(increase) {
                Some(part) if places.port_packets.is_empty() => (&part[..], PacketScope::Part),
                _ => self.packet_places(lane, places, after),
            };
            let pair =
                LanePair { before: places.read(packets, before), after: places.read(packets, after), scope };
            pairs.insert(lane, pair);
        }
        pairs
    }

    /// The packets of all priorities together, if the driver counts them in both directions.
    pub fn read_port_packets(&self, values: &[u64]) -> Option<PortPackets> {
        let stopped_by = |direction| {
            let (_, places) = self.lanes.iter().find(|(lane, _)| lane.direction == direction)?;
            sum(&places.port_packets, values)
        };
        Some(PortPackets { received: stopped_by(Direction::Tx)?, sent: stopped_by(Direction::Rx)? })
    }

    /// Which priorities are lossless, as far as the pause counters tell. Where the driver lists them all, one
    /// that has paused has PFC. One that has never sent pause has not overflowed a lossless buffer.
    pub fn flow_control(&self, values: &[u64]) -> FlowControl {
        let lanes = self.read(values);
        let has_pfc = |counters: &Counters| self.dialect.lists_only_pfc || !counters.has_never_paused();
        let pfc: PriorityMask =
            lanes.iter().filter(|(_, each)| has_pfc(each)).filter_map(|(lane, _)| lane.priority).collect();
        let sent = |priority| lanes.get(&Lane { priority, direction: Direction::Tx });
        let has_sent_global = sent(None).map(|counters| !counters.has_never_paused());
        // The port-wide counter of a driver without priorities may count PFC frames too.
        if self.dialect.frames.is_empty() && self.dialect.paused.is_empty() {
            let is_lossy = has_sent_global == Some(false);
            return if is_lossy { FlowControl::of_pfc(PriorityMask(0)) } else { FlowControl::default() };
        }
        if pfc.is_empty() && has_sent_global == Some(true) {
            return FlowControl { is_global: true, ..FlowControl::of_pfc(PriorityMask(u8::MAX)) };
        }
        let is_lossy = |&priority: &Priority| {
            !pfc.contains(priority) && (self.dialect.lists_only_pfc || sent(Some(priority)).is_some())
        };
        FlowControl { lossless: pfc, lossy: Priority::all().filter(is_lossy).collect(), is_global: false }
    }

    /// `None` if the NIC does not count its own storms.
    pub fn read_stalls(&self, values: &[u64]) -> Option<StallCounters> {
        Some(StallCounters { storms: *values.get(self.nic_storms?)?, discards: sum(&self.discards, values) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The dialect, and one lane's frames, microseconds and packets, where the nth name has value n.
    fn read(names: &str, lane: &str) -> (&'static str, [Option<u64>; 3]) {
        let layout = Layout::find(names.split(' ')).unwrap();
        let counters = layout.read(&(0..20).collect::<Vec<_>>())[&lane.parse().unwrap()];
        (layout.semantics().dialect, [counters.frames, counters.paused_micros, counters.packets])
    }

    #[test]
    fn each_driver_pairs_sent_pause_with_received_packets() {
        let (timed, untimed) = ([Some(1), Some(3), Some(2)], [Some(1), None, Some(2)]);
        for (dialect, names, expected) in [
            ("mlx5", "tx_prio3_packets tx_prio3_pause rx_prio3_packets tx_prio3_pause_duration", timed),
            ("mlx4", "tx_prio_3_packets tx_pause_prio_3 rx_prio_3_packets tx_pause_duration_prio_3", untimed),
            (
                "bnxt_en",
                "tx_pause_frames tx_pfc_ena_frames_pri3 rx_packets_pri3 pfc_pri3_tx_duration_us tx_pfc_frames",
                timed,
            ),
            ("ice", "tx_priority_3_xon.nic tx_priority_3_xoff.nic rx_unicast.nic rx_unicast", untimed),
            ("i40e", "port.tx_priority_3_xon_tx port.tx_priority_3_xoff_tx port.rx_unicast", untimed),
            ("i40e", "port.tx_priority_3_xon port.tx_priority_3_xoff port.rx_unicast", untimed),
            ("hns3", "x mac_tx_pfc_pri3_pkt_num mac_rx_uni_pkt_num mac_tx_pfc_pri3_xoff_time", untimed),
            (
                "ionic",
                "frames_tx_pri_3 x frames_rx_unicast tx_pripause_3_1us_count",
                [None, Some(3), Some(2)],
            ),
            ("cxgb4", "tx_pause tx_ppp3_frames rx_unicast_frames", untimed),
            ("pfc_pause", "rx_pfc_pause_3 tx_pfc_pause_3 rx_packets", untimed),
        ] {
            assert_eq!(read(names, "3-tx"), (dialect, expected));
        }
    }

    #[test]
    fn port_wide_pause_is_judged_by_all_traffic() {
        let mlx5 = |priorities| {
            format!(
                "x rx_global_pause rx_global_pause_duration{}",
                crate::text::join((0..priorities).map(|n| format!(" tx_prio{n}_packets")), "")
            )
        };
        assert_eq!(read(&mlx5(8), "global-rx"), ("mlx5", [Some(1), Some(2), Some((3..11).sum())]));
        assert_eq!(read(&mlx5(4), "global-rx").1[2], None);
        assert_eq!(
            read("x tx_pfc_frames tx_pause_frames rx_ucast_pkts", "global-tx"),
            ("qede", [Some(3), None, Some(3)])
        );
    }

    #[test]
    fn a_traffic_counter_that_never_moved_is_not_believed_on_bnxt() {
        assert_eq!(read("rx_packets_pri3 tx_pfc_ena_frames_pri3 rx_ucast_frames", "3-tx").1[2], Some(2));
        assert_eq!(read("rx_prio3_packets tx_prio3_pause rx_prio0_packets", "3-tx").1[2], Some(0));
    }

    #[test]
    fn names_that_drivers_share_name_no_driver() {
        for name in ["tx_pause_frames", "tx_pfc_frames", "tx_pause", "tx_flow_control_xoff"] {
            assert_eq!(read(&format!("x {name}"), "global-tx"), (GENERIC, [Some(1), None, None]));
        }
        assert_eq!(
            read("x tx_flow_control_xoff tx_pb_3_pxoff rx_pkts_nic rx_packets", "global-tx"),
            ("ixgbe", [Some(3), None, Some(3)])
        );
    }

    #[test]
    fn odd_and_repeated_names_are_harmless() {
        assert!(Layout::find(["", "rx_packets", "tx prio3 pause", "\u{fffd}{n}"].into_iter()).is_none());
        assert_eq!(read("x tx_prio3_pause tx_prio3_pause", "3-tx").1, [Some(1), None, None]);
    }
}
