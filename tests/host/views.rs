//! What people read: the text, `status`, the HTML report in Chromium, and `top` in a terminal.

use nvmelag_tests::{
    Daemon, Fio, Loop, ROOT, Scratch, Signal, Terminal, Value, items, json, run, sh, wait_for,
    wait_for_reads, wait_until,
};

use crate::ALONE;

/// Runs in a page that has the report in a frame, and writes down what the browser made of it.
const INSPECTOR: &str = "<iframe src=report.html width=WIDTH height=900 onload='
    const page = this.contentDocument, size = (part) => page.querySelector(part).getBoundingClientRect();
    const links = [...page.querySelectorAll(`[href]`)].map((link) => link.getAttribute(`href`));
    const marked = page.querySelector(`.disk .span`).parentNode.getAttribute(`href`);
    document.body.textContent = [
        this.contentWindow.getComputedStyle(page.body).backgroundColor,
        `drawn=${[`.heat`, `.line.p99`, `path.storm`, `.stages .device`, `.span`].every((part) => size(part).width > 1)}`,
        `aligned=${size(`.heat`).left >= size(`.disk .grid`).left - 1 && size(`path.storm`).right <= size(`.disk .grid`).right + 1}`,
        `linked=${links.every((link) => link[0] == `#` && page.querySelector(link)) && !!page.querySelector(`.finding ${marked}`)}`,
        `foreign=${page.querySelectorAll(`script, img, link, [src]`).length}`,
        `overflow=${page.documentElement.scrollWidth > WIDTH}`,
        page.querySelector(`.disk h2`).textContent,
    ].join(` `)'></iframe>";

#[test]
fn the_html_report_draws_in_light_and_dark_wide_and_narrow_and_names_stay_text() {
    let folder = Scratch::default();
    sh(format!(
        "zcat {ROOT}/tracer-core/formats/recording-v1.nvmelag | sed 's/nvme1c1n1/<img src=x>/g' | split -l 1 --filter=gzip > {folder}/recording
         nvmelag report {folder}/recording --html {folder}/report.html"
    ));
    let browser = format!(
        "chromium --headless --no-sandbox --disable-gpu --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir={folder}/profile"
    );
    for (scheme, background, width) in [(1, "rgb(255, 255, 255)", "1100"), (0, "rgb(20, 23, 28)", "390")] {
        let inspector = INSPECTOR.replace("WIDTH", width);
        let page = folder
            .write("inspector.html", format!("<meta name=color-scheme content='light dark'>{inspector}"));
        let seen = sh(format!(
            "{browser} --allow-file-access-from-files --blink-settings=preferredColorScheme={scheme} --dump-dom file://{page}"
        ));
        assert!(
            seen.contains(&format!(
                "{background} drawn=true aligned=true linked=true foreign=0 overflow=false nvme1n1 (path &lt;img src=x&gt;)"
            )),
            "{seen}"
        );
    }
}

#[test]
fn a_report_begins_with_its_verdict() {
    let text = sh(format!("nvmelag report {ROOT}/tracer-core/formats/recording-v1.nvmelag"));
    let screen = text.lines().take(24).collect::<Vec<_>>().join("\n");
    assert!(screen.lines().next().unwrap().contains("pfc_storm"), "{screen}");
    assert!(screen.contains("Affected: nvme1n1 (path nvme1c1n1)") && screen.contains("Next: "), "{screen}");
}

