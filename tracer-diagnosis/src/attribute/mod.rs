//! Why a device was in trouble, as far as its own measurements go. `causes` has each cause's properties and
//! its rule. `contrary` holds each hypothesis against the other evidence. `peers`, `queues`, `power`, `waits`
//! and `limits` find what is wrong all the time, and so has no episode.

mod acknowledgements;
mod added_wait;
mod affected_users;
mod against_baseline;
mod both_ends;
mod case;
mod causes;
mod contrary;
mod episode;
mod fabric;
mod faults;
mod file_systems;
mod hardware;
mod host;
mod hypothesis;
mod limits;
mod lost_paths;
mod neighbours;
mod peers;
mod power;
mod queues;
mod remainder;
mod reset;
mod saturation;
mod service_time;
mod symptom;
mod target;
mod volumes;
mod wait;
mod waits;
mod worker;
mod workload;

pub use self::both_ends::apply_far_end;
pub use self::causes::{Location, location, properties};
pub use self::episode::assess;
pub use self::file_systems::{FileSystemWaits, drop_waits_above_trouble};
pub use self::hardware::add_settings;
pub use self::limits::Limits;
pub use self::lost_paths::LostPaths;
pub use self::peers::slower_than_peers;
pub use self::power::slow_after_idle;
pub use self::queues::{full_queue, slow_queue};
pub use self::volumes::Volumes;
pub use self::waits::StandingWaits;
