//! User space at full size, on made-up rows. `cargo xtask bench user-space` runs these.

mod history;
mod hosts;

use std::io::{Cursor, Write};
use std::time::{Duration, Instant};

use nvmelag_common::cell;
use nvmelag_common::row::{Key, TOTAL_COLUMN};

use crate::metrics::{self, Format, Totals};
use nvmelag_core::guard::sampling;
use nvmelag_core::model::{Cgroup, Interval, Nanos, Now, Selection, Setup, Tenants, TraceDetail, Transport};
use nvmelag_core::recording::{FlightRecorder, Reader};
use nvmelag_core::settings::RecorderConfig;
use nvmelag_core::testing::path;
use nvmelag_diagnosis::sources::host::Analysis;
use nvmelag_diagnosis::sources::host::Diagnosis;
use nvmelag_linux::host::tenants::TenantReader;
use nvmelag_linux::probe::made_up::Maps;

/// Requests per second, queue and operation: 24 disks of 128 queues then do 1.2 million IOPS.
const RATE: usize = 200;

struct Load {
    maps: Maps,
    disks: u32,
    queues: u16,
    /// By their numbers, from 1. Empty if there are no tenants.
    cgroups: Vec<Cgroup>,
    /// Each disk has one in so many of the tenants.
    groups: u32,
    /// Under `--detail auto`, most seconds have none.
    has_stages: bool,
    random: u64,
}

fn container(number: u32) -> Cgroup {
    let id = u128::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
    let pod = format!("kubepods-burstable-pod{:08x}_0000_4000_8000_{:012x}", id as u32, id >> 80);
    Cgroup::new(&format!(
        "/kubepods.slice/kubepods-burstable.slice/{pod}.slice/cri-containerd-{id:032x}{:032x}.scope",
        id.reverse_bits()
    ))
}

impl Load {
    fn new(disks: u32, queues: u16) -> Self {
        Self {
            maps: Maps::new(disks, queues),
            disks,
            queues,
            cgroups: Vec::new(),
            groups: 1,
            has_stages: true,
            random: 1,
        }
    }

    /// Each of them reads and writes on `disks_each` disks.
    fn with_tenants(self, tenants: u32, disks_each: u32) -> Self {
        let cgroups = [Cgroup::other()].into_iter().chain((1..=tenants).map(container)).collect();
        Self { cgroups, groups: self.disks / disks_each, ..self }
    }

    /// Gives a request to one of its disk's tenants.
    fn charge(&self, row: Key, ns: u64) {
        let Some(tenants) = (self.cgroups.len() as u32).checked_sub(1) else { return };
        let member = (self.random >> 20) as u32 % (tenants / self.groups);
        let (disk, kind, flags) = (row.subject(), row.kind() as u16, cell::Key::PROMPT);
        let cgroup = 1 + member * self.groups + disk % self.groups;
        self.maps.charge(cell::Key { cgroup, disk, group: 0, shard: 0, kind, flags }, ns);
    }

    /// Spreads each stage over about five powers of two, as a busy drive does.
    fn fill(&mut self) {
        let keys = (1..=self.disks).flat_map(|disk| {
            (0..self.queues).flat_map(move |queue| [0, 1].map(|op| Key::new(op, disk, queue)))
        });
        for (number, key) in keys.enumerate() {
            for (column, least) in
                (0..RATE).flat_map(|_| [(0, 500), (1, 200), (2, 60_000), (3, 400), (TOTAL_COLUMN, 62_000)])
            {
                self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                let even = (self.random >> 40) as f64 / f64::from(1 << 24);
                let ns = (f64::from(least) * (5.0 * even * even).exp2()) as u64;
                if self.has_stages || column == TOTAL_COLUMN {
                    self.maps.rows.observe(number, key, column, ns);
                }
                if column == TOTAL_COLUMN {
                    self.charge(key, ns);
                }
            }
        }
    }

    fn drain(&mut self, second: u64) -> Interval {
        assert_eq!(self.maps.oldest().len(), self.disks as usize * usize::from(self.queues));
        let mut activity = self.maps.drain(&self.cgroups);
        Tenants::bound_interval(&mut activity);
        activity
            .devices
            .iter_mut()
            .for_each(|(id, disk)| disk.device = path(&format!("nvme1c{}n1", id.0), Transport::Rdma).into());
        Interval {
            start: Now::at_millis(second * 1000).time,
            length: Nanos::SECOND,
            activity,
            ..Interval::default()
        }
    }
}

/// A field of `/proc/self/status`.
fn memory_mib(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.split_once(field).unwrap().1.split_whitespace().next().unwrap();
    kib.parse::<f64>().unwrap() / 1024.0
}

fn peak_mib() -> u64 {
    memory_mib("VmHWM:") as u64
}

