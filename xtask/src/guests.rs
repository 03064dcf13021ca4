//! Runs the guest tests in two guests at a time. Each takes the next test that is unclaimed, longest first.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};

use crate::lab::{self, Kernel};
use crate::shell::{self, Profile, say};
use crate::{cross, package, panics};

/// The tests of what the probes read, which differs between kernels.
const OF_THE_PROBES: &[&str] = &[
    "tracing::",
    "tenants::",
    "volumes::",
    "jobs::",
    "waits::",
    "calls::",
    "wire::",
    "target::",
    "in_flight::a_missed_",
    "sampling::",
    "hardware::",
    "without_bpf::",
];
/// Those of them that every run takes to each kernel: for each kind of probe, one that has a witness.
/// The other tests run on either kernel, and on both only in a soak.
const ON_EVERY_KERNEL: &[&str] = &[
    "tracing::on_every_transport_",
    "tracing::flushes_",
    "tracing::merges_",
    "tracing::a_request_counts_once_",
    "tracing::admin_commands_",
    "tracing::dm_multipath_",
    "tenants::",
    "volumes::a_volumes_mean_",
    "jobs::the_wait_of_nvme_tcps_worker_",
    "waits::at_four_times_",
    "calls::a_slow_fsync_",
    "wire::a_slow_disk_and_a_slow_wire_",
    "target::initiators_and_namespaces_",
    "in_flight::a_missed_",
    "sampling::between_samples_nvme_errors_",
    "hardware::timeouts_",
    "without_bpf::",
];
/// The tests of a kernel that is too old to trace on. No other test runs there, and these run nowhere else.
const ON_OLD_KERNEL: &str = "platforms::old_kernel::";
/// The tests that run only on arm64.
const ON_ARM64: &str = "platforms::arm64::";
/// The tests that need `tests/lab/cluster`.
pub const IN_A_CLUSTER: &str = "kubernetes::";
/// The tests that need a real SPDK.
const WITH_SPDK: &str = "spdk::";
/// Tests that need programs which an arm64 guest lacks.
const MAKES_FILE_SYSTEMS: &str = "calls::";
/// A test that costs its guest, and so is best left for last.
const LOCKS_DOWN: &str = "without_bpf::";
/// Tests that keep two guests busy. Only one kernel takes them, so that they do not starve each other.
const ONE_AT_A_TIME: &str = "between_hosts::";
const GUESTS_AT_ONCE: usize = 2;

/// Which tests to run, and where.
pub struct Plan<'a> {
    /// Boot only this kernel.
    pub kernel: Option<Kernel>,
    /// Run each test on each kernel, and those marked `#[ignore]` too.
    pub is_soak: bool,
    /// Names to match, and `--skip`, `--exact` or `--ignored`, as libtest takes them.
    pub filter: &'a [String],
}

fn is_among(starts: &[&str], test: &str) -> bool {
    starts.iter().any(|start| test.starts_with(start))
}

/// Whether a test is meant for this kernel, or with `None` for the usual ones.
fn suits(test: &str, kernel: Option<Kernel>) -> bool {
    test.starts_with(ON_OLD_KERNEL) == (kernel == Some(Kernel::V5_10))
        && !test.starts_with(IN_A_CLUSTER)
        && !test.starts_with(WITH_SPDK)
        && (!test.starts_with(ON_ARM64) || kernel.is_some_and(Kernel::is_arm64))
}

/// How one test went on one kernel.
struct Outcome {
    test: String,
    kernel: Kernel,
    seconds: f64,
    /// If it failed, the first lines of why.
    failure: Option<String>,
}

/// The tests that wait to be run. `tests/lab/take-tests` claims one by making a folder here.
struct Queue {
    folder: tempfile::TempDir,
    /// For each kernel, the claims that its guests may make.
    claims: BTreeMap<&'static str, Vec<String>>,
}

