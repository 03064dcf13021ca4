//! The real binary, against mocks of two releases of SPDK.

use nvmelag_tests::spdk::{Mock, NQN};
use nvmelag_tests::{
    Background, Daemon, Scratch, Signal, Tracer, Value, items, metric, number, run, sh, wait_for, wait_until,
};

const QUIET: &str = "trace.exclude = ['loop*', 'vd*', 'sd*', 'nvme*']\nwatchdog.enabled = false\n";

fn config(mock: &Mock, more: &str) -> String {
    format!("{QUIET}spdk = {{ sockets = ['{}'], {more} }}", mock.socket)
}

/// A trace of a few seconds of reads that take `micros`.
fn traced(mock: &Mock, more: &str, micros: u64) -> (Tracer, Value) {
    let folder = Scratch::default();
    let mut tracer = Tracer::start(&format!("--config {}", folder.write("config.toml", config(mock, more))));
    let before = mock.state().reads;
    mock.state().pace = (500, micros);
    mock.wait_for_readings(2);
    mock.state().pace = (0, 0);
    let report = tracer.stop();
    assert_eq!(report["targets"][0]["count"], mock.state().reads - before, "{report:#}");
    (tracer, report)
}

#[test]
fn by_default_both_releases_give_exact_counts_and_means_and_nothing_is_changed_or_made_up() {
    for is_recent in [false, true] {
        let mock = Mock::start(is_recent);
        mock.state().reads = 77;
        let (quick, report) = traced(&mock, "histograms = false", 200);
        let target = &report["targets"][0];
        assert!(target["nqn"] == NQN && target["implementation"] == "spdk", "{target:#}");
        assert!(target["total"]["mean_ns"] == 200_000 && target["total"]["p99_ns"].is_null(), "{target:#}");
        assert_eq!(target["namespaces"][0]["backing_device"], "Nvme0n1");
        assert_eq!((target["hostnqn"].is_string(), target["errors"].is_u64()), (is_recent, is_recent));
        assert!(report["not_measured"].to_string().contains("percentiles"));
        assert_eq!(
            (mock.calls_of("bdev_enable_histogram"), mock.calls_of("nvmf_subsystem_get_controllers")),
            (0, 1)
        );
        if is_recent {
            println!("{}", sh(format!("nvmelag report {}", quick.recording())));
            let (slow, _) = traced(&mock, "histograms = false", 900);
            let compared =
                run(format!("nvmelag compare {} {}", quick.recording(), slow.recording())).exits(1).stdout;
            assert!(compared.contains("the mean went from"), "{compared}");
        }
    }
}

#[test]
fn a_histogram_that_is_on_is_used_and_one_that_nvmelag_turns_on_is_turned_off_again() {
    for (is_recent, was_on) in [(false, true), (true, false)] {
        let mock = Mock::start(is_recent);
        mock.state().histogram = was_on.then_some(5);
        let (_, report) = traced(&mock, &format!("histograms = {}", !was_on), 1028);
        for total in [&report["targets"][0]["total"], &report["targets"][0]["namespaces"][0]["total"]] {
            assert!((number(&total["p99_ns"]) / 1_028_000.0 - 1.0).abs() < 0.04, "{total}");
        }
        assert_eq!(mock.state().histogram.is_some(), was_on);
    }
}

#[test]
fn an_incident_says_whether_the_time_went_to_the_bdev_a_reactor_or_buffers() {
    let mocks = [(); 3].map(|()| Mock::start(true));
    let daemons = mocks.each_ref().map(|mock| Daemon::start(&config(mock, "histograms = false")));
    mocks.iter().for_each(|mock| mock.state().pace = (2000, 100));
    mocks[2].wait_for_readings(12);
    mocks[1].state().is_saturated = true;
    mocks[2].state().lacks_buffers = true;
    mocks.iter().for_each(|mock| mock.state().pace = (200, 5000));
    for (daemon, told) in daemons.iter().zip([
        "went to its bdev Nvme0n1",
        "a reactor of SPDK was saturated",
        "short of buffers",
    ]) {
        let incident = wait_for("an incident", || {
            items(&daemon.ask("status --json").json()["incidents"]).first().cloned()
        });
        let summary = incident["summary"].as_str().unwrap();
        assert!(
            incident["cause"] == "target" && summary.contains(told) && summary.contains("mean latency"),
            "{incident:#}"
        );
        assert!(
            !incident.to_string().contains("p99") && !incident.to_string().contains("p50"),
            "{incident:#}"
        );
    }
    println!("{}", daemons[0].ask("status").stdout);
    let metrics = daemons[2].metrics();
    assert!(metric(&metrics, "nvmelag_spdk_buffer_waits_total") > Some(0.0));
    assert_eq!(metrics.matches("nvmelag_target_duration_seconds_bucket").count(), 1);
}

#[test]
fn one_that_hangs_or_talks_nonsense_is_reported_pages_nobody_and_costs_only_its_own_figures() {
    let (sound, sick) = (Mock::start(true), Mock::start(false));
    let daemon = Daemon::start(&format!("{QUIET}spdk.sockets = ['{}', '{}']", sound.socket, sick.socket));
    let problem = || daemon.ask("status --json").json()["sources"]["spdk"].as_str().map(String::from);
    (sound.state().pace, sick.state().pace) = ((10, 100), (10, 100));
    sick.wait_for_readings(2);
    sick.state().hangs = true;
    wait_until("the hang", || {
        problem().is_some_and(|problem| problem.contains(&sick.socket) && problem.contains("answer"))
    });
    assert!(daemon.ask("status").stdout.contains("What SPDK serves is not watched"));
    sound.wait_for_readings(2);
    for (garbage, told) in [("<html>".into(), "not JSON-RPC"), (" ".repeat(17 << 20), "larger than 16 MiB")] {
        sick.state().garbage = Some(garbage);
        sick.state().hangs = false;
        wait_until(told, || problem().is_some_and(|problem| problem.contains(told)));
    }
    sick.state().garbage = None;
    wait_until("it to recover", || problem().is_none());
    assert_eq!(daemon.count("io_stalled"), 0);
}

#[test]
fn a_socket_is_found_in_a_container_and_trusted_only_if_it_is_root_s() {
    let (mock, folder) = (Mock::start(true), Scratch::default());
    // This stands for SPDK: it has its name, and passes the calls on to the mock.
    sh(format!("cp $(command -v socat) {folder}/reactor_0; chmod 777 {}", mock.socket));
    let contained = |user: &str| {
        Background::start(format!(
            "unshare --mount sh -c 'mount -t tmpfs none /var/tmp
                exec {user} {folder}/reactor_0 UNIX-LISTEN:/var/tmp/spdk.sock UNIX-CONNECT:{}'",
            mock.socket
        ))
    };
    let mut stranger = contained("setpriv --reuid=65534");
    let daemon = Daemon::start(QUIET);
    let status = || daemon.ask("status --json").json();
    wait_until("the refusal", || {
        status()["sources"]["spdk"].to_string().contains("root does not own /var/tmp/spdk.sock")
    });
    assert!(mock.state().methods.is_empty());
    stranger.stop(Signal::KILL);

    let target = contained("");
    wait_until("the subsystem", || status()["targets"][0]["implementation"] == "spdk");
    target.signal(Signal::STOP);
    let mut daemon = daemon;
    assert!(daemon.next_of("io_stalled", NQN)["message"].to_string().contains("SPDK has not run"));
    target.signal(Signal::CONT);
    assert_eq!(daemon.next_of("io_resumed", NQN)["reason"], "recovered");
}
