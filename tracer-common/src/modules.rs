//! What user space and the probes of the kernel's modules tell each other.

use bytemuck::{Pod, Zeroable};

use crate::row::{Kind, LABEL_BYTES};
use crate::slot::Slot;

/// Byte offsets in the structures of modules, which may load after the programs do.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Modules {
    /// From the start of the block request, which `nvme_request` follows.
    pub nvme_status: u32,
    pub admin: AdminLayout,
    pub rdma: RdmaLayout,
    pub wire: WireLayout,
    pub target: TargetLayout,
    pub target_tcp: TransportLayout,
    pub target_rdma: TransportLayout,
    pub target_fc: TransportLayout,
    /// Not zero once the target has its share of the rows of [`Kind::Target`].
    pub has_most_queue_rows: u32,
    /// The same for [`Kind::Served`].
    pub has_most_namespace_rows: u32,
}

/// The way from a block request to the NVMe controller whose admin command it may be. All zero if it is unknown.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct AdminLayout {
    pub request_ctrl: u32,
    pub ctrl_admin_queue: u32,
    pub ctrl_instance: u32,
}

/// Offsets in `ib_core`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct RdmaLayout {
    pub cq_device: u32,
    pub cq_vector: u32,
    pub cq_context: u32,
    /// The value of `IB_POLL_DIRECT`.
    pub cq_direct: u32,
    pub device_index: u32,
    pub device_name: u32,
}

/// The way from a completion queue to the requests whose commands it has completed. All zero without an RDMA path.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct WireLayout {
    pub cq_completions: u32,
    pub completion_size: u32,
    pub completion_entry: u32,
    /// Its opcode follows that.
    pub completion_status: u32,
    /// From the start of a block request to the `ib_cqe` that its command is sent with.
    pub request_entry: u32,
    /// From the same to its count of the completions that it still waits for, or zero if that is unknown.
    pub request_awaited: u32,
}

/// Offsets in `nvmet`, and in what its namespaces refer to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TargetLayout {
    pub request_cmd: u32,
    pub request_sq: u32,
    pub request_cqe: u32,
    pub request_ns: u32,
    pub request_length: u32,
    pub request_ops: u32,
    pub ops_type: u32,
    pub cqe_status: u32,
    pub cqe_sq_head: u32,
    pub sq_qid: u32,
    pub sq_ctrl: u32,
    pub ctrl_id: u32,
    pub ctrl_subsys: u32,
    pub ctrl_hostnqn: u32,
    pub subsys_nqn: u32,
    pub subsys_serial: u32,
    pub ns_bdev: u32,
    pub ns_file: u32,
    pub ns_path: u32,
    pub bdev_number: u32,
    pub file_inode: u32,
    pub inode_device: u32,
    pub inode_super: u32,
    pub super_device: u32,
}

/// Offsets in one of the target's transports, whose queues and commands enclose those of `nvmet`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TransportLayout {
    /// Zero until the rest has been filled in.
    pub is_known: u32,
    pub queue_sq: u32,
    /// On RDMA the two addresses are in the `rdma_cm_id` that this leads to, and on TCP in the queue.
    pub queue_connection: u32,
    pub address: u32,
    pub host_address: u32,
    pub command_request: u32,
    /// On RDMA the reads of the command's data that are outstanding, and elsewhere the bytes that have come.
    pub command_progress: u32,
}

/// The transport types of NVMe over Fabrics.
pub mod transport {
    pub const RDMA: u32 = 1;
    pub const FC: u32 = 2;
    pub const TCP: u32 = 3;
    pub const LOOP: u32 = 254;
}

/// The most controllers of the target that the probes follow at once.
pub const MOST_CONTROLLERS: usize = 4096;
/// The highest namespace number that fits a row's key.
pub const HIGHEST_NSID: u32 = 8191;
/// In a row of [`Kind::Served`], each operation's [`Kind`] is the column of its service times. The bytes of
/// reads and of writes are the sums of this column and the next.
pub const SIZE_COLUMN: usize = 5;

/// An NQN has up to 223 bytes.
pub type Nqn = [u8; 224];
/// The start of a `sockaddr_storage`. All zero if it is unknown.
pub type SocketAddress = [u8; 32];

