//! Finds where a fault is, from the components that the affected paths share and the healthy paths do not.
//!
//! | Affected | Healthy | Points to |
//! |---|---|---|
//! | One namespace | Others on the same route | The target |
//! | One path | Another path to the namespace, from this host or another | The fabric |
//! | All paths to one target | Paths to other targets | That target, or its link |
//! | Paths to several targets | | The port, switch or rail that they share |

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use nvmelag_core::model::{Cause, Confidence};
use nvmelag_core::order::{IntoOrdered, OrderBy};

use crate::finding::{HostFinding, SideVerdict};
use crate::params::localize::{AFFECTED_WEIGHT, AS_GOOD, HEALTHY_WEIGHT, MOST_PATHS, QUIET_WEIGHT};
use crate::time::TimeSpan;
use crate::topology::{Component, HostId, Server, Topology};

/// The paths through one component.
#[derive(Clone, Copy, Debug, Default)]
pub struct PathCounts {
    pub affected: usize,
    /// Those that were busy, and whose hosts reported nothing. A host may miss a mild fault.
    pub quiet: usize,
    /// Those that were measured to be as quick as ever.
    pub healthy: usize,
    /// The affected paths whose own host saw a healthy path through it.
    ruled_out: usize,
}

impl PathCounts {
    pub fn unaffected(self) -> usize {
        self.quiet + self.healthy
    }

    /// Zero if the component is no suspect. One path of many may be too slow to have shown a delay, so
    /// the hosts rule a component out only by a majority.
    fn score(self) -> usize {
        let against = QUIET_WEIGHT * self.quiet + HEALTHY_WEIGHT * self.healthy;
        if 2 * self.ruled_out > self.affected {
            0
        } else {
            (AFFECTED_WEIGHT * self.affected).saturating_sub(against)
        }
    }
}

/// The components of some affected paths, each with the paths through it.
pub struct Suspects<'a> {
    topology: &'a Topology,
    /// The components of each affected path.
    paths: Vec<Vec<Component<'a>>>,
    counts: BTreeMap<Component<'a>, PathCounts>,
    hosts: BTreeSet<HostId>,
    /// How many paths of the whole topology were quiet or healthy. Counted only across hosts.
    pub unaffected: usize,
}

