//! Draws the drives, arrays and workloads of a healthy host.

use std::ops::Range;
use std::sync::Arc;

use nvmelag_core::model::{Device, DiskId, Nanos, Op, Priority, Stage, Transport};

use super::{Drive, Host, KIB, Load, Path, PathState, Port, STORAGE_PRIORITY, Stages, Volume};
use crate::random::Random;

const MICROSECOND: f64 = 1e-6;
const MOST_REQUESTS: f64 = 3e6;
/// Healthy drives of one model, and healthy paths of one namespace, differ by up to this share.
const PEER_TOLERANCE: f64 = 0.06;
/// The kernel's default.
const IO_TIMEOUT: Nanos = Nanos::secs(30);

/// What a case needs of the load for its fault to show at all.
#[derive(Clone, Copy)]
pub struct Demand {
    pub least_rate: f64,
    /// Requests arrive at their own pace.
    pub is_open: bool,
}

impl Default for Demand {
    fn default() -> Self {
        Self { least_rate: 15.0, is_open: false }
    }
}

/// A target with a controller behind each of `ports`.
#[derive(Clone)]
pub struct Array {
    pub transport: Transport,
    pub ports: Range<usize>,
    pub namespaces: usize,
    /// It listens on the addresses of the first array.
    pub shares_address: bool,
}

impl Drive {
    /// From storage-class memory to a distant or spinning disk, and quick enough for `demand`.
    pub fn draw(random: &mut Random, demand: Demand) -> Self {
        let (quickest, slowest) = random.pick(&[(6.0, 20.0), (50.0, 120.0), (50.0, 120.0), (120.0, 4000.0)]);
        let read = (random.log_uniform(quickest, slowest) * MICROSECOND).min(1.0 / demand.least_rate);
        let has_write_cache = read > 40.0 * MICROSECOND && random.chance(0.7);
        let write = if has_write_cache { random.uniform(0.15, 0.4) } else { random.uniform(1.0, 2.0) };
        Self {
            read,
            write: read * write,
            flush: read * random.log_uniform(1.0, 20.0),
            discard: read * random.log_uniform(2.0, 10.0),
            per_byte: 1.0 / random.log_uniform(0.5e9, 3e9),
            parallelism: random.pick(&[16.0, 32.0, 64.0, 128.0]),
            spread: random.uniform(0.1, 0.35),
            tail_share: random.log_uniform(0.003, 0.03),
            tail_factor: random.uniform(2.0, 4.0),
        }
    }

    fn another_of_its_model(self, random: &mut Random) -> Self {
        let factor = 1.0 + random.uniform(-PEER_TOLERANCE, PEER_TOLERANCE);
        Self { read: self.read * factor, write: self.write * factor, ..self }
    }
}

impl Volume {
    /// Reads, and often writes and larger reads too, which together leave the drive at least a third idle.
    fn draw_workload(&mut self, random: &mut Random, demand: Demand) {
        let bytes = random.pick(&[4, 4, 4, 8, 16, 64]) * KIB;
        let main = self.add_stream(Op::Read, bytes, Load::Idle);
        let least = demand.least_rate * self.paths.len() as f64;
        let most = (0.4 * self.drive.parallelism / self.service(main)).min(MOST_REQUESTS);
        let mut rate = random.log_uniform(least, most.max(least));
        self.streams[main].load = Load::Open(rate);
        if !demand.is_open && random.chance(0.4) {
            let depth = random.log_uniform(1.0, self.drive.parallelism / 2.0).round();
            rate = depth / self.latency();
            self.streams[main].load = Load::Closed(depth);
            self.streams[main].queues = 0..self.queue_count().min(depth as u16);
        }
        let write_size = random.pick(&[4, 4, 16, 128]);
        for (op, kib, chance) in [(Op::Write, write_size, 0.6), (Op::Read, 256, 0.2)] {
            if random.chance(chance) {
                let stream = self.add_stream(op, kib * KIB, Load::Idle);
                let most = 0.1 * self.drive.parallelism / self.service(stream);
                self.streams[stream].load = Load::Open((rate * random.log_uniform(0.05, 2.0)).min(most));
            }
        }
    }
}

fn draw_stages(random: &mut Random, transport: Transport) -> Stages {
    let mut micros = Stages::default();
    micros[Stage::Submit] = random.uniform(0.8, 3.0);
    micros[Stage::Driver] = random.uniform(0.2, 0.8);
    micros[Stage::Completion] = random.uniform(0.4, 2.0);
    micros[Stage::Device] = match transport {
        // A wire of about 5 µs, and the time for which the NIC moderates its interrupts.
        Transport::Rdma => random.uniform(4.0, 7.0) + random.log_uniform(0.5, 16.0),
        Transport::Tcp => random.uniform(30.0, 150.0),
        _ => 0.0,
    };
    micros.map(|_, micros| micros * MICROSECOND)
}

impl Host {
    pub fn new(is_released: bool) -> Self {
        Self { is_released, ..Self::default() }
    }

