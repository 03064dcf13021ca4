//! The kernel's NVMe target.
//!
//! | Hook | Use |
//! |---|---|
//! | `nvmet_req_init` | A command has been parsed; opens its slot |
//! | `nvmet_req_complete` | Records its service time or its error, by queue and by namespace |
//!
//! A controller is read once, at its first command, and announced to user space. The kernel uses its
//! memory and its number again, so each connect command wipes what is remembered for that address.

use core::ptr::from_mut;

use aya_ebpf::bindings::{BPF_NOEXIST, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::{Array, HashMap, RingBuf};
use aya_ebpf::helpers::generated::{bpf_get_current_task, bpf_probe_read_kernel};
use aya_ebpf::macros::{btf_map, raw_tracepoint};
use aya_ebpf::programs::RawTracePointContext;
use nvmelag_common::count::Count;
use nvmelag_common::modules::{
    Command, CommandState, Controller, CopiedWords, HIGHEST_NSID, MOST_CONTROLLERS, Modules,
    NewControllerEvent, SIZE_COLUMN, Store, TargetLayout, WORDS_PER_READ, transport,
};
use nvmelag_common::row::{COLUMNS, Key, Kind, Row};
use nvmelag_common::slot::Slot;
use nvmelag_common::spread;
use nvmelag_common::stage::ABSENT;

use crate::bpf::{self, SHARED, peek};
use crate::record::Time;
use crate::{inflight, record, settings};

/// The opcode of connect and the other fabrics commands, which are not I/O.
const FABRICS: u8 = 0x7f;
/// The type of a fabrics command is where others have their namespace.
const CONNECT: u8 = 1;
/// The bit of an opcode that says that the initiator sends data.
const SENDS_DATA: u8 = 1;

#[btf_map]
static CONTROLLERS: HashMap<u64, Controller, MOST_CONTROLLERS> = HashMap::new();

#[btf_map]
static NEW_CONTROLLERS: RingBuf<NewControllerEvent, { 1 << 18 }> = RingBuf::new();

#[btf_map]
static STORE: Array<Store, 1> = Array::new();

#[btf_map]
static COPIED_WORDS: Array<CopiedWords, 1, SHARED> = Array::new();

/// How many controllers have connected. It is a global, which takes no lookup.
static mut CONNECTS: u64 = 0;

#[inline(always)]
fn connects() -> &'static mut u64 {
    // SAFETY: it is used only through the atomic and volatile functions.
    unsafe { (&raw mut CONNECTS).as_mut_unchecked() }
}

/// Copies kernel memory, or zeroes if it is unmapped.
#[inline(always)]
fn copy<const N: usize>(base: u64, offset: u32, bytes: &mut [u8; N]) {
    let address = base.wrapping_add(offset.into());
    // SAFETY: the helper checks the address and writes N bytes.
    unsafe { bpf_probe_read_kernel(from_mut(bytes).cast(), N as u32, address as *const _) };
}

/// Fills in all but the subject.
#[inline(always)]
fn describe(modules: &Modules, sq: u64, transport: u32, event: &mut NewControllerEvent) {
    let layout = &modules.target;
    let ctrl: u64 = peek(sq, layout.sq_ctrl);
    let subsys: u64 = peek(ctrl, layout.ctrl_subsys);
    (event.ctrl, event.sq) = (ctrl, sq);
    bpf::peek_text(peek(subsys, layout.subsys_nqn), &mut event.nqn);
    let identity = &mut event.identity;
    // A new subsystem often gets the memory of the last, but its serial number is its own.
    identity.subsystem = subsys ^ peek::<u64>(subsys, layout.subsys_serial);
    identity.cntlid = peek::<u16>(ctrl, layout.ctrl_id).into();
    identity.transport = transport;
    copy(ctrl, layout.ctrl_hostnqn, &mut identity.hostnqn);
    let (tcp, rdma) = (&modules.target_tcp, &modules.target_rdma);
    let (ends, address, host_address) = match transport {
        transport::TCP if tcp.is_known != 0 => (sq - u64::from(tcp.queue_sq), tcp.address, tcp.host_address),
        transport::RDMA if rdma.is_known != 0 => {
            (peek(sq - u64::from(rdma.queue_sq), rdma.queue_connection), rdma.address, rdma.host_address)
        }
        _ => (0, 0, 0),
    };
    copy(ends, address, &mut identity.address);
    copy(ends, host_address, &mut identity.host_address);
    (identity.host_address[2], identity.host_address[3]) = (0, 0);
}

