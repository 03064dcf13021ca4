//! A volume's part in an incident, in words.

use nvmelag_core::analysis::report::EvidenceReport;
use nvmelag_core::model::{Nanos, VolumeState};
use nvmelag_core::text::shell_word;
use nvmelag_diagnosis::finding::{Evidence, VolumeFact, VolumeSign};

use super::names;

/// `thin pool vg-pool (dm-2) was out of data space`.
fn statement(VolumeFact { volume, sign }: &VolumeFact) -> String {
    let title = volume.title();
    match sign {
        VolumeSign::State(state) => format!("{title} was {}", state.phrase()),
        VolumeSign::Slower { op, own, .. } => format!("{title} added {own} to {}", names::requests(*op)),
        VolumeSign::Stuck => format!("nothing under {title} was slow"),
    }
}

/// What happened to the volume `name`, as the start of a sentence. `when` is empty or begins with a space.
pub fn happening(fact: &VolumeFact, name: &str, when: &str) -> String {
    match fact.sign {
        VolumeSign::Slower { op, mean, .. } => {
            let verb = mean.normal.map_or("was".into(), |normal| format!("rose from {normal} to"));
            format!("The mean of {} on {name} {verb} {}{when}", names::requests(op), mean.value)
        }
        VolumeSign::State(state) if state.stops_io() => format!("Writes to {name} could wait or fail{when}"),
        _ => format!("{name} lacked a member{when}"),
    }
}

pub fn clause(fact: &VolumeFact) -> String {
    format!("while {}", statement(fact))
}

pub fn evidence(fact: &VolumeFact) -> EvidenceReport {
    let nanos = |time: Nanos| time.0 as f64;
    let (kind, value, normal, more) = match fact.sign {
        VolumeSign::State(state) => ("volume_state", None, None, format!(" ({state})")),
        VolumeSign::Stuck => ("volume_stuck", None, None, String::new()),
        VolumeSign::Slower { mean, own, .. } => {
            let more = format!(" on average, and the layers below took {}", mean.value - own);
            ("volume_mean_ns", Some(nanos(mean.value)), mean.normal.map(nanos), more)
        }
    };
    let subject = fact.volume.volume.name.clone();
    EvidenceReport { kind: kind.into(), subject, value, normal, text: statement(fact) + &more }
}

fn step(VolumeFact { volume, sign }: &VolumeFact) -> String {
    let (name, title) = (&volume.volume.name, volume.title());
    let is_md = name.starts_with("md");
    let label = shell_word(volume.volume.label.as_ref().unwrap_or(name));
    let status = if is_md { "/proc/mdstat".into() } else { format!("`dmsetup status {label}`") };
    let limit = if is_md {
        format!("/sys/block/{name}/md/sync_speed_max")
    } else {
        "the sysctl dev.raid.speed_limit_max".into()
    };
    match sign {
        VolumeSign::State(VolumeState::OutOfDataSpace) => format!(
            "Grow {title} with `lvextend`, or delete some of its volumes or snapshots. Writes to new blocks wait until then, and by default fail after 60 s."
        ),
        VolumeSign::State(VolumeState::OutOfMetadataSpace) => {
            format!(
                "Grow the metadata of {title} with `lvextend --poolmetadatasize`. Writes to new blocks fail until then."
            )
        }
        VolumeSign::State(VolumeState::ReadOnly | VolumeState::Failed) => {
            format!(
                "Look in dmesg for the error in the metadata of {title}, and see lvmthin(7) for the repair."
            )
        }
        VolumeSign::State(VolumeState::Suspended) => format!(
            "Find what suspended {title}, such as a snapshot, a resize or `pvmove`. If that has ended and left it suspended, run `dmsetup resume {label}`."
        ),
        VolumeSign::State(VolumeState::Degraded) => {
            format!(
                "Find the missing member of {title} in {status}, and replace it. The array has less redundancy until then."
            )
        }
        VolumeSign::State(VolumeState::Checking) => format!(
            "Move the check of {title} to a quiet time, or lower {limit}. The kernel reads all of its members meanwhile."
        ),
        VolumeSign::State(state) if state.is_background_work() => format!(
            "Let {title} finish; {status} shows how far it is. Lowering {limit} helps other I/O, but leaves the array at risk for longer."
        ),
        _ if volume.kind.as_deref() == Some("crypt") => format!(
            "Look at the CPU time of the kcryptd workers of {title}, and at `cryptsetup benchmark`. Its disks are quick."
        ),
        _ => format!("Look at {status} and at dmesg. The time is spent in {title}, and its disks are quick."),
    }
}

/// The next step, if some of the evidence is about a volume. A state says more than a mean.
pub fn advice(evidence: &[&Evidence]) -> Option<String> {
    let facts =
        evidence.iter().filter_map(|each| if let Evidence::Volume(fact) = each { Some(fact) } else { None });
    facts.min_by_key(|fact| !matches!(fact.sign, VolumeSign::State(_))).map(step)
}