/// A synthetic recording of a target with two disks. Each second, two tenants read from `sda`, and two hosts
/// from `nqn.a` and `nqn.b`, with times in `bucket`. Their controllers' numbers begin at `cntlid`.
fn synthetic_target(folder: &Scratch, name: &str, cntlid: u64, bucket: u64) -> String {
    let times = |count: u64, bucket: u64| {
        let lower_edge_ns = (16 + bucket % 16) << (bucket / 16 + 1);
        json!({"sum": count * (lower_edge_ns + 1), "first": bucket, "counts": [count]})
    };
    let reads = |count, bucket| json!({"read": {"bytes": count * 4096, "total": times(count, bucket)}});
    let disk = |name: &str| json!({"name": name, "namespace": name});
    let controller = |nqn: &str, host: u64, disk: &str| {
        json!({
            "nqn": nqn, "controller": cntlid + host, "knows_pending": true,
            "initiator": {"hostnqn": format!("nqn.host-{host}"), "host_address": format!("10.0.0.{host}")},
            "queues": {"0": times(1000, bucket)},
            "namespaces": {"1": {"backing": {"path": format!("/dev/{disk}"), "disks": [disk]}, "ops": reads(1000, bucket)}},
        })
    };
    let tenants = json!({
        "/jobs/a": {"ops": reads(700, 200), "by_submitter": true},
        "/kubepods/pod1": {"name": "prod/db", "kind": "pod", "ops": reads(300, 200)},
    });
    let activity = json!({
        "devices": {
            "1": {"device": disk("sda"), "ops": reads(1000, 200), "waits": {"read": times(1000, 240)}, "tenants": tenants},
            "2": {"device": disk("sdb"), "ops": reads(1000, 200)},
        },
        "targets": {"a": controller("nqn.a", 1, "sda"), "b": controller("nqn.b", 2, "sdb")},
    });
    let setup = json!({"nvmelag": "0.1.0", "host": "lab", "devices": [disk("sda"), disk("sdb")]});
    let intervals = (0..3).map(|second| {
        let start = format!("2026-01-01T00:00:0{second}Z");
        json!({"interval": {"start": start, "length": 1_000_000_000, "activity": activity}})
    });
    let records =
        [json!({"nvmelag_recording": 1, "setup": setup})].into_iter().chain(intervals).chain([json!("end")]);
    let lines: Vec<String> = records.map(|record| record.to_string()).collect();
    let unpacked = folder.write("lines", lines.join("\n") + "\n");
    sh(format!("gzip < {unpacked} > {folder}/{name}"));
    format!("{folder}/{name}")
}

#[test]
fn a_synthetic_targets_recording_is_cut_by_either_end_and_compared_across_controller_numbers() {
    let folder = Scratch::default();
    let usual = synthetic_target(&folder, "usual", 0, 210);
    for word in ["nqn.b", "nqn.host-2", "10.0.0.2"] {
        let report = run(format!("nvmelag report {usual} --json -d {word}")).exits(0).json();
        let each = |list: &str, key: &str| {
            items(&report[list]).iter().map(|each| each[key].clone()).collect::<Value>()
        };
        assert_eq!(
            [each("devices", "name"), each("targets", "hostnqn")],
            [json!(["sdb"]), json!(["nqn.host-2"])]
        );
        let target = &report["targets"][0];
        assert_eq!([&target["namespaces"][0]["count"], &target["timeline"][2]["count"]], [3000, 1000]);
        let log = sh(format!("nvmelag report {usual} --hlog - -d {word}"));
        assert!(log.contains("Tag=nqn.b,") && log.contains("Tag=sdb,") && !log.contains("nqn.a"), "{log}");
    }
    run(format!("nvmelag report {usual} -d nqn.c")).refuses("served subsystems nqn.a, nqn.b");

    run(format!("nvmelag compare {usual} {}", synthetic_target(&folder, "again", 1, 210))).exits(0);
    let slower =
        run(format!("nvmelag compare {usual} {}", synthetic_target(&folder, "slower", 1, 240))).exits(1);
    assert!(
        slower.stdout.contains("target nqn.a: regression") && slower.stdout.contains("sda: pass"),
        "{slower:#?}"
    );
}

#[test]
fn a_synthetic_recording_is_split_by_cgroup_and_queue_at_once_and_says_what_it_lacks() {
    let folder = Scratch::default();
    let recording = synthetic_target(&folder, "recording", 0, 210);
    for flags in ["--by cgroup --by queue", "--by queue,cgroup"] {
        let text = sh(format!("nvmelag report {flags} {recording}"));
        for part in [
            "By queue",
            "prod/db  pod",
            "/kubepods/pod1",
            "Whose I/O it was is not known.",
            "the io controller is off for /jobs/a",
            "was not seen on sdb",
        ] {
            assert!(text.contains(part), "{part}: {text}");
        }
    }
}

