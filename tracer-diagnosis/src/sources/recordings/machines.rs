//! Which recordings are of one machine. A name does not say: many hosts are called `localhost`, and one
//! host may be given twice.

use std::collections::HashSet;

use super::recorded_host::RecordedHost;
use crate::params::recordings::RAGGED_ENDS;

/// The machine that a recording is of.
#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    /// The number of its first recording.
    pub first: usize,
    /// Its host name. A second machine of that name has `#2` after it.
    pub label: String,
}

/// Whether they hold the very same intervals, as two snapshots of one daemon do.
fn are_copies(a: &RecordedHost, b: &RecordedHost) -> bool {
    let theirs: HashSet<u64> = b.traffic.marks.iter().map(|&(_, digest)| digest).collect();
    let shared = a.traffic.marks.iter().filter(|(start, _)| b.traffic.extent().holds(*start));
    let (same, different): (Vec<&(f64, u64)>, Vec<_>) =
        shared.partition(|(_, digest)| theirs.contains(digest));
    !same.is_empty() && different.len() <= RAGGED_ENDS
}

/// Recordings of one name that follow one another are taken for one host, which may have rebooted.
fn are_one(a: &RecordedHost, b: &RecordedHost) -> bool {
    if a.host != b.host {
        return false;
    }
    if a.traffic.extent().overlap(b.traffic.extent()) <= 0.0 {
        return true;
    }
    match (&a.boot_id, &b.boot_id) {
        (Some(ours), Some(theirs)) => ours == theirs,
        _ => are_copies(a, b) || are_copies(b, a),
    }
}

/// One for each of `runs`.
pub fn identify(runs: &[RecordedHost]) -> Vec<Machine> {
    let mut machines: Vec<Machine> = Vec::new();
    for (number, run) in runs.iter().enumerate() {
        let is_it = |machine: &&Machine| {
            let mut members = machines.iter().zip(runs).filter(|(each, _)| each.first == machine.first);
            members.all(|(_, member)| are_one(member, run))
        };
        let machine = machines.iter().find(is_it).cloned().unwrap_or_else(|| {
            let mut label = run.host.clone();
            for count in 2.. {
                if machines.iter().all(|machine| machine.label != label) {
                    break;
                }
                label = format!("{}#{count}", run.host);
            }
            Machine { first: number, label }
        });
        machines.push(machine);
    }
    machines
}
