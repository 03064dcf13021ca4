//! The plain values that flow from sources to decisions and views.

mod calls;
mod cause;
mod context;
mod degradation;
mod detail;
mod device;
mod event;
mod histogram;
mod importance;
mod interval;
mod io;
mod marking;
mod merge;
mod neighbour;
mod nic;
mod nvme_status;
mod objective;
mod pause;
mod pcie;
mod port_user;
mod pressure;
mod selection;
mod setup;
mod source;
mod target;
mod tenant;
mod units;
mod volume;
mod volume_stack;
mod worker;

pub use calls::{
    AsyncIo, Call, CallLayer, CallTimes, Calls, FileSystem, Freeze, JobCalls, Process, SlowCall,
    time_in_calls,
};
pub use cause::{Cause, Confidence};
pub use context::{Context, Controller, Counter, RdmaPort};
pub use degradation::Degradation;
pub use detail::{Sampled, TraceDetail};
pub use device::{AnaState, Device, DiskId, HardwareId, PowerSaving, Transport, Unusable};
pub use event::{
    AWAIT_RECOVERY, Detail, DeviceEnd, Ending, Event, EventKind, PauseEnd, PauseEvidence, PauseStart, Place,
    Reason, Severity,
};
pub use histogram::{Histogram, Summary};
pub use importance::Importance;
pub use interval::{Activity, Blindness, Interval, PollContext, Polling, Vector};
pub use io::{
    DeviceActivity, IoCount, Latency, Op, Outcome, Queue, QueueActivity, QueueFlow, STALL, SizeClass,
    SlowRequest, Stage, UNACKNOWLEDGED, Waiting,
};
pub use marking::{Egress, Marking, PathPriorities, kernel_priority_of};
pub use merge::{Merge, Tally};
pub use neighbour::Neighbour;
pub use nic::{Buffers, DcbxOwner, Driver, Dscp, Ets, NicSettings};
pub use nvme_status::NvmeStatus;
pub use objective::{Objective, ObjectiveMiss, ObjectiveState, ObjectiveStatus, PercentileRank};
pub use pause::{Direction, Lane, Pause, PauseState, Priority, PriorityMask, Role};
pub use pcie::{PcieFault, PcieLink, PcieRate};
pub use port_user::{PortUser, RdmaJob};
pub use pressure::{Pressure, Pressures, Resource};
pub use selection::{Selection, Selector};
pub use setup::{Setup, StoredBaselines};
pub use source::{Source, Sources};
pub use target::{Backing, Implementation, Initiator, Nsid, PendingCommand, ServedNamespace, Spdk, Target};
pub use tenant::{Cgroup, IoLimit, PodNames, Tenant, TenantActivity, TenantKind, Tenants, Usage};
pub use units::{LinkSpeed, Moment, Nanos, Now};
pub use volume::{Volume, VolumeActivity, VolumeDescription, VolumeIo, VolumeState, Volumes};
pub use volume_stack::VolumeStack;
pub use worker::{Cpu, WorkerWait};
