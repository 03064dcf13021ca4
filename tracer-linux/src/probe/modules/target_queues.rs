//! Finds the target's queues in the kernel's memory, and the commands in them that have no answer yet.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nvmelag_common::modules::{MOST_CONTROLLERS, transport};

use super::kernel_memory::{KernelMemory, ReadWords, WORD_BYTES};
use crate::host::sysfs;
use crate::probe::btf::{Btf, with_btf};
use nvmelag_core::order::IntoOrdered;

const SUBSYSTEMS: &str = "/sys/kernel/config/nvmet/subsystems";
/// More than any queue has. It bounds the search of a queue that has been freed.
const MOST_COMMANDS: usize = 4096;

/// Byte offsets in `nvmet`.
#[derive(Clone, Copy, Default)]
struct CoreOffsets {
    subsys_folder: u32,
    subsys_ctrls: u32,
    subsys_max_qid: u32,
    ctrl_entry: u32,
    ctrl_subsys: u32,
    ctrl_sqs: u32,
    ctrl_ops: u32,
    ops_type: u32,
    sq_head: u32,
    request_cmd: u32,
    request_cqe: u32,
    request_sq: u32,
    cqe_sq_head: u32,
}

impl CoreOffsets {
    fn read(btf: &Btf) -> Result<Self> {
        Ok(Self {
            subsys_folder: btf.offset("nvmet_subsys", "group")? + btf.offset("config_group", "cg_item")?,
            subsys_ctrls: btf.offset("nvmet_subsys", "ctrls")?,
            subsys_max_qid: btf.offset("nvmet_subsys", "max_qid")?,
            ctrl_entry: btf.offset("nvmet_ctrl", "subsys_entry")?,
            ctrl_subsys: btf.offset("nvmet_ctrl", "subsys")?,
            ctrl_sqs: btf.offset("nvmet_ctrl", "sqs")?,
            ctrl_ops: btf.offset("nvmet_ctrl", "ops")?,
            ops_type: btf.offset("nvmet_fabrics_ops", "type")?,
            sq_head: btf.offset("nvmet_sq", "sqhd")?,
            request_cmd: btf.offset("nvmet_req", "cmd")?,
            request_cqe: btf.offset("nvmet_req", "cqe")?,
            request_sq: btf.offset("nvmet_req", "sq")?,
            cqe_sq_head: btf.offset("nvme_completion", "sq_head")?,
        })
    }
}

/// How a transport marks the commands of a queue's array that are in use.
#[derive(Clone, Copy)]
enum UseMark {
    /// TCP: the list entry at `entry` points to itself. `sending` is the queue's command whose response is going out.
    EmptyEntry { entry: u32, sending: u32 },
    /// Older RDMA: the pointer at this offset has the poison of a deleted list entry, which is unaligned.
    Poisoned(u32),
    /// Newer RDMA: the queue has an `sbitmap`.
    Bitmap { shift: u32, words: u32, word_size: u32, taken: u32, cleared: u32 },
}

/// Byte offsets in a transport's queues and commands.
#[derive(Clone, Copy)]
struct TransportOffsets {
    queue_sq: u32,
    queue_commands: u32,
    /// Of a number, and what to multiply that by to get the number of commands.
    queue_count: (u32, usize),
    command_size: u32,
    command_request: u32,
    use_mark: UseMark,
}

impl TransportOffsets {
    fn tcp(btf: &Btf) -> Result<Self> {
        let queue = |field| btf.offset("nvmet_tcp_queue", field);
        let entry = btf.offset("nvmet_tcp_cmd", "entry")?;
        Ok(Self {
            queue_sq: queue("nvme_sq")?,
            queue_commands: queue("cmds")?,
            queue_count: (queue("nr_cmds")?, 1),
            command_size: btf.size("nvmet_tcp_cmd")?,
            command_request: btf.offset("nvmet_tcp_cmd", "req")?,
            use_mark: UseMark::EmptyEntry { entry, sending: queue("snd_cmd")? },
        })
    }

