//! `cargo xtask bench`: what nvmelag costs. `docs/performance.md` holds the results.

use std::process::Command;

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::lab::{self, Kernel};
use crate::shell::{self, say};
use crate::tools;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// BPF time per I/O against biolatency, and time to attach, on a loop device on this kernel
    Loop,
    /// The same on NVMe in a guest, and the time from a storm's onset to its alert
    Guest,
    /// The daemon's CPU on loop devices and, with its memory and the time to report, on made-up rows
    UserSpace,
    /// The daemon's memory and series on null_blk disks, in guests of 32 and 128 CPUs
    Scale,
}

#[derive(Args)]
pub struct Options {
    /// Run only these parts
    #[arg(default_values = ["loop", "guest", "user-space"])]
    parts: Vec<Part>,
}

pub fn run(options: &Options) -> Result<()> {
    tools::apt("fio libbpf-tools mount curl")?;
    let binary = shell::build()?;
    shell::run(&mut shell::cargo("build --locked --package nvmelag-tests --bin cost"))?;
    let cost = shell::target_dir().join("debug/cost");
    let on_this_kernel =
        |part| shell::run(shell::as_root("env").arg(shell::path_to(&binary)).arg(&cost).arg(part));
    for part in &options.parts {
        match part {
            Part::Loop => {
                say("a loop device on this kernel");
                on_this_kernel("loop")?;
            }
            Part::Guest => {
                say("NVMe over PCIe in a guest: EMULATED, so only the ratios mean anything");
                lab::install()?;
                shell::run(lab::guest(Kernel::V6_12, &binary).arg(&cost).arg("guest"))?;
            }
            Part::UserSpace => user_space().and_then(|()| on_this_kernel("daemon"))?,
            Part::Scale => {
                lab::install()?;
                for (disks, cpus) in [("8", "32"), ("24", "128")] {
                    let mut guest = lab::guest(Kernel::V6_12, &binary);
                    guest.env("GUEST_CPUS", cpus).env("GUEST_MEM", "4G").env("GUEST_TIMEOUT", "1800");
                    shell::run(guest.arg(shell::root().join("tests/lab/scale")).args([disks, cpus]))?;
                }
            }
        }
    }
    Ok(())
}

/// Each runs in a process of its own, so that its peak memory is its own.
fn user_space() -> Result<()> {
    say("user space, on made-up rows");
    let executable = shell::test_executable("--release --package nvmelag --bin nvmelag")?;
    let listed = shell::read(Command::new(&executable).args(["--list", "--ignored", "benchmarks::"]))?;
    for name in listed.lines().filter_map(|line| line.strip_suffix(": test")) {
        let output =
            shell::read(Command::new(&executable).args(["--ignored", "--exact", "--nocapture", name]))?;
        output
            .lines()
            .filter_map(|line| line.split_once("result: ").filter(|(before, _)| !before.ends_with("test ")))
            .for_each(|(_, result)| println!("{result}"));
    }
    Ok(())
}
