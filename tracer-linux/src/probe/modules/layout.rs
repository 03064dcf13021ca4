//! Finds where the running kernel's modules keep the fields that the probes read, and tells the probes.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use aya::maps::{Array, MapData};
use nvmelag_common::modules::{AdminLayout, Modules, RdmaLayout, TargetLayout, TransportLayout, WireLayout};
use nvmelag_core::model::{PollContext, Transport};

use crate::probe::btf::{Btf, with_btf};
use crate::probe::subsystem::Subsystem;
use crate::probe::take_map;

/// What is known of the modules that have been attached so far.
pub struct Layout {
    map: Array<MapData, [u8; size_of::<Modules>()]>,
    known: Modules,
    /// By the kernel's number for each.
    pub poll_contexts: [Option<PollContext>; 4],
}

fn target(btf: &Btf) -> Result<TargetLayout> {
    let request = |field| btf.offset("nvmet_req", field);
    Ok(TargetLayout {
        request_cmd: request("cmd")?,
        request_sq: request("sq")?,
        request_cqe: request("cqe")?,
        request_ns: request("ns")?,
        request_length: request("transfer_len")?,
        request_ops: request("ops")?,
        ops_type: btf.offset("nvmet_fabrics_ops", "type")?,
        cqe_status: btf.offset("nvme_completion", "status")?,
        cqe_sq_head: btf.offset("nvme_completion", "sq_head")?,
        sq_qid: btf.offset("nvmet_sq", "qid")?,
        sq_ctrl: btf.offset("nvmet_sq", "ctrl")?,
        ctrl_id: btf.offset("nvmet_ctrl", "cntlid")?,
        ctrl_subsys: btf.offset("nvmet_ctrl", "subsys")?,
        ctrl_hostnqn: btf.offset("nvmet_ctrl", "hostnqn")?,
        subsys_nqn: btf.offset("nvmet_subsys", "subsysnqn")?,
        subsys_serial: btf.offset("nvmet_subsys", "serial")?,
        ns_bdev: btf.offset("nvmet_ns", "bdev")?,
        ns_file: btf.offset("nvmet_ns", "file")?,
        ns_path: btf.offset("nvmet_ns", "device_path")?,
        bdev_number: btf.offset("block_device", "bd_dev")?,
        file_inode: btf.offset("file", "f_inode")?,
        inode_device: btf.offset("inode", "i_rdev")?,
        inode_super: btf.offset("inode", "i_sb")?,
        super_device: btf.offset("super_block", "s_dev")?,
    })
}

fn target_tcp(btf: &Btf) -> Result<TransportLayout> {
    Ok(TransportLayout {
        is_known: 1,
        queue_sq: btf.offset("nvmet_tcp_queue", "nvme_sq")?,
        queue_connection: 0,
        address: btf.offset("nvmet_tcp_queue", "sockaddr")?,
        host_address: btf.offset("nvmet_tcp_queue", "sockaddr_peer")?,
        command_request: btf.offset("nvmet_tcp_cmd", "req")?,
        command_progress: btf.offset("nvmet_tcp_cmd", "rbytes_done")?,
    })
}

fn target_rdma(btf: &Btf) -> Result<TransportLayout> {
    let addresses = btf.offset("rdma_cm_id", "route")? + btf.offset("rdma_route", "addr")?;
    Ok(TransportLayout {
        is_known: 1,
        queue_sq: btf.offset("nvmet_rdma_queue", "nvme_sq")?,
        queue_connection: btf.offset("nvmet_rdma_queue", "cm_id")?,
        address: addresses + btf.offset("rdma_addr", "src_addr")?,
        host_address: addresses + btf.offset("rdma_addr", "dst_addr")?,
        command_request: btf.offset("nvmet_rdma_rsp", "req")?,
        command_progress: btf.offset("nvmet_rdma_rsp", "n_rdma")?,
    })
}

fn target_fc(btf: &Btf) -> Result<TransportLayout> {
    Ok(TransportLayout {
        is_known: 1,
        command_request: btf.offset("nvmet_fc_fcp_iod", "req")?,
        command_progress: btf.offset("nvmet_fc_fcp_iod", "offset")?,
        ..TransportLayout::default()
    })
}

fn admin(btf: &Btf) -> Result<AdminLayout> {
    Ok(AdminLayout {
        request_ctrl: in_request(btf, "nvme_request", "ctrl")?,
        ctrl_admin_queue: btf.offset("nvme_ctrl", "admin_q")?,
        ctrl_instance: btf.offset("nvme_ctrl", "instance")?,
    })
}

fn wire(core: &Btf, request_entry: u32, request_awaited: u32) -> Result<WireLayout> {
    let completion_status = core.offset("ib_wc", "status")?;
    ensure!(
        core.offset("ib_wc", "opcode")? == completion_status + 4,
        "a completion's opcode does not follow its status"
    );
    Ok(WireLayout {
        cq_completions: core.offset("ib_cq", "wc")?,
        completion_size: core.size("ib_wc")?,
        completion_entry: core.offset("ib_wc", "wr_cqe")?,
        completion_status,
        request_entry,
        request_awaited,
    })
}

/// A driver's part of a request follows the block layer's.
fn in_request(btf: &Btf, structure: &str, field: &str) -> Result<u32> {
    Ok(btf.size("request")? + btf.offset(structure, field)?)
}

