//! Synthetic counters, pasted in the ways that people paste.

use proptest::prelude::*;

use super::*;
use crate::model::PauseState::{self, Congested, Storm, Suspect, Unknown};

const PLAIN: &str = "NIC statistics:\n     rx_prio3_packets: 5000123\n     tx_prio3_pause: 26\n     tx_prio3_pause_duration: 114\n";
const SENT: Pause = Pause {
    state: None,
    frames: Some(26),
    paused: Some(Nanos::micros(114)),
    packets: Some(5_000_123),
    observed: Nanos::ZERO,
};

fn totals(text: &str, lane: &str) -> Result<Pause> {
    Ok(parse(text)?.totals().lanes[&lane.parse().unwrap()].pause)
}

fn refusal(text: &str) -> String {
    parse(text).err().unwrap_or_else(|| panic!("{text:?} was taken")).to_string()
}

fn compare(before: &str, after: &str, speed: &str) -> Result<Summary> {
    let span = Span { length: Nanos::secs(10), speed: speed.parse().ok(), detect: Nanos::millis(400) };
    parse(after)?.since(&parse(before)?, span)
}

/// Ten seconds in which counters rose from zero to these.
fn rise(after: &str, speed: &str) -> Summary {
    let zero = |word: &str| if word.ends_with(':') { word.to_owned() } else { "0".into() };
    compare(&text::join(after.split(' ').map(zero), " "), after, speed).unwrap()
}

fn state(summary: &Summary, lane: &str) -> PauseState {
    summary.lanes[&lane.parse().unwrap()].pause.state.unwrap()
}

fn fold(text: &str, width: usize) -> String {
    text::join(text.as_bytes().chunks(width).map(String::from_utf8_lossy), "\n")
}

#[test]
fn every_way_of_pasting_gives_the_same_values() {
    let each_line =
        |before: &str, after: &str| text::join(PLAIN.lines().map(|line| [before, line, after].concat()), "");
    for text in [
        each_line("> ", "\r\n"),
        each_line("", "\r"),
        each_line("\"", "\",\n"),
        each_line("eth0.txt:12:", "\n"),
        each_line("12:", " "),
        each_line("    12\t", "\n"),
        each_line("2026-01-05 10:00:01 db1 sh[71]: ", "\n"),
        each_line("", "\\n"),
        each_line("", "<br>"),
        each_line("| ", " |\n").replace(": ", " | "),
        PLAIN.replace("pause", "\x1b[01;31m\x1b[Kpause\x1b[m\x1b[K"),
        PLAIN.replace('\n', " "),
        PLAIN.replace(['\n', ' '], ""),
        PLAIN.replace(' ', "\u{a0}"),
        PLAIN.replace('_', "\\_"),
        PLAIN.replace(": ", ","),
        PLAIN.replace(": ", "\t"),
        PLAIN.replace(": ", "="),
        PLAIN.replace(": ", ":\n  "),
        PLAIN.replace("5000123", "5,000,123"),
        "rx_prio3_packets: 5000123 tx_prio3_pause:\n26 tx_prio3_pause_duration:\n114".into(),
        PLAIN.to_uppercase(),
        format!(
            "$ ethtool -S e0 | grep -e rx_prio3_pause -e tx_prio3_pause 2>&1\n{PLAIN}{PLAIN}Is tx_prio3_pause bad?"
        ),
    ] {
        assert_eq!(totals(&text, "3-tx").unwrap(), SENT, "{text}");
    }
}

#[test]
fn every_encoding_gives_the_same_values() {
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let marked = format!("\u{feff}{}", &PLAIN[21..]);
    for bytes in [
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(PLAIN, u16::to_le_bytes),
        marked.into_bytes(),
    ] {
        assert_eq!(totals(&text::decode(&bytes), "3-tx").unwrap(), SENT);
    }
}

#[test]
fn text_wrapped_at_any_width_is_read_right_or_refused() {
    let joined = PLAIN.replace('\n', " ");
    let read: Vec<Pause> = (25..100).filter_map(|width| totals(&fold(&joined, width), "3-tx").ok()).collect();
    assert!(read.len() > 50 && read.iter().all(|pause| *pause == SENT), "{read:?}");
}

#[test]
fn lost_line_breaks_lose_no_counter() {
    let text = "tx_priority_0_xoff.nic: 6434 tx_priority_2_xoff.nic: 14864 rx_priority_7_xoff.nic: 0";
    let frames = ["0-tx", "2-tx", "7-rx"].map(|lane| totals(text, lane).unwrap().frames);
    assert_eq!(frames, [Some(6434), Some(14_864), Some(0)]);
}

