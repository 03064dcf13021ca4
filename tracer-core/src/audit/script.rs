//! All the fixes of a host, in an order in which each works after those before it.

use super::fix::{Caution, Plan, Step};
use super::rules::{self, Intent};
use super::{Check, CheckId, Host, Verdict};

/// The owner of DCBX comes first, since firmware refuses or undoes the rest. The classes come after the
/// DSCP map, which rewrites them on ice.
const PORT_ORDER: [CheckId; 13] = [
    CheckId::DcbxOwner,
    CheckId::Mtu,
    CheckId::PfcPriority,
    CheckId::PeerPfc,
    CheckId::GlobalPause,
    CheckId::Trust,
    CheckId::DscpMap,
    CheckId::RoceVersion,
    CheckId::RoceTos,
    CheckId::EtsBandwidth,
    CheckId::ReceiveBuffer,
    CheckId::StallTimeout,
    CheckId::Dcqcn,
];

/// What to run, and what no command can do.
#[derive(Default)]
pub struct Script {
    pub fixes: Vec<Fix>,
    pub by_hand: Vec<Task>,
}

/// The commands for one check.
pub struct Fix {
    pub check: Check,
    pub steps: Vec<Step>,
    /// Whether it interrupts a port that has a link now.
    pub takes_link_down: bool,
}

/// Something that is left to a person.
pub struct Task {
    pub id: CheckId,
    pub subject: String,
    pub text: String,
}

impl Script {
    /// The members of a bond, and the namespaces of a subsystem, ask for the same commands.
    fn add(&mut self, check: Check, has_link: bool) {
        let is_new = |step: &&Step| {
            let is_of_other = |fix: &&Fix| fix.check.subject != check.subject || fix.check.fix == check.fix;
            !self
                .fixes
                .iter()
                .filter(is_of_other)
                .flat_map(|fix| &fix.steps)
                .any(|done| done.command == step.command)
        };
        let steps: Vec<Step> = check.steps.iter().filter(is_new).cloned().collect();
        if !steps.is_empty() {
            let takes_link_down = has_link && steps.iter().any(|step| step.caution.interrupts);
            self.fixes.push(Fix { check, steps, takes_link_down });
        }
    }

    fn leave(&mut self, check: Check) {
        let words = check.by_hand.map(|words| format!(" To do: {words}"));
        let command = check.fix.map(|command| format!(" Then run: {command}"));
        let text = check.message + &words.or(command).unwrap_or_default();
        self.by_hand.push(Task { id: check.id, subject: check.subject, text });
    }
}

/// The commands that give one port its present settings again after a reboot.
pub struct BootSteps {
    pub port: String,
    pub steps: Vec<Step>,
    pub has_link: bool,
}

/// For each port that has something to restore.
pub fn boot_steps(host: &Host) -> Vec<BootSteps> {
    let all = host.ports.iter().map(|(name, port)| BootSteps {
        port: name.clone(),
        steps: Plan::restoring(name, port),
        has_link: port.settings.speed_mbps.is_some(),
    });
    all.filter(|each| !each.steps.is_empty()).collect()
}

/// Each port is judged again after each fix, as that fix will have left it.
pub fn fix_script(mut host: Host, intent: &Intent, skip: &[CheckId]) -> Script {
    let mut script = Script::default();
    for name in host.ports.keys().cloned().collect::<Vec<_>>() {
        let mut must_reconnect = false;
        for id in PORT_ORDER.into_iter().filter(|id| !skip.contains(id)) {
            let Some((check, port)) = rules::fix_port(&host, intent, &name, id) else { continue };
            must_reconnect |= check.steps.iter().any(|step| step.caution == Caution::NEW_CONNECTIONS);
            script.add(check, port.settings.speed_mbps.is_some());
            host.ports.insert(name.clone(), port);
        }
        if must_reconnect && host.has_rdma_paths_on(&name) {
            let text =
                "Its NVMe/RDMA connections keep their old marks. Reconnect them, one path at a time.".into();
            script.by_hand.push(Task { id: CheckId::RoceTos, subject: name, text });
        }
    }
    for check in rules::judge_for(host, intent).checks {
        if skip.contains(&check.id) {
            continue;
        }
        if check.fix.is_some() && !PORT_ORDER.contains(&check.id) {
            script.add(check, false);
        } else if check.result >= Verdict::Warning || check.by_hand.is_some() {
            script.leave(check);
        }
    }
    script
}
