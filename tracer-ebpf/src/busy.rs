//! When each disk and volume had long requests in flight, which tells what a slow call was waiting for.
//!
//! | Hook | Use |
//! |---|---|
//! | `block_rq_complete` | A disk's request, from the kernel's start time |
//! | `block_bio_queue`, `block_bio_complete` | A volume's bio |

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::{btf_map, btf_tracepoint};
use aya_ebpf::programs::BtfTracePointContext;
use nvmelag_common::calls::Busy;
use nvmelag_common::spread;

use crate::bpf::{self, SHARED};
use crate::kernel::{field, follow};
use crate::record::Time;
use crate::request::Request;

const BIO_BITS: u32 = 12;

/// A bio that a volume has taken. A later one may take its place, and then stands for the same time.
#[repr(C)]
pub struct Bio {
    address: u64,
    disk: u64,
    start: u64,
}

/// The loader sets the size.
#[btf_map]
static BUSY: Array<Busy, 1, SHARED> = Array::new();

#[btf_map]
static BIOS: Array<Bio, { 1 << BIO_BITS }, SHARED> = Array::new();

#[inline(always)]
fn add(start: u64, disk: impl FnOnce() -> Option<u32>) {
    let end = bpf::now();
    let length = end.saturating_sub(start);
    if length <= 1 << Busy::CLASSES.start {
        return;
    }
    let Some(disk) = disk() else { return };
    let class = Busy::class(Time::new(length).bucket);
    if let Some(entry) = bpf::value(BUSY.get_ptr_mut(Busy::place(disk, class, end))) {
        *entry = entry.with(Busy { disk: disk.into(), end, length }, class);
    }
}

#[btf_tracepoint]
pub fn lag_call_request(ctx: BtfTracePointContext) {
    let request = Request::<true>(ctx.arg(0));
    let start = request.start();
    if start != 0 {
        add(start, || request.disk());
    }
}

#[inline(always)]
fn entry(address: u64) -> Option<&'static mut Bio> {
    bpf::value(BIOS.get_ptr_mut(spread(address) >> (32 - BIO_BITS)))
}

#[btf_tracepoint]
pub fn lag_call_bio(ctx: BtfTracePointContext) {
    let bio: u64 = ctx.arg(0);
    let disk: u64 = follow(follow(bio, field!(cgroups.bio_device)), field!(cgroups.device_disk));
    let has_requests =
        follow::<u64, _>(follow(disk, field!(calls.disk_queue)), field!(calls.queue_operations)) != 0;
    let address = bpf::address_of(bio);
    if !has_requests && let Some(entry) = entry(address) {
        *entry = Bio { address, disk: follow::<u32, _>(disk, field!(disk_seq)).into(), start: bpf::now() };
    }
}

#[btf_tracepoint]
pub fn lag_call_bio_done(ctx: BtfTracePointContext) {
    let address = bpf::address_of(ctx.arg(1));
    if let Some(entry) = entry(address).filter(|entry| entry.address == address) {
        entry.address = 0;
        add(entry.start, || Some(entry.disk as u32));
    }
}
