//! `cargo xtask bench`: what nvmelag costs, and how often it names the right cause.
//! `docs/explanation/performance.md` and `docs/explanation/accuracy.md` hold the results.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use crate::guests::{self, Plan, Programs};
use crate::lab::{self, Kernel};
use crate::shell::{self, Profile, say};
use crate::tools;

/// Where `tests/guest/fault_matrix` leaves its recordings, in the checkout.
const RECORDINGS: &str = "target/fault-matrix";
/// Where `tests/lab/record-applications` leaves its own.
const APPLICATIONS: &str = "target/applications";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// BPF time per I/O against biolatency, and time to attach, on a loop device on this kernel
    Loop,
    /// Instructions per I/O against biolatency, on NVMe over PCIe, TCP and RDMA, and the daemon's own, in a guest
    Instructions,
    /// The time from a storm's onset to its alert, in a guest
    Guest,
    /// The daemon's CPU on loop devices and, with its memory and the time to report, on made-up rows
    UserSpace,
    /// The daemon's memory and series on null_blk disks, in guests of 32 and 128 CPUs
    Scale,
    /// The time and memory of `fleet` on a synthetic fleet in a real Prometheus
    Fleet,
    /// What polling 100 bdevs costs a real SPDK
    Spdk,
    /// How often diagnosis is right: the next four parts, reported apart. With --real, only the first of them
    Diagnosis,
    /// Diagnosis of recordings of real drives, as they are and with slowdowns added
    DiagnosisReal,
    /// Diagnosis of seeded synthetic cases
    DiagnosisSynthetic,
    /// Diagnosis of seeded synthetic clusters, from their recordings and as a fleet
    DiagnosisClusters,
    /// Diagnosis of real faults, recorded afresh in a guest
    DiagnosisLab,
    /// Diagnosis of the recordings that the last diagnosis-lab left; boots nothing
    DiagnosisRecorded,
}

#[derive(Args)]
pub struct Options {
    /// Run only these parts
    #[arg(default_values = ["loop", "instructions", "guest", "user-space"])]
    parts: Vec<Part>,
    /// How many times diagnosis-lab records each kind
    #[arg(long, default_value_t = 3)]
    repeats: u32,
    /// A folder of recordings of real drives, for diagnosis-real. May be repeated [default: records applications here]
    #[arg(long, value_name = "FOLDER")]
    real: Vec<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    for part in &options.parts {
        match part {
            Part::Loop => {
                say("a loop device on this kernel");
                Cost::build()?.on_this_kernel("loop")?;
            }
            Part::Instructions => Cost::build()?.count_instructions()?,
            Part::Guest => {
                say("a storm on the test NIC, in an EMULATED guest");
                let cost = Cost::build()?;
                lab::install()?;
                shell::run(lab::guest(Kernel::V6_12, &cost.binary).arg(&cost.program).arg("guest"))?;
            }
            Part::UserSpace => {
                user_space()?;
                Cost::build()?.on_this_kernel("daemon")?;
            }
            Part::Scale => scale()?,
            Part::Spdk => {
                let (cost, spdk) = (Cost::build()?, format!("NVMF_TGT={}", tools::spdk()?));
                shell::run(
                    shell::as_root("env")
                        .arg(shell::path_to(&cost.binary))
                        .arg(spdk)
                        .arg(&cost.program)
                        .arg("spdk"),
                )?;
            }
            Part::Fleet => {
                say("a SYNTHETIC fleet in a real Prometheus");
                tools::apt("prometheus time")?;
                Cost::build()?.on_this_kernel("fleet")?;
            }
            Part::Diagnosis if !options.real.is_empty() => score_real(&options.real)?,
            Part::DiagnosisReal => score_real(&options.real)?,
            Part::Diagnosis => {
                // A set that falls short does not keep the others from being reported.
                let (real, synthetic, clusters) = (score_real(&[]), score_synthetic(), score_clusters());
                shell::all([
                    real,
                    synthetic,
                    clusters,
                    record_faults(options.repeats).and_then(|()| score_recorded()),
                ])?;
            }
            Part::DiagnosisSynthetic => score_synthetic()?,
            Part::DiagnosisClusters => score_clusters()?,
            Part::DiagnosisLab => {
                record_faults(options.repeats)?;
                score_recorded()?;
            }
            Part::DiagnosisRecorded => score_recorded()?,
        }
    }
    Ok(())
}

/// The program that measures cost, and the nvmelag that it measures.
struct Cost {
    program: PathBuf,
    binary: PathBuf,
}

impl Cost {
    fn build() -> Result<Self> {
        tools::apt("fio libbpf-tools mount curl")?;
        let binary = shell::build_with(Profile::Dist)?;
        shell::run(&mut shell::cargo("build --locked --package nvmelag-tests --bin cost"))?;
        Ok(Self { program: shell::target_dir().join("debug/cost"), binary })
    }