#[test]
fn a_prompt_names_the_interface() {
    let saved = parse(&format!("root@db1:~# /sbin/ethtool -S ens1f0|grep prio3\n{PLAIN}")).unwrap();
    assert_eq!(saved.interface.as_deref(), Some("ens1f0"));
}

#[test]
fn shared_names_give_a_port_wide_total_and_no_driver() {
    let text = "tx_flow_control_xoff: 1098233";
    assert_eq!(totals(text, "global-tx").unwrap().frames, Some(1_098_233));
    assert_eq!(parse(text).unwrap().totals().driver, None);
}

#[test]
fn what_cannot_be_trusted_is_refused_with_its_cause() {
    for (text, cause) in [
        (&*PLAIN.replace("26", "-26"), "line 3: tx_prio3_pause is \"-26\", not a count"),
        (&PLAIN.replace("5000123", "5.00E+06"), "not a count"),
        (&PLAIN.replace("5000123", "5.000.123"), "not a count"),
        (&PLAIN.replace("5000123", "5 000 123"), "followed by both 5 and 000"),
        (&PLAIN.replace("26", "26 -> 9000"), "followed by both 26 and 9000"),
        ("tx_prio3_pause,100,900", "followed by both 100 and 900"),
        (&format!("{PLAIN}tx_prio3_pause: 27"), "line 3 and another on line 5"),
        (&format!("{PLAIN}tx_priority_3_xoff.nic: 27"), "both mlx5 and ice"),
        (&format!("ethtool -S a\n{PLAIN}ethtool -S b\ntx_prio4_pause: 1"), "both a and b"),
        (&PLAIN[..PLAIN.len() - 5], "line 4: no count follows tx_prio3_pause_duration"),
        ("tx_prio3_pause,rx_prio3_pause\n9000,0", "followed by both 9000 and 0"),
        ("9000 tx_prio3_pause:\n0 other:", "no count follows tx_prio3_pause"),
        ("rx_prio0_packets: 5\nrx_prio3_packets: 0", "PFC looks off"),
        ("rx_packets: 1\n[0]: tx_prio3_pause: 1", "none of its 1 counter is a known pause counter"),
        (&"a ".repeat(MAX_WORDS + 1), "more than 1,000,000 words"),
        ("", "not the output of `ethtool -S`"),
    ] {
        assert!(refusal(text).contains(cause), "{text:?}: {}", refusal(text));
    }
}

#[test]
fn two_readings_are_judged_by_what_they_can_show() {
    let mlx5 = |frames: u64, micros: u64, packets: u64| {
        format!("tx_prio3_pause: {frames} tx_prio3_pause_duration: {micros} rx_prio3_packets: {packets}")
    };
    for (after, speed, expected) in [
        (&*mlx5(74_000, 9_900_000, 0), "", Storm),
        (&mlx5(74_000, 9_900_000, 1000), "", Storm),
        (&mlx5(74_000, 9_900_000, 10_000), "400G", Congested),
        (&mlx5(30_000, 4_000_000, 200), "", Congested),
        (&mlx5(74_000, 0, 0), "", Suspect),
        (&mlx5(74_000, 0, 200), "", Suspect),
        (&mlx5(696, 608, 200), "", PauseState::Ok),
        (&mlx5(2, 300_000, 0), "", PauseState::Ok),
        (&mlx5(0, 0, 0), "", PauseState::Ok),
        (&mlx5(74_000, 60_000_000, 0), "", Unknown),
        ("tx_prio3_pause: 74000 tx_prio3_pause_duration: 9900000", "", Suspect),
        ("tx_prio3_pause: 74000 tx_prio3_pause_duration: 9900000 rx_prio0_packets: 9000000", "", Suspect),
        ("tx_prio3_pause: 696 tx_prio3_pause_duration: 608", "", PauseState::Ok),
        ("tx_priority_3_xoff.nic: 30000 rx_unicast.nic: 200", "100G", Storm),
        ("tx_priority_3_xoff.nic: 30000 rx_unicast.nic: 200", "", Suspect),
        ("tx_priority_3_xoff.nic: 30000 rx_unicast.nic: 9000000", "", Congested),
        ("tx_priority_3_xoff.nic: 2000 rx_unicast.nic: 0", "100G", Suspect),
        ("mac_tx_pfc_pri3_pkt_num: 90000 mac_rx_uni_pkt_num: 200", "", Suspect),
    ] {
        assert_eq!(state(&rise(after, speed), "3-tx"), expected, "{after}");
    }
}