impl Layout {
    pub fn new(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self { map: take_map(ebpf, "MODULES")?, known: Modules::default(), poll_contexts: [None; 4] })
    }

    fn publish(&mut self) -> Result<()> {
        let bytes: [u8; size_of::<Modules>()] = bytemuck::cast(self.known);
        Ok(self.map.set(0, bytes, 0)?)
    }

    /// Reads the types afresh, since a module may have been replaced while it had no devices.
    pub fn learn(&mut self, subsystem: Subsystem) -> Result<()> {
        match subsystem {
            Subsystem::NvmeStatus => {
                (self.known.nvme_status, self.known.admin) = with_btf(Some("nvme_core"), |btf| {
                    Ok((in_request(btf, "nvme_request", "status")?, admin(btf).unwrap_or_default()))
                })?;
            }
            Subsystem::Target => {
                self.known.target = with_btf(Some("nvmet"), target)?;
                (self.known.target_tcp, self.known.target_rdma, self.known.target_fc) = Default::default();
                for transport in [Transport::Tcp, Transport::Rdma, Transport::Fc] {
                    if Path::new(&format!("/sys/module/nvmet_{transport}")).exists() {
                        // A failure is logged when a controller needs it.
                        let _ = self.learn_transport(transport);
                    }
                }
            }
            Subsystem::Rdma => with_btf(Some("ib_core"), |btf| self.learn_rdma(btf))?,
            Subsystem::Wire => {
                let (request_entry, request_awaited) = with_btf(Some("nvme_rdma"), |btf| {
                    let field = |name| in_request(btf, "nvme_rdma_request", name);
                    Ok((field("sqe")? + btf.offset("nvme_rdma_qe", "cqe")?, field("ref").unwrap_or(0)))
                })?;
                self.known.wire = with_btf(Some("ib_core"), |btf| {
                    self.learn_rdma(btf)?;
                    wire(btf, request_entry, request_awaited)
                })?;
            }
            Subsystem::Nvme | Subsystem::RdmaCm => {}
        }
        self.publish()
    }

    /// Spares the polls of a host that has no RDMA path the search for acknowledgements.
    pub fn forget_wire(&mut self) {
        self.known.wire = WireLayout::default();
        if let Err(error) = self.publish() {
            log::debug!("{error:#}");
        }
    }

    /// For one of the target's transports, which may load long after the target.
    pub fn learn_transport(&mut self, transport: Transport) -> Result<()> {
        match transport {
            Transport::Tcp if self.known.target_tcp.is_known == 0 => {
                self.known.target_tcp = with_btf(Some("nvmet_tcp"), target_tcp)?;
            }
            Transport::Rdma if self.known.target_rdma.is_known == 0 => {
                self.known.target_rdma = with_btf(Some("nvmet_rdma"), target_rdma)?;
            }
            Transport::Fc if self.known.target_fc.is_known == 0 => {
                self.known.target_fc = with_btf(Some("nvmet_fc"), target_fc)?;
            }
            _ => return Ok(()),
        }
        crate::memory::give_back();
        self.publish()
    }

    pub fn knows_admin_queues(&self) -> bool {
        self.known.admin.request_ctrl != 0
    }

    /// Whether the probes can tell a write that waits for its data from one that waits for this host.
    pub fn shows_data_transfers(&self, transport: Transport) -> bool {
        match transport {
            Transport::Tcp => self.known.target_tcp.is_known != 0,
            Transport::Rdma => self.known.target_rdma.is_known != 0,
            Transport::Fc => self.known.target_fc.is_known != 0,
            other => other == Transport::Loop,
        }
    }

    /// Whether the target is to do without further rows for its queues, and for its namespaces.
    pub fn limit_rows(&mut self, of_queues: bool, of_namespaces: bool) -> Result<()> {
        let wanted = (of_queues.into(), of_namespaces.into());
        if wanted == (self.known.has_most_queue_rows, self.known.has_most_namespace_rows) {
            return Ok(());
        }
        (self.known.has_most_queue_rows, self.known.has_most_namespace_rows) = wanted;
        self.publish()
    }

    fn learn_rdma(&mut self, btf: &Btf) -> Result<()> {
        let number = |name| btf.constant("ib_poll_context", name);
        self.known.rdma = RdmaLayout {
            cq_device: btf.offset("ib_cq", "device")?,
            cq_vector: btf.offset("ib_cq", "comp_vector")?,
            cq_context: btf.offset("ib_cq", "poll_ctx")?,
            cq_direct: number("IB_POLL_DIRECT").context("the kernel's BTF has no IB_POLL_DIRECT")?,
            device_index: btf.offset("ib_device", "index")?,
            device_name: btf.offset("ib_device", "name")?,
        };
        for (name, context) in [
            ("IB_POLL_SOFTIRQ", PollContext::Softirq),
            ("IB_POLL_WORKQUEUE", PollContext::Workqueue),
            ("IB_POLL_UNBOUND_WORKQUEUE", PollContext::UnboundWorkqueue),
            ("IB_POLL_DIRECT", PollContext::Direct),
        ] {
            if let Some(place) = number(name).and_then(|number| self.poll_contexts.get_mut(number as usize)) {
                *place = Some(context);
            }
        }
        Ok(())
    }
}
