//! Which disks and targets a user has asked about. It needs only their descriptions, so it works on any recording.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, bail};
use globset::{Glob, GlobMatcher};
use serde::Deserialize;

use super::{Activity, Device, Interval, Target, Volume};
use crate::order::IntoOrdered;
use crate::text;

/// An error lists at most this many names of each kind.
const MOST_LISTED: usize = 40;

/// One word of `-d`, `trace.devices` or `trace.exclude`: a name, NQN, address, interface, port or mount point, or a glob of those.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    given: String,
    /// Without `/dev/` before a name or `/` after a mount point, and with an address in its usual form.
    word: String,
    glob: Option<GlobMatcher>,
    /// The disks that it stands for on this host, if it is a link, a partition or a path.
    disks: Vec<String>,
    /// Whether it is known to name something that this host serves as a target.
    is_for_target: bool,
    /// Whether that is only a guess.
    is_guess: bool,
    /// The NQNs of the subsystems in which it has named a controller.
    subsystems: BTreeSet<String>,
    /// The disks under what those controllers served.
    backing: BTreeSet<String>,
}

fn usual_form(given: &str) -> String {
    if let Ok(address) = given.parse::<SocketAddr>() {
        return address.to_string();
    }
    if let Ok(address) = given.trim_matches(['[', ']']).parse::<IpAddr>() {
        return address.to_string();
    }
    match given.strip_prefix("/dev/").unwrap_or(given).trim_end_matches('/') {
        "" => given.into(),
        word => word.into(),
    }
}

/// A path's target, with and without its port.
fn targets(device: &Device) -> Vec<String> {
    let Some(target) = device.address_part("traddr") else { return Vec::new() };
    let mut forms = vec![target.to_owned()];
    if let Some(address) = device.target_ip() {
        forms.push(address.to_string());
    }
    if let Some(address) = device.target_socket() {
        forms.push(address.to_string());
    }
    forms
}

/// Whether any of the words that select `device` fits, apart from the names of its volumes.
fn any_word(device: &Device, fits: impl Fn(&str) -> bool) -> bool {
    device.names().any(&fits)
        || device.nqn.as_deref().is_some_and(&fits)
        || device.hostnqn.as_deref().is_some_and(&fits)
        || device.interfaces().any(&fits)
        || device.mounts.iter().any(|mount| fits(mount))
        || targets(device).iter().any(|target| fits(target))
        || device.source_ip().is_some_and(|address| fits(&address.to_string()))
}

/// A controller's initiator, by its host NQN and its address.
fn initiator_words(target: &Target) -> impl Iterator<Item = String> {
    let initiator = &target.initiator;
    initiator.hostnqn.clone().into_iter().chain(initiator.host_address.map(|address| address.to_string()))
}

/// This host's end of a controller's connection.
fn listener_words(target: &Target) -> impl Iterator<Item = String> {
    let initiator = &target.initiator;
    let addresses = initiator.address.into_iter().flat_map(|own| [own.to_string(), own.ip().to_string()]);
    addresses.chain(initiator.interface.clone()).chain(initiator.ports.clone())
}

impl Selector {
    pub fn new(given: &str) -> Self {
        let word = usual_form(given);
        // What is not a valid pattern can still be a name.
        let glob = if word.contains(['*', '?', '[', '{']) { Glob::new(&word).ok() } else { None };
        Self { given: given.into(), glob: glob.map(|glob| glob.compile_matcher()), word, ..Self::default() }
    }

    /// Also selects these disks, namespaces or controllers, by their exact names.
    pub fn standing_for(self, disks: Vec<String>) -> Self {
        Self { disks, ..self }
    }

    /// See [`Self::standing_for`].
    pub fn disks(&self) -> &[String] {
        &self.disks
    }

    /// Leaves out the targets that it does not name, even before it has named one.
    pub fn for_target(self) -> Self {
        Self { is_for_target: true, ..self }
    }

    /// The same for a word that names nothing on this host, and so can only be an initiator's.
    pub fn for_initiator(self) -> Self {
        Self { is_guess: true, ..self.for_target() }
    }

    /// As the user wrote it.
    pub fn given(&self) -> &str {
        &self.given
    }

    /// Whether it names a subsystem that this host serves, or was taken for an initiator.
    pub fn is_for_target(&self) -> bool {
        self.is_for_target
    }