#[inline(always)]
fn transport_of(layout: &TargetLayout, request: u64) -> u32 {
    peek(peek(request, layout.request_ops), layout.ops_type)
}

/// The subject of a controller that is new. It is remembered only if user space is sure to hear of it.
#[inline(always)]
fn announce(modules: &Modules, request: u64, sq: u64, ctrl: u64) -> u32 {
    if let Some(mut entry) = NEW_CONTROLLERS.reserve(0) {
        // SAFETY: any bytes are a `NewControllerEvent`, and the ring's memory is never undefined.
        let event = unsafe { entry.assume_init_mut() };
        describe(modules, sq, transport_of(&modules.target, request), event);
        let subject = event.identity.subject().into();
        event.subject = subject;
        if CONTROLLERS.insert(ctrl, Controller { subject, since: bpf::now() }, BPF_NOEXIST.into()).is_ok() {
            entry.submit(BPF_RB_NO_WAKEUP.into());
        } else {
            entry.discard(BPF_RB_NO_WAKEUP.into());
        }
    }
    // Another CPU may have been first.
    let Some(controller) = bpf::value(CONTROLLERS.get_ptr_mut(ctrl)) else {
        record::count(Count::RowsFull, 0, 0);
        return 0;
    };
    controller.subject as u32
}

/// The command in a `nvmet_req`. Those of the admin queue, some of which never end, get no subject.
#[inline(always)]
fn read_command(modules: &Modules, request: u64) -> Command {
    let layout = &modules.target;
    let sq: u64 = peek(request, layout.request_sq);
    let (qid, ctrl): (u16, u64) = (peek(sq, layout.sq_qid), peek(sq, layout.sq_ctrl));
    let head: u64 = peek(peek(request, layout.request_cmd), 0);
    let (opcode, nsid) = (head as u8, (head >> 32) as u32);
    if qid == 0 && opcode == FABRICS && nsid as u8 == CONNECT {
        let _ = CONTROLLERS.remove(ctrl);
        bpf::add(connects(), 1);
    }
    if qid == 0 || opcode == FABRICS || ctrl == 0 {
        return Command::default();
    }
    let subject = match bpf::value(CONTROLLERS.get_ptr_mut(ctrl)) {
        Some(controller) => controller.subject as u32,
        None => announce(modules, request, sq, ctrl),
    };
    Command { subject, nsid, queue: qid - 1, op: Kind::of_nvme_opcode(opcode) as u8 }
}

#[raw_tracepoint]
pub fn lag_target_init(ctx: RawTracePointContext) {
    let request: u64 = ctx.arg(0);
    let Some(modules) = settings::modules() else { return };
    let layout = &modules.target;
    let (sq, now): (u64, u64) = (peek(request, layout.request_sq), bpf::now());
    let head: u64 = peek(peek(request, layout.request_cmd), 0);
    let queue_tag = Command::queue_tag(sq, bpf::load(connects()), now);
    let Some(slot) = inflight::take(request) else { return };
    // A transport uses the same memory for one queue's commands again and again, so the slot knows their controller.
    if bpf::likely(Command::is_in(slot) && Command::tag_in(slot) == queue_tag && head as u8 != FABRICS) {
        let op = Kind::of_nvme_opcode(head as u8) as u8;
        Command { nsid: (head >> 32) as u32, op, ..Command::from_slot(slot) }.put_in(slot, queue_tag);
        return bpf::store(&mut slot.first, now);
    }
    let command = read_command(modules, request);
    if command.subject == 0 {
        // A command that was dropped with its connection may have left its life at this address.
        inflight::give_back(slot);
    } else {
        command.put_in(slot, queue_tag);
        // A controller that has only now been announced must not be younger than its first command.
        bpf::store(&mut slot.first, bpf::now());
    }
}