    fn rdma(btf: &Btf) -> Result<Self> {
        let queue = |field| btf.offset("nvmet_rdma_queue", field);
        let use_mark = match queue("rsp_tags") {
            Ok(bitmap) => UseMark::Bitmap {
                shift: bitmap + btf.offset("sbitmap", "shift")?,
                words: bitmap + btf.offset("sbitmap", "map")?,
                word_size: btf.size("sbitmap_word")?,
                taken: btf.offset("sbitmap_word", "word")?,
                cleared: btf.offset("sbitmap_word", "cleared")?,
            },
            Err(_) => UseMark::Poisoned(
                btf.offset("nvmet_rdma_rsp", "free_list")? + btf.offset("list_head", "prev")?,
            ),
        };
        Ok(Self {
            queue_sq: queue("nvme_sq")?,
            queue_commands: queue("rsps")?,
            queue_count: (queue("recv_queue_size")?, 2),
            command_size: btf.size("nvmet_rdma_rsp")?,
            command_request: btf.offset("nvmet_rdma_rsp", "req")?,
            use_mark,
        })
    }

    /// `None` for the loop transport, whose commands are found as requests of this host's disks.
    fn read(number: u32) -> Result<Option<Self>> {
        match number {
            transport::TCP => with_btf(Some("nvmet_tcp"), Self::tcp).map(Some),
            transport::RDMA => with_btf(Some("nvmet_rdma"), Self::rdma).map(Some),
            transport::LOOP => Ok(None),
            _ => bail!("only TCP and RDMA queues can be searched"),
        }
    }
}

/// A command that has no answer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpenCommand {
    /// Of its `nvmet_req`.
    pub address: u64,
    /// Its first eight bytes: the opcode, the command's id and the namespace.
    pub header: u64,
}

/// An I/O queue of the target.
#[derive(Clone, Copy)]
pub struct TargetQueue {
    /// Numbered from 0, as on the initiator.
    pub number: u16,
    sq: u64,
    core: CoreOffsets,
    transport: TransportOffsets,
}

impl TargetQueue {
    fn address(&self) -> u64 {
        self.sq.wrapping_sub(self.transport.queue_sq.into())
    }

    /// The addresses of the requests that the transport has taken for a command.
    fn requests_in_use(&self, memory: &impl ReadWords) -> Vec<u64> {
        let TransportOffsets { queue_commands, queue_count: (count_at, factor), .. } = self.transport;
        let (first, size) =
            (memory.field(self.address(), queue_commands), u64::from(self.transport.command_size));
        let count = (memory.field(self.address(), count_at) as u32 as usize * factor).min(MOST_COMMANDS);
        let at = |index: usize, offset: u32| first.wrapping_add(index as u64 * size + u64::from(offset));
        let of_each = |offset| memory.words(at(0, offset), size, count).into_iter().enumerate();
        let in_use: Vec<bool> = match self.transport.use_mark {
            UseMark::EmptyEntry { entry, .. } => {
                of_each(entry).map(|(index, next)| next == at(index, entry)).collect()
            }
            UseMark::Poisoned(pointer) => {
                of_each(pointer).map(|(_, pointer)| pointer % WORD_BYTES != 0).collect()
            }
            UseMark::Bitmap { shift, words, word_size, taken, cleared } => {
                let bits = 1 << (memory.field(self.address(), shift) as u32).min(u64::BITS.ilog2());
                let words = memory.field(self.address(), words);
                let [taken, cleared] = [taken, cleared].map(|offset| {
                    memory.words(words.wrapping_add(offset.into()), word_size.into(), count.div_ceil(bits))
                });
                (0..count)
                    .map(|tag| (taken[tag / bits] & !cleared[tag / bits]) >> (tag % bits) & 1 != 0)
                    .collect()
            }
        };
        (0..count)
            .filter(|&index| in_use[index])
            .map(|index| at(index, self.transport.command_request))
            .collect()
    }

