//! The received packets that a port lost: those that it discarded, by priority, and those that the link damaged.

mod counters;
mod names;
#[cfg(test)]
mod tests;
mod watch;

use serde::{Deserialize, Serialize};

pub use self::counters::{FlowControl, LossCounters, LossLayout};
pub(super) use self::names::known;
pub use self::watch::LossReading;
pub(super) use self::watch::LossWatch;
use crate::model::{Counter, Merge, Nanos, Priority, Tally};
use crate::order::IntoOrdered;
use crate::text;

/// Ethernet allows one wrong bit in 10^12, which is less than one damaged frame a second even at 800G.
const MOST_CRC_ERRORS_A_SECOND: f64 = 1.0;
/// Fewer than these may be one burst on a sound link.
const LEAST_CRC_ERRORS: u64 = 10;

/// Received packets that a port had no buffer for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Discards {
    /// `None` for those that no priority's counter accounts for.
    pub priority: Option<Priority>,
    /// Whether pause should have prevented them. `None` if that is not known.
    pub lossless: Option<bool>,
    pub packets: u64,
}

/// What one port lost, in the shape of its JSON. A counter that the driver lacks is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Losses {
    /// They do not overlap.
    pub discards: Vec<Discards>,
    pub crc_errors: Option<u64>,
    /// A symbol error within a frame is a CRC error too.
    pub symbol_errors: Option<u64>,
    pub link_downs: Option<u64>,
    /// Whether some priority is known to have PFC.
    pub has_pfc: bool,
}

impl Losses {
    /// The sum of the chosen discards, if the port counts any such.
    pub fn discarded(&self, is_chosen: impl Fn(&Discards) -> bool) -> Option<u64> {
        let chosen = self.discards.iter().filter(|discards| is_chosen(discards));
        chosen.map(|discards| discards.packets).reduce(u64::saturating_add)
    }

    fn lossless_discards(&self) -> Option<u64> {
        self.discarded(|discards| discards.lossless == Some(true))
    }

    /// All but the sum of the discards, which the kernel may count too.
    fn counters(&self) -> Tally<Counter> {
        let counts = [
            (Counter::LosslessDiscards, self.lossless_discards()),
            (Counter::CrcErrors, self.crc_errors),
            (Counter::SymbolErrors, self.symbol_errors),
            (Counter::LinkDowns, self.link_downs),
        ];
        counts.into_iter().filter_map(|(counter, count)| Some((counter, count?))).into_map()
    }

    /// Whether the port has any counter of losses.
    pub fn is_counted(&self) -> bool {
        !self.discards.is_empty() || !self.counters().is_empty()
    }

    /// Whether a link that should lose nothing damaged more frames in `length` than a sound one does.
    pub fn has_bad_link(&self, length: Nanos) -> bool {
        let errors = self.crc_errors.unwrap_or(0);
        self.has_pfc
            && errors >= LEAST_CRC_ERRORS
            && errors as f64 > MOST_CRC_ERRORS_A_SECOND * length.seconds()
    }

    /// Whether lossless traffic was lost in `length`.
    pub fn is_alarming(&self, length: Nanos) -> bool {
        self.lossless_discards().is_some_and(|packets| packets > 0) || self.has_bad_link(length)
    }

    /// Why lossless traffic may have been lost, if that cannot be told.
    pub fn doubt(&self) -> Option<String> {
        let unclear = self.discards.iter().find(|each| each.lossless.is_none() && each.packets > 0)?;
        let packets = text::counted(unclear.packets, "packet");
        Some(match unclear.priority {
            Some(priority) => {
                format!("priority {priority} discarded {packets}, and no counter tells whether it has PFC")
            }
            None => format!("the port discarded {packets}, and no counter tells on which priority"),
        })
    }
}

impl Merge for Losses {
    fn merge_from(&mut self, later: &Self) {
        for more in &later.discards {
            let is_same =
                |each: &&mut Discards| (each.priority, each.lossless) == (more.priority, more.lossless);
            match self.discards.iter_mut().find(is_same) {
                Some(earlier) => earlier.packets.merge_from(&more.packets),
                None => self.discards.push(*more),
            }
        }
        self.crc_errors.merge_from(&later.crc_errors);
        self.symbol_errors.merge_from(&later.symbol_errors);
        self.link_downs.merge_from(&later.link_downs);
        self.has_pfc |= later.has_pfc;
    }
}
