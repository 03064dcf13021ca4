//! The words of an incident whose cause is `filesystem`.

use nvmelag_core::model::{FileSystem, Freeze, Nanos};
use nvmelag_core::text::{counted, shell_word};
use nvmelag_diagnosis::finding::{FileSystemWait, Symptom};

use super::names;

/// The start of a sentence. `when` is empty or begins with a space.
pub fn happening(file_system: &FileSystem, wait: FileSystemWait, longest: Nanos, when: &str) -> String {
    let name = match &file_system.mount {
        Some(mount) => format!("the file system {mount} ({})", file_system.device),
        None => format!("the file system on {}", file_system.device),
    };
    match wait {
        FileSystemWait::Frozen if longest == Nanos::ZERO => {
            format!("Writes were held{when}, because {name} was frozen")
        }
        FileSystemWait::Frozen => {
            format!("Writes were held for at least {longest}, because {name} was frozen{when}")
        }
        FileSystemWait::Journal => format!("Calls waited up to {longest} for the journal of {name}{when}"),
        FileSystemWait::DirtyThrottle => {
            format!(
                "Writes to {name} were paused for up to {longest}{when}, because too many pages were dirty"
            )
        }
    }
}

pub fn frozen(freeze: &Freeze) -> String {
    let cgroups: Vec<String> = freeze.cgroups.iter().map(ToString::to_string).collect();
    let whose =
        if cgroups.is_empty() { String::new() } else { format!(", in cgroup {}", names::list(cgroups)) };
    let threads = counted(freeze.threads.into(), "thread");
    format!("the kernel had {} frozen, with {threads} waiting to write{whose}", freeze.file_system.name())
}

/// `symptom` is that of the worst device.
pub fn advice(symptom: Option<&Symptom>, ongoing: bool) -> String {
    let Some(Symptom::FileSystem { file_system, wait, .. }) = symptom else {
        return "Run `nvmelag report` there. It says whether the file system was frozen, or its journal or dirty pages were in the way.".into();
    };
    match wait {
        FileSystemWait::Frozen if ongoing => format!(
            "Find the backup, snapshot or guest agent that froze it. If that has died, thaw it with `fsfreeze --unfreeze {}`, \
             or with `dmsetup resume` if its volume is suspended. Thawing spoils a snapshot that is still being taken.",
            file_system.mount.as_deref().map_or("MOUNT_POINT".into(), shell_word)
        ),
        FileSystemWait::Frozen => {
            "Find the backup, snapshot or guest agent that froze it, and shorten its freeze or move it to a quiet time.".into()
        }
        FileSystemWait::Journal => {
            "See who else writes there with `nvmelag trace --calls --by process`. A commit waits for all that is in it, \
             and for the journal's own device if it has one."
                .into()
        }
        FileSystemWait::DirtyThrottle => {
            "If these pauses matter, write more slowly or with O_DIRECT, or raise vm.dirty_bytes or the job's memory limit. \
             The kernel slows writers to the pace of write-back."
                .into()
        }
    }
}