/// The number of the device that holds a namespace, and the inode of its file if it has one.
#[inline(always)]
fn store_of(layout: &TargetLayout, ns: u64) -> (u32, u64) {
    let bdev: u64 = peek(ns, layout.ns_bdev);
    if bdev != 0 {
        return (peek(bdev, layout.bdev_number), 0);
    }
    let inode: u64 = peek(peek(ns, layout.ns_file), layout.file_inode);
    // With `buffered_io`, a block device is opened as a file.
    match peek(inode, layout.inode_device) {
        0 => (peek(peek(inode, layout.inode_super), layout.super_device), inode),
        device => (device, 0),
    }
}

/// The disks need rows too, so the target takes no new one once it `has_most`.
#[inline(always)]
fn row(key: Key, has_most: u32, describe: impl FnOnce(&mut Row)) -> Option<&'static mut Row> {
    if has_most == 0 { record::row(key, describe) } else { record::existing_row(key) }
}

#[inline(always)]
fn record_namespace(modules: &Modules, request: u64, command: Command, elapsed: Time) {
    let layout = &modules.target;
    let ns: u64 = peek(request, layout.request_ns);
    if command.nsid > HIGHEST_NSID {
        return;
    }
    // A subsystem that passes commands through to a drive has no namespaces of its own.
    let (device, inode) = if ns == 0 { (0, 0) } else { store_of(layout, ns) };
    let detail = u64::from(device) << 32 | u64::from(command.subject);
    // A namespace that is given another device or file gets another row.
    let key = Key::new(Kind::Served as u8, spread(detail ^ inode), command.nsid as u16);
    let describe = |row: &mut Row| {
        row.detail = detail;
        bpf::peek_text(peek(ns, layout.ns_path), &mut row.label);
    };
    let Some(row) = row(key, modules.has_most_namespace_rows, describe) else { return };
    if command.op <= Kind::Write as u8 {
        let column = bpf::masked::<COLUMNS>(SIZE_COLUMN + usize::from(command.op));
        bpf::add(&mut row.sums[column], peek(request, layout.request_length));
    }
    elapsed.add_to(row, bpf::masked::<COLUMNS>(command.op.into()));
}

#[raw_tracepoint]
pub fn lag_target_done(ctx: RawTracePointContext) {
    let request: u64 = ctx.arg(0);
    let Some(modules) = settings::modules() else { return };
    let (command, elapsed) = match inflight::find(request).filter(|slot| Command::is_in(slot)) {
        Some(slot) => {
            let (command, first) = (Command::from_slot(slot), bpf::load(&slot.first));
            inflight::give_back(slot);
            (command, if first > Slot::CLAIMED { bpf::now().saturating_sub(first) } else { ABSENT })
        }
        None => (read_command(modules, request), ABSENT),
    };
    let Command { subject, queue, .. } = command;
    if subject == 0 {
        return;
    }
    let key = Key::new(Kind::Target as u8, subject, queue / COLUMNS as u16);
    let row = row(key, modules.has_most_queue_rows, |_| {});
    // The lowest bit is the phase tag.
    let failed = peek::<u16>(peek(request, modules.target.request_cqe), modules.target.cqe_status) >> 1 != 0;
    match row {
        _ if failed => record::count(Count::TargetError, subject, queue),
        Some(row) if elapsed != ABSENT => {
            let elapsed = Time::new(elapsed);
            elapsed.add_to(row, bpf::masked::<COLUMNS>(queue.into()));
            record_namespace(modules, request, command, elapsed);
        }
        _ => record::count(Count::TargetUnmeasured, subject, 0),
    }
}

/// Also true if the transport's layout is unknown, since doubt must not raise a stall.
#[inline(always)]
fn awaits_data(modules: &Modules, request: u64) -> bool {
    let layout = &modules.target;
    if peek::<u8>(peek(request, layout.request_cmd), 0) & SENDS_DATA == 0 {
        return false;
    }
    let transport = transport_of(layout, request);
    let fields = match transport {
        transport::LOOP => return false,
        transport::TCP => &modules.target_tcp,
        transport::RDMA => &modules.target_rdma,
        transport::FC => &modules.target_fc,
        _ => return true,
    };
    let progress: u32 = peek(request - u64::from(fields.command_request), fields.command_progress);
    if fields.is_known == 0 {
        true
    } else if transport == transport::RDMA {
        progress as u8 != 0
    } else {
        u64::from(progress) < peek(request, layout.request_length)
    }
}

