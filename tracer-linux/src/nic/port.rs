//! One read of one port's counters of pause and of lost packets.

use std::io;

use super::dcb;
use super::ethtool::{Ethtool, Names};
use crate::clock;
use crate::host::{net, sysfs};
use nvmelag_core::guard::assumptions::traffic::PortPackets;
use nvmelag_core::guard::watchdog::dialect::Layout;
use nvmelag_core::guard::watchdog::losses::{FlowControl, LossCounters, LossLayout, LossReading};
use nvmelag_core::guard::watchdog::{CounterSemantics, Counters, Reading, StallCounters};
use nvmelag_core::model::{Direction, Lane, LinkSpeed, Moment, Nanos, Now};
use nvmelag_core::order::IntoOrdered;

/// Asking for the speed may cost a firmware command, and it changes only with the link.
const SPEED_LASTS: Nanos = Nanos::secs(30);

/// Some drivers refresh these once a second. The interface's own packet counters leave out RDMA.
const DCBNL: CounterSemantics =
    CounterSemantics { dialect: "dcbnl", xoff_only: false, cache: Nanos::SECOND, sees_all_traffic: false };

/// How often a read is tried again while the counters' names change under it.
const ATTEMPTS: usize = 3;

/// What one read of a port gave.
pub struct PortRead {
    pub now: Now,
    pub reading: Reading,
    /// From a NIC that counts its own storms, while its link is up.
    pub stalls: Option<StallCounters>,
    /// Its priorities are judged by the packets of the whole port.
    pub has_port_wide_packets: bool,
    /// The packets of all its priorities, where the driver counts them.
    pub port_packets: Option<PortPackets>,
    /// Also while its link is down, which is what they may explain.
    pub losses: Option<LossReading>,
}

impl PortRead {
    fn without_counters(now: Now, reading: Reading) -> Self {
        Self { now, reading, stalls: None, has_port_wide_packets: false, port_packets: None, losses: None }
    }

    /// The link's speed is not known yet.
    fn of(layout: &Layout, loss_layout: &LossLayout, values: &[u64], now: Now) -> Self {
        let lanes = layout.read(values);
        let losses =
            LossReading { counters: loss_layout.read(values), flow_control: layout.flow_control(values) };
        Self {
            now,
            stalls: layout.read_stalls(values),
            has_port_wide_packets: lanes.keys().any(|&lane| layout.has_port_wide_packets(lane, values)),
            port_packets: layout.read_port_packets(values),
            losses: Some(losses),
            reading: Reading::Counters { semantics: layout.semantics(), speed: None, lanes },
        }
    }
}

/// Reads one port again and again. It touches only the NIC and sysfs, never a disk.
pub struct PortReader {
    name: String,
    names: Names,
    layout: Option<Layout>,
    loss_layout: LossLayout,
    carrier_changes: Option<u64>,
    speed: Option<(Option<LinkSpeed>, Moment)>,
}

impl PortReader {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            names: Names::default(),
            layout: None,
            loss_layout: LossLayout::default(),
            carrier_changes: None,
            speed: None,
        }
    }

    /// Says whether the names are as they were.
    fn refresh_names(&mut self, ethtool: &mut Ethtool) -> io::Result<bool> {
        let names = match ethtool.names(&self.name) {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => Names::default(),
            other => other?,
        };
        if names == self.names {
            return Ok(true);
        }
        let listed: Vec<String> = names.iter().collect();
        self.layout = Layout::find(listed.iter().map(String::as_str));
        self.loss_layout = LossLayout::find(listed.iter().map(String::as_str));
        self.names = names;
        Ok(false)
    }

    /// Names and values come from separate calls, and moving PFC to another priority changes what
    /// the values mean. So they count only if the names were the same before and after.
    fn read_ethtool(&mut self, ethtool: &mut Ethtool) -> io::Result<Option<PortRead>> {
        for _ in 0..ATTEMPTS {
            let values = self.layout.is_some().then(|| ethtool.values(&self.name)).transpose()?;
            let now = clock::now();
            match (self.refresh_names(ethtool)?, &self.layout, values) {
                (_, None, _) => return Ok(None),
                (true, Some(layout), Some(values)) if values.len() == self.names.iter().len() => {
                    return Ok(Some(PortRead::of(layout, &self.loss_layout, &values, now)));
                }
                _ => {}
            }
        }
        Err(io::Error::other("its counter names keep changing"))
    }

    /// Several drivers never fill these in, so all zeroes is taken for no counters.
    fn read_dcbnl(&self, ethtool: &mut Ethtool, counters: LossCounters) -> Option<PortRead> {
        let pfc = dcb::get(&self.name).ok()?.pfc?;
        let is_swapped = ethtool.driver(&self.name).is_ok_and(|driver| driver.name == "ixgbe");
        let read = |lane: Lane| {
            let priority = lane.priority.filter(|&priority| pfc.enabled().contains(priority))?;
            let direction: Direction = if is_swapped { lane.direction.opposite() } else { lane.direction };
            let packets = format!("statistics/{}_packets", lane.direction.opposite());
            let packets = sysfs::parse(net::folder(&self.name).join(packets));
            Some((
                lane,
                Counters { frames: Some(pfc.frames(priority, direction)), paused_micros: None, packets },
            ))
        };
        let lanes = Lane::all().filter_map(read).into_map();
        if lanes.values().all(|lane| lane.frames == Some(0)) {
            return None;
        }
        Some(PortRead {
            has_port_wide_packets: true,
            losses: Some(LossReading { counters, flow_control: FlowControl::of_pfc(pfc.enabled()) }),
            ..PortRead::without_counters(
                clock::now(),
                Reading::Counters { semantics: DCBNL, speed: None, lanes },
            )
        })
    }

    fn speed(&mut self, now: Moment) -> Option<LinkSpeed> {
        if self.speed.is_none_or(|(_, read)| now - read > SPEED_LASTS) {
            let megabits = sysfs::parse(net::folder(&self.name).join("speed"));
            self.speed = Some((megabits.and_then(LinkSpeed::from_megabits), now));
        }
        self.speed?.0
    }

    /// Whether the link is up, and has been since the last call.
    fn has_stayed_up(&mut self) -> bool {
        let folder = net::folder(&self.name);
        let changes = sysfs::parse(folder.join("carrier_changes"));
        let has_flapped = self.carrier_changes.is_some() && self.carrier_changes != changes;
        self.carrier_changes = changes;
        let state = sysfs::text(folder.join("operstate"));
        !has_flapped && matches!(state.as_deref(), Some("up" | "unknown"))
    }

    pub fn read(&mut self, ethtool: &mut Ethtool) -> PortRead {
        let mut found = match self.read_ethtool(ethtool) {
            Ok(found) => found,
            Err(error) => {
                return PortRead::without_counters(clock::now(), Reading::Failed(error.to_string()));
            }
        };
        if !self.layout.as_ref().is_some_and(Layout::has_priorities) {
            let losses = found
                .as_ref()
                .and_then(|found| Some(found.losses.as_ref()?.counters.clone()))
                .unwrap_or_default();
            found = self.read_dcbnl(ethtool, losses).or(found);
        }
        let mut read = found.unwrap_or_else(|| PortRead::without_counters(clock::now(), Reading::Absent));
        let Reading::Counters { speed, lanes, .. } = &mut read.reading else { return read };
        if !self.has_stayed_up() {
            self.speed = None;
            let reading = Reading::LinkDown(lanes.keys().copied().collect());
            return PortRead { losses: read.losses, ..PortRead::without_counters(read.now, reading) };
        }
        *speed = self.speed(read.now.moment);
        read
    }
}
