//! A score as tables, and a miss as one line.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;

use crate::label::{Fault, Told};
use crate::score::{Ratio, Score, promised};

/// A miss's line names this many incidents, and this many disks of each.
const MOST_NAMED: usize = 4;

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.share() {
            Some(share) => f.pad(&format!("{:.1}% ({}/{})", share * 100.0, self.part, self.whole)),
            None => f.pad("-"),
        }
    }
}

fn fraction(ratio: Ratio) -> String {
    if ratio.whole == 0 { "-".into() } else { format!("{}/{}", ratio.part, ratio.whole) }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut row = |kind: &str, cells: [String; 9]| {
            write!(f, "{kind:<38}")?;
            for cell in cells {
                write!(f, "{cell:>8}")?;
            }
            writeln!(f)
        };
        let heads = ["cases", "found", "culprit", "disks", "span", "vague", "wrong", "false", "twice"];
        row("kind", heads.map(String::from))?;
        for (name, kind) in &self.kinds {
            let cells = [
                kind.cases.to_string(),
                fraction(kind.found),
                fraction(kind.culprit),
                fraction(kind.devices),
                fraction(kind.span),
                kind.vague.to_string(),
                kind.wrong.to_string(),
                kind.false_incidents.to_string(),
                kind.duplicates.to_string(),
            ];
            row(name, cells)?;
        }
        writeln!(f, "\n{:<20}{:>20}{:>20}", "cause", "precision", "recall")?;
        for (cause, score) in &self.causes {
            writeln!(f, "{:<20}{:>20}{:>20}", cause.to_string(), score.precision, score.recall)?;
        }
        writeln!(f, "\n{:<20}{:>20}{:>20}", "confidence", "right", "target")?;
        for (level, ratio) in self.levels.iter().rev() {
            writeln!(f, "{:<20}{ratio:>20}{:>19.0}%", level.to_string(), promised(*level) * 100.0)?;
        }
        writeln!(f, "\nfaults found       {}", self.overall(|kind| kind.found))?;
        writeln!(f, "confidently wrong  {}", self.overall(|kind| kind.confidently_wrong))?;
        writeln!(f, "right culprit      {}", self.overall(|kind| kind.culprit))?;
        writeln!(f, "right disks        {}", self.overall(|kind| kind.devices))?;
        writeln!(f, "right span         {}", self.overall(|kind| kind.span))?;
        writeln!(f, "duplicates         {}", self.kinds.values().map(|kind| kind.duplicates).sum::<u32>())?;
        let mut shares: Vec<f64> =
            self.attached_while_healthy.iter().filter_map(|host| host.share()).collect();
        shares.sort_by(f64::total_cmp);
        if let Some(most) = shares.last() {
            let [median, most] = [shares[shares.len() / 2], *most].map(|share| share * 100.0);
            writeln!(f, "stage probes       attached {median:.1}% of healthy hours, at most {most:.1}%")?;
        }
        let days = self.healthy_device_days();
        if days > 0.0 {
            let count = self.false_while_healthy;
            let rate = f64::from(count) / days;
            writeln!(
                f,
                "false incidents    {count} in {days:.3} healthy device-days: {rate:.3} a device-day"
            )?;
        }
        Ok(())
    }
}

fn abridged(items: &[String], separator: &str) -> String {
    match items.len() {
        0 => "none".into(),
        1..=MOST_NAMED => items.join(separator),
        count => format!("{} and {} more", items[..MOST_NAMED].join(separator), count - MOST_NAMED),
    }
}

/// What was expected and what was told, with times in seconds from `origin`.
pub fn comparison(origin: Timestamp, faults: &[Fault], told: &[Told]) -> String {
    let place = |start: Timestamp, end: Timestamp, devices: &BTreeSet<String>| {
        let [start, end] = [start, end].map(|time| time.duration_since(origin).as_secs());
        format!("{start}..{end} on {}", abridged(&Vec::from_iter(devices.clone()), ","))
    };
    let expected = faults.iter().map(|fault| {
        let causes = [fault.cause].into_iter().chain(fault.alternatives.clone());
        let causes = causes.map(|cause| cause.to_string()).collect::<Vec<_>>().join("|");
        let second = fault.second_cause.map(|cause| format!("+{cause}")).unwrap_or_default();
        let culprit = fault.culprits.first().map(|culprit| format!(" by {} {}", culprit.kind, culprit.name));
        format!(
            "{causes}{second} {}{}",
            place(fault.start, fault.end, &fault.devices),
            culprit.unwrap_or_default()
        )
    });
    let got = told.iter().map(|told| {
        let causes = told.causes.iter().map(ToString::to_string).collect::<Vec<_>>().join("+");
        let culprit = told.culprit.as_ref().map(|culprit| format!(" by {} {}", culprit.kind, culprit.name));
        let place = place(told.start, told.end, &told.devices);
        format!("{} {causes} {place}{}", told.confidence, culprit.unwrap_or_default())
    });
    format!(
        "EXPECTED {} GOT {}",
        abridged(&expected.collect::<Vec<_>>(), "; "),
        abridged(&got.collect::<Vec<_>>(), "; ")
    )
}
