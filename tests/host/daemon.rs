//! The daemon keeps working through reloads and hostile surroundings.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use nvmelag_tests::{
    Background, Daemon, Fio, Loop, Scratch, Signal, device, fio, json, metric, number, run, sh, wait_for,
    wait_until,
};
use rustix::net::{self, AddressFamily, SocketType};

use crate::{ALONE, as_nobody};

#[test]
fn it_counts_what_fio_did_and_can_say_what_just_happened() {
    let disk = Loop::new("");
    let mut daemon = Daemon::start(&disk.config());
    let value = |series: &str| metric(&daemon.metrics(), &series.replace("DISK", &disk.name)).unwrap();
    let accounted = || {
        value("nvmelag_io_duration_seconds_count{device=\"DISK\",op=\"write\"}")
            + value("nvmelag_io_unmeasured_total{device=\"DISK\"}")
    };
    fio(&disk.path, "--rw=write --number_ios=700");
    wait_until("the writes", || accounted() == 700.0);
    assert!(!daemon.metrics().contains("nvmelag_queue_io"));
    assert_eq!(
        sh(format!("curl -sf --compressed http://{}/metrics | promtool check metrics 2>&1", daemon.listen)),
        ""
    );
    let file = format!("{}/snapshot", daemon.folder);
    daemon.ask(&format!("snapshot -o - > {file}")).exits(0);
    for arguments in ["--since 10m", &file] {
        let report = daemon.ask(&format!("report --json {arguments}")).exits(0).json();
        assert_eq!(
            number(&device(&report, &disk.name)["ops"]["write"]["count"])
                + number(&device(&report, &disk.name)["unmeasured"]),
            700.0
        );
    }
    // On a busy machine a write can stall, which changes the exit status for some seconds.
    let status = wait_for("all to be well", || {
        Some(daemon.ask("status --json")).filter(|status| status.code == Some(0))
    });
    assert_eq!(status.json()["devices"][0]["name"], disk.name);
    run(format!("{} status --config {}/config.toml", as_nobody(&daemon.folder, ""), daemon.folder))
        .refuses("only root may ask");
    daemon.process.stop(Signal::INT).exits(0);
}

#[test]
fn a_good_reload_applies_and_a_bad_one_leaves_the_old_configuration() {
    let disk = Loop::new("");
    let (daemon, _load) =
        (Daemon::start(&disk.config()), Fio::start(&disk.path, &disk.name, "--rate_iops=100"));
    daemon.reload(&format!("{}metrics.per_queue = true", disk.config()));
    let count = daemon.wait_for_metric("nvmelag_queue_io_duration_seconds_count", |count| count > 0.0);
    daemon.reload("metrics.per_qeue = false");
    assert!(
        daemon.process.stderr().contains("the old configuration stays")
            && daemon.process.stderr().contains("`per_queue`")
    );
    assert_eq!(metric(&daemon.metrics(), "nvmelag_config_reload_success"), Some(0.0));
    daemon.wait_for_metric("nvmelag_queue_io_duration_seconds_count", |later| later > count);
}

#[test]
fn reloads_during_an_audit_leave_one_audit_pending() {
    let daemon = Daemon::start_in(Scratch::default(), "unshare --mount nvmelag", ALONE);
    let (folder, id) = (&daemon.folder, daemon.process.id());
    let wait_for_sleep = |thread: &str| {
        wait_until(thread, || sh(format!("cat /proc/{id}/task/*/stat")).contains(&format!("({thread}) S")));
    };
    // Each audit reads this file once. With a pipe in its place, it waits until the test has closed that.
    let mount_pipe = |name: &str| {
        let file = "/sys/devices/system/cpu/online";
        sh(format!(
            "mkfifo {folder}/{name}; nsenter --mount --target {id} mount --bind {folder}/{name} {file}"
        ));
        format!("{folder}/{name}")
    };
    let open_if_read =
        |pipe: &str| File::options().write(true).custom_flags(libc::O_NONBLOCK).open(pipe).ok();
    daemon.wait_for_metric("nvmelag_check_result", |_| true);

    let pipe = mount_pipe("first");
    daemon.reload(ALONE);
    let first = wait_for("the first audit", || open_if_read(&pipe));
    for _ in 0..5 {
        daemon.reload(&format!("{ALONE}[[expect]]\ninterfaces = ['no-such-port']\nmtu = 9000"));
    }
    wait_for_sleep("reload");
    let pipe = mount_pipe("second");
    drop(first);
    let second = wait_for("the pending audit", || open_if_read(&pipe));
    let pipe = mount_pipe("third");
    drop(second);
    wait_until("its result", || daemon.metrics().contains("subject=\"expect:0\""));
    wait_for_sleep("audit");
    assert!(open_if_read(&pipe).is_none(), "a third audit has begun");
}

