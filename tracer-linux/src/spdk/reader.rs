//! Asks one SPDK for its figures. Any call may wait until its deadline, so each reader has a thread.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use nvmelag_core::model::Target;
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::spdk::answers::{BufferUser, IoStat, TargetStats};
use nvmelag_core::spdk::{Export, Meter, Sample};
use serde_json::Value;

use super::exports::Exports;
use super::histograms::Histograms;
use super::rpc::{self, Client};
use super::{Process, Socket};
use crate::clock;

const EACH_SECOND: [&str; 4] =
    ["bdev_get_iostat", "nvmf_get_stats", "framework_get_reactors", "iobuf_get_stats"];

#[derive(Clone, Copy)]
pub enum Request {
    Read {
        may_change_histograms: bool,
    },
    /// Puts back what was changed.
    Restore,
}

/// What one SPDK has served since the last reading.
#[derive(Default)]
pub struct Reading {
    pub targets: Vec<Target>,
    pub exports: Arc<[Export]>,
    pub tcp_ports: Arc<BTreeSet<u16>>,
    pub process: Option<Process>,
    /// It is another run than at the last reading, so the commands in between are missing.
    pub has_restarted: bool,
}

/// What holds for one run of SPDK.
#[derive(Default)]
struct Run {
    process: Option<Process>,
    meter: Meter,
    exports: Exports,
    histograms: Histograms,
}

pub struct Reader {
    socket: Socket,
    client: Option<Client>,
    run: Option<Run>,
}

impl Run {
    fn read(&mut self, client: &mut Client, may_change_histograms: bool) -> Result<Vec<Target>> {
        let answers = client.call_all(&EACH_SECOND.map(|method| (method, Value::Null)))?;
        // Without the second, it is a program that is built on SPDK and is no target.
        let Some(stats) = rpc::parse::<TargetStats>(EACH_SECOND[1], answers[1].as_deref())? else {
            return Ok(Vec::new());
        };
        let io: IoStat =
            rpc::parse(EACH_SECOND[0], answers[0].as_deref())?.context("it refuses bdev_get_iostat")?;
        let reactors = rpc::parse(EACH_SECOND[2], answers[2].as_deref()).unwrap_or_default();
        let pools: Option<Vec<BufferUser>> =
            rpc::parse(EACH_SECOND[3], answers[3].as_deref()).unwrap_or_default();
        let now = clock::moment();
        self.exports.update(client, stats.connections(), io.bdevs.len(), now)?;
        let backings = self.exports.all.iter().flat_map(|export| export.namespaces.values());
        let names: BTreeSet<&String> = backings.map(|backing| &backing.path).into_set();
        let served = io.bdevs.iter().filter(|bdev| names.contains(&bdev.name));
        let served: BTreeMap<&String, bool> =
            served.map(|bdev| (&bdev.name, self.meter.has_moved(bdev))).into_map();
        let histograms = self.histograms.read(client, &served, may_change_histograms, now)?;
        let (buffer_waits, completed) = (stats.buffer_waits(pools.as_deref()), stats.completed());
        Ok(self
            .meter
            .advance(Sample { io, reactors, buffer_waits, completed, histograms }, &self.exports.all))
    }
}

impl Reader {
    pub fn new(socket: Socket) -> Self {
        Self { socket, client: None, run: None }
    }

    pub fn answer(&mut self, request: Request) -> Result<Reading> {
        let has_changes = self.run.as_ref().is_some_and(|run| run.histograms.has_changed_any());
        if matches!(request, Request::Restore) && !has_changes {
            return Ok(Reading::default());
        }
        // A connection on which a call has failed is not put back.
        let connected = self.client.take().map_or_else(|| self.socket.connect(), |client| Ok(Some(client)));
        let Some(mut client) = connected? else { return Ok(Reading::default()) };
        let has_restarted = self.run.take_if(|run| run.process != client.process).is_some();
        let run = self.run.get_or_insert_with(|| Run { process: client.process, ..Run::default() });
        let targets = match request {
            Request::Read { may_change_histograms } => run.read(&mut client, may_change_histograms)?,
            Request::Restore => run.histograms.restore(&mut client).map(|()| Vec::new())?,
        };
        self.client = Some(client);
        let Exports { all, tcp_ports, .. } = &run.exports;
        Ok(Reading {
            targets,
            exports: all.clone(),
            tcp_ports: tcp_ports.clone(),
            process: run.process,
            has_restarted,
        })
    }
}