    /// A command stays in use while its response is sent, which is the wire's time and not this host's.
    ///
    /// The kernel clears the response's queue head for a new command, and sets it with the answer. But the head
    /// goes round, so one answer in each round has a head of 0. Where that can be so, a command whose id is in its
    /// response is in doubt. Each command comes with whether it is surely open.
    pub fn open_commands(&self, memory: &impl ReadWords) -> BTreeMap<OpenCommand, bool> {
        let core = &self.core;
        let mut requests = self.requests_in_use(memory);
        requests.retain(|&request| memory.field(request, core.request_sq) == self.sq);
        // The head is followed by the queue's id and the command's.
        let responses: Vec<u64> = requests
            .iter()
            .map(|&request| memory.follow(request, &[core.request_cqe, core.cqe_sq_head]))
            .collect();
        let has_head = |response: u64| response as u16 != 0;
        let may_be_answered = || match self.transport.use_mark {
            UseMark::EmptyEntry { sending, .. } if memory.field(self.address(), sending) != 0 => true,
            _ => memory.field(self.sq, core.sq_head) as u32 == 0 || responses.iter().copied().any(has_head),
        };
        let may_be_answered = !requests.is_empty() && may_be_answered();
        let open = |(&address, &response): (&u64, &u64)| {
            let header = memory.follow(address, &[core.request_cmd, 0]);
            let has_same_id = (response >> 32) as u16 == (header >> 16) as u16;
            (!has_head(response))
                .then_some((OpenCommand { address, header }, !(may_be_answered && has_same_id)))
        };
        requests.iter().zip(&responses).filter_map(open).into_map()
    }
}

/// The addresses of the subsystems. Each is found from a descriptor of its folder in configfs.
fn subsystems(memory: &KernelMemory, core: &CoreOffsets) -> Result<Vec<u64>> {
    ensure!(Path::new(SUBSYSTEMS).exists(), "{SUBSYSTEMS} is not mounted here");
    let (to_files, to_item) = with_btf(Some("configfs"), |btf| {
        let to_files = [
            btf.offset("task_struct", "files")?,
            btf.offset("files_struct", "fdt")?,
            btf.offset("fdtable", "fd")?,
        ];
        let dentry = btf.offset("file", "f_path")? + btf.offset("path", "dentry")?;
        Ok((
            to_files,
            [dentry, btf.offset("dentry", "d_fsdata")?, btf.offset("configfs_dirent", "s_element")?],
        ))
    })?;
    let mut found = Vec::new();
    for name in sysfs::list(SUBSYSTEMS) {
        let path = Path::new(SUBSYSTEMS).join(name);
        let folder = match File::open(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
            opened => opened.with_context(|| format!("cannot open {}", path.display()))?,
        };
        let files = memory.follow(memory.task(), &to_files);
        let file = memory.field(files, folder.as_raw_fd() as u32 * WORD_BYTES as u32);
        let item = memory.follow(file, &to_item);
        ensure!(item != 0, "{} does not lead to a subsystem", path.display());
        found.push(item.wrapping_sub(core.subsys_folder.into()));
    }
    Ok(found)
}

fn controllers(memory: &impl ReadWords, core: &CoreOffsets, subsys: u64) -> Vec<u64> {
    let head = subsys.wrapping_add(core.subsys_ctrls.into());
    let entries = std::iter::successors(Some(head), |&entry| Some(memory.field(entry, 0))).skip(1);
    let entries = entries.take_while(|&entry| entry != head).take(MOST_CONTROLLERS);
    let controllers = entries.map(|entry| entry.wrapping_sub(core.ctrl_entry.into()));
    controllers.take_while(|&ctrl| memory.field(ctrl, core.ctrl_subsys) == subsys).collect()
}

