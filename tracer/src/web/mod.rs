//! Requests over HTTP and HTTPS, and the secrets that go with them.

mod client;
mod prometheus;
mod resolver;
mod series_reader;
mod token;

pub use self::client::{Client, Refusal};
pub use self::prometheus::{Answer, Prometheus};
pub use self::series_reader::{Limit, MemoryBudget};
pub use self::token::{Token, read_secret};
