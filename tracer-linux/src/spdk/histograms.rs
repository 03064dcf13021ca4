//! Reads the bdevs' histograms, and turns them on and off where that is allowed.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use nvmelag_core::model::{Moment, Nanos};
use nvmelag_core::spdk::{BdevHistogram, Buckets};
use serde_json::json;

use super::rpc::{self, Client};

const GET: &str = "bdev_get_histogram";
/// How often to ask for one that was off. Only its refusal says that it is.
const RETRY: Nanos = Nanos::secs(60);

/// Those of one run of one SPDK.
#[derive(Default)]
pub struct Histograms {
    /// When each bdev last refused, or `None` if it has one.
    known: BTreeMap<String, Option<Moment>>,
    /// Those that nvmelag has turned on.
    own: BTreeSet<String>,
    /// Those that were on and stayed empty, and have been turned off and on.
    renewed: BTreeSet<String>,
}

fn switch<'a>(client: &mut Client, names: impl IntoIterator<Item = &'a String>, enable: bool) -> Result<()> {
    let call = |name| ("bdev_enable_histogram", json!({"name": name, "enable": enable}));
    client.call_all(&names.into_iter().map(call).collect::<Vec<_>>()).map(drop)
}

fn get(client: &mut Client, names: &[&String]) -> Result<BTreeMap<String, Buckets>> {
    let mut found = BTreeMap::new();
    // An answer has up to 79 kB, so few are held at a time.
    for names in names.chunks(32) {
        let answers =
            client.call_all(&names.iter().map(|name| (GET, json!({"name": name}))).collect::<Vec<_>>())?;
        for (&name, answer) in names.iter().zip(answers) {
            let histogram: Option<BdevHistogram> = rpc::parse(GET, answer.as_deref()).unwrap_or_default();
            found.extend(
                histogram.and_then(|histogram| histogram.buckets()).map(|buckets| (name.clone(), buckets)),
            );
        }
    }
    Ok(found)
}

impl Histograms {
    /// `served` has each bdev of a namespace, with whether it has been used since the last call.
    pub fn read(
        &mut self,
        client: &mut Client,
        served: &BTreeMap<&String, bool>,
        may_change: bool,
        now: Moment,
    ) -> Result<BTreeMap<String, Buckets>> {
        if !may_change {
            self.restore(client)?;
        }
        self.known.retain(|name, _| served.contains_key(name));
        let is_due = |name: &String, is_used: bool| match self.known.get(name) {
            None => true,
            Some(None) => is_used,
            Some(Some(refused)) => {
                is_used && now - *refused >= RETRY || may_change && !self.own.contains(name)
            }
        };
        let asked: Vec<&String> =
            served.iter().filter(|(name, is_used)| is_due(name, **is_used)).map(|(name, _)| *name).collect();
        let mut found = get(client, &asked)?;
        if may_change {
            let off: Vec<&String> = asked.iter().copied().filter(|name| !found.contains_key(*name)).collect();
            let stays_empty = |name: &&String| {
                self.known.get(*name) == Some(&None)
                    && found.get(*name).is_some_and(Buckets::is_empty)
                    && !self.renewed.contains(*name)
            };
            let empty: Vec<&String> = asked.iter().copied().filter(stays_empty).collect();
            self.own.extend(off.iter().copied().cloned());
            self.renewed.extend(empty.iter().copied().cloned());
            switch(client, empty.iter().copied(), false)?;
            switch(client, off.iter().chain(&empty).copied(), true)?;
            found.extend(get(client, &off)?);
        }
        self.known
            .extend(asked.into_iter().map(|name| (name.clone(), (!found.contains_key(name)).then_some(now))));
        Ok(found)
    }

    pub fn has_changed_any(&self) -> bool {
        !self.own.is_empty()
    }

    /// Turns off those that nvmelag has turned on.
    pub fn restore(&mut self, client: &mut Client) -> Result<()> {
        switch(client, &self.own, false)?;
        self.own.clear();
        Ok(())
    }
}
