//! Where Prometheus keeps the switches' counters.

use serde::Deserialize;
use strum::{Display, EnumIter};

use super::Globs;

/// What `fleet` wants to know of a switch port's priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum SwitchCounter {
    EcnMarks,
    PauseSent,
    PauseReceived,
    Drops,
    Watermark,
    Watchdog,
}

/// A switch's operating system, as gnmic exports its counters.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Preset {
    Sonic,
    Cumulus,
    Arista,
}

/// The `[switches]` table. Each template gives series with the labels `switch`, `port` and `priority`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SwitchesConfig {
    pub preset: Option<Preset>,
    pub uplinks: Globs,
    pub ecn_marks: Option<String>,
    pub pause_sent: Option<String>,
    pub pause_received: Option<String>,
    pub drops: Option<String>,
    pub watermark: Option<String>,
    pub watchdog: Option<String>,
}

impl SwitchesConfig {
    /// The PromQL template of a counter, unless it has none or is turned off.
    pub fn template(&self, counter: SwitchCounter) -> Option<String> {
        let own = match counter {
            SwitchCounter::EcnMarks => &self.ecn_marks,
            SwitchCounter::PauseSent => &self.pause_sent,
            SwitchCounter::PauseReceived => &self.pause_received,
            SwitchCounter::Drops => &self.drops,
            SwitchCounter::Watermark => &self.watermark,
            SwitchCounter::Watchdog => &self.watchdog,
        };
        own.clone().or_else(|| self.preset?.template(counter)).filter(|template| !template.trim().is_empty())
    }
}

impl Preset {
    fn template(self, counter: SwitchCounter) -> Option<String> {
        use SwitchCounter::{Drops, EcnMarks, PauseReceived, PauseSent, Watchdog, Watermark};
        let name = match (self, counter) {
            (Self::Sonic, EcnMarks) => ".*_Queues_(.+)[_:]([0-7])_SAI_QUEUE_STAT_WRED_ECN_MARKED_PACKETS",
            (Self::Sonic, PauseSent) => "(?:Ethernet_+)?(.+)_SAI_PORT_STAT_PFC_([0-7])_TX_PKTS",
            (Self::Sonic, PauseReceived) => "(?:Ethernet_+)?(.+)_SAI_PORT_STAT_PFC_([0-7])_RX_PKTS",
            (Self::Sonic, Drops) => ".*_Queues_(.+)[_:]([0-7])_SAI_QUEUE_STAT_DROPPED_PACKETS",
            (Self::Sonic, Watermark) => ".*_Queues_(.+)[_:]([0-7])_SAI_QUEUE_STAT_SHARED_WATERMARK_BYTES",
            (Self::Sonic, Watchdog) => ".*_Pfcwd_(.+)[_:]([0-7])_PFC_WD_QUEUE_STATS_DEADLOCK_DETECTED",
            (Self::Cumulus | Self::Arista, EcnMarks) => "output_queues_queue_state_ecn_marked_pkts",
            (Self::Cumulus, PauseSent) => "switch_priority_state_counters_out_pause_pkts",
            (Self::Cumulus, PauseReceived) => "switch_priority_state_counters_in_pause_pkts",
            (Self::Cumulus, Drops) => "output_queues_queue_state_no_buffer_uc_dropped_pkts",
            (Self::Cumulus, Watermark) => "output_queues_queue_state_max_queue_len",
            (Self::Cumulus, Watchdog) => return None,
            (Self::Arista, PauseSent) => "pfc_priorities_priority_state_out_frames",
            (Self::Arista, PauseReceived) => "pfc_priorities_priority_state_in_frames",
            (Self::Arista, Drops) => "output_queues_queue_state_dropped_pkts",
            (Self::Arista, Watermark) => "pfc_priorities_priority_state_all_buffers_octets_max_last_poll",
            (Self::Arista, Watchdog) => "pfc_watchdog_tx_queues_tx_queue_state_stuck_count",
        };
        // The headroom of a lossless priority overflows where packets enter.
        let at_ingress = (counter == Drops).then_some(match self {
            Self::Sonic => {
                ".*_PriorityGroups_(.+)[_:]([0-7])_SAI_INGRESS_PRIORITY_GROUP_STAT_DROPPED_PACKETS"
            }
            Self::Cumulus => "switch_priority_state_counters_in_discards",
            Self::Arista => "pfc_priorities_priority_state_dropped_pkts",
        });
        let function = if counter == Watermark { "max_over_time" } else { "increase" };
        let of = |name| if self == Self::Sonic { sonic(function, name) } else { open_config(function, name) };
        let mut series = of(name);
        if let Some(name) = at_ingress {
            series = format!(r#"{series} or label_replace({}, "side", "ingress", "", "")"#, of(name));
        }
        Some(format!(r#"label_join({series}, "switch", "", "source")"#))
    }
}

/// gnmic puts a site's own prefix before a path's name, and its keys into labels. Of the keys that a
/// path may have, those that it lacks add nothing.
fn open_config(function: &str, name: &str) -> String {
    const PORT: &str = r#""interface_interface_id", "interface_name""#;
    const PRIORITY: &str = r#""queue_name", "switch_priority_priority", "priority_index", "priority_priority", "tx_queue_index", "tx_queue_id""#;
    let series = format!(r#"{function}({{__name__=~".*{name}"}}[{{window}}])"#);
    format!(r#"label_join(label_join({series}, "port", "", {PORT}), "priority", "", {PRIORITY})"#)
}

/// SONiC's paths have no keys, so the port and the priority are in the metric's name. They must become
/// labels before `function` drops that name, which takes a subquery. Under the wildcard `Ethernet*`, a port
/// has its alias, as in `COUNTERS_Ethernet_etp3_SAI_PORT_STAT_PFC_3_RX_PKTS`.
fn sonic(function: &str, name: &str) -> String {
    let pattern = format!(".*COUNTERS_{name}");
    let mut series = format!(r#"{{__name__=~"{pattern}"}}"#);
    for (label, group) in [("port", 1), ("priority", 2)] {
        series = format!(r#"label_replace({series}, "{label}", "${group}", "__name__", "{pattern}")"#);
    }
    format!("{function}({series}[{{window}}:30s])")
}