    fn new_path(&self, number: usize, device: Device, stages: Stages) -> Path {
        let device = Device {
            scheduler: Some("none".into()),
            firmware: Some("1.0".into()),
            priority: device.priority.filter(|_| !self.is_released),
            keep_alive_ns: (!self.is_released && device.transport.is_fabric()).then_some(Nanos::secs(5)),
            io_timeout_ns: (!self.is_released).then_some(IO_TIMEOUT),
            ..device
        };
        Path {
            id: DiskId((self.paths().count() + number + 1) as u32),
            device: Arc::new(device),
            volume: self.volumes.len(),
            array: None,
            port: None,
            state: PathState::Live,
            is_spare: false,
            stages,
            tail: None,
            is_losing: false,
            is_held: false,
            is_acknowledged: false,
            error_share: 0.0,
            retry_share: 0.0,
            stray_retransmits: 0.0,
            lost_interrupts: 0,
            timeout_resets: 0,
        }
    }

    fn add_volume(&mut self, random: &mut Random, drive: Drive, paths: Vec<Path>, demand: Demand) {
        let mut volume = Volume {
            drive: drive.another_of_its_model(random),
            streams: Vec::new(),
            paths,
            export: None,
            encryption: None,
            frozen_threads: 0,
        };
        volume.draw_workload(random, demand);
        self.volumes.push(volume);
    }

    /// Adds local drives of one new model, each with a workload of its own, and gives their volumes.
    pub fn add_drives(&mut self, random: &mut Random, count: usize, demand: Demand) -> Range<usize> {
        let first = self.volumes.len();
        let drive = Drive::draw(random, demand);
        let stages = draw_stages(random, Transport::Pcie);
        let queues = random.pick(&[2, 4, 8]);
        for _ in 0..count {
            let number = self.controllers;
            self.controllers += 1;
            let device = Device {
                controller: Some(format!("nvme{number}")),
                transport: Transport::Pcie,
                address: Some(format!("0000:{:02x}:00.0", number + 1)),
                nqn: Some(format!("nqn.2026-01.org.example:drive{number}")),
                nsid: Some(1),
                model: Some(format!("Synthetic drive {first}")),
                hardware_queues: Some(queues),
                queue_capacity: Some(1023),
                ..Device::named(&format!("nvme{number}n1"))
            };
            let path = self.new_path(0, device, stages);
            self.add_volume(random, drive, vec![path], demand);
        }
        first..self.volumes.len()
    }

    pub fn add_port(&mut self, random: &mut Random, transport: Transport) {
        let is_paused = transport == Transport::Rdma && random.chance(0.6);
        self.ports.push(Port {
            name: format!("eth{}", self.ports.len()).into(),
            transport,
            background_pause: if is_paused { random.log_uniform(1e-5, 3e-3) } else { 0.0 },
            paused: Vec::new(),
            wakeup: random.uniform(1.0, 3.0) * MICROSECOND,
            late_polls: None,
            refusals: 0.0,
            marks: 0.0,
        });
    }

    /// Gives the array's volumes.
    pub fn add_array(&mut self, random: &mut Random, array: &Array, demand: Demand) -> Range<usize> {
        while self.ports.len() < array.ports.end {
            self.add_port(random, array.transport);
        }
        let first = self.volumes.len();
        let subsystem = self.controllers;
        let drive = Drive::draw(random, demand);
        let stages = draw_stages(random, array.transport);
        let queues = random.pick(&[2, 4, 8]);
        let stray_retransmits = if random.chance(0.6) { random.log_uniform(0.01, 2.0) } else { 0.0 };
        let far_end = if array.shares_address { 10 } else { 10 + self.arrays };
        let priority = if array.transport == Transport::Rdma { STORAGE_PRIORITY } else { 0 };
        for nsid in 1..=array.namespaces {
            let mut paths = Vec::new();
            for (number, port) in array.ports.clone().enumerate() {
                let controller = subsystem + number;
                let interface = self.ports[port].name.to_string();
                let device = Device {
                    namespace: format!("nvme{subsystem}n{nsid}"),
                    controller: Some(format!("nvme{controller}")),
                    transport: array.transport,
                    address: Some(format!("traddr=10.0.{port}.{far_end},trsvcid=4420")),
                    nqn: Some(format!("nqn.2026-01.org.example:array{}", self.arrays)),
                    nsid: Some(nsid as u32),
                    ports: vec![interface.clone()],
                    interface: Some(interface),
                    // The kernel's target gives this model, whatever disks are behind it.
                    model: Some("Linux".into()),
                    hardware_queues: Some(queues),
                    queue_capacity: Some(127),
                    priority: Priority::try_from(i64::from(priority)).ok(),
                    ..Device::named(&format!("nvme{subsystem}c{controller}n{nsid}"))
                };
                let mut path = self.new_path(number, device, stages);
                path.stages[Stage::Device] *= 1.0 + random.uniform(-PEER_TOLERANCE, PEER_TOLERANCE);
                path.array = Some(self.arrays);
                path.port = Some(port);
                path.stray_retransmits = stray_retransmits / array.namespaces as f64;
                paths.push(path);
            }
            self.add_volume(random, drive, paths, demand);
        }
        self.arrays += 1;
        self.controllers += array.ports.len();
        first..self.volumes.len()
    }

    /// Gives these volumes the workload of the first, as striping would.
    pub fn stripe(&mut self, volumes: Range<usize>) {
        let streams = self.volumes[volumes.start].streams.clone();
        for volume in &mut self.volumes[volumes] {
            volume.streams.clone_from(&streams);
        }
    }
}