    /// Whether it was taken for an initiator only because it names nothing else.
    pub fn is_guess(&self) -> bool {
        self.is_guess
    }

    pub fn fits(&self, word: &str) -> bool {
        word == self.word || self.glob.as_ref().is_some_and(|glob| glob.is_match(word))
    }

    /// Whether it has the form of a host NQN or of an address.
    pub fn may_be_initiator(&self) -> bool {
        self.word.starts_with("nqn.") || self.word.parse::<IpAddr>().is_ok()
    }

    fn names_disk(&self, device: &Device) -> bool {
        self.disks.iter().any(|name| device.is_called(name))
            // A local drive's PCI address, or a fabric path's as `nvme list-subsys` prints it.
            || device.address.as_ref() == Some(&self.given)
            || any_word(device, |word| self.fits(word))
            || device.volumes.iter().flat_map(Volume::names).any(|name| self.fits(&name))
    }

    /// As a word of `trace.exclude`. A pattern such as `dm-*`, or a dm-multipath device's own name, leaves the
    /// disks under the volume. Any other word leaves out what it would select.
    pub fn excludes(&self, device: &Device) -> bool {
        let is_bare_pattern = self.glob.is_some() && !self.given.starts_with('/');
        if is_bare_pattern || device.member_of.as_ref() == Some(&self.given) {
            any_word(device, |word| self.fits(word))
        } else {
            self.names_disk(device)
        }
    }

    /// Whether it names a controller of this host's target, by its subsystem or by either end.
    pub fn names_target(&self, target: &Target) -> bool {
        self.fits(&target.nqn)
            || initiator_words(target).chain(listener_words(target)).any(|word| self.fits(&word))
    }

    /// To diagnosis, a subsystem is a device whose name is its NQN.
    pub fn matches(&self, device: &Device) -> bool {
        self.names_disk(device)
            || self.backing.contains(&device.namespace)
            || self.subsystems.contains(&device.name)
    }

    fn learn(&mut self, activity: &Activity) {
        let named: Vec<&Target> = activity.targets.values().filter(|each| self.names_target(each)).collect();
        if named.is_empty() {
            return;
        }
        self.is_for_target = true;
        self.subsystems.extend(named.iter().map(|target| target.nqn.clone()));
        // On a host that is its own initiator, the word means the paths.
        if !activity.devices.values().any(|disk| self.names_disk(&disk.device)) {
            let namespaces = named.iter().flat_map(|target| target.namespaces.values());
            let backings = namespaces.filter_map(|namespace| namespace.backing.as_ref());
            self.backing.extend(backings.flat_map(|backing| backing.disks.clone()));
        }
    }
}

/// What `-d` was given. With nothing, it selects everything.
///
/// A target is known only by its commands, so a selection must [`Self::learn`] from each interval.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Selection {
    selectors: Vec<Selector>,
    /// What an error lists of the targets so far.
    subsystems: BTreeSet<String>,
    initiators: BTreeSet<String>,
}

impl FromIterator<Selector> for Selection {
    fn from_iter<T: IntoIterator<Item = Selector>>(selectors: T) -> Self {
        Self { selectors: selectors.into_iter().collect(), ..Self::default() }
    }
}

/// From the configuration, where a bad pattern is an error. A path may have any characters.
impl TryFrom<Vec<String>> for Selection {
    type Error = globset::Error;
    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        words.iter().filter(|word| !word.starts_with('/')).try_for_each(|word| Glob::new(word).map(drop))?;
        Ok(Self::new(words))
    }
}

impl Selection {
    pub fn new(given: Vec<String>) -> Self {
        given.into_iter().map(|given| Selector::new(&given)).collect()
    }

    pub fn selectors(&self) -> &[Selector] {
        &self.selectors
    }

    pub fn is_everything(&self) -> bool {
        self.selectors.is_empty()
    }

    /// Notes the targets that it names. From then on, it also selects the disks under them.
    pub fn learn(&mut self, activity: &Activity) {
        if self.is_everything() {
            return;
        }
        for selector in &mut self.selectors {
            selector.learn(activity);
        }
        for target in activity.targets.values() {
            self.subsystems.insert(target.nqn.clone());
            self.initiators.extend(initiator_words(target));
        }
    }