#[test]
fn http_is_read_only_and_stalled_clients_keep_no_scraper_out() {
    let daemon = Daemon::start(ALONE);
    let status = |request: &str| daemon.http(request)[9..12].to_owned();
    assert_eq!(
        ["GET /healthz", "GET /readyz", "HEAD /metrics", "POST /metrics", "GET /other"].map(status),
        ["200", "200", "200", "405", "404"]
    );
    let descriptors = daemon.held().descriptors;
    let stall = |request: &str| {
        let mut stream = TcpStream::connect(&daemon.listen).unwrap();
        let _ = stream.write_all(request.as_bytes());
        stream
    };
    let mut answer = [0; 12];
    let oversized =
        stall(&format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(50_000))).read_exact(&mut answer);
    assert!(oversized.is_err() || answer.ends_with(b"431"));
    let _stalled: Vec<TcpStream> = (0..100).map(|_| stall("GET /met")).collect();
    assert!(daemon.metrics().contains("nvmelag_build_info") && daemon.held().descriptors < descriptors + 50);
    wait_until("the stalled clients to be dropped", || daemon.held().descriptors <= descriptors);
}

#[test]
fn it_goes_on_with_stdout_closed_or_blocked_and_with_a_state_dir_that_is_read_only() {
    for redirection in [">&-", "1<>pipe"] {
        let folder = Scratch::default();
        let config = folder.write(
            "config.toml",
            format!(
                "listen = '127.0.0.1:0'\nstate_dir = '/proc/none'\nruntime_dir = '{folder}/run'\n{ALONE}"
            ),
        );
        let fill = "mkfifo pipe; exec 9<>pipe; dd if=/dev/zero of=pipe oflag=nonblock 2>/dev/null";
        let mut daemon = Background::start(format!(
            "bash -c 'cd {folder}; {fill}; exec nvmelag daemon --config {config} {redirection}'"
        ));
        daemon.wait_for_log("cannot use state_dir /proc/none");
        let ask = |command: &str| run(format!("nvmelag {command} --config {config}"));
        wait_until("it to observe", || ask("report --json").code == Some(0));
        ask("test-event").exits(0);
        daemon.stop(Signal::TERM).exits(0);
    }
}

#[test]
fn a_stepped_wall_clock_changes_no_duration() {
    let (disk, folder) = (Loop::new(""), Scratch::default());
    let offset = folder.write("offset", "+0");
    // The library moves only this process's wall clock.
    let library = sh("dpkg -L libfaketime | grep libfaketimeMT.so.1");
    let program = format!(
        "env LD_PRELOAD={library} FAKETIME_TIMESTAMP_FILE={offset} FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 nvmelag"
    );
    let (daemon, _load) = (
        Daemon::start_in(folder, &program, &disk.config()),
        Fio::start(&disk.path, &disk.name, "--rate_iops=100"),
    );
    for (step, days) in [("+30d", 30), ("-30d", -30)] {
        sh(format!("echo {step} > {offset}.new; mv {offset}.new {offset}"));
        let report = wait_for("an interval after the step", || {
            let report = daemon.ask("report --json").exits(0).json();
            let last: jiff::Timestamp =
                device(&report, &disk.name)["timeline"].as_array()?.last()?["time"].as_str()?.parse().ok()?;
            ((last.as_second() - jiff::Timestamp::now().as_second() - days * 86_400).abs() < 600)
                .then_some(report)
        });
        assert!(
            number(&report["duration_seconds"]) < 200.0
                && number(&device(&report, &disk.name)["oldest_inflight_ns"]) < 2e11
        );
    }
    assert!(daemon.http("GET /healthz").starts_with("HTTP/1.1 200"));
}

