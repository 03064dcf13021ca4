//! `cargo xtask`: everything that plain cargo cannot do for this project.

mod bench;
mod cross;
mod demo;
mod ebpf;
mod guests;
mod kubernetes;
mod lab;
mod package;
mod panics;
mod shell;
mod test;
mod tools;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build nvmelag and run it as root, through sudo if need be
    #[command(disable_help_flag = true)]
    Run {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Install what is missing, then run every check and test
    Test(test::Options),
    /// Rebuild the committed eBPF object
    Ebpf,
    /// Make the plain Kubernetes manifests from the Helm chart
    Manifests,
    /// Run a command in a QEMU guest, alone or beside others, with nvmelag on its PATH
    Lab(lab::Options),
    /// Trace three faults between two guests, print the joint report and leave it as HTML
    Demo,
    /// Measure what nvmelag costs, or how often it names the right cause
    Bench(bench::Options),
    /// Build a .deb, an .rpm and a tarball
    Package(package::Options),
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Run { arguments } => return shell::pass_on(shell::as_root(shell::build()?).args(arguments)),
        Task::Lab(options) => return lab::run(&options),
        Task::Test(options) => test::run(&options)?,
        Task::Demo => demo::run()?,
        Task::Bench(options) => bench::run(&options)?,
        Task::Package(options) => package::run(&options)?,
        Task::Manifests => kubernetes::write_manifests()?,
        Task::Ebpf => ebpf::update()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::FAILURE
    })
}
