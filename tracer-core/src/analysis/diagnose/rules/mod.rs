//! Why one device was in trouble, as far as its own figures go.
//!
//! The stages divide the lost time by measurement. Independent rules then each offer a cause for the device
//! stage, with the share that they can account for. What none accounts for is left to the drive, or to
//! "the fabric or the target", which the acknowledgements or other devices may yet tell apart.

mod against_baseline;
mod fabric;
mod greedy;
mod host;
mod offer;
mod side;
pub mod sufferers;
mod symptom;
mod target;
mod wait;
mod workload;

use enum_map::EnumMap;

use self::against_baseline::AgainstBaseline;
use self::offer::Offer;
pub use self::offer::Shares;
use self::wait::AddedWait;
use super::detect::{Episode, errors};
use super::evidence::{Evidence, Layer};
use super::incident::{Affected, Side};
use super::witness::{Delay, Witnesses};
use crate::model::{Cause, Confidence, Counter, Device, IoCount, Stage, Transport};

/// A stage with less than this share of the lost time is not worth a line.
const NOTABLE_STAGE: f64 = 0.1;
/// With the target on this host, up to this share at either end is within the error of comparing means.
const TARGET_NOISE: f64 = 0.25;
/// An error or a retry also delays about this many requests.
const REQUESTS_PER_ERROR: f64 = 2.0;
/// A failed request weighs as much as this many seconds of delay, when incidents are ranked.
const SECONDS_PER_ERROR: f64 = 1.0;

/// The cause of time that was lost in a stage of this host. The device stage has none.
pub fn cause_in(stage: Stage) -> Option<Cause> {
    match stage {
        Stage::Submit => Some(Cause::HostQueueing),
        Stage::Driver => Some(Cause::HostDriver),
        Stage::Device => None,
        Stage::Completion => Some(Cause::HostCompletion),
    }
}

/// The cause of time in the device stage that nothing else explains.
pub fn beyond_the_driver(device: &Device) -> (Cause, Confidence) {
    if device.transport.is_fabric() {
        (Cause::FabricOrTarget, Confidence::Possible)
    } else if device.transport == Transport::Other && device.nqn.is_some() {
        // NVMe over a transport that this release does not know.
        (Cause::Unknown, Confidence::Possible)
    } else {
        (Cause::LocalDevice, Confidence::Likely)
    }
}

/// The lost time, as the rules claim it.
struct Account {
    shares: Shares,
    evidence: Vec<Evidence>,
    /// The share that each stage has left to explain.
    left: EnumMap<Stage, f64>,
    /// The side that what is left between the fabric and the target leans to.
    side: Option<Side>,
}

impl Account {
    /// Gives the offer its part of what is left in these stages.
    fn accept(&mut self, offer: Option<Offer>, stages: &[Stage]) {
        let Some(offer) = offer else { return };
        let mut share = 0.0;
        for &stage in stages {
            share += self.left[stage] * offer.explains;
            self.left[stage] *= 1.0 - offer.explains;
        }
        if share > 0.0 {
            self.shares.add(offer.cause, share, offer.confidence);
            self.evidence.extend(offer.evidence);
        }
    }
}

const ALL_STAGES: [Stage; 4] = [Stage::Submit, Stage::Driver, Stage::Device, Stage::Completion];

fn lost_path(against: &AgainstBaseline) -> Option<Offer> {
    let window = against.window;
    if !window.has_lost_its_path() {
        return None;
    }
    let device = &window.device;
    let has_paths = device.transport.is_fabric()
        || device.is_multipath()
        || device.member_of.is_some()
        || device.is_dm_multipath();
    let mut evidence = Vec::new();
    evidence.extend(window.controller_down.clone().map(Evidence::ControllerState));
    if window.is_pathless {
        evidence.push(Evidence::NoUsablePath);
    }
    let failovers = window.count(IoCount::Failovers);
    if failovers > 0 {
        evidence.push(Evidence::Failovers(failovers));
    }
    let reconnects = window.counter(Counter::Reconnects);
    if reconnects > 0 {
        evidence.push(Evidence::Reconnects(reconnects));
    }
    evidence.extend(fabric::loss(against).into_iter().flat_map(|offer| offer.evidence));
    let cause = if has_paths { Cause::PathFailover } else { Cause::LocalDevice };
    Some(Offer { cause, explains: 1.0, confidence: Confidence::Proven, evidence })
}

