//! What to do about I/O that got in the way. A limit is advised only for a cgroup of one job or service.

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cgroup, Confidence, Device, Op, PodNames, Tenant, TenantKind};
use nvmelag_core::text::shell_word;
use nvmelag_diagnosis::finding::{Evidence, User};

use super::Case;

/// How the names of the cgroups begin in which a manager keeps all of its jobs, or itself.
const MANAGERS: [&str; 13] = [
    "kubepods",
    "kubelet",
    "containerd",
    "crio",
    "docker",
    "libpod",
    "lxc",
    "machine",
    "slurm",
    "htcondor",
    "pbs_jobs",
    "user@",
    "init.scope",
];

/// Whether a limit on a cgroup would fall on unrelated jobs too.
fn is_shared(path: &str) -> bool {
    match Tenant::of(&Cgroup::new(path), &PodNames::default()).map(|tenant| tenant.kind) {
        Some(TenantKind::Pod | TenantKind::Container | TenantKind::Slurm) => false,
        kind => {
            let mut parts = path.rsplit('/');
            let is_managers = |part: &str| {
                part.ends_with("slurmstepd.scope") || MANAGERS.iter().any(|name| part.starts_with(name))
            };
            // A unit's own name says what it is. Any other cgroup is known by the manager above it.
            let owner = if kind == Some(TenantKind::Unit) {
                parts.find(|part| part.contains('.'))
            } else {
                parts.nth_back(1)
            };
            path == "/" || path.strip_suffix(".slice").is_some() || owner.is_some_and(is_managers)
        }
    }
}

impl Case<'_> {
    fn has_victim_below(&self, cgroup: &str) -> bool {
        let is_below =
            |victim: &Cgroup| victim.as_str().strip_prefix(cgroup).is_some_and(|rest| rest.starts_with('/'));
        self.has(|each| {
            matches!(each, Evidence::AffectedUser { party, .. } if matches!(&party.user, User::Tenant(victim) if is_below(victim)))
        })
    }

    pub(super) fn interference(&self, device: &Device) -> String {
        let busy = self.evidence.iter().find_map(|each| match each {
            Evidence::BusyNeighbour(neighbour) => Some(&**neighbour),
            _ => None,
        });
        let find =
            format!("`nvmelag trace -d {} --by cgroup`", shell_word(&busy.unwrap_or(device).namespace));
        let culprit =
            self.incident.culprit.as_ref().map(|culprit| (culprit.kind, &*culprit.name, culprit.host));
        let are_discards =
            self.has(|each| matches!(each, Evidence::Newcomer { series, .. } if series.op == Op::Discard));
        let step = match culprit {
            Some((CulpritKind::Tenant, "", _)) => return self.here("Run `nvmelag report`, which names the tenant whose I/O is in the way."),
            Some((CulpritKind::Host, hostnqn, host)) => format!(
                "Find the job on {} with `nvmelag trace --by cgroup`, and limit it. Or move that host's namespace to other disks.",
                host.map_or(hostnqn, |host| self.wording.name(host))
            ),
            Some((CulpritKind::Tenant, cgroup, _)) if !is_shared(cgroup) && !self.has_victim_below(cgroup) => {
                self.here(&format!("Move the I/O of {cgroup} to another disk or time, or give that cgroup an io.max. If it has no such file, `nvmelag check` says how to turn the io controller on."))
            }
            _ if self.is_served() => self.here("Find the job on the initiators with `nvmelag trace --by cgroup`, and slow it there. A limit on this host would fall on all initiators alike."),
            Some((CulpritKind::Tenant, "/", _)) => self.here("Look for work of the kernel's own, such as write-back or an array's check, and for processes in the root cgroup. That cgroup cannot be limited."),
            Some((CulpritKind::Tenant, cgroup, _)) => self.here(&format!(
                "Find the one job that does this I/O with {find}, and slow or move only that. Other jobs share {cgroup}, so leave that cgroup as it is. If the trace names no job, turn on the io controller below it."
            )),
            _ if are_discards => self.here(&format!(
                "Trim in a quiet hour instead of mounting with `discard`, or find who discards with {find}."
            )),
            _ => self.here(&format!("Find who sends the other I/O with {find}, and slow that job or move it to another disk.")),
        };
        let is_all = self.incident.causes.len() == 1 && self.incident.confidence() > Confidence::Possible;
        if is_all {
            format!("{step} That I/O is in the way, and nothing shows a fault of the device.")
        } else {
            step
        }
    }
}

#[cfg(test)]
mod tests {
    use super::is_shared;

    #[test]
    fn only_the_cgroup_of_one_job_may_be_limited() {
        let shared = [
            "/",
            "/system.slice",
            "/user.slice/user-1000.slice",
            "/user.slice/user-1000.slice/user@1000.service",
            "/system.slice/slurmstepd.scope",
            "/system.slice/gpu7_slurmstepd.scope/system",
            "/system.slice/slurmd.service",
            "/system.slice/containerd.service",
            "/slurm/uid_1000",
            "/kubepods.slice/kubepods-burstable.slice",
            "/kubepods/besteffort",
            "/docker",
        ];
        let single = [
            "/t/writer",
            "/system.slice/backup.service",
            "/user.slice/user-1000.slice/user@1000.service/app.slice/copy.scope",
            "/system.slice/slurmstepd.scope/job_4711",
            "/kubepods.slice/kubepods-pod6a48ba5c_0f1e_4d7b_9c3a_52e1b07d88f4.slice",
        ];
        assert_eq!(shared.iter().find(|path| !is_shared(path)), None);
        assert_eq!(single.iter().find(|path| is_shared(path)), None);
    }
}
