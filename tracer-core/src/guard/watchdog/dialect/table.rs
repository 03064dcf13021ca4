//! How each driver names its pause counters.

use crate::model::Nanos;

/// Name patterns. `{d}` is the direction of the pause frames, `{t}` that of the traffic which they
/// stop, and `{n}` the priority. Counters of all the patterns in a list that exist are added up.
pub type Patterns = &'static [&'static str];

/// One driver's names for its counters, and what they can be trusted to say.
pub struct Dialect {
    pub name: &'static str,
    pub frames: Patterns,
    /// Microseconds. A counter whose unit is in doubt is left out.
    pub paused: Patterns,
    pub packets: Patterns,
    /// `packets` may stay at zero whatever the traffic, so it counts only once it has moved.
    pub packets_may_be_dead: bool,
    pub port_frames: Patterns,
    pub port_paused: Patterns,
    /// Stands in for `packets`. With `{n}`, all priorities are added up.
    pub port_packets: Patterns,
    pub xoff_only: bool,
    /// It lists a priority's pause counters only while that has PFC.
    pub lists_only_pfc: bool,
    /// How often the driver refreshes its copy of the counters.
    pub cache: Nanos,
}

const NONE: Dialect = Dialect {
    name: "",
    frames: &[],
    paused: &[],
    packets: &[],
    packets_may_be_dead: false,
    port_frames: &[],
    port_paused: &[],
    port_packets: &[],
    xoff_only: false,
    lists_only_pfc: false,
    cache: Nanos::ZERO,
};

/// The dialect of names that several drivers share, and that so name none.
pub const GENERIC: &str = "generic";

/// Of two that fit equally well, the earlier is taken.
pub const DIALECTS: &[Dialect] = &[
    Dialect {
        name: GENERIC,
        port_frames: &["{d}_pause_frames", "{d}_pfc_frames", "{d}_pause", "{d}_flow_control_xoff"],
        port_packets: &["{t}_packets"],
        ..NONE
    },
    // `*_bytes` would include discarded frames, and `tx_packets_phy` the pause frames themselves.
    Dialect {
        name: "mlx5",
        frames: &["{d}_prio{n}_pause"],
        paused: &["{d}_prio{n}_pause_duration"],
        packets: &["{t}_prio{n}_packets"],
        port_frames: &["{d}_global_pause"],
        port_paused: &["{d}_global_pause_duration"],
        port_packets: &["{t}_prio{n}_packets"],
        lists_only_pfc: true,
        ..NONE
    },
    Dialect {
        name: "mlx4",
        frames: &["{d}_pause_prio_{n}"],
        packets: &["{t}_prio_{n}_packets"],
        port_frames: &["{d}_pause"],
        port_packets: &["{t}_prio_{n}_packets", "{t}_novlan_packets"],
        cache: Nanos::millis(250),
        ..NONE
    },
    Dialect {
        name: "qede",
        port_frames: &["{d}_pfc_frames", "{d}_pause_frames"],
        port_packets: &["{t}_ucast_pkts"],
        ..NONE
    },
    Dialect {
        name: "bnxt_en",
        frames: &["{d}_pfc_ena_frames_pri{n}"],
        paused: &["pfc_pri{n}_{d}_duration_us"],
        packets: &["{t}_packets_pri{n}"],
        packets_may_be_dead: true,
        port_frames: &["{d}_pause_frames"],
        port_packets: &["{t}_ucast_frames"],
        cache: Nanos::SECOND,
        ..NONE
    },
    Dialect {
        name: "ice",
        frames: &["{d}_priority_{n}_xoff.nic"],
        port_frames: &["link_xoff_{d}.nic"],
        port_packets: &["{t}_unicast.nic"],
        xoff_only: true,
        ..NONE
    },
    Dialect {
        name: "i40e",
        frames: &["port.{d}_priority_{n}_xoff_{d}", "port.{d}_priority_{n}_xoff"],
        port_frames: &["port.link_xoff_{d}"],
        port_packets: &["port.{t}_unicast"],
        xoff_only: true,
        ..NONE
    },
    Dialect {
        name: "hns3",
        frames: &["mac_{d}_pfc_pri{n}_pkt_num"],
        port_frames: &["mac_{d}_mac_pause_num"],
        port_packets: &["mac_{t}_uni_pkt_num"],
        ..NONE
    },
    // Firmware writes these at a pace that is not published; a second is assumed.
    Dialect {
        name: "ionic",
        paused: &["{d}_pripause_{n}_1us_count"],
        port_frames: &["frames_{d}_pause"],
        port_paused: &["{d}_pause_1us_count"],
        port_packets: &["frames_{t}_unicast"],
        cache: Nanos::SECOND,
        ..NONE
    },
    Dialect {
        name: "be2net",
        port_frames: &[
            "{d}_priority_pauseframes",
            "{d}_priority_pause_frames",
            "{d}_pauseframes",
            "{d}_pause_frames",
        ],
        ..NONE
    },
    // It counts by packet buffer, which is not a priority.
    Dialect {
        name: "ixgbe",
        port_frames: &["{d}_flow_control_xoff", "{d}_pb_{n}_pxoff"],
        port_packets: &["{t}_pkts_nic"],
        xoff_only: true,
        ..NONE
    },
    Dialect {
        name: "cxgb4",
        frames: &["{d}_ppp{n}_frames"],
        port_frames: &["{d}_pause"],
        port_packets: &["{t}_unicast_frames"],
        ..NONE
    },
    // No driver in the kernel uses these names, but guides do.
    Dialect {
        name: "pfc_pause",
        frames: &["{d}_pfc_pause_{n}"],
        packets: &["{t}_prio{n}_packets"],
        port_packets: &["{t}_packets"],
        xoff_only: true,
        ..NONE
    },
];

/// Counts of all pause frames, whatever their priority, for saved text that has nothing better.
pub const PORT_TOTALS: &[Dialect] = &[
    Dialect {
        name: "mlx5",
        port_frames: &["{d}_pause_ctrl_phy", "pause_ctrl_{d}"],
        port_packets: &["{t}_prio{n}_packets"],
        ..NONE
    },
    Dialect {
        name: "ionic",
        port_frames: &["frames_{d}_pripause"],
        port_packets: &["frames_{t}_unicast"],
        ..NONE
    },
];

/// Each of these shows a part of a port's traffic: it proves something by moving, and nothing by standing still.
pub const SOME_PACKETS: Patterns = &[
    "{t}_packets",
    "{t}_prio{n}_packets",
    "{t}_prio_{n}_packets",
    "{t}_packets_pri{n}",
    "{t}_novlan_packets",
    "{t}_vport_unicast_packets",
    "{t}_vport_rdma_unicast_packets",
];

/// The times that a stalled NIC has stopped pausing by itself: mlx5's name, and ethtool's standard one.
pub const NIC_STORMS: [&str; 2] = ["tx_pause_storm_error_events", "tx_pause_storm_events"];
/// What such a NIC has discarded. Only whether their sum rises matters, so they may overlap.
pub const DISCARDS: Patterns = &["rx_discards_phy", "rx_prio{n}_discards"];
