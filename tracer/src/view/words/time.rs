//! Times. All are in UTC, so that a report reads the same wherever it is made.

use jiff::Timestamp;

use nvmelag_core::analysis::report::Report;
use nvmelag_core::model::Nanos;
use nvmelag_core::text;

/// Which host, and when.
pub fn title(report: &Report) -> String {
    let start = report.start.strftime("%Y-%m-%d %H:%M:%S UTC");
    let length = text::length(Nanos::SECOND.times(report.duration_seconds));
    format!("{}, Linux {}: {length} from {start}", report.host, report.kernel)
}

/// `14:02:11`, with the date before it if that is not the date of `today`.
pub fn time_of_day(time: Timestamp, today: Timestamp) -> String {
    let date = |time: Timestamp| time.strftime("%Y-%m-%d").to_string();
    let format = if date(time) == date(today) { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" };
    time.strftime(format).to_string()
}
