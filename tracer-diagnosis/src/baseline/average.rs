//! Running averages with a short and with a long memory.

use serde::{Deserialize, Serialize};

use crate::params::baseline::{MAX_DRIFT, MEMORY};

/// The mean of all values so far, until there are enough to start forgetting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f64; 2]", into = "[f64; 2]")]
pub struct Average {
    value: f64,
    weight: f64,
}

impl From<[f64; 2]> for Average {
    fn from([value, weight]: [f64; 2]) -> Self {
        Self { value, weight: weight.clamp(0.0, MEMORY) }
    }
}

impl From<Average> for [f64; 2] {
    fn from(average: Average) -> Self {
        [average.value, average.weight]
    }
}

impl Average {
    /// As after this many zeroes.
    pub fn of_zeroes(count: u64) -> Self {
        [0.0, count as f64].into()
    }

    pub fn get(self) -> Option<f64> {
        (self.weight > 0.0).then_some(self.value)
    }

    pub fn is_empty(&self) -> bool {
        self.get().is_none()
    }

    /// Zero before the first value.
    pub fn value(self) -> f64 {
        self.value
    }

    /// Follows about the last two minutes.
    pub fn add(&mut self, value: f64) {
        self.add_within(value, MEMORY);
    }

    /// Follows about the last `memory` values.
    pub fn add_within(&mut self, value: f64, memory: f64) {
        self.weight = (self.weight + 1.0).min(memory);
        self.value += (value - self.value) / self.weight;
    }

    /// For logarithms. Settles in two minutes and then hardly moves, so that a creep cannot become normal.
    pub fn add_slowly(&mut self, log: f64) {
        if self.weight < MEMORY {
            self.add(log);
        } else {
            self.value += ((log - self.value) / MEMORY).clamp(-MAX_DRIFT, MAX_DRIFT);
        }
    }
}
