//! How closely requests are traced.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

/// `--detail`, and `trace.detail`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TraceDetail {
    /// Every stage of every request.
    #[default]
    Full,
    /// Every request's total and every stall, but stages only now and then, and in trouble.
    Auto,
    /// Only completions.
    Totals,
}

/// A figure that is taken only while the stage probes are attached, or of only some polls. Each is named as its key in a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Sampled {
    Stages,
    /// On kernels that do not stamp their bios.
    Wait,
    WireRoundTrip,
    Rdma,
    Unmeasured,
}

impl Sampled {
    /// Says that these figures are sampled. `None` if there are none.
    pub fn note(figures: impl Iterator<Item = Self>) -> Option<String> {
        let figures: Vec<&str> = figures.map(Self::words).collect();
        let listed = match figures.split_last()? {
            (&only, []) if only == Self::Rdma.words() => {
                return Some(format!(
                    "{only} are sampled where there are many, and their counts are estimates"
                ));
            }
            (only, []) => (*only).to_owned(),
            (last, others) => format!("{} and {last}", others.join(", ")),
        };
        Some(format!(
            "with detail auto, {listed} are sampled: they are measured now and then, and during all trouble"
        ))
    }

    fn words(self) -> &'static str {
        match self {
            Self::Stages => "stages",
            Self::Wait => "waits",
            Self::WireRoundTrip => "wire round trips",
            Self::Rdma => "RDMA wake-ups and polls",
            Self::Unmeasured => "the count of unmeasured requests",
        }
    }
}
