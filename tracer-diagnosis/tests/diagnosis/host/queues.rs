//! Deals a stream's requests out to the hardware queues that it uses.

use std::ops::Range;

use nvmelag_core::model::{DeviceActivity, Histogram, Latency, Merge, Queue};

use super::sampling::Buckets;
use crate::random::Random;

#[derive(Default)]
pub struct Dealer {
    hands: Vec<Buckets>,
}

impl Dealer {
    fn split(&mut self, random: &mut Random, whole: &Histogram, ways: usize) -> Vec<Histogram> {
        if self.hands.len() < ways {
            self.hands.resize_with(ways, Buckets::default);
        }
        let hands = &mut self.hands[..ways];
        for (index, mut left) in whole.buckets() {
            for (dealt, hand) in hands.iter_mut().enumerate() {
                let count = random.binomial(left, 1.0 / (ways - dealt) as f64);
                hand.add(index, count);
                left -= count;
            }
        }
        hands.iter_mut().map(Buckets::take).collect()
    }

    /// Each stage is dealt apart from the total, so within a queue they add up only on average.
    pub fn deal(
        &mut self,
        random: &mut Random,
        whole: &Latency,
        queues: Range<u16>,
        to: &mut DeviceActivity,
    ) {
        let ways = queues.len();
        let bytes_each = whole.bytes / whole.total.count().max(1);
        let totals = self.split(random, &whole.total, ways);
        let mut stages = whole.stages.clone().map(|_, stage| self.split(random, &stage, ways));
        for (hand, (queue, total)) in queues.zip(totals).enumerate() {
            if total.is_empty() {
                continue;
            }
            let latency = Latency {
                bytes: bytes_each * total.count(),
                total,
                stages: enum_map::EnumMap::from_fn(|stage| std::mem::take(&mut stages[stage][hand])),
            };
            to.queues.entry(Queue(queue)).or_default().latency.merge_from(&latency);
        }
    }
}
