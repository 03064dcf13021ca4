//! What one device went through and what speaks for a cause, as data. The program puts it into words.

mod culprit;
mod evidence;
mod far_end;
mod file_system;
mod healthy_peers;
mod host_finding;
mod shares;
mod volume;

pub use self::culprit::Culprit;
pub use self::evidence::{
    BackingLayer, Change, Evidence, Limit, LimitUnit, PeerGroup, Percentile, Recurrence, Relation, Rise,
    SpdkLimit, Symptom,
};
pub use self::far_end::{Caveat, JoinedBy, Measure, Side, Split, TargetEndpoint, TargetSignal, Unjoined};
pub use self::file_system::FileSystemWait;
pub(crate) use self::healthy_peers::{HealthyPeers, share_a_port};
pub use self::host_finding::HostFinding;
pub(crate) use self::host_finding::SideVerdict;
pub use self::shares::CauseShare;
pub(crate) use self::shares::Shares;
pub use self::volume::{VolumeFact, VolumeSign};
pub use crate::detect::{Storm, SwitchFault, SwitchFinding};
pub use crate::measure::{Party, Series, User, WaitFor};
