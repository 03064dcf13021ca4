//! The rules: pure functions of the host's description and of what `[[expect]]` says.

mod congestion;
#[cfg(test)]
mod fix_tests;
mod hardware;
mod host;
mod jobs;
mod lossless;
mod marking;
mod multipath;
mod switch;
#[cfg(test)]
mod tests;
mod tracing;
mod volumes;

use super::description::{Host, PortDescription};
use super::fix::{self, Caution, Change, Family, Plan, Step};
use super::{Audit, Check, CheckId, Verdict, fleet};
use crate::model::PriorityMask;
use crate::settings::Expect;
use crate::text::join;

const NO_DCB: &str = "The driver does not tell.";

/// How a host is meant to be set up.
#[derive(Clone, Copy)]
pub struct Intent<'a> {
    pub expects: &'a [Expect],
    /// A host that is known to be right. Where nothing is expected, a fix follows it.
    pub good: Option<&'a Host>,
}

/// A check before it has its id and subject.
struct Ruling {
    result: Verdict,
    message: String,
    /// What should change on a port. A plan turns these into `steps`, or into `by_hand`.
    changes: Vec<Change>,
    steps: Vec<Step>,
    by_hand: Option<String>,
    /// The fix does harm unless the switch has been changed, so no script runs it.
    waits_for_switch: bool,
}

fn ruling(result: Verdict, message: impl Into<String>) -> Ruling {
    Ruling {
        result,
        message: message.into(),
        changes: Vec::new(),
        steps: Vec::new(),
        by_hand: None,
        waits_for_switch: false,
    }
}

fn ok(message: impl Into<String>) -> Ruling {
    ruling(Verdict::Ok, message)
}

fn unknown(message: impl Into<String>) -> Ruling {
    ruling(Verdict::Unknown, message)
}

fn warning(message: impl Into<String>) -> Ruling {
    ruling(Verdict::Warning, message)
}

fn failure(message: impl Into<String>) -> Ruling {
    ruling(Verdict::Failure, message)
}

impl Ruling {
    /// With a command that depends on no driver.
    fn fix(self, command: String, caution: Caution) -> Self {
        Self { steps: vec![Step { command, mlnx_qos: None, caution }], ..self }
    }

    fn change(self, changes: impl IntoIterator<Item = Change>) -> Self {
        Self { changes: changes.into_iter().collect(), ..self }
    }

    fn by_hand(self, words: impl Into<String>) -> Self {
        Self { by_hand: Some(words.into()), ..self }
    }

    fn after_the_switch(self) -> Self {
        Self { waits_for_switch: true, ..self }
    }

    fn about(self, id: CheckId, subject: &str) -> Check {
        let mut cautions = Vec::new();
        for step in &self.steps {
            if !cautions.contains(&step.caution) {
                cautions.push(step.caution);
            }
        }
        // The other cautions of this kind say as much, and more.
        if cautions.iter().filter(|caution| caution.interrupts).count() > 1 {
            cautions.retain(|caution| *caution != Caution::INTERRUPTS);
        }
        let unless_empty = |text: String| (!text.is_empty()).then_some(text);
        Check {
            id,
            subject: subject.to_owned(),
            result: self.result,
            message: self.message,
            fix: unless_empty(fix::one_line(&self.steps)),
            vendor_fix: unless_empty(join(
                self.steps.iter().filter_map(|step| step.mlnx_qos.as_ref()),
                " && ",
            )),
            caution: unless_empty(join(cautions.iter().map(|caution| caution.text), " ")),
            by_hand: self.by_hand,
            steps: self.steps,
        }
    }
}

/// A port, and what is expected of it.
struct Link<'a> {
    name: &'a str,
    port: &'a PortDescription,
    expect: Expect,
    /// Its counterpart on a good host.
    good: Option<&'a PortDescription>,
    has_rdma_paths: bool,
}

impl<'a> Link<'a> {
    fn of(host: &'a Host, intent: &Intent<'a>, name: &'a str) -> Self {
        let port = &host.ports[name];
        Self {
            name,
            port,
            expect: expectation(name, port, intent.expects),
            good: intent.good.and_then(|good| Some(&good.ports[*fleet::counterparts(host, good).get(name)?])),
            has_rdma_paths: host.has_rdma_paths_on(name),
        }
    }