/// The daemon's work, scraped every 15 s. `seconds` are enough to fill its flight recorder.
fn daemon(mut load: Load, detail: TraceDetail, seconds: u32) {
    let (mut totals, mut diagnosis, mut names) =
        (Totals::default(), Diagnosis::default(), TenantReader::start());
    let (mut recorder, config) = (FlightRecorder::default(), RecorderConfig::default());
    let (mut busy, mut scrape, mut series) = (Duration::ZERO, Duration::ZERO, 0);
    let maps_mib = memory_mib("RssAnon:");
    (totals.is_tracing, totals.is_complete) = (true, true);
    for second in 1..=seconds {
        load.has_stages = detail == TraceDetail::Full || second % sampling::PERIOD == 1;
        load.fill();
        let began = Instant::now();
        let mut interval = load.drain(second.into());
        names.describe(&mut interval.activity);
        totals.add(&interval, false, Nanos::SECOND);
        diagnosis.observe(&interval);
        assert!(diagnosis.incidents().is_empty() && !diagnosis.is_troubled(true));
        recorder.push(interval, &config);
        if second % 15 == 0 {
            let scraped = Instant::now();
            let page = metrics::encode(metrics::of_totals(&totals), Format::OpenMetrics).unwrap();
            flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()).write_all(&page).unwrap();
            (scrape, series) = (
                scrape.max(scraped.elapsed()),
                page.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"n")).count(),
            );
        }
        busy += began.elapsed();
    }
    println!(
        "result: {detail}, {} disks × {} queues, {} tenants on {} disks each: {:.2}% of a core, slowest scrape {} ms, {series} series, \
         at most {:.1} MiB of heap, of which the recorder holds {} in {} KiB",
        load.disks,
        load.queues,
        load.cgroups.len().saturating_sub(1),
        load.disks / load.groups,
        busy.as_secs_f64() / f64::from(seconds) * 100.0,
        scrape.as_millis(),
        memory_mib("VmHWM:") - memory_mib("RssFile:") - maps_mib,
        recorder.span(),
        recorder.bytes() >> 10
    );
}

/// One minute is made, and written as often as it takes.
fn report(hours: usize) {
    let (mut load, mut recorder) = (Load::new(8, 32), FlightRecorder::default());
    let ending = FlightRecorder::default().snapshot(&Setup::default(), u64::MAX);
    for second in 0..60 {
        load.fill();
        recorder.push(load.drain(second), &RecorderConfig::default());
    }
    let (mut minute, mut empty) = (Vec::new(), Vec::new());
    recorder.snapshot(&Setup::default(), u64::MAX).write_to(&mut minute).unwrap();
    ending.write_to(&mut empty).unwrap();
    let header = minute.iter().zip(&empty).take_while(|(a, b)| a == b).count();
    let header = empty[..header].windows(3).rposition(|start| start == [0x1f, 0x8b, 8]).unwrap();
    let body = &minute[header..minute.len() - (empty.len() - header)];
    let parts = std::iter::repeat_n(body, hours * 60).chain([&empty[header..]]);
    let input = parts
        .fold(Box::new(Cursor::new(&empty[..header])) as Box<dyn std::io::BufRead>, |all, part| {
            Box::new(std::io::Read::chain(all, part))
        });
    let began = Instant::now();
    let (setup, mut reader) = Reader::open(std::io::BufReader::new(input)).unwrap();
    let mut analysis = Analysis::new(setup, Selection::default());
    while let Some(interval) = reader.next_interval().unwrap() {
        analysis.observe(&interval, true);
    }
    assert!(
        !reader.is_cut_short
            && serde_json::to_vec(&crate::view::incident::report(&analysis)).unwrap().len() > 1000
    );
    let (took, size) = (began.elapsed().as_secs_f64(), (body.len() * hours * 60) >> 20);
    println!(
        "result: a recording of {hours} h of 8 disks × 32 queues, {size} MiB: reported in {took:.1} s, peak {} MiB",
        peak_mib()
    );
}

macro_rules! benchmarks {
    ($($name:ident: $work:expr,)*) => { $(#[test] #[ignore = "a benchmark"] fn $name() { $work })* };
}

benchmarks! {
    daemon_1_small: daemon(Load::new(8, 32).with_tenants(50, 8), TraceDetail::Full, 1800),
    daemon_1_small_without_tenants: daemon(Load::new(8, 32), TraceDetail::Full, 1800),
    daemon_2_small_auto: daemon(Load::new(8, 32).with_tenants(50, 8), TraceDetail::Auto, 1800),
    daemon_3_large: daemon(Load::new(24, 128).with_tenants(500, 4), TraceDetail::Full, 600),
    daemon_4_large_auto: daemon(Load::new(24, 128).with_tenants(500, 4), TraceDetail::Auto, 1200),
    report_1_hour: report(1),
    report_ten_hours: report(10),
    report_of_32_hosts: hosts::report(&[]),
    report_of_32_hosts_in_a_window: hosts::report(&["--since", "6m"]),
}
