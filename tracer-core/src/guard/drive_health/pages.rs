//! What a drive's log pages say. The layouts of the OCP pages are those that nvme-cli reads.

use super::{Health, Throttling};
use crate::model::{Counter, Tally};

/// The bytes of one page.
pub type Page = [u8; 512];

/// The pages that nvmelag reads, by their identifiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum LogPage {
    Smart = 0x02,
    OcpSmart = 0xc0,
    OcpLatency = 0xc3,
}

/// Vendors use the same identifiers for other pages. An OCP page ends with its GUID.
const OCP_SMART_GUID: u128 = 0xafd5_14c9_7c6f_4f9c_a4f2_bfea_2810_afc5;
const OCP_LATENCY_GUID: u128 = 0x85d4_5e58_d4e6_4370_9c6c_84d0_8cc0_7a92;
const GUID_AT: usize = 496;

const HEAT_WARNING: u8 = 1 << 1;
const DATA_UNITS_WRITTEN_AT: usize = 48;
const DATA_UNIT_BYTES: u64 = 512_000;
// Where the SMART log counts throttling: a word for the light kind, and then one for the heavy.
const THROTTLE_EVENTS_AT: usize = 216;
const THROTTLE_SECONDS_AT: usize = 224;

/// With the offset and the length of each.
const OCP_COUNTERS: [(Counter, usize, usize); 7] = [
    (Counter::MediaBytesWritten, 0, 8),
    (Counter::XorRecoveries, 48, 8),
    (Counter::SoftEccErrors, 64, 8),
    (Counter::Refreshes, 81, 7),
    (Counter::UnalignedIo, 136, 8),
    (Counter::PcieRetrainings, 192, 8),
    (Counter::PowerStateChanges, 200, 8),
];
const THROTTLE_LEVEL_AT: usize = 97;
/// The latency monitor has a word for each bucket and operation.
const LATENCY_COUNTS: std::ops::Range<usize> = 32..96;

fn number(page: &Page, offset: usize, length: usize) -> u64 {
    page[offset..offset + length].iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

fn has_guid(page: &Page, guid: u128) -> bool {
    page[GUID_AT..] == guid.to_le_bytes()
}

impl Health {
    /// Asks `read` for each page that is wanted, and that the pages before it give reason to expect.
    pub fn from_pages(smart: &Page, with_ocp: bool, mut read: impl FnMut(LogPage) -> Option<Page>) -> Self {
        let both_kinds = |offset| number(smart, offset, 4) + number(smart, offset + 4, 4);
        let kelvin = i16::from_le_bytes([smart[1], smart[2]]);
        let mut health = Self {
            celsius: (kelvin > 0).then(|| kelvin - 273),
            heat_alarm: Some(smart[0] & HEAT_WARNING != 0),
            throttling: Some(Throttling {
                events: both_kinds(THROTTLE_EVENTS_AT),
                seconds: both_kinds(THROTTLE_SECONDS_AT),
            }),
            ocp: with_ocp.then(Tally::new),
        };
        let Some(totals) = &mut health.ocp else { return health };
        let Some(page) = read(LogPage::OcpSmart).filter(|page| has_guid(page, OCP_SMART_GUID)) else {
            return health;
        };
        totals.extend(OCP_COUNTERS.map(|(counter, offset, length)| (counter, number(&page, offset, length))));
        let host_bytes = number(smart, DATA_UNITS_WRITTEN_AT, 8).saturating_mul(DATA_UNIT_BYTES);
        totals.insert(Counter::HostBytesWritten, host_bytes);
        if (1..=3).contains(&page[THROTTLE_LEVEL_AT]) {
            health.heat_alarm = Some(true);
        }
        let is_on = |page: &Page| has_guid(page, OCP_LATENCY_GUID) && page[0] & 1 != 0;
        if let Some(page) = read(LogPage::OcpLatency).filter(is_on) {
            let slow = LATENCY_COUNTS.step_by(4).map(|offset| number(&page, offset, 4)).sum();
            totals.insert(Counter::SlowCommands, slow);
        }
        health
    }
}

/// All of these pages are made up.
#[cfg(test)]
mod tests {
    use super::*;

    fn page(parts: &[(usize, &[u8])]) -> Page {
        let mut page = [0; 512];
        for (offset, bytes) in parts {
            page[*offset..offset + bytes.len()].copy_from_slice(bytes);
        }
        page
    }

    #[test]
    fn the_smart_log_gives_the_alarm_and_both_throttling_levels() {
        let smart = page(&[
            (0, &[2]),
            (1, &351_u16.to_le_bytes()),
            (216, &[2, 0, 0, 0, 1, 0, 0, 0, 30]),
            (229, &[1]),
        ]);
        let throttling = Some(Throttling { events: 3, seconds: 286 });
        assert_eq!(
            Health::from_pages(&smart, false, |_| unreachable!()),
            Health { celsius: Some(78), heat_alarm: Some(true), throttling, ocp: None }
        );
    }

    #[test]
    fn ocp_pages_count_only_with_their_guid() {
        let guids = [
            *b"\xc5\xaf\x10\x28\xea\xbf\xf2\xa4\x9c\x4f\x6f\x7c\xc9\x14\xd5\xaf",
            *b"\x92\x7a\xc0\x8c\xd0\x84\x6c\x9c\x70\x43\xe6\xd4\x58\x5e\xd4\x85",
        ];
        let read = |guids: [[u8; 16]; 2], is_monitoring: u8| {
            Health::from_pages(&page(&[(48, &[2])]), true, |which| {
                Some(if which == LogPage::OcpSmart {
                    page(&[(1, &[1]), (48, &[7]), (80, &[99, 5]), (88, &[99]), (97, &[1]), (496, &guids[0])])
                } else {
                    page(&[(0, &[is_monitoring]), (44, &[3]), (92, &[4]), (96, &[99]), (496, &guids[1])])
                })
            })
        };
        let health = read(guids, 1);
        let counted: Vec<_> = health.ocp.into_iter().flatten().filter(|&(_, total)| total > 0).collect();
        let expected = [
            (Counter::HostBytesWritten, 1_024_000),
            (Counter::MediaBytesWritten, 256),
            (Counter::XorRecoveries, 7),
            (Counter::Refreshes, 5),
            (Counter::SlowCommands, 7),
        ];
        assert_eq!((&counted[..], health.heat_alarm), (&expected[..], Some(true)));
        assert!(!read(guids, 0).ocp.unwrap().contains_key(&Counter::SlowCommands));
        let foreign = read([[1; 16]; 2], 1);
        assert_eq!((foreign.ocp, foreign.heat_alarm), (Some(Tally::new()), Some(false)));
    }
}