#[test]
fn part_of_the_traffic_counts_when_it_moves_and_proves_nothing_when_it_does_not() {
    for (traffic, expected) in [
        ("rx_prio0_packets: 0 rx_prio3_packets: 9000000", Congested),
        ("rx_vport_rdma_unicast_packets: 9000000", Congested),
        ("rx_prio0_packets: 0", Suspect),
    ] {
        let summary = rise(&format!("tx_global_pause_duration: 9900000 {traffic}"), "");
        assert_eq!(state(&summary, "global-tx"), expected, "{traffic}");
    }
}

#[test]
fn a_traffic_counter_that_only_one_reading_has_is_not_progress() {
    let before = "tx_global_pause_duration: 0 rx_prio0_packets: 5";
    let after = "tx_global_pause_duration: 9900000 rx_prio0_packets: 5 rx_prio1_packets: 9000000";
    assert_eq!(state(&compare(before, after, "").unwrap(), "global-tx"), Suspect);
}

#[test]
fn the_nics_own_storm_counter_is_a_storm() {
    assert_eq!(state(&rise("tx_pause_storm_error_events: 1", ""), "global-tx"), Storm);
    let cut_short = "tx_prio3_pause_duration: 100000 rx_prio3_packets: 900000 tx_pause_storm_error_events: 1";
    assert_eq!(state(&rise(cut_short, ""), "3-tx"), Storm);
}

#[test]
fn pause_that_cannot_be_judged_is_a_doubt_beside_healthy_lanes() {
    let doubts = |before: &str, after: &str| {
        compare(&format!("rx_prio3_pause: 0 {before}"), &format!("rx_prio3_pause: 0 {after}"), "")
            .unwrap()
            .doubts
    };
    for (before, after, cause) in [
        ("tx_prio3_pause: 900", "tx_prio3_pause: 5", "fell"),
        ("tx_prio3_pause: 0", "", "is in both"),
        ("", "tx_prio3_pause: 9000", "is in both"),
        ("tx_prio3_pause_duration: 0", "tx_prio3_pause_duration: 60000000", "longer than the --interval"),
        ("tx_pause_ctrl_phy: 0", "tx_pause_ctrl_phy: 74000", "rose by 74,000"),
        ("xoff_sent: 0", "xoff_sent: 74000", "rose by 74,000"),
        ("", "tx_pause_storm_error_events: 1", "storm counter"),
    ] {
        assert!(matches!(&doubts(before, after)[..], [doubt] if doubt.contains(cause)), "{before} {after}");
    }
    assert_eq!(doubts("", "tx_prio3_pause: 0"), [""; 0]);
    assert_eq!(rise("tx_prio3_pause: 696 tx_pause_ctrl_phy: 699", "").doubts, [""; 0]);
}