/// Disks of their own under a light load, and the configuration that traces only them.
fn busy_disks(count: usize) -> (Fio, Vec<Loop>, String) {
    let disks: Vec<Loop> = (0..count).map(|_| Loop::new("")).collect();
    let paths: Vec<&str> = disks.iter().map(|disk| disk.path.as_str()).collect();
    let load = Fio::on_each(&paths, "--rate_iops=20");
    for disk in &disks {
        wait_for_reads(&disk.name, 1);
    }
    let names: Vec<&str> = disks.iter().map(|disk| disk.name.as_str()).collect();
    let config = format!("trace.devices = {names:?}\nwatchdog.exclude = ['*']\n");
    (load, disks, config)
}

#[test]
fn a_large_host_has_a_line_for_each_device_and_every_table_only_with_all() {
    let (load, disks, config) = busy_disks(10);
    let folder = Scratch::default();
    let config = folder.write("config.toml", config);
    let read_each: Vec<String> = disks
        .iter()
        .map(|disk| format!("dd if={} of=/dev/null bs=4k count=1 iflag=direct", disk.path))
        .collect();
    let trace = |flags: &str| {
        sh(format!("nvmelag --config {config} trace {flags} -- sh -c '{}'", read_each.join("; ")))
    };
    let brief = trace("");
    for disk in &disks {
        assert!(brief.contains(&format!("\n  {} ", disk.name)), "{brief}");
    }
    assert!(brief.matches("total (read)").count() < 10 && brief.contains("--all"), "{brief}");
    assert_eq!(trace(&format!("--all -o {folder}/recording")).matches("total (read)").count(), 10);
    let tables = |flags: &str| {
        sh(format!("nvmelag report {folder}/recording {flags}")).matches("total (read)").count()
    };
    assert!(tables("") < 10);
    assert_eq!(tables("--all"), 10);
    load.stop();
}

#[test]
fn status_says_what_the_daemon_is_not_watching() {
    let disk = Loop::new("");
    let totals_only =
        format!("trace.devices = ['{}']\ntrace.totals_only = true\nwatchdog.enabled = false", disk.name);
    for (config, reasons) in [
        (ALONE, ["tracing is off", "no watched port has pause counters"]),
        (&totals_only, ["only totals are traced", "the watchdog is off"]),
    ] {
        let daemon = Daemon::start(config);
        let text = wait_for(reasons[0], || {
            Some(daemon.ask("status --strict").exits(0).stdout).filter(|text| text.contains(reasons[0]))
        });
        assert!(text.starts_with("No all-clear") && text.contains(reasons[1]), "{text}");
    }
}

#[test]
fn check_exits_1_for_a_warning_only_when_strict() {
    let without_btf = |flags: &str| {
        run(format!(
            "unshare --mount sh -c 'mount -t tmpfs none /sys/kernel/btf && exec nvmelag check {flags}'"
        ))
    };
    // Whatever else is wrong with this machine is left out.
    let audit = without_btf("--json").json();
    let others = items(&audit["checks"]).iter().filter(|check| check["id"] != "tracing-btf");
    let skips: Vec<String> = others.map(|check| format!("--skip {}", check["id"])).collect();
    let skips = skips.join(" ");
    without_btf(&skips).exits(0);
    without_btf(&format!("{skips} --strict")).exits(1);
    without_btf(&format!("{skips} --strict --skip tracing-btf")).exits(0);
}

#[test]
fn top_drills_down_survives_a_resize_and_gives_the_terminal_back() {
    let disk = Loop::new("");
    let _load = Fio::start(&disk.path, &disk.name, "--rate_iops=500");
    let script = format!(
        "echo before; a=$(stty -g); nvmelag top -d {}; echo ended $?; [ $a = $(stty -g) ] && echo restored; exec cat",
        disk.name
    );
    let terminal = Terminal::start(100, 30, &script);
    terminal.shows("most time in");
    terminal.tmux("send-keys Enter");
    terminal.shows("By queue");
    terminal.tmux("resize-window -x 12 -y 2");
    wait_until("a small screen", || !terminal.screen().contains("By queue"));
    terminal.tmux("resize-window -x 120 -y 40");
    terminal.shows("total (read)");
    terminal.tmux("send-keys q");
    assert!(!terminal.shows("ended 0\nrestored").contains("By queue"));
    assert_eq!(terminal.tmux("display -p '#{alternate_on} #{cursor_flag}'"), "0 1");
    terminal.close();
}

