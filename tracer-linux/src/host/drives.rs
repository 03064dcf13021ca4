//! Reads the health of local drives.

use std::collections::BTreeSet;

use super::counters::Totals;
use super::sampler::Wanted;
use super::smart;
use crate::clock;
use nvmelag_core::model::{Context, Counter, Moment, Nanos, Transport};

/// Each read is an admin command, and may wake a sleeping drive.
const HEALTH_PERIOD: Nanos = Nanos::secs(30);

/// The health of local drives.
#[derive(Default)]
pub struct Drives {
    totals: Totals<(String, Counter)>,
    due: Moment,
}

impl Drives {
    pub fn read(&mut self, wanted: &Wanted) -> Context {
        let mut context = Context::default();
        let now = clock::moment();
        if now < self.due && !wanted.last {
            return context;
        }
        self.due = now + HEALTH_PERIOD;
        let local = wanted.devices.iter().filter(|device| device.transport == Transport::Pcie);
        for name in local.filter_map(|device| device.controller.clone()).collect::<BTreeSet<_>>() {
            let health = smart::read(&name);
            let controller = context.controllers.entry(name.clone()).or_default();
            controller.temperature_celsius = health.celsius;
            for (counter, total) in health.counters {
                self.totals.add(&mut controller.counters, counter, (name.clone(), counter), total);
            }
        }
        self.totals.settle();
        context
    }
}
