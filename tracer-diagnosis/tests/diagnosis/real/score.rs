//! The counts of the real set, as a table and against its targets.

use std::collections::BTreeMap;
use std::fmt;

use nvmelag_core::model::Confidence;

use crate::score::Ratio;

const DAY: f64 = 86_400.0;

#[derive(Clone, Default)]
pub struct SourceScore {
    /// Of devices, outside the labelled events.
    pub healthy_seconds: f64,
    /// In that time.
    pub incidents: u32,
    pub warnings: u32,
    /// A healthy drive, as `likely` or `proven`.
    pub blamed: u32,
    pub threefold_found: Ratio,
    pub tenfold_warned: Ratio,
    pub events_warned: Ratio,
    /// Those that warned, or blamed a healthy drive.
    pub short_traces_wrong: Ratio,
    right: BTreeMap<Confidence, Ratio>,
}

impl SourceScore {
    pub fn count_verdict(&mut self, confidence: Confidence, is_right: bool) {
        self.right.entry(confidence).or_default().count(is_right);
    }

    fn plus(mut self, other: &Self) -> Self {
        self.healthy_seconds += other.healthy_seconds;
        self.incidents += other.incidents;
        self.warnings += other.warnings;
        self.blamed += other.blamed;
        self.threefold_found = self.threefold_found.plus(other.threefold_found);
        self.tenfold_warned = self.tenfold_warned.plus(other.tenfold_warned);
        self.events_warned = self.events_warned.plus(other.events_warned);
        self.short_traces_wrong = self.short_traces_wrong.plus(other.short_traces_wrong);
        for (&confidence, &ratio) in &other.right {
            let own = self.right.entry(confidence).or_default();
            *own = own.plus(ratio);
        }
        self
    }
}

#[derive(Default)]
pub struct RealScore {
    /// By whether it was held out, and by name.
    pub sources: BTreeMap<(bool, String), SourceScore>,
}

impl RealScore {
    fn sum(&self, is_counted: impl Fn(bool) -> bool) -> SourceScore {
        let counted = self.sources.iter().filter(|((is_held_out, _), _)| is_counted(*is_held_out));
        counted.fold(SourceScore::default(), |sum, (_, each)| sum.plus(each))
    }

    /// The targets that all sources together miss.
    pub fn shortfalls(&self) -> Vec<String> {
        let all = self.sum(|_| true);
        let mut shortfalls = Vec::new();
        for (name, count, most_a_day) in [("warnings", all.warnings, 0.1), ("blamed drives", all.blamed, 0.5)]
        {
            if f64::from(count) >= most_a_day * all.healthy_seconds / DAY {
                shortfalls
                    .push(format!("{count} {name} in {:.2} healthy device-days", all.healthy_seconds / DAY));
            }
        }
        let right = |confidence| all.right.get(&confidence).copied().unwrap_or_default();
        for (name, ratio, least) in [
            ("threefold slowdowns found", all.threefold_found, 0.95),
            ("tenfold slowdowns warned of", all.tenfold_warned, 0.99),
            ("labelled events warned of", all.events_warned, 1.0),
            ("`proven` is right", right(Confidence::Proven), 0.99),
            ("`likely` is right", right(Confidence::Likely), 0.9),
            ("`possible` is right", right(Confidence::Possible), 0.6),
        ] {
            if ratio.share().is_some_and(|share| share < least) {
                shortfalls.push(format!("{name}: {ratio}"));
            }
        }
        shortfalls
    }
}

impl fmt::Display for RealScore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "{:<40}{:>7}{:>10}{:>9}{:>7}{:>20}{:>20}{:>14}",
            "source",
            "hours",
            "incidents",
            "warnings",
            "blamed",
            "threefold found",
            "tenfold warned",
            "events warned"
        )?;
        let mut rows = Vec::new();
        for (is_held_out, sum) in [(false, "ALL USED FOR TUNING"), (true, "ALL HELD OUT")] {
            let own = self.sources.iter().filter(|(key, _)| key.0 == is_held_out);
            rows.extend(own.map(|((_, name), score)| (name.as_str(), score.clone())));
            rows.push((sum, self.sum(|each| each == is_held_out)));
        }
        for (name, score) in rows {
            let SourceScore {
                incidents,
                warnings,
                blamed,
                threefold_found,
                tenfold_warned,
                events_warned,
                ..
            } = score;
            let hours = score.healthy_seconds / 3600.0;
            writeln!(
                f,
                "{name:<40}{hours:>7.1}{incidents:>10}{warnings:>9}{blamed:>7}{threefold_found:>20}{tenfold_warned:>20}{events_warned:>14}"
            )?;
        }
        for (is_held_out, name) in [(false, "used for tuning"), (true, "held out")] {
            let sum = self.sum(|each| each == is_held_out);
            writeln!(f, "{name}: a short trace warned or blamed in {}", sum.short_traces_wrong)?;
            for (confidence, ratio) in sum.right {
                writeln!(f, "{name}: `{confidence}` is right in {ratio}")?;
            }
        }
        Ok(())
    }
}
