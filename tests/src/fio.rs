//! fio, the independent witness.

use serde_json::Value;

use crate::{Background, Signal, number, sh, wait_for_reads};

/// Direct 4 KiB random reads, one at a time, unless `more` says otherwise.
fn command(disk: &str, more: &str) -> String {
    format!(
        "fio --thread --name=t --filename={disk} --direct=1 --rw=randread --ioengine=libaio --group_reporting --output-format=json {more}"
    )
}

/// The first job of fio's report, which must have had no error.
#[track_caller]
fn job(report: &str) -> Value {
    let report: Value = serde_json::from_str(&report[report.find('{').unwrap()..]).unwrap();
    assert!(number(&report["jobs"][0]["error"]) == 0.0, "{report}");
    report["jobs"][0].clone()
}

#[track_caller]
pub fn fio(disk: &str, more: &str) -> Value {
    job(&sh(command(disk, more)))
}

/// A load that goes on until it is stopped.
pub struct Fio(Background);

impl Fio {
    /// Returns once `counted` has done some reads. Under multipath, only a path counts them.
    pub fn start(disk: &str, counted: &str, more: &str) -> Self {
        let fio = Self(Background::start(command(disk, &format!("--time_based --runtime=1h {more}"))));
        wait_for_reads(counted, 10);
        fio
    }

    #[track_caller]
    pub fn stop(mut self) -> Value {
        job(&self.0.stop(Signal::INT).stdout)
    }
}
