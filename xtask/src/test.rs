//! `cargo xtask test`: every check, from formatting to real kernels.

use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use crate::guests::{self, Plan, Programs};
use crate::lab::{self, Kernel};
use crate::shell::{self, cargo, say};
use crate::{ebpf, kubernetes, panics, tools};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// rustfmt, clippy, and the eBPF object against its source
    Lint,
    /// What plain `cargo test` runs
    Unit,
    /// The real binary on this kernel, and what earlier releases promised
    Host,
    /// The real binary in QEMU guests
    Guest,
    /// Every guest test on every kernel, and the long ones. Runs only when named
    Soak,
    /// The probes on Debian's newest kernel and on arm64, and the refusal on Linux 5.10. Runs only when named
    Platforms,
    /// The Helm chart, with a real API server, kubelet and containerd. Runs only when named
    Kubernetes,
    /// A real SPDK target, built from Debian's source, between two guests. Runs only when named
    Spdk,
}

#[derive(Args)]
pub struct Options {
    /// Run only these parts
    parts: Vec<Part>,
    /// Boot only this kernel, and run every guest test on it
    #[arg(long)]
    kernel: Option<Kernel>,
    /// Passed to the host and guest tests: names to match, --skip NAME or --nocapture
    #[arg(last = true)]
    filter: Vec<String>,
}

/// Says that something was left out, which under CI is a failure.
pub fn cannot_run(why: &str) -> Result<()> {
    ensure!(env::var_os("CI").is_none_or(|value| value != "true"), "cannot run under CI: {why}");
    say(&format!("SKIPPED: {why}"));
    Ok(())
}

pub fn run(options: &Options) -> Result<()> {
    let wanted = |part| options.parts.is_empty() || options.parts.contains(&part);
    let on_host = wanted(Part::Host) && can_test_this_kernel()?;
    let is_soak = options.parts.contains(&Part::Soak);
    let in_guests = (wanted(Part::Guest) || is_soak) && can_run_guests()?;
    let of_source: Vec<Part> = [Part::Lint, Part::Unit].into_iter().filter(|&part| wanted(part)).collect();
    let mut results = Vec::new();
    if on_host || in_guests {
        let plan = in_guests.then_some(Plan { kernel: options.kernel, is_soak, filter: &options.filter });
        results.push(run_side_by_side(&of_source, on_host.then_some(&options.filter), plan.as_ref()));
    } else {
        results.push(check_source(&of_source));
    }
    if options.parts.contains(&Part::Platforms) {
        say("tests on the other kernels, and on arm64");
        results.push(guests::run_on_other_platforms(options.kernel, &options.filter));
    }
    if options.parts.contains(&Part::Kubernetes) {
        say("the Helm chart in a cluster");
        results.push(kubernetes::test(options.kernel));
    }
    if options.parts.contains(&Part::Spdk) {
        say("a real SPDK target");
        results.push(guests::run_with_spdk(options.kernel));
    }
    shell::all(results)?;
    say(&format!(
        "{} passed",
        if options.parts.is_empty() { "all".into() } else { names(&options.parts).join(" and ") }
    ));
    Ok(())
}

/// The tests of the binary wait for much of their time, so all parts run at once, and each to its end.
fn run_side_by_side(of_source: &[Part], host_filter: Option<&[String]>, guests: Option<&Plan>) -> Result<()> {
    let (binary, suites) = thread::scope(|scope| {
        let binary = scope.spawn(shell::build);
        let installed = install(of_source.contains(&Part::Lint), host_filter.is_some(), guests.is_some());
        // Later this would wait for the lock that lint and unit take on the folder of debug builds.
        let suites = installed.and_then(|()| Suites::build());
        (join(binary), suites)
    });
    thread::scope(|scope| {
        let source = scope.spawn(|| in_the_background(of_source));
        let of_binary = binary.and_then(|binary| {
            let suites = suites?;
            thread::scope(|scope| {
                let host = host_filter.map(|filter| scope.spawn(|| on_this_kernel(&binary, &suites, filter)));
                let guests = guests.map(|plan| {
                    say(if plan.is_soak {
                        "every guest test on every kernel, with the soaks"
                    } else {
                        "tests in guests"
                    });
                    guests::run(&Programs::of(binary.clone(), suites.guest.clone())?, plan)
                });
                shell::all(host.map(join).into_iter().chain(guests))
            })
        });
        shell::all([join(source), of_binary])
    })
}

fn join<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().expect("no task panics")
}

/// The executables of the end-to-end tests.
struct Suites {
    guest: PathBuf,
    host: PathBuf,
    released: PathBuf,
}

impl Suites {
    fn build() -> Result<Self> {
        let suite = |name| shell::test_executable(&format!("--package nvmelag-tests --test {name}"));
        Ok(Self { guest: guests::build_tests()?, host: suite("host")?, released: suite("released")? })
    }
}