/// What tells a controller from all others, and from the next to get its number.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Identity {
    /// Differs between subsystems.
    pub subsystem: u64,
    pub cntlid: u32,
    pub transport: u32,
    pub hostnqn: Nqn,
    pub address: SocketAddress,
    /// Without its port, which differs between queues.
    pub host_address: SocketAddress,
}

impl Identity {
    /// The subject of its rows and counts, which is never zero. An initiator that reconnects keeps its rows.
    #[inline]
    pub fn subject(&self) -> u32 {
        let words: &[u64; size_of::<Self>() / 8] = bytemuck::cast_ref(self);
        let mix = |hash: u64, word: &u64| (hash ^ word).wrapping_mul(0xff51_afd7_ed55_8ccd).rotate_left(29);
        crate::spread(words.iter().fold(0, mix)) | 1
    }
}

/// Sent when a controller's first command is seen.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NewControllerEvent {
    /// The kernel addresses of the controller and of one of its queues.
    pub ctrl: u64,
    pub sq: u64,
    pub subject: u64,
    pub nqn: Nqn,
    pub identity: Identity,
}

/// What the probes remember of a controller, by its kernel address.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Controller {
    pub subject: u64,
    /// When it was announced. An older command belongs to an earlier controller at this address.
    pub since: u64,
}

/// An I/O command at the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// Of its controller. Zero if this is no I/O command.
    pub subject: u32,
    pub nsid: u32,
    /// Numbered from 0, as on the initiator.
    pub queue: u16,
    /// A [`Kind`].
    pub op: u8,
}

impl Command {
    /// Whether a busy slot holds one.
    #[inline]
    pub const fn is_in(slot: &Slot) -> bool {
        slot.disk == 0 && slot.kind == Kind::Target as u8
    }

    #[inline]
    pub const fn from_slot(slot: &Slot) -> Self {
        Self {
            subject: (slot.setup >> 32) as u32,
            nsid: slot.setup as u32,
            queue: slot.queue,
            op: slot.issue as u8,
        }
    }

    /// It has no stages, and takes the room of their stamps.
    #[inline]
    pub const fn put_in(self, slot: &mut Slot, queue_tag: u64) {
        (slot.disk, slot.kind, slot.queue) = (0, Kind::Target as u8, self.queue);
        (slot.setup, slot.issue) =
            ((self.subject as u64) << 32 | self.nsid as u64, queue_tag << 8 | self.op as u64);
    }

    /// Stands for the queue at an address, until another controller connects or about a second is over. The probes'
    /// memory of a controller lasts a minute beyond its last command, so it outlasts the tag.
    #[inline]
    pub const fn queue_tag(queue: u64, connects: u64, now: u64) -> u64 {
        (queue ^ (connects << 32 ^ now >> 30).wrapping_mul(crate::GOLDEN_RATIO)) << 8 >> 8
    }

    /// What [`Self::put_in`] was given.
    #[inline]
    pub const fn tag_in(slot: &Slot) -> u64 {
        slot.issue >> 8
    }
}

/// What the kernel says of a command that has a slot.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandState {
    /// It has been answered, or dropped with its connection.
    Gone,
    /// Its initiator has yet to deliver its data, or the transport does not show whether it has.
    AwaitsData,
    /// It waits for this host.
    Waits,
}

/// Where the namespace of the last command that [`CommandState::Waits`] keeps its data.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Store {
    /// The kernel's number for the block device, or for the device of the file's file system.
    pub device: u64,
    /// As it was configured. Empty if there is no such namespace.
    pub path: [u8; LABEL_BYTES],
}

/// How many words of kernel memory one run of `lag_read_words` copies at most.
pub const WORDS_PER_READ: usize = 256;

/// What that run gives.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CopiedWords {
    /// The address of the calling task.
    pub task: u64,
    pub words: [u64; WORDS_PER_READ],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_that_differ_in_one_byte_of_name_or_address_get_subjects_of_their_own() {
        let mut subjects = std::collections::BTreeSet::new();
        for (name, address) in (0..30).flat_map(|name| (0..30).map(move |address| (name, address))) {
            let mut identity = Identity::zeroed();
            (identity.hostnqn[63], identity.host_address[7]) = (name, address);
            assert!(subjects.insert(identity.subject()), "{name} at {address}");
        }
    }
}
