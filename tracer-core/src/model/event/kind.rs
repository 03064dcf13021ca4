//! The kinds of event, and how they relate to one another.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoEnumIterator};

/// An event's name, without its fields. These names are a promise to users' automation.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, EnumString, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EventKind {
    Ready,
    StormStarted,
    StormEnded,
    StormSuspected,
    StormSuspicionEnded,
    CongestionStarted,
    CongestionEnded,
    QuarantineApplied,
    QuarantineReleased,
    QuarantineSkipped,
    QuarantineFailed,
    IoStalled,
    IoResumed,
    PathLost,
    PathRestored,
    RedundancyLost,
    RedundancyRestored,
    LatencySpike,
    LatencySpikeEnded,
    RecordingSaved,
}

impl EventKind {
    /// The event that ends what this one starts.
    pub fn ended_by(self) -> Option<Self> {
        match self {
            Self::StormStarted => Some(Self::StormEnded),
            Self::StormSuspected => Some(Self::StormSuspicionEnded),
            Self::CongestionStarted => Some(Self::CongestionEnded),
            Self::QuarantineApplied => Some(Self::QuarantineReleased),
            Self::IoStalled => Some(Self::IoResumed),
            Self::PathLost => Some(Self::PathRestored),
            Self::RedundancyLost => Some(Self::RedundancyRestored),
            Self::LatencySpike => Some(Self::LatencySpikeEnded),
            _ => None,
        }
    }

    /// The event that starts what this one ends.
    pub fn started_by(self) -> Option<Self> {
        Self::iter().find(|start| start.ended_by() == Some(self))
    }

    /// How urgent it is, unless the reason for an end, or the incident of a spike, says otherwise.
    pub fn severity(self) -> Severity {
        match self {
            Self::StormStarted | Self::QuarantineFailed | Self::IoStalled => Severity::Critical,
            Self::StormSuspected
            | Self::CongestionStarted
            | Self::QuarantineApplied
            | Self::QuarantineSkipped
            | Self::PathLost
            | Self::RedundancyLost
            | Self::LatencySpike => Severity::Warning,
            _ => Severity::Info,
        }
    }
}

/// How urgent an event or an incident is, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}