/// As they are given on the command line.
fn names(parts: &[Part]) -> Vec<String> {
    parts.iter().filter_map(|part| Some(part.to_possible_value()?.get_name().to_owned())).collect()
}

/// Fetches what the parts need, so that this can be done while the binary is built.
fn install(for_lint: bool, for_host: bool, for_guests: bool) -> Result<()> {
    if for_host {
        tools::apt(
            "fio git mount util-linux prometheus curl openssl socat chromium tmux systemd libfaketime strace e2fsprogs
             prometheus-alertmanager",
        )?;
        tools::unpack("victoria-metrics")?;
    }
    if env::consts::ARCH == "x86_64" {
        lab::install()?;
    }
    if for_guests {
        tools::apt(
            "prometheus prometheus-alertmanager curl systemd mount socat tmux binutils rpm perftest ibverbs-providers",
        )?;
        // What the two packages below need.
        tools::apt("libbsd0 libcap2 libevent-2.1-7 libreadline8 libsnmp40 libxml2 libudev1")?;
        ["lldpd", "mdadm"].into_iter().try_for_each(tools::unpack)?;
    }
    if for_lint {
        ebpf::install()?;
    }
    Ok(())
}

fn check_source(parts: &[Part]) -> Result<()> {
    let mut results = Vec::new();
    if parts.contains(&Part::Lint) {
        say("rustfmt, clippy and the eBPF object");
        results.push(shell::run(&mut cargo("fmt --all --check")).context("rustfmt"));
        let clippy = "clippy --locked --keep-going --workspace --all-targets -- -Dwarnings";
        results.push(shell::run(&mut cargo(clippy)).context("clippy"));
        results.push(ebpf::check().context("the eBPF object"));
    }
    if parts.contains(&Part::Unit) {
        say("unit tests");
        results.push(shell::run(&mut cargo("test --locked --no-fail-fast")).context("the unit tests"));
    }
    shell::all(results)
}

/// Runs each part with the CPU time that nothing else wants.
fn in_the_background(parts: &[Part]) -> Result<()> {
    shell::all(names(parts).iter().map(|name| {
        let mut command = Command::new("nice");
        // Keeping a cache for the next edit slows the first build.
        command.env("CARGO_INCREMENTAL", "0");
        run_unseen(name, command.args(["-n", "19"]).arg(env::current_exe()?).args(["test", name]))
    }))
}

/// Shows a command's output in one piece when it has ended, since other parts print meanwhile.
fn run_unseen(name: &str, command: &mut Command) -> Result<()> {
    say(&format!("meanwhile: {name}"));
    let (mut output, began) = (tempfile::tempfile()?, Instant::now());
    let status = command.stdout(output.try_clone()?).stderr(output.try_clone()?).status()?;
    output.rewind()?;
    let mut printed = Vec::new();
    output.read_to_end(&mut printed)?;
    io::stdout().write_all(&printed)?;
    say(&format!("{name} took {} s", began.elapsed().as_secs()));
    ensure!(
        status.success(),
        "{name} failed: its output is above{}",
        panics::excerpt(&String::from_utf8_lossy(&printed))
    );
    Ok(())
}

fn can_test_this_kernel() -> Result<bool> {
    let lack = if !Path::new("/sys/kernel/btf/vmlinux").exists() {
        "one built with BTF"
    } else if !shell::succeeds(&mut shell::as_root("true")) {
        "root or sudo"
    } else {
        return Ok(true);
    };
    cannot_run(&format!("the tests on this kernel need {lack}")).map(|()| false)
}

fn on_this_kernel(binary: &Path, suites: &Suites, filter: &[String]) -> Result<()> {
    // The tests run as root, but cargo must run as the one who owns its files.
    let user = if shell::is_root() {
        String::new()
    } else {
        format!("sudo -u #{} -H env PATH={} ", rustix::process::getuid().as_raw(), env::var("PATH")?)
    };
    let cargo = env::var("CARGO").unwrap_or("cargo".into());
    let install =
        format!("CARGO_INSTALL={user}{cargo} install --target-dir {}", shell::target_dir().display());
    shell::all([("host", &suites.host), ("released", &suites.released)].map(|(name, suite)| {
        let mut command = shell::as_root("env");
        command.arg(shell::path_to(binary)).args([&install, "RUST_BACKTRACE=0"]);
        // The tests share the kernel, so they run one at a time.
        run_unseen(name, command.arg(suite).arg("--test-threads=1").args(filter))
    }))
}

fn can_run_guests() -> Result<bool> {
    if env::consts::ARCH == "x86_64" {
        return Ok(true);
    }
    cannot_run("the guests run this machine's programs, so it has to be x86-64").map(|()| false)
}
