//! How a disk of one recording is known again in the other. NVMe names change at reboot, so they are
//! used only for disks that have nothing better.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem::{Discriminant, discriminant};

use crate::model::{Activity, Device, DeviceActivity, Merge, Transport};
use crate::order::OrderBy;

/// What two disks may have in common, from most to least.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Name(&'a str),
    /// Both ends of a path.
    Path(Namespace<'a>, Discriminant<Transport>, Option<&'a str>),
    /// The target's address and port, reached from anywhere on this host.
    FarEnd(Namespace<'a>, Discriminant<Transport>, [Option<&'a str>; 2]),
    /// A namespace, and a transport that leads to it.
    Route(Namespace<'a>, Discriminant<Transport>),
}

/// A subsystem's NQN and a namespace's number in it.
pub type Namespace<'a> = (&'a str, Option<u32>);

const TRANSPORTS: [Transport; 6] =
    [Transport::Pcie, Transport::Rdma, Transport::Tcp, Transport::Fc, Transport::Loop, Transport::Other];

fn namespace(device: &Device) -> Option<Namespace<'_>> {
    Some((device.nqn.as_deref()?, device.nsid))
}

fn exact(device: &Device) -> Identity<'_> {
    match namespace(device) {
        Some(namespace) => {
            Identity::Path(namespace, discriminant(&device.transport), device.address.as_deref())
        }
        None => Identity::Name(&device.name),
    }
}

fn far_end(device: &Device) -> Option<Identity<'_>> {
    let address = ["traddr", "trsvcid"].map(|key| device.address_part(key));
    Some(Identity::FarEnd(namespace(device)?, discriminant(&device.transport), address))
}

fn route(device: &Device, transport: Transport) -> Option<Identity<'_>> {
    Some(Identity::Route(namespace(device)?, discriminant(&transport)))
}

/// One entry for each disk, also if it went and came back under another name. Busiest first.
pub fn disks(totals: &Activity) -> Vec<DeviceActivity> {
    let mut disks: Vec<DeviceActivity> = Vec::new();
    let mut places = HashMap::<Identity, usize>::new();
    for activity in totals.devices.values() {
        match places.entry(exact(&activity.device)) {
            Entry::Occupied(place) => disks[*place.get()].merge_from(activity),
            Entry::Vacant(place) => {
                place.insert(disks.len());
                disks.push(activity.clone());
            }
        }
    }
    disks.order_by_key(|disk| Reverse(disk.total().count()));
    disks
}

/// Each NVMe namespace with the number of its paths, and their sum under the namespace's name.
pub fn namespaces(totals: &Activity) -> BTreeMap<Namespace<'_>, (usize, DeviceActivity)> {
    let mut namespaces = BTreeMap::<_, (usize, DeviceActivity)>::new();
    for path in totals.devices.values() {
        let Some(namespace) = namespace(&path.device) else { continue };
        let (paths, sum) = namespaces.entry(namespace).or_default();
        *paths += 1;
        sum.merge_without_queues(path);
        sum.device = Device { name: path.device.namespace.clone(), ..(*path.device).clone() }.into();
    }
    namespaces
}

/// For each of the `old` disks, its place among the `new` ones.
///
/// First come the same paths, then paths to the same target port, and then the same namespace over
/// another transport. Another address on the same transport is another path, so this one has vanished,
/// unless each side has only one path to the namespace.
pub fn partners(old: &[DeviceActivity], new: &[DeviceActivity]) -> Vec<Option<usize>> {
    let mut unpaired = HashMap::<Identity, VecDeque<usize>>::new();
    for (place, disk) in new.iter().enumerate() {
        let device = &disk.device;
        for identity in
            [Some(exact(device)), far_end(device), route(device, device.transport)].into_iter().flatten()
        {
            unpaired.entry(identity).or_default().push_back(place);
        }
    }
    let mut is_taken = vec![false; new.len()];
    let mut take = |identity| {
        let places = unpaired.get_mut(&identity)?;
        let place = std::iter::from_fn(|| places.pop_front()).find(|&place| !is_taken[place])?;
        is_taken[place] = true;
        Some(place)
    };
    let mut partners: Vec<Option<usize>> = old.iter().map(|disk| take(exact(&disk.device))).collect();
    for (disk, partner) in old.iter().zip(&mut partners) {
        if partner.is_none() {
            *partner = far_end(&disk.device).and_then(&mut take);
        }
    }
    for (disk, partner) in old.iter().zip(&mut partners) {
        if partner.is_none() {
            let others = TRANSPORTS.into_iter().filter(|&transport| transport != disk.device.transport);
            *partner = others.filter_map(|transport| route(&disk.device, transport)).find_map(&mut take);
        }
    }
    let (old_counts, new_counts) = (path_counts(old), path_counts(new));
    for (disk, partner) in old.iter().zip(&mut partners) {
        let has_one_path = |counts: &HashMap<_, usize>| counts.get(&namespace(&disk.device)) == Some(&1);
        if partner.is_none() && has_one_path(&old_counts) && has_one_path(&new_counts) {
            *partner = route(&disk.device, disk.device.transport).and_then(&mut take);
        }
    }
    partners
}

fn path_counts(disks: &[DeviceActivity]) -> HashMap<Option<Namespace<'_>>, usize> {
    let mut counts = HashMap::new();
    for disk in disks {
        *counts.entry(namespace(&disk.device)).or_default() += 1;
    }
    counts
}
