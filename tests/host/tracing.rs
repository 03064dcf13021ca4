//! `trace` at full speed, and around a command.

use nvmelag_tests::{
    Background, Fio, Loop, ROOT, Scratch, Signal, device, disk_stat, fio, items, number, run, sh, trace,
    wait_for_reads,
};

use crate::as_nobody;

/// Some kernels keep about one event in ten thousand from all BPF programs.
fn accounted(report: &nvmelag_tests::Value, disk: &Loop) -> f64 {
    ["count", "unmeasured"].iter().map(|&key| number(&device(report, &disk.name)[key])).sum()
}

#[test]
fn at_full_speed_every_request_is_accounted_for_also_beside_a_second_tracer() {
    let disk = Loop::new("");
    let second = Background::start("nvmelag trace");
    second.wait_for_log("tracing");
    let before = disk_stat(&disk.name)[0];
    let (report, _) = trace(&format!("-d {}", disk.path), || {
        fio(&disk.path, "--ioengine=io_uring --iodepth=32 --loops=25")
    });
    let (traced, all) = (device(&report, &disk.name), (disk_stat(&disk.name)[0] - before) as f64);
    let [count, errors, unmeasured] = ["count", "errors", "unmeasured"].map(|key| number(&traced[key]));
    assert_eq!(count + errors + unmeasured, all);
    assert!(all > 300_000.0 && unmeasured / all < 0.0005, "{unmeasured} of {all}");
    assert!(traced["stages"]["driver"].is_null() && items(&report["devices"]).len() == 1);
}

#[test]
fn when_everything_is_slow_the_histograms_stay_whole_and_drops_are_counted() {
    let disk = Loop::new("");
    let mut tracer = nvmelag_tests::Tracer::start(&format!("-d {} --slow 1ns", disk.name));
    let witness = fio(&disk.path, "--ioengine=psync");
    let report = tracer.stop();
    let (traced, printed) =
        (device(&report, &disk.name), tracer.process.stderr().matches("read 4 KiB success").count() as f64);
    assert_eq!(
        number(&traced["count"]) + number(&traced["unmeasured"]),
        number(&witness["read"]["total_ios"])
    );
    let dropped = number(&report["blind_spots"]["slow_requests_dropped"]);
    assert!(
        printed >= 200.0 && dropped > 0.0 && printed + dropped == number(&traced["count"]),
        "{printed} and {dropped}"
    );
    assert!(
        (number(&report["slowest"][0]["total_ns"]) / number(&traced["total"]["max_ns"]) - 1.0).abs() < 0.04
    );
}

#[test]
fn past_the_last_histogram_old_devices_stay_right_and_new_ones_are_counted_as_unmeasured() {
    let (old, churned) = (Loop::new(""), Loop::new(""));
    let read =
        |disk: &Loop| format!("dd if={} of=/dev/null iflag=direct bs=4k count=1 status=none", disk.path);
    let mut tracer = nvmelag_tests::Tracer::start("");
    sh(read(&old));
    // While it is stopped it adds no rows, and each new backing file makes a new disk.
    tracer.process.signal(Signal::STOP);
    let disks = 4 * std::thread::available_parallelism().unwrap().get() + 600;
    let Loop { path, folder, .. } = &churned;
    sh(format!(
        "for n in $(seq {disks}); do losetup -d {path}; until losetup {path} {folder}/disk; do :; done; {}; done; {}",
        read(&churned),
        read(&old)
    ));
    tracer.process.signal(Signal::CONT);
    let report = tracer.stop();
    let is_churned = |each: &&nvmelag_tests::Value| {
        each["name"] == churned.name || each["name"].as_str().unwrap().starts_with("disk-")
    };
    let sum =
        |key| items(&report["devices"]).iter().filter(is_churned).map(|each| number(&each[key])).sum::<f64>();
    assert!(
        number(&device(&report, &old.name)["count"]) >= 2.0 && device(&report, &old.name)["unmeasured"] == 0
    );
    assert!(
        sum("unmeasured") > 0.0 && sum("count") + sum("unmeasured") >= disks as f64,
        "{} and {}",
        sum("count"),
        sum("unmeasured")
    );
    assert!(number(&report["blind_spots"]["histograms_full"]) > 0.0);
}

