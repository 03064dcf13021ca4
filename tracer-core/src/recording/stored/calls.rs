//! Calls as they are stored. Each name of a process or a file is under a key `call_names`, so that it can be taken out.

use std::collections::BTreeMap;

use enum_map::EnumMap;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::histogram::Histogram;
use super::names::{Name, Table};
use super::{Shape, UnknownFields};
use crate::model::{self, AsyncIo, Call, CallLayer, Cgroup, FileSystem, Freeze, Nanos, Process};
use crate::order::IntoOrdered;

type Times = Table<Call, Histogram>;

/// A record's text without the names of processes and files.
pub fn without_call_names(record: &str) -> serde_json::Result<String> {
    const KEY: &str = r#""call_names":"#;
    let (mut kept, mut rest) = (String::new(), record);
    while let Some((before, from_value)) = rest.split_once(KEY) {
        let mut values = serde_json::Deserializer::from_str(from_value).into_iter::<IgnoredAny>();
        values.next().transpose()?;
        kept.extend([before, KEY, "{}"]);
        rest = &from_value[values.byte_offset()..];
    }
    Ok(kept + rest)
}

sparse! {
    /// See [`model::JobCalls`].
    pub struct JobCalls {
        name: Option<String>,
        times: Times,
        untimed: Vec<Name<AsyncIo>>,
    }
}

impl Shape for JobCalls {
    type Model = model::JobCalls;

    fn store(model::JobCalls { name, times, untimed }: Self::Model) -> Self {
        Self { name, times: Shape::store(times), untimed: untimed.into_iter().map(Name::Known).collect() }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        let untimed =
            self.untimed.into_iter().filter_map(|name| name.known("untimed", unknown_fields)).into_set();
        model::JobCalls { name: self.name, times: self.times.load(unknown_fields), untimed }
    }
}

sparse! {
    /// Who made a slow call, and on what.
    pub struct Caller {
        process: Option<Process>,
        file: Option<String>,
    }
}

/// See [`model::SlowCall`].
#[derive(PartialEq, Serialize, Deserialize)]
pub struct SlowCall {
    time: Timestamp,
    cgroup: Cgroup,
    call: Name<Call>,
    file_system: FileSystem,
    total_ns: Nanos,
    layers_ns: Table<CallLayer, Nanos>,
    #[serde(default)]
    call_names: Caller,
}

impl SlowCall {
    fn store(
        model::SlowCall { time, process, cgroup, call, file, file_system, total, layers }: model::SlowCall,
    ) -> Self {
        let layers_ns = Table(layers.into_iter().filter(|&(_, time)| time > Nanos::ZERO).into_map());
        let call_names = Caller { process, file };
        Self { time, cgroup, call: Name::Known(call), file_system, total_ns: total, layers_ns, call_names }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Option<model::SlowCall> {
        let Self { time, cgroup, call, file_system, total_ns: total, layers_ns, call_names } = self;
        let Caller { process, file } = call_names;
        let layers = EnumMap::from_fn(|layer| layers_ns.0.get(&layer).copied().unwrap_or_default());
        let call = call.known("call", unknown_fields)?;
        Some(model::SlowCall { time, process, cgroup, call, file, file_system, total, layers })
    }
}

sparse! {
    /// The tables of [`model::Calls`] that have names in them, as lists of pairs.
    pub struct NamedCalls {
        processes: Vec<(Option<Process>, Times)>,
        files: Vec<(Option<String>, Times)>,
    }
}

sparse! {
    /// See [`model::Calls`].
    pub struct Calls {
        observed: Nanos,
        jobs: BTreeMap<Cgroup, JobCalls>,
        call_names: NamedCalls,
        slowest: Vec<SlowCall>,
        missed: u64,
        freezes: Option<Vec<Freeze>>,
    }
}

fn store_pairs<K>(table: BTreeMap<K, model::CallTimes>) -> Vec<(K, Times)> {
    table.into_iter().map(|(key, times)| (key, Shape::store(times))).collect()
}

fn load_pairs<K: Ord>(
    pairs: Vec<(K, Times)>,
    unknown_fields: &mut UnknownFields,
) -> BTreeMap<K, model::CallTimes> {
    pairs.into_iter().map(|(key, times)| (key, times.load(unknown_fields))).into_map()
}

impl Shape for Calls {
    type Model = model::Calls;

    fn store(
        model::Calls { observed, has_gaps: _, jobs, processes, files, slowest, missed, freezes }: Self::Model,
    ) -> Self {
        let call_names = NamedCalls { processes: store_pairs(processes), files: store_pairs(files) };
        let slowest = slowest.into_iter().map(SlowCall::store).collect();
        Self { observed, jobs: Shape::store(jobs), call_names, slowest, missed, freezes }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        let Self { observed, jobs, call_names, slowest, missed, freezes } = self;
        model::Calls {
            observed,
            has_gaps: false,
            jobs: jobs.load(unknown_fields),
            processes: load_pairs(call_names.processes, unknown_fields),
            files: load_pairs(call_names.files, unknown_fields),
            slowest: slowest.into_iter().filter_map(|call| call.load(unknown_fields)).collect(),
            missed,
            freezes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::slow_call;

    #[test]
    fn calls_come_back_whole_and_without_their_names_keep_all_else() {
        let file = Some(r#"/secret "call_names":{"}"#.to_owned());
        let call =
            model::SlowCall { file: file.clone(), ..slow_call(3, "sda", CallLayer::Journal, Nanos::SECOND) };
        let times: model::CallTimes = [(Call::Fsync, model::Histogram::new(9, &[1], 40))].into();
        let job =
            model::JobCalls { name: Some("db".into()), times: times.clone(), untimed: [AsyncIo::Aio].into() };
        let calls = model::Calls {
            observed: Nanos::SECOND,
            has_gaps: false,
            jobs: [(call.cgroup.clone(), job)].into(),
            processes: [(call.process.clone(), times.clone())].into(),
            files: [(file, times.clone()), (None, times)].into(),
            slowest: vec![call.clone()],
            missed: 2,
            freezes: Some(Vec::new()),
        };
        let text = serde_json::to_string(&Calls::store(calls.clone())).unwrap();
        let load =
            |text: &str| serde_json::from_str::<Calls>(text).unwrap().load(&mut UnknownFields::default());
        assert_eq!(load(&text), calls);
        let slowest = vec![model::SlowCall { process: None, file: None, ..call }];
        let nameless = model::Calls { processes: BTreeMap::new(), files: BTreeMap::new(), slowest, ..calls };
        assert_eq!(load(&without_call_names(&text).unwrap()), nameless);
    }
}
