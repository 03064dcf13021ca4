//! The names of the recordings that the daemon writes, such as `20270102T190003Z-io_stalled.nvmelag`.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

const EXTENSION: &str = ".nvmelag";
const TIME: &str = "%Y%m%dT%H%M%SZ";

pub fn name(time: Timestamp, label: impl std::fmt::Display) -> String {
    format!("{}-{label}{EXTENSION}", time.strftime(TIME))
}

/// The time and the label, if it is such a name.
pub fn parse(name: &str) -> Option<(Timestamp, &str)> {
    let (time, label) = name.strip_suffix(EXTENSION)?.split_once('-')?;
    Some((Offset::UTC.to_timestamp(DateTime::strptime(TIME, time).ok()?).ok()?, label))
}
