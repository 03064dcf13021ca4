//! Whether jobs have the `io` controller. Without it they cannot be limited, and naming them costs more.

use super::{ok, warning};
use crate::audit::description::JobGroup;
use crate::audit::{Check, CheckId};

const FOR_SLURM: &str = "Set EnableExtraControllers=io in cgroup.conf, which needs Slurm 25.05, and restart slurmd. \
    It applies to new jobs.";
const FOR_SYSTEMD: &str = "Set DefaultIOAccounting=yes in /etc/systemd/system.conf and reboot, or for one unit run \
    `systemctl set-property UNIT IOAccounting=yes`.";

fn judge_group(group: &JobGroup) -> Check {
    let is_slurm = group.cgroup.is_slurms();
    let (members, how) = if is_slurm { ("jobs", FOR_SLURM) } else { ("units", FOR_SYSTEMD) };
    let off = format!("The io controller is off for its {members}");
    let ruling = match (group.has_io, group.has_memory) {
        (true, _) => ok(format!("Its {members} have the io controller.")),
        // systemd turns the controller on by itself for a unit that is given a limit.
        (false, true) if !is_slurm => ok(format!("{off}, which nvmelag names all the same. To turn it on: {how}")),
        (false, true) => warning(format!("{off}. nvmelag names them, but no job can be given an io.max.")).by_hand(how),
        (false, false) => warning(format!(
            "{off}, and so is the memory controller. To name their reads and direct writes, detail auto costs as much \
             as full, and totals cannot do it."
        ))
        .by_hand(how),
    };
    ruling.about(CheckId::IoController, group.cgroup.as_str())
}

pub fn judge(groups: &[JobGroup]) -> impl Iterator<Item = Check> {
    groups.iter().map(judge_group)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::Verdict;
    use crate::model::Cgroup;

    #[test]
    fn a_warning_comes_only_where_the_controller_is_needed_and_names_the_managers_own_setting() {
        let slurm = "/system.slice/gpu7_slurmstepd.scope";
        for (path, has_io, has_memory, verdict, words) in [
            (slurm, true, true, Verdict::Ok, "have the io controller"),
            (slurm, false, true, Verdict::Warning, "EnableExtraControllers=io"),
            ("/system.slice", false, true, Verdict::Ok, "IOAccounting=yes"),
            ("/system.slice", false, false, Verdict::Warning, "IOAccounting=yes"),
        ] {
            let check = judge_group(&JobGroup { cgroup: Cgroup::new(path), has_io, has_memory });
            assert_eq!(check.result, verdict, "{check:?}");
            assert!((check.message + &check.by_hand.unwrap_or_default()).contains(words), "{path}");
        }
    }
}
