//! The waits of workers, as they are stored.

use super::{Shape, UnknownFields};
use crate::model::{self, Nanos};

sparse! {
    /// See [`model::WorkerWait`].
    pub struct WorkerWait {
        wait_ns: Nanos,
        runs: u64,
    }
}

impl Shape for WorkerWait {
    type Model = model::WorkerWait;

    fn store(model::WorkerWait { wait_ns, runs }: Self::Model) -> Self {
        Self { wait_ns, runs }
    }

    fn load(self, _: &mut UnknownFields) -> Self::Model {
        model::WorkerWait { wait_ns: self.wait_ns, runs: self.runs }
    }
}