#[test]
fn a_storm_shows_or_is_doubted_wherever_one_reading_is_cut() {
    let reading = |frames, micros| {
        format!(
            "tx_prio3_pause: {frames}\ntx_prio3_pause_duration: {micros}\nrx_prio3_packets: 98765432\nrx_prio3_pause: 0"
        )
    };
    let before = reading(1000, 5000);
    let after = reading(75_000, 9_905_000);
    let cut_before = (0..before.len()).map(|end| (&before[..end], &after[..]));
    for (before, after) in cut_before.chain((0..after.len()).map(|end| (&before[..], &after[..end]))) {
        if let Ok(summary) = compare(before, after, "") {
            assert!(state(&summary, "3-tx") >= Suspect || !summary.doubts.is_empty(), "{before}\n\n{after}");
        }
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn damaged_text_is_refused_or_has_a_pause_counter(bytes in crate::testing::damaged(PLAIN.into())) {
        if let Ok(saved) = parse(&text::decode(&bytes)) {
            let lanes = saved.totals().lanes;
            prop_assert!(lanes.values().all(|lane| lane.pause.frames.is_some() || lane.pause.paused.is_some()));
        }
    }
}

/// Each priority's discards that rose, as in `3 lossless 500`.
fn discards(summary: &Summary) -> String {
    let risen = summary.losses.discards.iter().filter(|each| each.packets > 0).map(|each| {
        let kind =
            each.lossless.map_or("unknown", |is_lossless| if is_lossless { "lossless" } else { "lossy" });
        format!(
            "{} {kind} {}",
            each.priority.map_or("port".into(), |priority| priority.to_string()),
            each.packets
        )
    });
    text::join(risen, ", ")
}

#[test]
fn discards_count_once_and_are_lossless_only_where_the_pause_counters_say_so() {
    let all_eight = text::join((0..8).map(|n| format!("rx_prio{n}_discards: 0")), " ");
    let never_paused = text::join((0..8).map(|n| format!("tx_priority_{n}_xoff.nic: 0")), " ");
    let bnxt = "tx_pfc_ena_frames_pri3: 9 tx_pfc_ena_frames_pri0: 0 rx_packets_pri0: 70 rx_packets_pri3: 80 \
                rx_packets_cos4: 70 rx_packets_cos0: 80 rx_stat_discard: 500";
    for (after, expected) in [
        (
            "tx_prio3_pause: 0 rx_prio3_discards: 500 rx_prio3_buf_discard: 500 rx_discards_phy: 500",
            "3 lossless 500",
        ),
        (
            "tx_prio3_pause: 0 rx_prio3_discards: 0 rx_prio3_buf_discard: 400 rx_prio3_cong_discard: 100",
            "3 lossless 500",
        ),
        (
            "tx_prio3_pause: 0 rx_prio0_discards: 500 rx_prio1_buf_discard: 500 rx_prio3_discards: 0",
            "0 lossy 500",
        ),
        ("tx_prio3_pause: 0 rx_prio3_discards: 0 rx_prio1_buf_discard: 500", "port unknown 500"),
        ("tx_prio3_pause: 0 rx_prio3_discards: 0 rx_discards_phy: 500", "port lossy 500"),
        ("tx_prio3_pause: 0 rx_discards_phy: 500", "port unknown 500"),
        (&format!("tx_prio3_pause: 0 {all_eight} rx_discards_phy: 500"), "port unknown 500"),
        ("rx_prio3_discards: 500", "3 unknown 500"),
        ("tx_global_pause: 9 rx_prio0_discards: 500", "0 lossless 500"),
        ("tx_global_pause: 0 rx_prio0_discards: 500", "0 lossy 500"),
        (&format!("{bnxt} rx_discard_packets_cos0: 500 rx_discard_packets_cos4: 0"), "3 lossless 500"),
        (&format!("{bnxt} rx_discard_packets_cos0: 0 rx_discard_packets_cos4: 500"), "0 lossy 500"),
        (&format!("{bnxt} rx_discard_packets_cos0: 0 rx_discard_packets_cos4: 0"), "port unknown 500"),
        ("tx_priority_3_xoff.nic: 9 rx_dropped.nic: 500", "port unknown 500"),
        (&format!("{never_paused} rx_dropped.nic: 500"), "port lossy 500"),
        ("tx_pfc_frames: 9 brb_discards: 400 brb_truncates: 100", "port unknown 500"),
    ] {
        assert_eq!(discards(&rise(after, "")), expected, "{after}");
    }
}

#[test]
fn each_driver_has_its_discards_and_crc_errors() {
    for after in [
        "tx_pause_prio_3: 9 rx_fifo_errors: 500 rx_crc_errors: 12",
        "tx_pfc_ena_frames_pri3: 9 rx_stat_discard: 500 rx_fcs_err_frames: 12",
        "tx_priority_3_xoff.nic: 9 rx_dropped.nic: 500 rx_crc_errors.nic: 12",
        "port.tx_priority_3_xoff_tx: 9 port.rx_discards: 500 port.rx_crc_errors: 12 rx_crc_errors: 12",
        "tx_pripause_3_1us_count: 9 frames_rx_dropped: 500 frames_rx_bad_fcs: 12",
        "tx_ppp3_frames: 9 rx_bg0_frames_dropped: 400 rx_bg1_frames_trunc: 100 rx_fcs_errors: 12",
        "tx_priority_pauseframes: 9 rx_drops_no_pbuf: 500 rx_crc_errors: 12",
        "tx_pb_3_pxoff: 9 rx_missed_errors: 500 rx_crc_errors: 12",
    ] {
        let losses = rise(after, "").losses;
        assert_eq!((losses.discarded(|_| true), losses.crc_errors), (Some(500), Some(12)), "{after}");
        assert!(losses.doubt().is_some(), "{after}");
    }
}

#[test]
fn lossless_discards_that_cannot_be_counted_are_a_doubt() {
    let is_doubted = |before: &str, after: &str| {
        let [before, after] = [before, after].map(|text| format!("{text} tx_prio3_pause: 0"));
        compare(&before, &after, "").unwrap().uncounted_discards.is_some()
    };
    assert!(is_doubted("rx_prio3_discards: 900", "rx_prio3_discards: 5"));
    assert!(is_doubted("", "rx_prio3_discards: 5") && is_doubted("rx_prio3_discards: 5", ""));
    assert!(!is_doubted("", "rx_prio3_discards: 0") && !is_doubted("", "rx_prio0_discards: 5"));
}

/// Two lines of one port and one of another, whose names do not collide. `@` stands for the origin.
fn gathered(heading: &str, prefix: &str, [first, second]: [&str; 2]) -> String {
    let part = |origin: &str, lines: &[&str]| {
        let lines = text::join(lines.iter().map(|line| format!("{prefix}     {line}\n")), "");
        format!("{heading}{lines}").replace('@', origin)
    };
    part(first, &["tx_prio3_pause: 74000", "tx_prio3_pause_duration: 9900000"])
        + &part(second, &["rx_prio3_packets: 9000000"])
}

#[test]
fn counters_of_several_origins_are_refused_and_those_of_one_are_not() {
    let prefixes = [
        "@:",
        "@:12:",
        "@-12-",
        "@: ",
        "[@] ",
        "@ | ",
        "@,",
        "@",
        "2026-01-05T10:00:01Z @ sh[71]: ",
        "dumps/@/stats:",
    ];
    let headings = [
        "==> @ <==\n",
        "::::::::::::::\n@\n::::::::::::::\n",
        "---------------\n@ (1)\n---------------\n",
        "@ | CHANGED | rc=0 >>\n",
        "[1] 10:00:00 [SUCCESS] @\n",
        "=== @ ===\n",
        "@:\n",
        "Host: @\n",
    ];
    let forms = prefixes.map(|prefix| ("", prefix)).into_iter().chain(headings.map(|heading| (heading, "")));
    for (heading, prefix) in forms {
        for origins in
            [["eth0.txt", "eth1.txt"], ["node-1", "node-2"], ["mlx5_0", "mlx5_1"], ["gpu1", "gpu2"]]
        {
            let text = gathered(heading, prefix, origins);
            assert!(origins.iter().all(|origin| refusal(&text).contains(origin)), "{}", refusal(&text));
            let [first, second] = origins.map(|origin| gathered(heading, prefix, [origin; 2]));
            assert!(compare(&first, &first, "").is_ok(), "{first}");
            assert!(compare(&first, &second, "").is_err(), "{first}");
        }
    }
    for text in [
        gathered("", "@: ", ["10.0.0.1", "10.0.0.2"]),
        gathered("", "@: ", ["fd00::1", "fd00::2"]),
        gathered("", "@: ", ["0", "1"]),
        gathered("", "@:", ["left", "right"]),
        gathered("=== @ ===\n", "", ["left", "right"]),
        "gpu_1\n12: tx_prio3_pause: 5\n\ngpu_2\n14: rx_prio3_packets: 7".into(),
        "tx_prio3_pause,5,eth0\nrx_prio3_packets,7,eth1".into(),
        gathered("NIC statistics:\n", "", ["", ""]),
        gathered("Counters of @ follow\n", "", ["ens1f0", "ens1f1"]),
        gathered("@ ethtool -S eth0\n", "", ["root@db1:~#", "root@db2:~#"]),
        format!(
            "$ for i in eth0 eth1; do ethtool -S $i | grep -v ': 0'; done\n{}",
            gathered("", "", ["", ""])
        ),
    ] {
        assert!(refusal(&text).ends_with("give one reading of one port"), "{text}");
    }
}

#[test]
fn names_that_tell_only_which_reading_it_is_may_differ() {
    for names in [
        ["before.txt", "after.txt"],
        ["eth0.before", "eth0.after"],
        ["t0/ens1f0.txt", "t1/ens1f0.txt"],
        ["eth0-1.txt", "eth0-2.txt"],
        ["stats1.txt", "stats2.txt"],
        ["db1-2026-01-05T10-00-01.log", "db1-2026-01-05T10-00-11.log"],
    ] {
        let [before, after] = names.map(|name| gathered("", "@:", [name; 2]));
        assert!(compare(&before, &after, "").is_ok(), "{names:?}");
    }
}
