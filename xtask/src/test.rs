//! `cargo xtask test`: every check, from formatting to real kernels.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::Command;
use std::{env, thread};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::guests::{self, Plan, Programs};
use crate::lab::{self, Kernel};
use crate::shell::{self, cargo, say};
use crate::{ebpf, tools};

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
    if wanted(Part::Lint) {
        shell::run(&mut cargo("fmt --all --check"))?;
    }
    let on_host = wanted(Part::Host) && can_test_this_kernel()?;
    let is_soak = options.parts.contains(&Part::Soak);
    let in_guests = (wanted(Part::Guest) || is_soak) && can_run_guests()?;
    let install = || install(wanted(Part::Lint), on_host, in_guests);
    let of_source: Vec<Part> = [Part::Lint, Part::Unit].into_iter().filter(|&part| wanted(part)).collect();
    if in_guests {
        let plan = Plan { kernel: options.kernel, is_soak, filter: &options.filter };
        run_guests_beside(&of_source, &plan, install)?;
    } else {
        if on_host {
            together(shell::build, install)?;
        }
        check_source(&of_source)?;
    }
    if on_host {
        say("tests on this kernel");
        on_this_kernel(&shell::build()?, &options.filter)?;
    }
    if options.parts.contains(&Part::Platforms) {
        say("tests on the other kernels, and on arm64");
        guests::run_on_other_platforms(options.kernel, &options.filter)?;
    }
    say(&format!(
        "{} passed",
        if options.parts.is_empty() { "all".into() } else { names(&options.parts).join(" and ") }
    ));
    Ok(())
}

/// The release build ends on one core, and guests wait for much of their time. The other parts fill both gaps.
fn run_guests_beside(of_source: &[Part], plan: &Plan, install: impl FnOnce() -> Result<()>) -> Result<()> {
    thread::scope(|scope| {
        let building = scope.spawn(shell::build);
        install()?;
        // Later it would wait for the lock that the other parts take on the folder of debug builds.
        let tests = guests::build_tests()?;
        let in_guests = || {
            let programs = Programs::of(building.join().expect("the build does not panic")?, tests)?;
            say(if plan.is_soak {
                "every guest test on every kernel, with the soaks"
            } else {
                "tests in guests"
            });
            guests::run(&programs, plan)
        };
        together(in_guests, || in_the_background(of_source))
    })
}

/// As they are given on the command line.
fn names(parts: &[Part]) -> Vec<String> {
    parts.iter().filter_map(|part| Some(part.to_possible_value()?.get_name().to_owned())).collect()
}

/// Runs both at once and to their ends. If both fail, the error is the first one's.
fn together<T>(first: impl FnOnce() -> Result<T>, second: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    thread::scope(|scope| {
        let second = scope.spawn(second);
        first().and(second.join().expect("the second task does not panic"))
    })
}

/// Fetches what the parts need, so that this can be done while the binary is built.
fn install(for_lint: bool, for_host: bool, for_guests: bool) -> Result<()> {
    if for_host {
        tools::apt(
            "fio git mount util-linux prometheus curl openssl socat chromium tmux systemd libfaketime strace",
        )?;
    }
    if env::consts::ARCH == "x86_64" {
        lab::install()?;
    }
    if for_guests {
        tools::apt("prometheus prometheus-alertmanager curl systemd mount socat tmux")?;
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
    if parts.contains(&Part::Lint) {
        say("clippy and the eBPF object");
        shell::run(&mut cargo("clippy --locked --workspace --all-targets -- -Dwarnings"))?;
        ebpf::check()?;
    }
    if parts.contains(&Part::Unit) {
        say("unit tests");
        shell::run(&mut cargo("test --locked"))?;
    }
    Ok(())
}

/// Runs parts with the CPU time that nothing else wants, and shows their output when they have ended.
fn in_the_background(parts: &[Part]) -> Result<()> {
    let names = names(parts);
    if names.is_empty() {
        return Ok(());
    }
    say(&format!("meanwhile: {}", names.join(" and ")));
    let (mut reader, writer) = io::pipe()?;
    let mut child = Command::new("nice")
        .args(["-n", "19"])
        .arg(env::current_exe()?)
        .arg("test")
        .args(&names)
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let mut output = Vec::new();
    reader.read_to_end(&mut output)?;
    io::stderr().write_all(&output)?;
    ensure!(child.wait()?.success(), "{} failed", names.join(" or "));
    Ok(())
}

/// The command that runs a suite. Tests share the kernel, so they run one at a time.
fn suite_command(name: &str, filter: &[String]) -> Result<Vec<String>> {
    let fixed = [
        "RUST_BACKTRACE=0".into(),
        shell::test_executable(&format!("--package nvmelag-tests --test {name}"))?.display().to_string(),
        "--test-threads=1".into(),
    ];
    Ok(fixed.into_iter().chain(filter.iter().cloned()).collect())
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

fn on_this_kernel(binary: &Path, filter: &[String]) -> Result<()> {
    // The tests run as root, but cargo must run as the one who owns its files.
    let user = if shell::is_root() {
        String::new()
    } else {
        format!("sudo -u #{} -H env PATH={} ", rustix::process::getuid().as_raw(), env::var("PATH")?)
    };
    let cargo = env::var("CARGO").unwrap_or("cargo".into());
    // Unoptimized, it shares its dependencies with the unit tests.
    let install =
        format!("CARGO_INSTALL={user}{cargo} install --debug --target-dir {}", shell::target_dir().display());
    for suite in ["host", "released"] {
        let mut command = shell::as_root("env");
        shell::run(command.arg(shell::path_to(binary)).arg(&install).args(suite_command(suite, filter)?))?;
    }
    Ok(())
}

fn can_run_guests() -> Result<bool> {
    if env::consts::ARCH == "x86_64" {
        return Ok(true);
    }
    cannot_run("the guests run this machine's programs, so it has to be x86-64").map(|()| false)
}
