//! `cargo xtask test`: every check, from formatting to real kernels.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};

use crate::lab::{self, Kernel};
use crate::shell::{self, cargo, say};
use crate::{ebpf, tools};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// rustfmt, clippy, and the eBPF object against its source
    Lint,
    /// What plain `cargo test` runs
    Unit,
    /// The real binary on this kernel
    Host,
    /// The real binary in QEMU guests
    Guest,
}

#[derive(Args)]
pub struct Options {
    /// Run only these parts
    parts: Vec<Part>,
    /// Boot only this kernel
    #[arg(long)]
    kernel: Option<Kernel>,
    /// Passed to the host and guest tests: names to match, or --ignored for the soak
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
    if wanted(Part::Lint) {
        say("formatting, clippy and the eBPF object");
        shell::run(&mut cargo("fmt --all --check"))?;
        shell::run(&mut cargo("clippy --locked --workspace --all-targets -- -Dwarnings"))?;
        ebpf::check()?;
    }
    if wanted(Part::Unit) {
        say("unit tests");
        shell::run(&mut cargo("test --locked"))?;
    }
    if wanted(Part::Host) {
        say("tests on this kernel");
        on_this_kernel(&shell::build()?, &options.filter)?;
    }
    if wanted(Part::Guest) {
        say("tests in guests");
        in_guests(&shell::build()?, options)?;
    }
    say("all passed");
    Ok(())
}

/// Builds one suite of the tests package, and gives its executable.
fn suite(name: &str) -> Result<PathBuf> {
    let build =
        "test --locked --package nvmelag-tests --no-run --message-format=json-render-diagnostics --test";
    let messages = shell::read(cargo(build).arg(name))?;
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    };
    messages.lines().rev().find_map(executable).context("cargo named no test executable")
}

/// The command that runs a suite. Tests share the kernel, so they run one at a time.
fn suite_command(name: &str, filter: &[String]) -> Result<Vec<String>> {
    let fixed = ["RUST_BACKTRACE=0".into(), suite(name)?.display().to_string(), "--test-threads=1".into()];
    Ok(fixed.into_iter().chain(filter.iter().cloned()).collect())
}

fn on_this_kernel(binary: &Path, filter: &[String]) -> Result<()> {
    if !Path::new("/sys/kernel/btf/vmlinux").exists() {
        return cannot_run("the tests on this kernel need one built with BTF");
    }
    if !shell::succeeds(&mut shell::as_root("true")) {
        return cannot_run("the tests on this kernel need root or sudo");
    }
    tools::apt("fio git mount util-linux prometheus curl openssl chromium tmux systemd")?;
    let path = format!("PATH={}", shell::path_with(binary.parent().unwrap_or(binary)));
    shell::run(shell::as_root("env").arg(path).args(suite_command("host", filter)?))
}

/// Runs a guest on one of this machine's CPUs, marking each line that it prints.
fn run_guest(kernel: Kernel, mut guest: Command, cpu: usize) -> Result<()> {
    let mut child = guest.env("GUEST_HOST_CPU", cpu.to_string()).stdout(Stdio::piped()).spawn()?;
    for line in BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n') {
        println!("{} [{}]", String::from_utf8_lossy(&line?), kernel.series());
    }
    let status = child.wait()?;
    ensure!(status.success(), "the tests on Linux {} ended with {status}", kernel.series());
    Ok(())
}

fn in_guests(binary: &Path, options: &Options) -> Result<()> {
    if env::consts::ARCH != "x86_64" {
        return cannot_run("the guests run this machine's programs, so it has to be x86-64");
    }
    lab::install()?;
    tools::apt("prometheus prometheus-alertmanager curl")?;
    let command = suite_command("guest", &options.filter)?;
    let allowed = rustix::thread::sched_getaffinity(None)?;
    let cpus = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).cycle();
    let kernels = Kernel::value_variants().iter().filter(|&&k| options.kernel.is_none_or(|only| only == k));
    let errors: Vec<String> = thread::scope(|scope| {
        let boot = |(&kernel, cpu)| {
            let mut guest = lab::guest(kernel, binary);
            guest.current_dir(shell::root()).env("GUEST_TIMEOUT", "2400").arg("env").args(&command);
            scope.spawn(move || run_guest(kernel, guest, cpu))
        };
        let running: Vec<_> = kernels.zip(cpus).map(boot).collect();
        let results = running.into_iter().map(|guest| guest.join().expect("a guest's thread does not panic"));
        results.filter_map(Result::err).map(|error| format!("{error:#}")).collect()
    });
    if !errors.is_empty() {
        bail!(errors.join("; "));
    }
    Ok(())
}