#[test]
fn a_request_that_completes_in_parts_is_one_sample() {
    let disk = Loop::new("--direct-io=on");
    // The file ends in the middle of the read, so half completes and the rest fails.
    sh(format!("truncate -s 32k {}/disk", disk.folder));
    let (report, _) = trace(&format!("-d {}", disk.name), || {
        run(format!("dd if={} of=/dev/null iflag=direct bs=64k count=1", disk.path))
    });
    let traced = device(&report, &disk.name);
    assert_eq!(
        [&traced["count"], &traced["errors"], &traced["requeues"], &traced["unmeasured"]],
        [0, 1, 1, 0],
        "{traced:#}"
    );
    assert_eq!(report["slowest"][0]["bytes"], 65536);
}

#[test]
fn a_command_is_traced_whole_and_its_failure_is_passed_on_after_the_report() {
    let (disk, folder) = (Loop::new(""), Scratch::default());
    let command =
        format!("sh -c 'dd if={} of=/dev/null iflag=direct bs=4k count=9; echo noise; exit 7'", disk.path);
    let output =
        run(format!("ln -s {} {folder}/link; nvmelag trace -d {folder}/link --json -- {command}", disk.path))
            .exits(7);
    assert!(output.stderr.contains("noise") && accounted(&output.json(), &disk) == 9.0);
    run("nvmelag trace -- no-such-program").refuses("cannot run no-such-program");
    run("nvmelag trace --duration 100ms -- sleep 1000").exits(0);
}

#[test]
fn ctrl_c_gives_a_report_that_fits_100_columns() {
    let disk = Loop::new("");
    let _load = Fio::start(&disk.path, &disk.name, "--rw=randrw --bsrange=4k-256k");
    let mut tracer = Background::start(format!("nvmelag trace --by queue -d {}", disk.name));
    tracer.wait_for_log("until Ctrl-C");
    wait_for_reads(&disk.name, 1000);
    let text = tracer.stop(Signal::INT).exits(0).stdout;
    assert!(
        ["  submit", "write", "size 128K+", "By queue", "█", "Slowest requests"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
    assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
}

#[test]
fn tracing_needs_cap_bpf_and_cap_perfmon_and_names_the_one_that_is_missing() {
    let folder = Scratch::default();
    let trace = |capabilities| run(format!("{} trace --duration 10ms", as_nobody(&folder, capabilities)));
    trace(",+bpf,+perfmon").exits(0);
    trace(",+bpf").refuses("tracing needs CAP_PERFMON:");
    trace(",+perfmon").refuses("tracing needs CAP_BPF:");
}

/// Makes `bpf` fail for this thread and its children, as a container's profile may.
fn forbid_bpf() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_bpf as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel copies the program, which is live during the call.
    let code =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) };
    assert_eq!(code, 0);
}

#[test]
fn a_container_that_has_the_capabilities_but_cannot_use_them_is_told_why() {
    run("unshare --map-root-user nvmelag trace --duration 10ms").refuses("this is a user namespace");
    let filtered = std::thread::spawn(|| {
        forbid_bpf();
        run("nvmelag trace --duration 10ms")
    });
    filtered.join().unwrap().refuses("seccomp filter");
}

/// Copies the files in git, so that this tests the working tree and not the last commit, and runs `install` among them.
/// That script has `$root` to install into.
fn installs_a_binary_that_traces(install: &str) {
    let (disk, folder) = (Loop::new(""), Scratch::default());
    sh(format!(
        "cd {ROOT}; mkdir {folder}/src; git -c safe.directory='*' ls-files -zco --exclude-standard | xargs -0 cp -p --parents -t {folder}/src
         cd {folder}/src; root={folder}
         {install}
         rm -r {folder}/src"
    ));
    let report = run(format!(
        "cd /; {folder}/bin/nvmelag trace --json -d {0} -- dd if={0} of=/dev/null iflag=direct bs=4k count=5",
        disk.path
    ));
    assert_eq!(accounted(&report.exits(0).json(), &disk), 5.0);
}

/// The copies keep their times, so cargo uses the build under test again, unless one of its inputs is missing.
#[test]
fn cargo_install_from_a_checkout_gives_a_binary_that_traces() {
    installs_a_binary_that_traces("$CARGO_INSTALL --quiet --locked --path tracer --root $root");
}

/// Cargo takes the files of a git checkout never to change, so it would reuse our crates from an earlier run.
/// A wrapper with a new name has them built again. Unoptimized, they share their dependencies with the unit tests.
#[test]
fn cargo_install_from_git_gives_a_binary_that_traces() {
    installs_a_binary_that_traces(
        "git init -q; git add .; git -c user.name=test -c user.email=test@localhost commit -qm copy
         cd /; ln -s /usr/bin/env $root/fresh; export RUSTC_WORKSPACE_WRAPPER=$root/fresh
         $CARGO_INSTALL --quiet --locked --debug --git file://$root/src --root $root nvmelag",
    );
}
