//! The words for what held an SPDK target up.

use nvmelag_core::text::{counted, percent};
use nvmelag_diagnosis::finding::SpdkLimit;

/// As a clause.
pub fn state(limit: SpdkLimit) -> String {
    match limit {
        SpdkLimit::Stopped => "SPDK did not run".into(),
        SpdkLimit::Reactor(load) => {
            format!("a reactor of SPDK was saturated, at {} of its time", percent(load))
        }
        SpdkLimit::Buffers(waits) => format!("SPDK was short of buffers, with {}", counted(waits, "wait")),
    }
}

pub fn advice(limit: SpdkLimit) -> &'static str {
    match limit {
        SpdkLimit::Stopped => {
            "Find out why SPDK does not run: its process may be stopped, frozen or in a debugger. Read its log."
        }
        SpdkLimit::Reactor(_) => {
            "Give SPDK more cores, or spread the initiators' queues over them. `rpc.py framework_get_reactors` shows each one's load."
        }
        SpdkLimit::Buffers(_) => {
            "Give SPDK more buffers: `num_shared_buffers` of its transport, or the pools of `iobuf_set_options`."
        }
    }
}