fn failures(against: &AgainstBaseline) -> Option<Offer> {
    let window = against.window;
    let errors = errors(window);
    let retries = window.count(IoCount::Retries);
    let failures = errors.saturating_add(retries) as f64;
    if failures == 0.0 {
        return None;
    }
    let explains = if against.is_slow() {
        (REQUESTS_PER_ERROR * failures / against.slow_requests()).min(1.0)
    } else {
        1.0
    };
    let evidence = vec![Evidence::Errors {
        errors,
        retries,
        requests: window.requests().saturating_add(errors),
        statuses: window.statuses.clone(),
    }];
    Some(Offer { cause: Cause::IoErrors, explains, confidence: Confidence::Proven, evidence })
}

/// Other I/O that got in the way. Behind a scheduler or without a tag, the sufferers wait in the submit stage.
fn explain_interference(against: &AgainstBaseline, account: &mut Account) {
    account.accept(greedy::interference(against), &[Stage::Submit, Stage::Device]);
    account.accept(workload::interference(against), &[Stage::Submit, Stage::Device]);
}

/// Whatever stops all acknowledgements makes the timers fire: a storm, a dead link, a frozen target. So
/// retransmits beside one standstill are told, but explain nothing.
fn explain_loss(against: &AgainstBaseline, account: &mut Account) {
    let loss = fabric::loss(against);
    if !against.episode.is_one_standstill() {
        account.accept(loss, &[Stage::Device]);
    } else if account.left[Stage::Device] > 0.0 {
        account.evidence.extend(loss.into_iter().flat_map(|offer| offer.evidence));
    }
}

/// The service time of a namespace that this host serves.
fn explain_service_time(against: &AgainstBaseline, account: &mut Account) {
    let (layer, evidence) = target::layer(against).unzip();
    account.evidence.extend(evidence.filter(|_| !against.is_cut_off()));
    let may_be_the_wire = !matches!(layer, Some(Layer::Disk(_))) && target::may_be_fetching(against);
    if may_be_the_wire {
        account.accept(fabric::congestion(against), &[Stage::Device]);
    }
    explain_interference(against, account);
    account.accept(host::steal(against), &[Stage::Device]);
    account.accept(workload::overload(against), &[Stage::Device]);
    if may_be_the_wire {
        explain_loss(against, account);
        let evidence = vec![Evidence::FetchesData];
        let open =
            Offer { cause: Cause::FabricOrTarget, explains: 1.0, confidence: Confidence::Possible, evidence };
        account.accept(Some(open), &[Stage::Device]);
        account.side = (layer == Some(Layer::NotDisks)).then_some((Cause::Fabric, Confidence::Possible));
    }
}

/// The device stage, of which `lost` seconds are to be explained.
fn explain_device_stage(against: &AgainstBaseline, lost: f64, account: &mut Account) {
    let target = fabric::at_target(against, lost);
    let is_at_target = target.as_ref().is_some_and(|(share, _)| *share >= 1.0 - TARGET_NOISE);
    if !is_at_target {
        account.accept(fabric::congestion(against), &[Stage::Device]);
    }
    explain_interference(against, account);
    // A surge of traffic brings a few retransmits of its own, so it is asked before them.
    if !is_at_target {
        explain_loss(against, account);
    }
    account.accept(host::wakeup(against, lost), &[Stage::Device]);
    account.accept(host::steal(against), &[Stage::Device]);
    account.accept(workload::overload(against), &[Stage::Device]);

    let Some((share, evidence)) = target else {
        if account.left[Stage::Device] >= NOTABLE_STAGE {
            let verdict = side::of(against, lost);
            account.side = verdict.side;
            account.evidence.extend(verdict.evidence);
        }
        return;
    };
    // Over a slow wire, the target spends half of a large write's time on fetching its data.
    let is_fetching = against.losses.first().is_some_and(|loss| target::is_fetched(loss.series));
    let share = if is_at_target {
        1.0
    } else if share <= TARGET_NOISE || is_fetching {
        0.0
    } else {
        share
    };
    let measured = |cause, explains| {
        Some(Offer { cause, explains, confidence: Confidence::Proven, evidence: Vec::new() })
    };
    account.accept(measured(Cause::Target, share), &[Stage::Device]);
    account.accept(measured(Cause::Fabric, 1.0), &[Stage::Device]);
    account.evidence.push(evidence);
    if is_at_target {
        account.evidence.extend(target::layer(against).map(|(_, evidence)| evidence));
    }
}

/// A drive that is slow just after an admin command may be sound, unless it also says that it is too hot.
fn explain_admin_command(against: &AgainstBaseline, account: &mut Account) {
    let window = against.window;
    // A reset sends admin commands of its own.
    let Some(command) = against.episode.admin_command.filter(|_| !window.has_lost_its_path()) else { return };
    account.evidence.insert(0, Evidence::AdminCommand { is_own: command.is_own });
    if against.episode.may_be_due_to_admin_command() && !window.is_throttled_by_heat() {
        account.shares.at_most(Cause::LocalDevice, Confidence::Possible);
    }
}

