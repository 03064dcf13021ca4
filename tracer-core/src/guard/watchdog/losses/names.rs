//! How drivers name their counters of lost packets.
//!
//! A text may be filtered down to names that fit several drivers, so these lists are not split by dialect.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::order::IntoOrdered;

/// Each item is one way to count the same thing, and is the sum of its names. A port may have several, which
/// overlap, so the largest is taken. `{n}` is each number from 0 to 7.
pub type Alternatives = &'static [&'static [&'static str]];

/// mlx5's discards on a priority.
pub const PRIORITY_DISCARDS: &str = "rx_prio{n}_discards";
/// mlx5's discards in a traffic class, despite their names. Most classes have the number of their priority.
pub const CLASS_DISCARDS: &[&str] = &["rx_prio{n}_buf_discard", "rx_prio{n}_cong_discard"];
/// bnxt_en's discards in a queue.
pub const QUEUE_DISCARDS: &str = "rx_discard_packets_cos{n}";
/// bnxt_en gives a priority the packet count of its queue, so equal counts tell which queue that is.
pub const QUEUE_PACKETS: &str = "rx_packets_cos{n}";
pub const PRIORITY_PACKETS: &str = "rx_packets_pri{n}";

/// Received packets that the port had no buffer for, on all priorities.
pub const PORT_DISCARDS: Alternatives = &[
    &["rx_discards_phy"], // mlx5
    &["in_discards"],     // early mlx5
    CLASS_DISCARDS,
    &["rx_stat_discard"], // bnxt_en
    &[QUEUE_DISCARDS],
    &["rx_dropped.nic"],                                   // ice
    &["port.rx_discards"],                                 // i40e
    &["port.rx_dropped"],                                  // early i40e
    &["frames_rx_dropped"],                                // ionic
    &["brb_discards", "brb_truncates"],                    // qede
    &["rx_bg{n}_frames_dropped", "rx_bg{n}_frames_trunc"], // cxgb4
    &[
        "rxpp_fifo_overflow_drop",
        "rx_input_fifo_overflow_drop",
        "pmem_fifo_overflow_drop",
        "rx_drops_no_pbuf",
    ], // be2net
    &["rx_fifo_errors"],                                   // mlx4
    &["rx_missed_errors"],                                 // ixgbe
];

pub const CRC_ERRORS: Alternatives = &[
    &["rx_crc_errors_phy"],      // mlx5
    &["check_seq_err"],          // early mlx5
    &["rx_fcs_err_frames"],      // bnxt_en
    &["rx_crc_errors.nic"],      // ice
    &["port.rx_crc_errors"],     // i40e
    &["mac_rx_fcs_err_pkt_num"], // hns3
    &["frames_rx_bad_fcs"],      // ionic
    &["rx_fcs_errors"],          // cxgb4
    &["rx_crc_errors"],          // mlx4, qede, be2net and ixgbe
];

/// Those that error correction did not repair.
pub const SYMBOL_ERRORS: Alternatives = &[
    &["rx_symbol_err_phy"], // mlx5
    &["rx_pcs_symbol_err_phy"],
    &["symbol_err"],                 // early mlx5
    &["rx_pcs_symbol_err"],          // bnxt_en
    &["illegal_bytes.nic"],          // ice
    &["port.illegal_bytes"],         // i40e
    &["rx_symbol_errors"],           // cxgb4
    &["rx_alignment_symbol_errors"], // be2net
];

/// On mlx5 and on bnxt_en.
pub const LINK_DOWNS: Alternatives = &[&["link_down_events_phy"], &["link_down_events"]];

pub fn numbered(pattern: &str, number: usize) -> String {
    pattern.replace("{n}", &number.to_string())
}

/// All the names that `patterns` stand for.
pub fn expand<'a>(patterns: impl IntoIterator<Item = &'a &'a str>) -> BTreeSet<String> {
    patterns.into_iter().flat_map(|pattern| (0..8).map(|number| numbered(pattern, number))).into_set()
}

/// The name, if it is one of those above.
pub fn known(name: &str) -> Option<&'static str> {
    static KNOWN: LazyLock<BTreeSet<String>> = LazyLock::new(|| {
        let lists = [PORT_DISCARDS, CRC_ERRORS, SYMBOL_ERRORS, LINK_DOWNS].into_iter().flatten();
        expand(lists.copied().flatten().chain(&[PRIORITY_DISCARDS, QUEUE_PACKETS, PRIORITY_PACKETS]))
    });
    KNOWN.get(name).map(String::as_str)
}