impl Queue {
    fn new(tests: &[String], kernels: &[Kernel], is_soak: bool) -> Result<Self> {
        // Only in the checkout do a guest's writes reach this machine.
        let parent = shell::root().join("target");
        fs::create_dir_all(&parent)?;
        let folder = tempfile::Builder::new().prefix("queue.").tempdir_in(parent)?;
        let is_on_each = |test: &str| is_soak || is_among(ON_EVERY_KERNEL, test);
        // What either guest may take comes late, so that both end together. The probes' tests are among the longest.
        let mut numbered: Vec<_> = tests.iter().enumerate().collect();
        let is_on_last = |test: &str| !is_soak && test.starts_with(ONE_AT_A_TIME);
        numbered.sort_by_key(|(_, test)| {
            let is_for_either = !is_on_each(test) && !is_on_last(test);
            (test.starts_with(LOCKS_DOWN), is_for_either, !is_among(OF_THE_PROBES, test))
        });
        let mut claims = BTreeMap::<_, Vec<String>>::new();
        for kernel in kernels {
            let (series, is_last) = (kernel.series(), Some(kernel) == kernels.last());
            let (mut lines, own) = (String::new(), claims.entry(kernel.series()).or_default());
            for (number, test) in numbered.iter().filter(|(_, test)| is_last || !is_on_last(test)) {
                let claim = format!("{number}-{}", if is_on_each(test) { series } else { "either" });
                writeln!(lines, "{claim} {test}")?;
                own.push(claim);
            }
            fs::write(folder.path().join(series), lines)?;
        }
        Ok(Self { folder, claims })
    }

    fn unclaimed(&self, kernel: Kernel) -> usize {
        self.claims[kernel.series()].iter().filter(|claim| !self.folder.path().join(claim).exists()).count()
    }
}

struct Runner {
    programs: Programs,
    queue: Queue,
    shows_output: bool,
}

impl Runner {
    /// Boots guests, one after another, until this kernel has no test left.
    fn drain(&self, kernel: Kernel) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        while self.queue.unclaimed(kernel) > 0 {
            outcomes.extend(self.boot(kernel)?);
        }
        Ok(outcomes)
    }

    fn boot(&self, kernel: Kernel) -> Result<Vec<Outcome>> {
        let mut guest = lab::hosts(kernel, &self.programs.binary);
        // Each test has a limit of its own, inside the guest. This one ends a kernel that hangs.
        guest.current_dir(shell::root()).env("GUEST_TIMEOUT", "3600");
        guest.args(["env", "RUST_BACKTRACE=0"]).arg(format!("PACKAGES={}", self.programs.packages.display()));
        guest.arg(shell::root().join("tests/lab/take-tests")).arg(self.queue.folder.path());
        guest.arg(kernel.series()).arg(&self.programs.tests).arg("--nocapture");
        let mut child = guest.stdout(Stdio::piped()).spawn()?;

        let mut outcomes = Vec::new();
        let mut running = None;
        let mut output = String::new();
        for line in BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            if let Some(test) = line.strip_prefix("@started ") {
                running = Some((test.to_owned(), Instant::now()));
                output.clear();
            } else if let Some(status) = line.strip_prefix("@ended ")
                && let Some((test, began)) = running.take()
            {
                if status == "124" {
                    output.push_str("the test ran out of time\n");
                }
                outcomes.push(self.tell(test, kernel, began, status == "0", &output));
            } else {
                writeln!(output, "{line}")?;
            }
        }
        let status = child.wait()?;
        if let Some((test, began)) = running {
            outcomes.push(self.tell(test, kernel, began, false, "a guest stopped during the test\n"));
        } else {
            ensure!(status.success(), "a guest on Linux {} ended with {status}", kernel.series());
            let is_stuck = outcomes.is_empty() && self.queue.unclaimed(kernel) > 0;
            ensure!(!is_stuck, "a guest on Linux {} could claim no test", kernel.series());
        }
        Ok(outcomes)
    }

    fn tell(&self, test: String, kernel: Kernel, began: Instant, has_passed: bool, output: &str) -> Outcome {
        let seconds = began.elapsed().as_secs_f64();
        let verdict = if has_passed { "ok" } else { "FAILED" };
        let shown = if has_passed && !self.shows_output { "" } else { output };
        print!("{verdict:<6} {seconds:>5.1} s  {:<4}  {test}\n{shown}", kernel.series());
        Outcome { test, kernel, seconds, failure: (!has_passed).then(|| panics::excerpt(output)) }
    }
}