impl<'a> Suspects<'a> {
    fn new(topology: &'a Topology, findings: &[&'a HostFinding]) -> Self {
        let mut devices = BTreeSet::new();
        let findings = findings.iter().filter(|each| each.device.transport.is_fabric());
        let findings = findings.filter(|each| devices.insert((each.host, &each.device.name)));
        let paths: Vec<_> = findings.map(|each| topology.components(each.host, &each.device)).collect();
        let mut counts = BTreeMap::<Component, PathCounts>::new();
        for &component in paths.iter().flatten() {
            counts.entry(component).or_default().affected += 1;
        }
        Self {
            topology,
            paths,
            counts,
            hosts: devices.into_iter().map(|(host, _)| host).into_set(),
            unaffected: 0,
        }
    }

    /// Compares findings with the healthy devices that their own host saw.
    pub fn on_one_host(topology: &'a Topology, findings: &[&'a HostFinding]) -> Self {
        let mut suspects = Self::new(topology, findings);
        for each in findings {
            let peers = each.healthy_peers.examples();
            let healthy = peers.flat_map(|peer| topology.components(each.host, peer)).into_set();
            for component in topology.components(each.host, &each.device) {
                suspects.counts.entry(component).or_default().ruled_out +=
                    usize::from(healthy.contains(&component));
            }
        }
        suspects
    }

    pub fn host_count(&self) -> usize {
        self.hosts.len()
    }

    pub fn counts(&self, component: Component<'a>) -> PathCounts {
        self.counts.get(&component).copied().unwrap_or_default()
    }

    /// The components that every affected path goes through. One host cannot tell its switch or its rail
    /// from its own ports.
    fn shared(&self) -> impl Iterator<Item = Component<'a>> {
        let shared = self.counts.iter().filter(|(_, counts)| counts.affected == self.paths.len());
        shared.map(|(&component, _)| component).filter(|component| {
            self.hosts.len() > 1 || !matches!(component, Component::Switch(_) | Component::Rail(_))
        })
    }

    /// The shared components that `fits` picks and that score about as well as the best of them, best first.
    pub fn best(&self, fits: impl Fn(Component) -> bool) -> Vec<Component<'a>> {
        let score = |component: Component<'a>| self.counts(component).score();
        let mut best: Vec<_> = self.shared().filter(|&each| fits(each) && score(each) > 0).collect();
        best.order_by_key(|&each| Reverse(score(each)));
        let least = best.first().map_or(0.0, |&first| AS_GOOD * score(first) as f64);
        best.retain(|&each| score(each) as f64 >= least);
        best
    }

    /// The machine that all the affected paths lead to.
    pub fn server(&self) -> Option<Server<'a>> {
        self.shared().find_map(|each| if let Component::Server(server) = each { Some(server) } else { None })
    }

    pub fn unaffected_on_same_subsystems(&self) -> usize {
        let subsystems = self.counts.iter().filter(|(each, _)| matches!(each, Component::Subsystem(..)));
        subsystems.map(|(_, counts)| counts.unaffected()).sum()
    }

    /// Whether most affected paths have the first component that `fits` ruled out. That is their narrowest.
    fn is_ruled_out(&self, fits: fn(Component<'a>) -> bool) -> bool {
        let narrowest = self.paths.iter().filter_map(|path| path.iter().copied().find(|&each| fits(each)));
        2 * narrowest.filter(|&each| self.counts(each).score() == 0).count() > self.paths.len()
    }

    /// Whether the one target of these paths would have reported an incident of its own.
    pub fn watched_target(&self) -> Option<HostId> {
        match self.server()? {
            Server::Host(host) => self.topology.host(host).is_watched().then_some(host),
            Server::Appliance(_) => None,
        }
    }

    /// Where time beyond the driver went. `None` if the paths do not tell.
    pub fn side(&self) -> Option<SideVerdict> {
        use Confidence::{Likely, Possible};
        let best = self.best(|_| true);
        let has = |fits: fn(&Component) -> bool| best.iter().any(fits);
        let is_wire_suspect = has(|each| !each.is_of_target());
        let is_target_suspect =
            has(|each| each.is_of_target()) || self.hosts.len() == 1 && self.server().is_some();
        let is_own_port_suspect = has(|each| matches!(each, Component::Port(..) | Component::Rail(_)));
        let is_route_clear = self.is_ruled_out(|each| matches!(each, Component::Route(..)));
        Some(match (is_route_clear, self.is_ruled_out(Component::is_of_target)) {
            (true, false) => (Cause::Target, Likely),
            // Only the path's own connections are left, which may take a route of their own.
            (true, true) => (Cause::Fabric, Possible),
            (false, true) => {
                // Metrics do not number the namespaces, so one of an appliance may be slow alone.
                let knows_volumes = self.counts.keys().any(|each| matches!(each, Component::Volume(..)));
                let is_sure = knows_volumes || self.server().is_none() || self.watched_target().is_some();
                (Cause::Fabric, if is_sure { Likely } else { Possible })
            }
            // A target reports only large changes of its service time, so its silence proves little.
            _ if is_target_suspect && self.watched_target().is_some() => (Cause::Fabric, Possible),
            _ if is_target_suspect && !is_wire_suspect => (Cause::Target, Likely),
            _ if is_target_suspect
                && is_own_port_suspect
                && has(|each| matches!(each, Component::TargetPort(_))) =>
            {
                return None;
            }
            _ if is_target_suspect && self.paths.len() == 1 && is_own_port_suspect => return None,
            _ if is_target_suspect => (Cause::Target, Possible),
            _ if is_own_port_suspect || self.hosts.len() > 1 && is_wire_suspect => (Cause::Fabric, Likely),
            _ if self.paths.len() > 1 => (Cause::Fabric, Possible),
            _ => return None,
        })
    }

    /// What other hosts add to the verdict of each. Affected paths alone never make a verdict surer: that
    /// takes paths that were not affected.
    pub fn side_across_hosts(&self) -> Option<SideVerdict> {
        let (cause, confidence) = self.side()?;
        if self.hosts.len() == 1 {
            let is_news = self.is_ruled_out(Component::is_of_target) || self.watched_target().is_some();
            return is_news.then_some((cause, confidence));
        }
        let counts = self.counts(*self.best(|_| true).first()?);
        let is_most = counts.affected as f64 >= MOST_PATHS * (counts.affected + counts.unaffected()) as f64;
        let has_comparison = self.unaffected > counts.unaffected();
        Some((cause, if is_most && has_comparison { confidence } else { Confidence::Possible }))
    }
}

