//! A joint report of 31 initiators and their target, for ten minutes.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use clap::Parser;

use super::{Load, peak_mib};
use crate::cli::Cli;
use nvmelag_core::model::{
    Device, Histogram, Interval, Latency, Now, Nsid, Queue, ServedNamespace, Setup, Stage,
};
use nvmelag_core::recording::{self, Encoder};

const INITIATORS: u16 = 31;
const SECONDS: u64 = 600;
/// So many different intervals are made, and each host takes them in an order of its own.
const SAMPLES: u64 = 10;
/// The target is 16 times slower in these seconds.
const SLOW: Range<u64> = 300..320;
const BUCKETS_SLOWER: usize = 64;

fn slow_down(times: &mut Histogram) {
    let (first, counts, sum) = std::mem::take(times).into_parts();
    *times = Histogram::from_parts(first + BUCKETS_SLOWER, counts, sum * 16);
}

fn blank(second: u64) -> Interval {
    let start = Now::at_millis(second * 1000).time;
    Interval { start, length: nvmelag_core::model::Nanos::SECOND, ..Interval::default() }
}

fn initiated(samples: &[Interval], host: u16, second: u64) -> Interval {
    let mut activity = samples[(second * u64::from(host + 1) % SAMPLES) as usize].activity.clone();
    for (id, disk) in &mut activity.devices {
        let namespace = format!("nvme1n{}", id.0);
        disk.device =
            Device { namespace, nsid: Some(id.0), cntlid: Some(host), ..Device::clone(&disk.device) }.into();
        for latency in disk.ops.values_mut().filter(|_| SLOW.contains(&second)) {
            slow_down(&mut latency.total);
            slow_down(&mut latency.stages[Stage::Device]);
        }
        disk.sizes.clear();
    }
    Interval { activity, ..blank(second) }
}

/// Adds the target's side of an initiator's interval.
fn serve(initiated: &Interval, host: u16, served: &mut Interval) {
    for (id, disk) in &initiated.activity.devices {
        let target = served.activity.target_mut(disk.device.nqn.as_deref().unwrap(), host);
        let service = |latency: &Latency| Latency {
            total: latency.stages[Stage::Device].clone(),
            ..Latency::default()
        };
        let ops = disk.ops.iter().map(|(&op, latency)| (op, service(latency))).collect();
        target.namespaces.insert(Nsid(id.0), ServedNamespace { ops, ..ServedNamespace::default() });
        target.queues.insert(Queue(id.0 as u16), service(&disk.latency()).total);
    }
}

fn record(folder: &Path) -> Vec<String> {
    let mut load = Load::new(8, 32);
    let sample = |second| {
        load.fill();
        load.drain(second)
    };
    let samples: Vec<Interval> = (0..SAMPLES).map(sample).collect();
    let paths: Vec<String> = (0..=INITIATORS).map(|host| format!("{}/{host}", folder.display())).collect();
    let mut files = Vec::new();
    for (host, path) in paths.iter().enumerate() {
        let mut file = BufWriter::new(File::create(path).unwrap());
        file.write_all(&recording::header(&Setup { host: format!("host{host}"), ..Setup::default() }))
            .unwrap();
        files.push((file, Encoder::default()));
    }
    for second in 0..SECONDS {
        let mut served = blank(second);
        for (host, (file, encoder)) in (0..).zip(&mut files) {
            let interval = if host < INITIATORS {
                initiated(&samples, host, second)
            } else {
                std::mem::take(&mut served)
            };
            serve(&interval, host, &mut served);
            file.write_all(&encoder.encode(interval)).unwrap();
        }
    }
    for (file, encoder) in &mut files {
        encoder.ending().try_for_each(|frame| file.write_all(&frame)).and_then(|()| file.flush()).unwrap();
    }
    paths
}

pub fn report(options: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let paths = record(folder.path());
    let size: u64 = paths.iter().map(|path| std::fs::metadata(path).unwrap().len()).sum();
    let page = format!("{}/page.html", folder.path().display());
    let words = ["nvmelag", "report", "--html", &page].into_iter().chain(options.iter().copied());
    let cli = Cli::parse_from(words.chain(paths.iter().map(String::as_str)));
    let began = Instant::now();
    crate::commands::run(&cli).unwrap();
    let took = began.elapsed().as_secs_f64();
    assert!(std::fs::read_to_string(page).unwrap().contains(" 1 incident, ended: target.<"));
    println!(
        "result: {} recordings of ten minutes of 8 paths × 32 queues, {} MiB, with options {options:?}: reported in {took:.1} s, peak {} MiB",
        paths.len(),
        size >> 20,
        peak_mib()
    );
}