fn list(executable: &Path, filter: &[String]) -> Result<Vec<String>> {
    let listed = shell::read(Command::new(executable).arg("--list").args(filter))?;
    Ok(listed.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
}

fn chosen_tests(executable: &Path, plan: &Plan) -> Result<Vec<String>> {
    let all = list(executable, &[])?;
    for start in OF_THE_PROBES.iter().chain(ON_EVERY_KERNEL) {
        ensure!(
            all.iter().any(|test| test.starts_with(start)),
            "{} lists {start}, which is no test",
            file!()
        );
    }
    let mut tests = list(executable, plan.filter)?;
    tests.retain(|test| suits(test, plan.kernel));
    if !plan.is_soak && !plan.filter.iter().any(|word| word == "--ignored" || word == "--include-ignored") {
        let ignored = list(executable, &["--ignored".into()])?;
        tests.retain(|test| !ignored.contains(test));
    }
    Ok(tests)
}

/// What each test took when it last passed. It only orders the queue, so a lost file does no harm.
struct Durations(BTreeMap<String, f64>);

impl Durations {
    fn path() -> PathBuf {
        shell::cache_dir().join("guest-test-seconds.json")
    }

    fn load() -> Self {
        Self(serde_json::from_slice(&fs::read(Self::path()).unwrap_or_default()).unwrap_or_default())
    }

    fn longest_first(&self, tests: &mut [String]) {
        let seconds = |test: &String| self.0.get(test).copied().unwrap_or(f64::INFINITY);
        tests.sort_by(|a, b| seconds(b).total_cmp(&seconds(a)));
    }

    fn save(mut self, outcomes: &[Outcome]) -> Result<()> {
        for outcome in outcomes.iter().filter(|outcome| outcome.failure.is_none()) {
            self.0.insert(outcome.test.clone(), outcome.seconds);
        }
        Ok(fs::write(Self::path(), serde_json::to_vec(&self.0)?)?)
    }
}

/// What runs in the guests, as built for this machine.
#[derive(Clone)]
pub struct Programs {
    binary: PathBuf,
    /// The folder of the .deb, the .rpm and the tarball.
    packages: PathBuf,
    tests: PathBuf,
}

/// Gives the guest tests' executable, having built what it runs besides nvmelag.
pub fn build_tests() -> Result<PathBuf> {
    lab::build_remote()?;
    shell::test_executable("--package nvmelag-tests --test guest")
}

impl Programs {
    pub fn build() -> Result<Self> {
        Self::of(shell::build()?, build_tests()?)
    }

    pub fn of(binary: PathBuf, tests: PathBuf) -> Result<Self> {
        Ok(Self { packages: package::build(&binary)?, binary, tests })
    }

    fn for_arm64(&self) -> Result<Self> {
        let binary = cross::build(Profile::Release)?;
        let packages = package::build_for_arm64(&binary, &self.binary)?;
        Ok(Self { binary, packages, tests: cross::guest_tests()? })
    }
}

pub fn run(programs: &Programs, plan: &Plan) -> Result<()> {
    if plan.is_soak || plan.filter.iter().any(|word| word == "--ignored") {
        // For the recorder of a database's commits.
        crate::tools::apt("postgresql-client-15 libicu72 libxml2")?;
        crate::tools::unpack("postgresql-15")?;
    }
    run_some(programs, plan, |_| true)
}

pub fn run_with_spdk(kernel: Option<Kernel>) -> Result<()> {
    lab::install()?;
    let (spdk, tests) = (format!("NVMF_TGT={}", crate::tools::spdk()?), build_tests()?);
    let mut guest = lab::hosts(kernel.unwrap_or(Kernel::V6_12), &shell::build()?);
    // DPDK needs SSE 4.2.
    guest.current_dir(shell::root()).env("GUEST_QEMU", "-cpu Nehalem").env("GUEST_TIMEOUT", "1800");
    shell::run(guest.args(["env", &spdk]).arg(tests).args([
        "--ignored",
        "--test-threads=1",
        "--nocapture",
        WITH_SPDK,
    ]))
}

/// On each of the other kernels, or `only` one: the tests of the probes, and those written for it.
pub fn run_on_other_platforms(only: Option<Kernel>, filter: &[String]) -> Result<()> {
    lab::install()?;
    let programs = Programs::build()?;
    shell::all(only.map_or(Kernel::OTHERS.to_vec(), |only| vec![only]).into_iter().map(|kernel| {
        // The tests of the probes have never been run there.
        let takes_probe_tests = kernel != Kernel::V6_1Arm64;
        let is_wanted = |test: &str| {
            test.starts_with(ON_OLD_KERNEL)
                || test.starts_with(ON_ARM64)
                || takes_probe_tests
                    && is_among(OF_THE_PROBES, test)
                    && !(kernel.is_arm64() && test.starts_with(MAKES_FILE_SYSTEMS))
        };
        let plan = Plan { kernel: Some(kernel), is_soak: false, filter };
        run_some(&programs, &plan, is_wanted)
    }))
}

fn run_some(native: &Programs, plan: &Plan, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    let mut tests = chosen_tests(&native.tests, plan)?;
    tests.retain(|test| is_wanted(test));
    if tests.is_empty() {
        say("no guest test matches");
        return Ok(());
    }
    Durations::load().longest_first(&mut tests);
    let kernels = match plan.kernel {
        Some(only) => vec![only],
        None => Kernel::USUAL.to_vec(),
    };
    kernels.iter().try_for_each(|kernel| kernel.install())?;
    let programs =
        if plan.kernel.is_some_and(Kernel::is_arm64) { native.for_arm64()? } else { native.clone() };
    let queue = Queue::new(&tests, &kernels, plan.is_soak)?;
    let shows_output = plan.filter.iter().any(|word| word == "--nocapture");
    let runner = &Runner { programs, queue, shows_output };

    // A few chosen tests on one kernel are not worth a second boot.
    let guests = if plan.filter.is_empty() { GUESTS_AT_ONCE } else { kernels.len() };
    let began = Instant::now();
    let results: Vec<_> = thread::scope(|scope| {
        let start = |&kernel| scope.spawn(move || runner.drain(kernel));
        let running: Vec<_> = kernels.iter().cycle().take(guests).map(start).collect();
        running.into_iter().map(|guest| guest.join().expect("a guest's thread does not panic")).collect()
    });
    // A guest that broke does not hide what the other found.
    let mut outcomes = Vec::new();
    let guests_ran = shell::all(results.into_iter().map(|result| result.map(|more| outcomes.extend(more))));
    if kernels.iter().all(|kernel| Kernel::USUAL.contains(kernel)) {
        Durations::load().save(&outcomes)?;
    }

    let failed: Vec<String> = outcomes
        .iter()
        .filter_map(|Outcome { test, kernel, failure, .. }| {
            Some(format!("{test} on Linux {}{}", kernel.series(), failure.as_ref()?))
        })
        .collect();
    let summary =
        format!("{} of {} guest tests failed:\n  {}", failed.len(), outcomes.len(), failed.join("\n  "));
    shell::all([guests_ran, if failed.is_empty() { Ok(()) } else { Err(anyhow!(summary)) }])?;
    say(&format!("{} guest tests passed in {} s", outcomes.len(), began.elapsed().as_secs()));
    Ok(())
}
