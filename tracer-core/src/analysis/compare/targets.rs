//! What two runs served as a target. Controller numbers change with each reconnect, so a subsystem is known
//! again by its NQN, and an initiator by its host NQN.

use std::collections::BTreeMap;

use super::{Gate, Pair, Run, Side, Verdict, gone};
use crate::analysis::controllers::Controllers;
use crate::model::{Device, DeviceActivity, IoCount, Merge, Op, Target, Waiting};

/// One subsystem's commands, as those of a disk whose name is its NQN.
pub(super) struct Subsystem {
    pub whole: DeviceActivity,
    by_hostnqn: BTreeMap<String, DeviceActivity>,
}

fn blank(nqn: &str, hostnqn: Option<&String>) -> DeviceActivity {
    let device = Device { nqn: Some(nqn.to_owned()), hostnqn: hostnqn.cloned(), ..Device::named(nqn) };
    DeviceActivity::of(device.into())
}

fn add(sum: &mut DeviceActivity, target: &Target) {
    sum.ops.entry(Op::Other).or_default().total.merge_from(&target.total());
    sum.counts.entry(IoCount::Errors).or_default().merge_from(&target.error_count());
    sum.oldest = sum.oldest.max(target.oldest.map(Waiting::from));
}

/// By NQN.
pub(super) fn subsystems(controllers: &Controllers) -> BTreeMap<String, Subsystem> {
    let mut subsystems = BTreeMap::new();
    for (_, target) in controllers.iter() {
        let nqn = &target.nqn;
        let subsystem = subsystems
            .entry(nqn.clone())
            .or_insert_with(|| Subsystem { whole: blank(nqn, None), by_hostnqn: BTreeMap::new() });
        add(&mut subsystem.whole, target);
        if let Some(hostnqn) = &target.initiator.hostnqn {
            add(
                subsystem.by_hostnqn.entry(hostnqn.clone()).or_insert_with(|| blank(nqn, Some(hostnqn))),
                target,
            );
        }
    }
    subsystems
}

impl Gate {
    /// The subsystem as a whole, and then each initiator that has it in both runs, if there are several.
    pub(super) fn subsystem_pairs(
        &self,
        (before, old): (&Run, &Subsystem),
        (after, new): (&Run, &Subsystem),
    ) -> Vec<Pair> {
        let mut pairs = vec![self.pair(before.served_side(&old.whole), after.served_side(&new.whole))];
        let lacks_ops =
            |run: &Run, served: &Subsystem| run.sums.without_ops.contains(&served.whole.device.name);
        if lacks_ops(before, old) || lacks_ops(after, new) {
            let whole = &mut pairs[0];
            if whole.result < Verdict::Regression {
                whole.result = Verdict::Inconclusive;
                whole.reasons = vec![
                    "a recording without its namespaces cannot tell its operations apart: leave out --op"
                        .into(),
                ];
            }
            return pairs;
        }
        if old.by_hostnqn.len() < 2 && new.by_hostnqn.len() < 2 {
            return pairs;
        }
        for (hostnqn, old) in &old.by_hostnqn {
            if let Some(new) = new.by_hostnqn.get(hostnqn) {
                // The whole has the verdict on an initiator that sent too little to be judged by itself.
                let side = |run, disk| Side { run, disk, is_negligible: true };
                pairs.push(self.pair(side(before, old), side(after, new)));
            }
        }
        pairs
    }

    pub(super) fn all_target_pairs(&self, before: &Run, after: &Run) -> Vec<Pair> {
        let mut pairs = Vec::new();
        for (nqn, old) in &before.subsystems {
            if let Some(new) = after.subsystems.get(nqn) {
                pairs.extend(self.subsystem_pairs((before, old), (after, new)));
            } else {
                // A subsystem is known only by its commands, so one that had few may just have had none.
                let (old, loss) = (before.served_side(&old.whole), "served nothing in the second recording");
                pairs.push(gone(old, old.is_negligible.then_some(loss), loss));
            }
        }
        let added = after.subsystems.iter().filter(|(nqn, _)| !before.subsystems.contains_key(*nqn));
        pairs.extend(added.map(|(_, new)| self.newcomer(after.served_side(&new.whole))));
        pairs
    }
}
