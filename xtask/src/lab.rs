//! QEMU guests with real kernels, NVMe devices and the test NIC.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::shell::{self, root};
use crate::tools;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
}

impl Kernel {
    pub fn series(self) -> &'static str {
        match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
        }
    }
}

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value = "6.12")]
    kernel: Kernel,
    /// What to run as root in the guest. A script can source tests/lab/fixtures.sh
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// What runs a guest, and what runs inside: it shares this machine's files.
pub fn install() -> Result<()> {
    tools::apt(
        "qemu-system-x86 busybox-static cpio kmod xz-utils make gcc-12 libelf1
         fio nvme-cli iproute2 ethtool dmsetup",
    )
}

/// The command that boots a guest, to be given the command to run in it.
pub fn guest(kernel: Kernel, binary: &Path) -> Command {
    let mut command = Command::new(root().join("tests/lab/guest"));
    command
        .args(["--kernel", kernel.series(), "--module"])
        .arg(root().join("tests/lab/fakepfc"))
        .env("GUEST_CACHE", shell::cache_dir().join("guest"))
        .env("PATH", shell::path_with(binary.parent().unwrap_or(binary)));
    command
}

pub fn run(options: &Options) -> Result<ExitCode> {
    install()?;
    shell::pass_on(guest(options.kernel, &shell::build()?).args(&options.command))
}

/// Prints the report of a synthetic storm, and leaves its recording and HTML.
pub fn demo() -> Result<()> {
    install()?;
    let (binary, folder) = (shell::build()?, shell::target_dir().join("demo"));
    std::fs::create_dir_all(&folder)?;
    shell::say("booting a guest for NVMe over soft-RoCE; the storm is synthetic, and the times are emulated");
    shell::run(
        guest(Kernel::V6_12, &binary).current_dir(&folder).arg(root().join("tests/lab/demo")).arg(&folder),
    )?;
    shell::run(Command::new(&binary).current_dir(&folder).args([
        "report",
        "demo.nvmelag",
        "--html",
        "demo.html",
    ]))?;
    shell::say(&format!("the same with charts: {}", folder.join("demo.html").display()));
    Ok(())
}
