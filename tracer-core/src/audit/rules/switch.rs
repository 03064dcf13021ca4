//! The switch's thresholds, as `[[expect]]` gives them. `docs/reference/checks.md` derives the formulas.

use super::{Link, PortRule, Ruling, failure, ok, unknown, warning};
use crate::audit::CheckId;
use crate::model::{LinkSpeed, Nanos};
use crate::text::bytes;

pub const RULES: [PortRule; 2] =
    [(CheckId::SwitchThresholds, thresholds), (CheckId::SwitchHeadroom, headroom)];

/// From a mark to the sender's slowing down, apart from the cable.
const FEEDBACK: Nanos = Nanos::micros(10);
/// For both ends to send and obey a pause frame, apart from the cable.
const RESPONSE: Nanos = Nanos::micros(2);
const ROUND_TRIP_NS_PER_METRE: f64 = 10.0;
/// Header, VLAN tag, checksum, preamble and gap.
const FRAME_OVERHEAD: u64 = 42;
/// A switch stores each packet in whole cells, so one that is a byte longer than a cell takes two.
const WORST_CELL_OCCUPANCY: u64 = 2;

/// What arrives at full speed during `delay` and a round trip of the cable.
fn in_flight(speed: LinkSpeed, delay: Nanos, metres: f64) -> u64 {
    ((delay.0 as f64 + metres * ROUND_TRIP_NS_PER_METRE) * speed.bits_per_second() / 8e9) as u64
}

fn thresholds(link: &Link) -> Option<Ruling> {
    let switch = link.expect.switch?;
    let given = [("K-min", switch.k_min), ("K-max", switch.k_max), ("Xoff", switch.xoff)];
    let given: Vec<(&str, u64)> =
        given.into_iter().filter_map(|(name, size)| Some((name, size?.0))).collect();
    if given.is_empty() {
        return None;
    }
    if let Some([(low, a), (high, b)]) = given.array_windows().find(|[low, high]| low.1 >= high.1) {
        return Some(failure(format!(
            "{low} ({}) is not below {high} ({}). ECN must mark fully before PFC pauses.",
            bytes(*a),
            bytes(*b)
        )));
    }
    let ([_, (_, k_max), (_, xoff)], Some(speed)) = (&given[..], link.port.settings.speed_mbps) else {
        return Some(unknown(
            "They are in order. To check the room between them, nvmelag needs all three and the link's speed.",
        ));
    };
    let room = xoff - k_max;
    let needed = in_flight(speed, FEEDBACK, switch.cable_metres.unwrap_or(0.0));
    let found = format!(
        "Xoff is {} above K-max, and {} arrives at {speed} before a sender reacts.",
        bytes(room),
        bytes(needed)
    );
    Some(if room >= needed {
        ok(found)
    } else {
        warning(format!("{found} PFC will act before ECN can: lower K-max on the switch."))
    })
}

fn headroom(link: &Link) -> Option<Ruling> {
    let switch = link.expect.switch?;
    let settings = &link.port.settings;
    let headroom = switch.headroom?.0;
    let mtu = link.expect.mtu.or(settings.mtu);
    let (Some(speed), Some(mtu), Some(metres)) = (settings.speed_mbps, mtu, switch.cable_metres) else {
        return Some(unknown("This check needs the link's speed, its MTU and `cable_metres`."));
    };
    let needed = in_flight(speed, RESPONSE, metres) + 2 * (u64::from(mtu) + FRAME_OVERHEAD);
    let in_cells = needed * WORST_CELL_OCCUPANCY;
    let found = format!(
        "The headroom is {}, and {speed} over {metres} m with MTU {mtu} needs {}, or up to {} in the switch's cells.",
        bytes(headroom),
        bytes(needed),
        bytes(in_cells)
    );
    Some(if headroom >= in_cells {
        ok(found)
    } else if headroom >= needed {
        warning(format!("{found} A burst of small packets may be dropped: raise its headroom."))
    } else {
        failure(format!("{found} The switch will drop lossless packets: raise its headroom."))
    })
}
