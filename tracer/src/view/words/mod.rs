//! The lines and tables of a report, as the text, the HTML and `top` all show them.

mod context;
mod device;
mod events;
mod latency;
mod rdma;
mod slow;
mod target;
mod tenant;
mod time;

pub use self::context::context_lines;
pub use self::device::{device_lines, idle_line, neighbour_lines};
pub use self::events::event_lines;
pub use self::latency::{latency_table, queue_table, queues_title, wait_cells};
pub use self::rdma::{rdma_table, rdma_title};
pub use self::slow::{slow_line, slowest_table, slowest_title};
pub use self::target::{
    initiator_table, namespace_sums, namespace_table, service_table, subsystem_lines, subsystem_title,
    target_queue_table,
};
pub use self::tenant::{NO_TENANTS, TENANTS_TITLE, host_tenant_table, limit_lines, tenant_table};
pub use self::time::{time_of_day, title};