    /// With one CPU and `-icount shift=0`, a nanosecond of the guest's is one instruction for as long as it runs.
    /// So the kernel's timing of BPF programs counts their instructions, with those of their helpers.
    fn count_instructions(&self) -> Result<()> {
        lab::install()?;
        lab::build_remote()?;
        for (part, subject) in [
            ("pcie", "NVMe over PCIe"),
            ("tcp", "NVMe over TCP, and its target"),
            ("rdma", "NVMe over RDMA"),
            ("calls", "a write with its fsync"),
            ("tenants", "the daemon"),
        ] {
            say(&format!("instructions in a guest: {subject}"));
            // Over RDMA the target is a second guest. A guest that waits for another must not skip its idle time.
            let (mut guest, sleep) = if part == "rdma" {
                (lab::hosts(Kernel::V6_12, &self.binary), "on")
            } else {
                (lab::guest(Kernel::V6_12, &self.binary), "off")
            };
            guest
                .env("GUEST_CPUS", "1")
                .env("GUEST_QEMU", format!("-icount shift=0,sleep={sleep}"))
                .env("GUEST_TIMEOUT", "3600");
            shell::run(guest.arg(&self.program).arg(part))?;
        }
        Ok(())
    }

    fn on_this_kernel(&self, part: &str) -> Result<()> {
        shell::run(shell::as_root("env").arg(shell::path_to(&self.binary)).arg(&self.program).arg(part))
    }
}

fn scale() -> Result<()> {
    tools::apt("curl")?;
    lab::install()?;
    let binary = shell::build_with(Profile::Dist)?;
    for (disks, cpus, tenants) in [("8", "32", "50"), ("24", "128", "500")] {
        let mut guest = lab::guest(Kernel::V6_12, &binary);
        guest.env("GUEST_CPUS", cpus).env("GUEST_MEM", "4G").env("GUEST_TIMEOUT", "1800");
        shell::run(guest.arg(shell::root().join("tests/lab/scale")).args([disks, cpus, tenants]))?;
    }
    Ok(())
}

/// The command that prints one set's score, and fails if that is below the bars.
fn judge(test: &str) -> Result<Command> {
    let mut command =
        Command::new(shell::test_executable("--profile dist --package nvmelag-diagnosis --test diagnosis")?);
    command.env("RUST_BACKTRACE", "0").args(["--ignored", "--exact", "--nocapture", "--quiet", test]);
    Ok(command)
}

fn score_real(folders: &[PathBuf]) -> Result<()> {
    let folders = if folders.is_empty() { &[record_applications()?] } else { folders };
    let absolute = |folder: &PathBuf| {
        fs::canonicalize(folder).with_context(|| format!("cannot open {}", folder.display()))
    };
    let folders = folders.iter().map(absolute).collect::<Result<Vec<_>>>()?;
    say("diagnosis of REAL drives, model-labelled, and of slowdowns added to their recordings");
    shell::run(judge("the_real_set")?.env("DIAGNOSIS_REAL", env::join_paths(folders)?))
}

/// Gives the folder of the recordings.
fn record_applications() -> Result<PathBuf> {
    tools::apt("rocksdb-tools postgresql mount e2fsprogs")?;
    let folder = shell::root().join(APPLICATIONS);
    fs::create_dir_all(&folder)?;
    say(&format!("recording db_bench, pgbench and a build on this machine into {APPLICATIONS}"));
    let mut path = OsString::from("PATH=");
    path.push(shell::path_with(shell::build()?.parent().context("the binary is in no folder")?));
    let mut record = shell::as_root("env");
    record.arg(path).arg(shell::root().join("tests/lab/record-applications")).arg(&folder);
    shell::run(record.args(["/var/tmp", "60", "rocksdb", "postgres", "build"]))?;
    Ok(folder)
}

fn score_synthetic() -> Result<()> {
    say("diagnosis of SYNTHETIC cases, model-made and model-labelled");
    shell::run(&mut judge("the_synthetic_set")?)
}

fn score_clusters() -> Result<()> {
    say("diagnosis of SYNTHETIC clusters, model-made and model-labelled");
    shell::run(&mut judge("the_cluster_set")?)
}

fn score_recorded() -> Result<()> {
    say("diagnosis of real faults in an EMULATED guest, model-labelled");
    let path = shell::path_with(shell::build()?.parent().context("the binary is in no folder")?);
    shell::run(judge("the_recorded_set")?.env("PATH", path))
}

/// Replaces the recordings that are kept.
fn record_faults(repeats: u32) -> Result<()> {
    ensure!(
        env::var_os("DIAGNOSIS_RECORDINGS").is_none(),
        "DIAGNOSIS_RECORDINGS is only for diagnosis-recorded: new recordings go to {RECORDINGS}"
    );
    lab::install()?;
    let programs = Programs::build()?;
    let folder = shell::root().join(RECORDINGS);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let filter = ["--ignored".into(), "fault_matrix::".into()];
    let plan = Plan { kernel: Some(Kernel::V6_12), is_soak: false, filter: &filter };
    for round in 1..=repeats {
        say(&format!("recording the fault matrix into {RECORDINGS}, round {round} of {repeats}"));
        guests::run(&programs, &plan)?;
    }
    Ok(())
}

/// Each runs in a process of its own, so that its peak memory is its own.
fn user_space() -> Result<()> {
    say("user space, on made-up rows");
    let executable = shell::test_executable("--profile dist --package nvmelag --bin nvmelag")?;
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