    /// Takes over what a copy of it has learned on another host, so that [`Self::require`] knows of both.
    pub fn also_known_from(&mut self, other: &Self) {
        for (selector, copy) in self.selectors.iter_mut().zip(&other.selectors) {
            selector.subsystems.extend(copy.subsystems.iter().cloned());
        }
        self.subsystems.extend(other.subsystems.iter().cloned());
        self.initiators.extend(other.initiators.iter().cloned());
    }

    pub fn contains(&self, device: &Device) -> bool {
        self.is_everything() || self.selectors.iter().any(|selector| selector.matches(device))
    }

    /// See [`Selector::excludes`]. With no word, it leaves out nothing.
    pub fn excludes(&self, device: &Device) -> bool {
        self.selectors.iter().any(|selector| selector.excludes(device))
    }

    /// See [`Selector::names_target`].
    pub fn names_target(&self, target: &Target) -> bool {
        self.selectors.iter().any(|selector| selector.names_target(target))
    }

    /// Whether a report has this controller. A choice of disks alone leaves out none.
    pub fn shows(&self, target: &Target) -> bool {
        !self.selectors.iter().any(|selector| selector.is_for_target) || self.names_target(target)
    }

    /// Leaves out what is about other disks.
    pub fn narrow_disks(&self, interval: &mut Interval) {
        let devices = &mut interval.activity.devices;
        devices.retain(|_, activity| self.contains(&activity.device));
        interval.slowest.retain(|request| devices.contains_key(&request.disk));
        interval.activity.calls.narrow(|on| devices.values().any(|disk| on.lies_on(&disk.device.name)));
        interval.activity.narrow_volumes();
    }

    /// Leaves out what is about other disks, and the targets that it does not name.
    pub fn narrow(&self, interval: &mut Interval) {
        if !self.is_everything() {
            self.narrow_disks(interval);
            interval.activity.targets.retain(|_, target| self.names_target(target));
        }
    }

    /// A word that was taken for an initiator, and has named none.
    pub fn silent_initiator(&self) -> Option<&str> {
        let mut selectors = self.selectors.iter();
        selectors.find(|each| each.is_guess && each.subsystems.is_empty()).map(|each| each.given.as_str())
    }

    /// Fails unless each of its selectors has named a target, or matches one of `known`.
    pub fn require<'a>(&self, known: &(impl Iterator<Item = &'a Device> + Clone)) -> Result<()> {
        for selector in &self.selectors {
            if selector.subsystems.is_empty() && !known.clone().any(|device| selector.matches(device)) {
                let known: Vec<&Device> = known.clone().collect();
                bail!("unknown device {}: the known ones are {}", selector.given, list(&known, self));
            }
        }
        Ok(())
    }
}

/// All that would select one of `devices` or a target that `selection` has seen, by kind.
fn list(devices: &[&Device], selection: &Selection) -> String {
    let each = |words: fn(&Device) -> Vec<String>| -> BTreeSet<String> {
        devices.iter().flat_map(|device| words(device)).into_set()
    };
    let kinds = [
        ("", each(|device| device.names().map(String::from).collect())),
        (
            "volumes ",
            each(|device| {
                device.volumes.iter().map(|each| each.label.as_ref().unwrap_or(&each.name).clone()).collect()
            }),
        ),
        ("mount points ", each(|device| device.mounts.clone())),
        ("NQNs ", each(|device| device.nqn.iter().cloned().collect())),
        ("addresses ", each(|device| targets(device).pop().into_iter().collect())),
        ("interfaces ", each(|device| device.interfaces().map(String::from).collect())),
        ("served subsystems ", selection.subsystems.clone()),
        ("initiators ", selection.initiators.clone()),
    ];
    let mut parts = Vec::new();
    for (label, words) in kinds.iter().filter(|(_, words)| !words.is_empty()) {
        let listed = text::join(words.iter().take(MOST_LISTED), ", ");
        parts.push(match words.len().saturating_sub(MOST_LISTED) {
            0 => format!("{label}{listed}"),
            more => format!("{label}{listed} and {more} more"),
        });
    }
    if parts.is_empty() { "none".into() } else { parts.join("; ") }
}

#[cfg(test)]
mod tests;