#[test]
fn systemd_hears_that_it_is_ready_alive_and_stopping() {
    let folder = Scratch::default();
    let socket = UnixDatagram::bind(format!("{folder}/notify")).unwrap();
    socket.set_nonblocking(true).unwrap();
    let program = format!(
        "sh -c 'WATCHDOG_PID=$$ WATCHDOG_USEC=60000000 NOTIFY_SOCKET={folder}/notify exec nvmelag \"$@\"' sh"
    );
    let daemon = Daemon::start_in(folder, &program, ALONE);
    let hears = |message: &str| {
        let mut heard = [0; 64];
        wait_until(message, || socket.recv(&mut heard).is_ok() && heard.starts_with(message.as_bytes()));
    };
    hears("READY=1");
    hears("WATCHDOG=1");
    daemon.process.signal(Signal::TERM);
    hears("STOPPING=1");
}

/// Asks for the metrics, with next to no room to receive them.
fn ask_and_never_read(daemon: &Daemon) -> TcpStream {
    let address: SocketAddr = daemon.listen.parse().unwrap();
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::sockopt::set_socket_recv_buffer_size(&socket, 1024).unwrap();
    net::connect(&socket, &address).unwrap();
    let mut stream = TcpStream::from(socket);
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
    stream
}

#[test]
fn scrapes_get_through_clients_that_ask_and_never_read() {
    const CLIENTS: usize = 600;
    const PACE: Duration = Duration::from_millis(5);
    // Each receiver has series of its own, so these make a page that no socket's buffer holds.
    let hooks = "[[hook]]\ncommand = ['true']\nevents = ['io_stalled']\n".repeat(800);
    let daemon = Daemon::start(&format!("{ALONE}{hooks}"));
    assert!(daemon.metrics().len() > 200_000);
    let before = daemon.held().descriptors;
    std::thread::scope(|scope| {
        let flood = scope.spawn(|| {
            let mut stalled = Vec::new();
            for _ in 0..CLIENTS {
                stalled.push(ask_and_never_read(&daemon));
                std::thread::sleep(PACE);
            }
            stalled
        });
        while !flood.is_finished() {
            let page = daemon.metrics();
            assert!(page.contains("receiver=\"hook:799\""), "cut off after {} bytes", page.len());
        }
        assert!(daemon.held().descriptors < before + 300);
    });
}

/// A line of `/proc/PID/status`, in KiB.
fn memory(daemon: &Daemon, name: &str) -> u64 {
    sh(format!("awk '/^{name}:/ {{ print $2 }}' /proc/{}/status", daemon.process.id())).parse().unwrap()
}

#[test]
fn its_files_are_locked_in_memory_and_its_spare_buffers_are_not() {
    let daemon = Daemon::start(ALONE);
    assert_eq!(metric(&daemon.metrics(), "nvmelag_source_up{source=\"memory\"}"), Some(1.0));
    let smaps = std::fs::read_to_string(format!("/proc/{}/smaps", daemon.process.id())).unwrap();
    let mut mapping = "";
    for line in smaps.lines() {
        if let Some(flags) = line.strip_prefix("VmFlags:") {
            let is_code = mapping.contains(" r-xp ") && mapping.contains('/');
            assert!(!is_code || flags.contains(" lo"), "{mapping}");
        } else if !line.split(' ').next().unwrap().ends_with(':') {
            mapping = line;
        }
    }
    // One buffer for a NIC's counters alone is this large.
    assert!((1..64 << 10).contains(&memory(&daemon, "VmLck")));
}

