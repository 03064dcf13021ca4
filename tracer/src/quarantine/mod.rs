//! Quarantine: clearing one priority's PFC bit, so that this host stops pausing the fabric.
//!
//! The intent is on disk before the NIC is touched, and leaves the disk only after the bit has been
//! read back as restored. So whenever the process dies, the next start knows what to undo.

mod keeper;
mod nic;
mod policy;
mod record;
mod worker;

pub use keeper::{Keeper, preview};
pub use policy::{Origin, Request};
pub use record::StateDir;
pub use worker::{Holding, Quarantines};