/// Knows which paths of all hosts go through each component, and when each was affected.
pub struct Localizer<'a> {
    pub topology: &'a Topology,
    paths_through: BTreeMap<Component<'a>, Vec<usize>>,
    /// For each of the topology's paths.
    troubles: Vec<Vec<TimeSpan>>,
}

/// A component, with findings on its paths that came together.
struct Candidate<'a> {
    component: Component<'a>,
    /// Indices of the findings.
    members: Vec<usize>,
    counts: PathCounts,
}

impl<'a> Localizer<'a> {
    pub fn new<'f>(topology: &'a Topology, findings: impl Iterator<Item = &'f HostFinding>) -> Self {
        let mut paths_through = BTreeMap::<Component, Vec<usize>>::new();
        for (index, path) in topology.paths().iter().enumerate() {
            for component in topology.components(path.host, &path.device) {
                paths_through.entry(component).or_default().push(index);
            }
        }
        let mut troubles = vec![Vec::new(); topology.paths().len()];
        for each in findings {
            if let Some(index) = topology.index_of(each.host, &each.device) {
                troubles[index].push(each.span());
            }
        }
        Self { topology, paths_through, troubles }
    }

    /// Counts which of `paths` were not affected while `findings` were.
    fn count_unaffected(&self, paths: impl Iterator<Item = usize>, findings: &[&HostFinding]) -> PathCounts {
        let mut counts = PathCounts::default();
        let Some(span) = findings.iter().map(|each| each.span()).reduce(TimeSpan::union) else {
            return counts;
        };
        let first = findings[0];
        let is_one_host = findings.iter().all(|each| each.host == first.host);
        for index in paths {
            let path = &self.topology.paths()[index];
            let widened = span.widened(
                self.topology.host(first.host).clock.worst_slack(self.topology.host(path.host).clock),
            );
            // A host has weighed its own healthy paths already.
            if is_one_host && path.host == first.host
                || self.troubles[index].iter().any(|each| each.overlaps(widened))
            {
                continue;
            }
            counts.quiet += usize::from(path.busy.iter().any(|busy| busy.overlaps(span)));
            counts.healthy +=
                usize::from(path.health.as_ref().is_some_and(|health| health.rules_out(first.delay, span)));
        }
        counts
    }

    fn count_through(&self, component: Component, findings: &[&HostFinding]) -> PathCounts {
        self.count_unaffected(self.paths_through.get(&component).into_iter().flatten().copied(), findings)
    }

    fn count_anywhere(&self, findings: &[&HostFinding]) -> usize {
        let paths = self.topology.paths();
        self.count_unaffected(
            (0..paths.len()).filter(|&index| paths[index].device.transport.is_fabric()),
            findings,
        )
        .unaffected()
    }

    /// Compares findings with the paths of all hosts.
    pub fn suspects<'f>(&'f self, findings: &[&'f HostFinding]) -> Suspects<'f> {
        let mut suspects = Suspects::new(self.topology, findings);
        let is_one_host = suspects.hosts.len() == 1;
        for (&component, counts) in &mut suspects.counts {
            if !is_one_host || !matches!(component, Component::Switch(_) | Component::Rail(_)) {
                *counts = PathCounts { affected: counts.affected, ..self.count_through(component, findings) };
            }
        }
        if !is_one_host {
            suspects.unaffected = self.count_anywhere(findings);
        }
        suspects
    }

    fn candidates<'f, K: Ord>(
        &'f self,
        findings: &[&'f HostFinding],
        kinds: impl Fn(usize, Component) -> Vec<K>,
    ) -> Vec<Candidate<'f>> {
        let mut order: Vec<usize> = (0..findings.len()).collect();
        order.order_by_key(|&index| findings[index].start);
        let mut by_component = BTreeMap::<(Component, K), Vec<Vec<usize>>>::new();
        for index in order {
            let finding = findings[index];
            let coincides = |other: &usize| {
                let other = findings[*other];
                other.span().coincides_with(finding.span(), self.topology.slack(other.host, finding.host))
            };
            for component in self.topology.components(finding.host, &finding.device) {
                for kind in kinds(index, component) {
                    let groups = by_component.entry((component, kind)).or_default();
                    match groups
                        .iter_mut()
                        .rev()
                        .find(|group| group.first().into_iter().chain(group.last()).any(coincides))
                    {
                        Some(group) => group.push(index),
                        None => groups.push(vec![index]),
                    }
                }
            }
        }
        let all = by_component
            .into_iter()
            .flat_map(|((component, _), groups)| groups.into_iter().map(move |members| (component, members)));
        let candidates = all.filter_map(|(component, members)| {
            let own: Vec<&HostFinding> = members.iter().map(|&index| findings[index]).collect();
            if own.iter().all(|each| each.host == own[0].host) {
                return None;
            }
            let counts = self.count_through(component, &own);
            // With nothing to compare with, any two hosts would seem to share a rail.
            let is_wide = matches!(component, Component::Switch(_) | Component::Rail(_));
            (!is_wide || self.count_anywhere(&own) > counts.unaffected()).then_some(Candidate {
                component,
                members,
                counts,
            })
        });
        let mut candidates: Vec<Candidate> = candidates.collect();
        candidates.order_by_key(|each| each.component);
        candidates
    }

    /// Groups the findings that several hosts have because of one component, and gives their indices.
    ///
    /// The component with the best score takes its findings, and the rest are scored again without them. So
    /// two faults at once stay two. `kinds` says which kinds of fault of a component could explain a finding,
    /// and only findings of one kind are grouped.
    pub fn group<K: Ord>(
        &self,
        findings: &[&HostFinding],
        kinds: impl Fn(usize, Component) -> Vec<K>,
    ) -> Vec<Vec<usize>> {
        let candidates = self.candidates(findings, kinds);
        let mut is_taken = vec![false; findings.len()];
        let score = |candidate: &Candidate, is_taken: &[bool]| {
            let left: Vec<usize> =
                candidate.members.iter().copied().filter(|&index| !is_taken[index]).collect();
            let paths: BTreeSet<_> =
                left.iter().map(|&index| (findings[index].host, &findings[index].device.name)).into_set();
            let has_several_hosts = paths.first().map(|first| first.0) != paths.last().map(|last| last.0);
            let affected = if has_several_hosts { paths.len() } else { 0 };
            (PathCounts { affected, ..candidate.counts }.score(), left)
        };
        let scores = candidates.iter().map(|each| score(each, &is_taken).0);
        let mut queue: BinaryHeap<_> = scores.zip((0..).map(Reverse)).collect();
        let mut groups = Vec::new();
        // A score only falls, so one that still holds when its turn comes is the best.
        while let Some((queued @ 1.., Reverse(index))) = queue.pop() {
            let (current, left) = score(&candidates[index], &is_taken);
            if current < queued {
                queue.push((current, Reverse(index)));
            } else {
                left.iter().for_each(|&member| is_taken[member] = true);
                groups.push(left);
            }
        }
        groups
    }
}