#[test]
fn without_the_right_to_lock_memory_it_warns_and_works() {
    for limit in [0, 64 << 10, 4 << 20] {
        let folder = Scratch::default();
        let program = format!("prlimit --memlock={limit} {}", as_nobody(&folder, ""));
        let daemon = Daemon::start_in(folder, &program, ALONE);
        assert!(daemon.process.wait_for_log("cannot lock the daemon in memory").contains("CAP_IPC_LOCK"));
        daemon.ask("test-event").exits(0);
        assert_eq!(metric(&daemon.metrics(), "nvmelag_source_up{source=\"memory\"}"), Some(0.0));
    }
}

#[test]
fn a_tracer_that_hangs_shows_no_old_figures_and_gets_no_watchdog_killed() {
    let disk = Loop::new("");
    let folder = Scratch::default();
    let systemd = UnixDatagram::bind(format!("{folder}/notify")).unwrap();
    systemd.set_nonblocking(true).unwrap();
    let program = format!(
        "unshare --mount sh -c 'WATCHDOG_PID=$$ WATCHDOG_USEC=60000000 NOTIFY_SOCKET={folder}/notify \
         exec nvmelag \"$@\"' sh"
    );
    let daemon = Daemon::start_in(Scratch::default(), &program, &disk.config());
    let is_fed = || {
        let mut heard = [0; 64];
        systemd.recv(&mut heard).is_ok() && heard.starts_with(b"WATCHDOG=1")
    };
    let wait_for_tracer = |up: f64| {
        wait_until("the tracer's state", || {
            is_fed();
            metric(&daemon.metrics(), "nvmelag_source_up{source=\"block\"}") == Some(up)
        });
    };
    // Opening a pipe blocks, as an attribute of a frozen queue does. Only the daemon sees this mount.
    let inside = format!("nsenter --mount --target {}", daemon.process.id());
    let attribute = format!("/sys/block/{}/size", disk.name);
    sh(format!("mkfifo {folder}/pipe; {inside} mount --bind {folder}/pipe {attribute}"));
    wait_for_tracer(0.0);
    assert!(!daemon.metrics().contains(&format!("device=\"{}\"", disk.name)));
    let status = daemon.ask("status --json").json();
    assert!(status["sources"]["block"].as_str().unwrap().contains("the tracer hangs"));
    assert_eq!(status["devices"], json!([]));
    assert!(daemon.http("GET /healthz").starts_with("HTTP/1.1 200"));
    while is_fed() {}
    wait_until("systemd's watchdog to be fed", is_fed);

    sh(format!("{inside} umount --lazy {attribute}; : > {folder}/pipe"));
    wait_for_tracer(1.0);
}

#[test]
fn after_a_failed_bpf_call_it_goes_on_without_the_probes() {
    let disk = Loop::new("");
    let mut daemon = Daemon::start(&disk.config());
    let mut strace = Background::start(format!(
        "strace -f -o /dev/null -e trace=bpf -e inject=bpf:error=EIO -p {}",
        daemon.process.id()
    ));
    daemon.process.wait_for_log("the tracer has failed");
    strace.stop(Signal::TERM);
    let page = daemon.metrics();
    assert_eq!(metric(&page, "nvmelag_source_up{source=\"block\"}"), Some(0.0));
    assert_eq!(metric(&page, "nvmelag_io_duration_seconds_count"), None);
    let status = wait_for("the disk", || {
        let status = daemon.ask("status --json").json();
        (status["devices"][0]["name"] == disk.name).then_some(status)
    });
    assert!(status["devices"][0]["iops"].is_null());
    assert!(daemon.http("GET /healthz").starts_with("HTTP/1.1 200"));
    daemon.process.stop(Signal::TERM).exits(0);
}