#[test]
fn top_and_trace_end_without_a_panic_when_their_terminal_is_closed() {
    let disk = Loop::new("");
    let (status, recording) = (format!("{}/status", disk.folder), format!("{}/recording", disk.folder));
    // A process in another session gets no SIGHUP.
    for (command, sign) in [
        ("nvmelag top", "q quit"),
        ("setsid --wait nvmelag top", "q quit"),
        (&format!("nvmelag trace -o {recording}"), "tracing"),
    ] {
        let run_it = format!("trap : HUP; {command} -d {}; echo $? > {status}", disk.name);
        let terminal = Terminal::start(80, 24, &format!("rm -f {status}; sh -c '{run_it}'; exec cat"));
        terminal.shows(sign);
        terminal.close();
        let ended =
            wait_for(command, || std::fs::read_to_string(&status).ok().filter(|text| !text.is_empty()));
        assert!(["0", "2"].contains(&ended.trim()), "{command}: {ended}");
    }
    assert_eq!(run(format!("nvmelag report --json {recording}")).json()["coverage"]["complete"], true);
}

#[test]
fn top_reaches_24_disks_at_80_by_24_while_the_daemon_hangs() {
    let (load, _disks, config) = busy_disks(24);
    let daemon = Daemon::start(&config);
    let script = format!("nvmelag --config {}/config.toml top; echo ended $?; exec cat", daemon.folder);
    let terminal = Terminal::start(80, 24, &script);
    terminal.shows(" of 24");
    wait_until("the daemon's answer", || !terminal.screen().contains("incidents are unknown"));

    daemon.process.signal(Signal::STOP);
    terminal.shows("The daemon's incidents are unknown: it does not answer");
    wait_until("the last row under the header", || {
        terminal.tmux("send-keys End");
        let screen = terminal.screen();
        screen.contains("-24 of 24") && screen.contains("p99")
    });
    terminal.tmux("send-keys q");
    terminal.shows("ended 0");
    daemon.process.signal(Signal::CONT);
    terminal.close();
    load.stop();
}

#[test]
fn every_recorded_incident_says_what_happened_who_is_to_blame_and_what_to_do_in_five_lines() {
    let text = sh(format!(
        "cd {ROOT}/tests/host; for file in faults/recordings/*.nvmelag incidents/*.nvmelag; do nvmelag report $file; done
         nvmelag report incidents/three-hosts.*; nvmelag report incidents/slurm.*"
    ));
    let incidents: Vec<&str> = text.split("\n\n").filter(|paragraph| paragraph.starts_with('#')).collect();
    assert!(incidents.len() > 40, "{text}");
    for incident in incidents {
        let is_further = |line: &str| line.starts_with("   Also: ") || line.starts_with("   Affected: ");
        let brief: Vec<&str> = incident.lines().take_while(|line| !is_further(line)).collect();
        assert!(brief.len() <= 5 && brief.iter().any(|line| line.starts_with("   Next: ")), "{incident}");
        assert!(brief.iter().all(|line| !line.ends_with('…')), "{incident}");
        // A headline is left on one longer line sooner than lose a figure.
        let widths = [100, 140, 100, 100, 100];
        assert!(brief.iter().zip(widths).all(|(line, width)| line.chars().count() <= width), "{incident}");
    }
}

#[test]
fn a_page_begins_with_the_verdict_and_the_worst_devices_latency_iops_and_throughput() {
    for files in ["three-hosts.gpu1.nvmelag", "three-hosts.*"] {
        let page = sh(format!("cd {ROOT}/tests/host/incidents; nvmelag report {files} --html -"));
        let marks = ["id=\"incident-1\"", "Culprit", "<svg", ">IOPS", ">Throughput", "id=\"incident-2\""];
        let places = marks.map(|mark| page.find(mark).unwrap_or_else(|| panic!("{files} has no {mark}")));
        assert!(places.is_sorted(), "{files}: {places:?}");
    }
}
