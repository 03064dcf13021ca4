//! Makes a target's observations from the answers of SPDK's JSON-RPC, of releases 20.07 to 26.05.

pub mod answers;
mod buckets;
mod meter;

pub use self::buckets::{BdevHistogram, Buckets};
pub use self::meter::{Export, Meter, Sample};