/// A wait counts with the submit stage, where what no other rule claims is put down to a full queue.
fn explain(against: &AgainstBaseline, wait: Option<AddedWait>) -> Account {
    let window = against.window;
    let mut lost = against.lost_by_stage();
    let in_stages = lost;
    lost[Stage::Submit] += wait.map_or(0.0, |wait| wait.seconds);
    let all: f64 = lost.values().sum();
    let has_stages = all > 0.0;
    let left = EnumMap::from_fn(|stage| match stage {
        _ if has_stages => lost[stage] / all,
        Stage::Device => 1.0,
        _ => 0.0,
    });
    let mut account = Account { shares: Shares::default(), evidence: Vec::new(), left, side: None };
    if has_stages && against.is_slow() && !window.has_lost_its_path() && !window.is_target {
        account.evidence.extend(
            wait.filter(|wait| wait.seconds / all >= NOTABLE_STAGE)
                .map(|wait| wait.evidence(wait.seconds / all)),
        );
        let shares = in_stages.into_iter().map(|(stage, seconds)| (stage, seconds / all));
        let notable = shares.filter(|&(_, share)| share >= NOTABLE_STAGE);
        account.evidence.extend(notable.map(|(stage, share)| Evidence::Stage {
            stage,
            mean: against.stage_mean(stage),
            share,
        }));
    }

    // A storm that stops the device also backs requests up before it, and may take the path down.
    let is_held = left[Stage::Device] >= 0.5 || window.has_lost_its_path();
    account.accept(fabric::storm(against), if is_held { &ALL_STAGES } else { &[Stage::Device] });
    account.accept(lost_path(against), &ALL_STAGES);
    account.accept(failures(against), &ALL_STAGES);
    account.accept(host::lost_interrupt(against), &ALL_STAGES);
    if window.is_target {
        explain_service_time(against, &mut account);
    } else {
        let in_device = if has_stages { lost[Stage::Device] } else { against.lost_time() };
        explain_device_stage(against, in_device, &mut account);
    }
    if let Some(wait) = wait {
        let (throttled, confidence) = wait.reason.throttling();
        let explains = throttled * wait.seconds / lost[Stage::Submit];
        account.accept(
            Some(Offer { cause: Cause::Throttled, explains, confidence, evidence: Vec::new() }),
            &[Stage::Submit],
        );
    }

    for (stage, share) in account.left {
        let (cause, confidence) = match cause_in(stage) {
            Some(cause) => (cause, Confidence::Proven),
            None if window.is_target => (Cause::Target, Confidence::Proven),
            None if has_stages => beyond_the_driver(&window.device),
            None => (Cause::Unknown, Confidence::Possible),
        };
        if share > 0.0 {
            account.shares.add(cause, share, confidence);
        }
    }
    explain_admin_command(against, &mut account);
    account
}

/// Judges an episode. `witnesses` finds the devices that would have shown such a delay, and did not.
pub fn assess(episode: &Episode, ongoing: bool, witnesses: impl FnOnce(Delay) -> Witnesses) -> Affected {
    let against = AgainstBaseline::new(episode);
    let window = against.window;
    let wait = AddedWait::of(&against);
    let account = explain(&against, wait);
    let causes = account.shares.ranked();

    let mut evidence = account.evidence;
    if !evidence.iter().any(|each| matches!(each, Evidence::Pause { .. })) {
        evidence.extend(fabric::notable_pause(&against));
    }
    let culprit = evidence.iter().find_map(Evidence::greedy).cloned();
    evidence.extend(greedy::sufferers_but(&against, culprit.as_ref()));
    evidence.extend(symptom::measurements(&against));
    evidence.extend(symptom::circumstances(&against));

    let stopped =
        if window.has_lost_its_path() || against.is_cut_off() { episode.length().seconds() } else { 0.0 };
    let waited = wait.map_or(0.0, |wait| wait.seconds);
    Affected {
        device: window.device.clone(),
        is_target: window.is_target,
        start: episode.start,
        end: window.end,
        ongoing,
        is_idle: false,
        symptom: symptom::of(&against, causes[0].cause, wait),
        evidence,
        lost_time: against.lost_time().max(stopped) + waited + errors(window) as f64 * SECONDS_PER_ERROR,
        side: account.side.filter(|_| causes.iter().any(|each| each.cause == Cause::FabricOrTarget)),
        episodes: Vec::new(),
        causes,
        witnesses: witnesses(Delay { per_request: against.delay(), is_tail: against.slow_share() < 0.5 }),
    }
}