    fn family(&self) -> Family {
        Family::of(self.port)
    }

    /// A rule's check, and the port as its fix would leave it, if a script may run that.
    fn judge(&self, &(id, rule): &PortRule) -> Option<(Check, Option<PortDescription>)> {
        let mut ruling = rule(self)?;
        let mut fixed = None;
        if !ruling.changes.is_empty() {
            match Plan::of(self.name, self.port, &ruling.changes) {
                Ok(plan) => {
                    ruling.steps = plan.steps;
                    fixed = Some(plan.port).filter(|_| !ruling.waits_for_switch);
                }
                Err(words) => ruling.by_hand = Some(words),
            }
        }
        Some((ruling.about(id, self.name), fixed))
    }

    /// The priorities that are meant to be lossless.
    fn lossless(&self) -> PriorityMask {
        self.expect.priorities.or(self.port.settings.pfc).unwrap_or_default()
    }
}

/// A later `[[expect]]` overrides what an earlier one says of the same port.
fn expectation(name: &str, port: &PortDescription, expects: &[Expect]) -> Expect {
    let mut all = Expect::default();
    for later in expects.iter().filter(|expect| port.is_subject_of(name, expect)) {
        all = Expect {
            interfaces: all.interfaces,
            priorities: later.priorities.or(all.priorities),
            dscp: if later.dscp.is_empty() { all.dscp } else { later.dscp.clone() },
            mtu: later.mtu.or(all.mtu),
            paths: later.paths.or(all.paths),
            switch: later.switch.or(all.switch),
        };
    }
    all
}

/// A rule gives nothing where it does not apply.
type PortRule = (CheckId, fn(&Link) -> Option<Ruling>);

fn port_rules() -> impl Iterator<Item = PortRule> {
    let first = [lossless::PFC_RULE].into_iter().chain(marking::RULES).chain(lossless::RULES);
    first.chain(congestion::RULES).chain(switch::RULES)
}

/// One check of a port, if it has a fix that a script may run, and the port after that.
pub fn fix_port(host: &Host, intent: &Intent, name: &str, id: CheckId) -> Option<(Check, PortDescription)> {
    let (check, fixed) = Link::of(host, intent, name).judge(&port_rules().find(|rule| rule.0 == id)?)?;
    Some((check, fixed?))
}

/// Runs every rule that applies to the host.
pub fn judge(host: Host, expects: &[Expect]) -> Audit {
    judge_for(host, &Intent { expects, good: None })
}

/// The same, with fixes that may follow a good host.
pub fn judge_for(host: Host, intent: &Intent) -> Audit {
    let expects = intent.expects;
    let mut checks = Vec::new();
    for name in host.ports.keys() {
        let link = Link::of(&host, intent, name);
        checks.extend(port_rules().filter_map(|rule| Some(link.judge(&rule)?.0)));
    }
    if host.ports.is_empty() {
        checks.push(
            ok("No port has RoCE or PFC, so there is no lossless path to check.")
                .about(CheckId::PfcPriority, "host"),
        );
    }
    for (index, expect) in expects.iter().enumerate() {
        let ruling = if host.ports.iter().any(|(name, port)| port.is_subject_of(name, expect)) {
            ok("It applies to a port of this host.")
        } else if multipath::is_about_a_namespace(expect, &host.paths) {
            ok("It applies to a namespace of this host.")
        } else if expect.paths.is_some() {
            warning("It applies to no port that was checked and to no namespace: is the storage connected?")
        } else {
            warning("It applies to none of the ports that were checked: has an interface been renamed?")
        };
        checks.push(ruling.about(CheckId::ExpectedInterface, &format!("expect:{index}")));
    }
    checks.extend(host::judge(&host));
    checks.extend(hardware::judge(&host));
    checks.extend(multipath::judge(&host.paths, expects));
    checks.extend(volumes::judge(&host.volumes));
    checks.extend(tracing::judge(&host.tracing));
    checks.extend(jobs::judge(&host.job_groups));
    Audit { version: 1, host, checks }
}
