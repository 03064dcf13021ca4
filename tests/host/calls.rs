//! Calls on a loop device's ext4: whose are timed, where their names go, and a freeze.

use nvmelag_tests::{Background, Daemon, Loop, Scratch, Value, items, number, run, sh, trace, wait_until};

use crate::as_nobody;

/// A name that must stay text, and that nothing else has.
const FILE: &str = "pay<b>roll";
const SEQUENTIAL: &str = "fio --output-format=json --thread --name=t --size=400K --fallocate=none";

/// Thawed and unmounted when dropped.
struct Mounted {
    point: String,
    disk: Loop,
}

impl Mounted {
    fn new() -> Self {
        let disk = Loop::new("");
        let point = format!("{}/fs", disk.folder);
        sh(format!("mkfs.ext4 -q {0}; mkdir {point}; mount {0} {point}; chmod 777 {point}", disk.path));
        Self { point, disk }
    }

    fn file(&self) -> String {
        format!("{}/{FILE}", self.point)
    }

    /// A process that writes and syncs all the time.
    fn writer(&self, file: &str) -> Background {
        let options = "--rw=write --fsync=1 --thinktime=5ms --time_based --runtime=1h";
        Background::start(format!("{SEQUENTIAL} {options} --filename='{}/{file}'", self.point))
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        run(format!("fsfreeze -u {0} || true; umount --lazy {0}", self.point));
    }
}

fn calls_on<'a>(report: &'a Value, file: &str) -> &'a Value {
    let found = items(&report["calls"]["files"]).iter().find(|each| each["file"] == file);
    &found.unwrap_or_else(|| panic!("no {file} in {:#}", report["calls"]))["calls"]
}

fn column<'a>(report: &'a Value, table: &str, key: &str) -> Vec<&'a Value> {
    items(&report["calls"][table]).iter().map(|each| &each[key]).collect()
}

#[test]
fn a_commands_calls_are_counted_as_fio_counts_them_with_only_two_capabilities() {
    let (mounted, folder) = (Mounted::new(), Scratch::default());
    let _bystander = mounted.writer("bystander");
    let (file, nvmelag) = (mounted.file(), as_nobody(&folder, ",+bpf,+perfmon"));
    let script = folder.write(
        "script",
        format!(
            "{SEQUENTIAL} --filename='{file}' --rw=write --fsync=1 --end_fsync=0 --output={folder}/write
             {SEQUENTIAL} --filename='{file}' --rw=read --direct=1 --output={folder}/read
             {SEQUENTIAL} --filename='{file}' --rw=randread --ioengine=mmap --output={folder}/fault
             {SEQUENTIAL} --filename='{file}' --rw=read --ioengine=libaio --direct=1"
        ),
    );
    let traced = format!(
        "{nvmelag} trace -d {} --calls --json -o {folder}/recording -- bash -e {script}",
        mounted.point
    );
    let report = run(traced).exits(0).json();
    let job = |name| serde_json::from_str::<Value>(&folder.read(name)).unwrap()["jobs"][0].clone();
    let calls = calls_on(&report, &file);
    assert_eq!(calls["write"]["count"], job("write")["write"]["total_ios"]);
    assert_eq!(calls["fsync"]["count"], job("write")["sync"]["total_ios"]);
    assert_eq!(calls["read"]["count"], job("read")["read"]["total_ios"]);
    assert!(number(&calls["read"]["mean_ns"]) <= number(&job("read")["read"]["lat_ns"]["mean"]));
    assert!((1.0..=number(&job("fault")["majf"])).contains(&number(&calls["fault"]["count"])), "{calls:#}");
    assert_eq!(column(&report, "files", "file"), [&file]);
    assert!(report["notes"].to_string().contains("libaio was used in"), "{}", report["notes"]);

    let text = sh(format!("nvmelag report {folder}/recording --by file,process"));
    assert!(text.contains(&file) && text.contains("fio ("), "{text}");
    let page = sh(format!("nvmelag report {folder}/recording --html -"));
    assert!(page.contains("pay&lt;b&gt;roll") && !page.contains(FILE));
}

#[test]
fn only_the_chosen_process_is_timed_and_an_unknown_one_is_refused() {
    let mounted = Mounted::new();
    let writers = ["a", "b"].map(|file| mounted.writer(file));
    let (report, ()) = trace(&format!("-p {}", writers[0].id()), || {
        for writer in &writers {
            let writes =
                || sh(format!("sed -n 's/^syscw: //p' /proc/{}/io", writer.id())).parse::<u64>().unwrap();
            let before = writes();
            wait_until("writes", || writes() > before + 20);
        }
    });
    assert!(
        column(&report, "processes", "pid").iter().all(|&pid| pid == writers[0].id()),
        "{:#}",
        report["calls"]
    );
    assert!(number(&calls_on(&report, &format!("{}/a", mounted.point))["fsync"]["count"]) > 0.0);
    run("nvmelag trace -p 4194305").refuses("there is no process 4194305");
    run("nvmelag trace --cgroup no-such-job").refuses("cgroup");
}

fn has_call_probes(daemon: &Daemon) -> bool {
    run(format!("grep -qs 'tp_name:.sys_enter' /proc/{}/fdinfo/*", daemon.process.id())).code == Some(0)
}

#[test]
fn the_daemon_tells_of_a_freeze_times_calls_meanwhile_and_keeps_their_names_to_its_reports() {
    let (mounted, folder) = (Mounted::new(), Scratch::default());
    sh(format!("touch '{}'", mounted.file()));
    let _writer = mounted.writer(FILE);
    sh(format!("fsfreeze -f {}", mounted.point));
    let mut daemon = Daemon::start(&mounted.disk.config());
    let mut without = Daemon::start(&(mounted.disk.config() + "trace.calls_in_trouble = false\n"));
    for daemon in [&mut daemon, &mut without] {
        let event = daemon.next("latency_spike");
        assert_eq!([&event["cause"], &event["severity"]], ["filesystem", "critical"], "{event:#}");
    }
    wait_until("the call probes", || has_call_probes(&daemon));
    assert!(!has_call_probes(&without));
    let mut late =
        Background::start(format!("dd if=/dev/zero of='{}' count=1 conv=nocreat,notrunc", mounted.file()));
    wait_until("the write to be held", || {
        sh(format!("cat /proc/{}/stack", late.id())).contains("percpu_rwsem_wait")
    });
    sh(format!("fsfreeze -u {}", mounted.point));
    late.wait().exits(0);
    daemon.next("latency_spike_ended");
    wait_until("the call probes to go", || !has_call_probes(&daemon));

    assert!(daemon.ask("report --json").stdout.contains(FILE));
    let told =
        [daemon.metrics(), daemon.ask("status --json").stdout, Value::from(daemon.events()).to_string()];
    assert!(told[1].contains("filesystem") && !told.concat().contains("pay"), "{told:#?}");
    let mentions = |option: &str| {
        daemon.ask(&format!("bundle --duration 1ms -o {folder}/bundle {option}")).exits(0);
        let recording = format!("tar -xOf {folder}/bundle nvmelag-bundle/recording.nvmelag | zcat");
        assert!(sh(&recording).contains("\"layers_ns\""));
        sh(format!("{recording}; tar -xOf {folder}/bundle --exclude '*.nvmelag'")).contains("b>roll")
    };
    assert_eq!([mentions(""), mentions("--with-call-names")], [false, true]);
}