#[inline(always)]
fn command_state(modules: &Modules, request: u64, subject: u64, began: u64) -> CommandState {
    let layout = &modules.target;
    // A queue lets go of its controller once it has ended or dropped all of its commands.
    let ctrl: u64 = peek(peek(request, layout.request_sq), layout.sq_ctrl);
    let Some(controller) = bpf::value(CONTROLLERS.get_ptr_mut(ctrl)) else { return CommandState::Gone };
    // The kernel clears this for a new command and sets it for the response, so it shows a missed completion.
    let sq_head: u16 = peek(peek(request, layout.request_cqe), layout.cqe_sq_head);
    if controller.subject != subject || controller.since > began || sq_head != 0 {
        return CommandState::Gone;
    }
    if awaits_data(modules, request) {
        return CommandState::AwaitsData;
    }
    if let Some(store) = bpf::value(STORE.get_ptr_mut(0)) {
        let ns: u64 = peek(request, layout.request_ns);
        store.device = store_of(layout, ns).0.into();
        bpf::peek_text(peek(ns, layout.ns_path), &mut store.path);
    }
    CommandState::Waits
}

/// Never attached. User space runs it for the [`CommandState`] of the command at an address, of a subject,
/// which began at a time.
// aya's `raw_tracepoint` macro would discard the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub extern "C" fn lag_target_ask(ctx: *mut core::ffi::c_void) -> u32 {
    let ctx = RawTracePointContext::new(ctx);
    let Some(modules) = settings::modules() else { return CommandState::Gone as u32 };
    command_state(modules, ctx.arg(0), ctx.arg(1), ctx.arg(2)) as u32
}

/// Never attached. User space runs it for a command that it has found in a transport's queue. Returns the subject of
/// its controller, which is announced if need be, or 0 if the probes have seen the command begin.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub extern "C" fn lag_target_unseen(ctx: *mut core::ffi::c_void) -> u32 {
    let request: u64 = RawTracePointContext::new(ctx).arg(0);
    match settings::modules() {
        Some(modules) if inflight::find(request).is_none() => read_command(modules, request).subject,
        _ => 0,
    }
}

/// Never attached. User space runs it with an address, a stride and a count, to copy that many words.
#[raw_tracepoint]
pub fn lag_read_words(ctx: RawTracePointContext) {
    let (mut address, stride, count): (u64, u64, u64) = (ctx.arg(0), ctx.arg(1), ctx.arg(2));
    let Some(copied) = bpf::value(COPIED_WORDS.get_ptr_mut(0)) else { return };
    // SAFETY: the helper has no preconditions.
    copied.task = unsafe { bpf_get_current_task() };
    for index in 0..(count as usize).min(WORDS_PER_READ) {
        copied.words[bpf::masked::<WORDS_PER_READ>(index)] = peek(address, 0);
        address = address.wrapping_add(stride);
    }
}

/// Never attached. User space runs it with a queue, its transport and its subject, to have a controller
/// announced again that came before the layout of its transport was known.
#[raw_tracepoint]
pub fn lag_target_again(ctx: RawTracePointContext) {
    let (sq, transport, subject): (u64, u64, u64) = (ctx.arg(0), ctx.arg(1), ctx.arg(2));
    let Some(modules) = settings::modules() else { return };
    let ctrl: u64 = peek(sq, modules.target.sq_ctrl);
    let is_same = bpf::value(CONTROLLERS.get_ptr_mut(ctrl)).is_some_and(|known| known.subject == subject);
    if is_same && let Some(mut entry) = NEW_CONTROLLERS.reserve(0) {
        // SAFETY: any bytes are a `NewControllerEvent`, and the ring's memory is never undefined.
        let event = unsafe { entry.assume_init_mut() };
        describe(modules, sq, transport as u32, event);
        event.subject = subject;
        entry.submit(BPF_RB_NO_WAKEUP.into());
    }
}
