//! A month of history of 24 disks and 50 tenants.

use std::io::Cursor;
use std::time::Instant;

use jiff::Timestamp;
use nvmelag_core::model::{Interval, Nanos, Setup};
use nvmelag_core::recording::{Coarsener, Cut, When};
use nvmelag_core::settings::{HistoryConfig, RecorderConfig};

use super::Load;
use crate::history::{History, Question, Recent, Writer};

const MINUTES: u64 = 30 * 24 * 60;

fn time(minute: u64) -> Timestamp {
    Timestamp::from_second(1_799_971_200 + 60 * minute.cast_signed()).unwrap()
}

#[test]
#[ignore = "a benchmark"]
fn a_month_of_history() {
    let (mut load, mut coarsener) = (Load::new(24, 8).with_tenants(50, 2), Coarsener::new(Coarsener::MINUTE));
    let minutes: Vec<Interval> = (0..=180)
        .filter_map(|second| {
            load.fill();
            coarsener.add(&Interval { start: Nanos::secs(second).after(time(0)), ..load.drain(second) })
        })
        .collect();
    let folder = tempfile::tempdir().unwrap();
    let history = History::in_state_dir(folder.path());
    let mut writer = Writer::new(history.clone());
    for (minute, figures) in (0..MINUTES).zip(minutes.iter().cycle()) {
        let interval = Interval { start: time(minute), ..figures.clone() };
        writer.add_minute(interval, &Setup::default(), &HistoryConfig::default()).unwrap();
    }
    let files =
        ["minutes", "hours"].map(|kind| std::fs::read_dir(folder.path().join("history").join(kind)).unwrap());
    let [minutes, hours] =
        files.map(|files| files.flatten().map(|file| file.metadata().unwrap().len()).collect::<Vec<_>>());
    let mib = minutes.iter().chain(&hours).sum::<u64>() >> 20;
    println!(
        "result: a month of history: {mib} MiB, with {} of its {} hours by the minute",
        minutes.len(),
        MINUTES / 60
    );
    for (name, since, until) in [
        ("its first hour", 0, 60),
        ("a late hour", MINUTES - 90, MINUTES - 30),
        ("its last day", MINUTES - 1440, MINUTES),
        ("all of it", 0, MINUTES),
    ] {
        let (since, until) = (Some(When::At(time(since))), Some(When::At(time(until))));
        let (began, mut bytes) = (Instant::now(), Vec::new());
        let past = history.past(
            Question { since, until },
            &Recent::default(),
            RecorderConfig::default().keep,
            time(MINUTES),
        );
        past.unwrap().write_to(&mut bytes).unwrap();
        let report =
            crate::commands::report::sum_up(Cursor::new(bytes), Cut { since, until, ..Cut::default() })
                .unwrap();
        assert_eq!(report.devices.len(), 24);
        println!("result: a report of {name}: {:.2} s", began.elapsed().as_secs_f64());
    }
}