/// Gives `visit` each I/O queue that can be searched, and fails if there are others.
pub fn for_each(memory: &KernelMemory, mut visit: impl FnMut(TargetQueue)) -> Result<()> {
    let core = with_btf(Some("nvmet"), CoreOffsets::read)?;
    let mut transports = BTreeMap::new();
    for subsys in subsystems(memory, &core)? {
        let most_queues = memory.field(subsys, core.subsys_max_qid) as u16;
        for ctrl in controllers(memory, &core, subsys) {
            let number = memory.follow(ctrl, &[core.ctrl_ops, core.ops_type]) as u32;
            let offsets = transports.entry(number).or_insert_with(|| TransportOffsets::read(number));
            let Ok(Some(transport)) = *offsets else { continue };
            // The admin queue comes first.
            let first = memory.field(ctrl, core.ctrl_sqs).wrapping_add(WORD_BYTES);
            let queues = (0..most_queues).zip(memory.words(first, WORD_BYTES, most_queues.into()));
            for (number, sq) in queues.filter(|&(_, sq)| sq != 0) {
                visit(TargetQueue { number, sq, core, transport });
            }
        }
    }
    transports.into_values().try_for_each(|offsets| offsets.map(drop))
}

#[cfg(test)]
mod tests {
    use super::*;

    impl ReadWords for BTreeMap<u64, u64> {
        fn words(&self, address: u64, stride: u64, count: usize) -> Vec<u64> {
            (0..count as u64)
                .map(|index| self.get(&(address + index * stride)).copied().unwrap_or(0))
                .collect()
        }
    }

    /// Whether a command is in use, its id, and the queue head and id in its response.
    type Made = (bool, u64, u64, u64);

    /// The indexes of the open commands in a synthetic RDMA queue with this head.
    fn open(head: u64, commands: &[Made]) -> Vec<u64> {
        const SQ: u64 = 0x100;
        const FIRST: u64 = 0x1000;
        let core = CoreOffsets {
            sq_head: 16,
            request_cmd: 8,
            request_cqe: 16,
            request_sq: 24,
            ..CoreOffsets::default()
        };
        let transport = TransportOffsets {
            queue_sq: 0,
            queue_commands: 0,
            queue_count: (8, 1),
            command_size: 0x100,
            command_request: 0,
            use_mark: UseMark::Poisoned(0),
        };
        let mut memory = BTreeMap::from([(SQ, FIRST), (SQ + 8, commands.len() as u64), (SQ + 16, head)]);
        for (at, &(is_in_use, id, answered_head, answered_id)) in (FIRST..).step_by(0x100).zip(commands) {
            memory.extend([(at, if is_in_use { 0x122 } else { SQ }), (at + 8, at + 32), (at + 16, at + 40)]);
            memory.extend([(at + 24, SQ), (at + 32, id << 16), (at + 40, answered_id << 32 | answered_head)]);
        }
        let found = TargetQueue { number: 0, sq: SQ, core, transport }.open_commands(&memory);
        found
            .iter()
            .filter(|(_, is_sure)| **is_sure)
            .map(|(command, _)| (command.address - FIRST) / 0x100)
            .collect()
    }

    #[test]
    fn a_command_is_open_only_while_it_is_in_use_and_has_no_answer() {
        assert_eq!(open(5, &[(false, 7, 0, 3), (true, 8, 0, 2), (true, 9, 0, 9)]), [1, 2]);
        assert_eq!(open(5, &[(true, 7, 5, 7), (true, 8, 0, 2)]), [1]);
    }

    #[test]
    fn a_response_that_waits_for_the_wire_is_not_open_when_the_head_has_gone_round() {
        assert_eq!(open(0, &[(true, 7, 0, 7), (true, 8, 0, 2)]), [1]);
        assert!(open(1, &[(true, 7, 0, 7), (true, 8, 1, 8)]).is_empty());
    }
}
