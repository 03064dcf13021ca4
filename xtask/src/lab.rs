//! QEMU guests with real kernels, NVMe devices and the test NIC.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::shell::{self, Profile, root};
use crate::{cross, tools};

/// As many as `tests/lab/guest` has sockets for.
const MOST_HOSTS: usize = 3;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    /// The newest that Debian offers in its backports
    Newest,
    /// Too old to trace on
    #[value(name = "5.10")]
    V5_10,
    #[value(name = "6.1-arm64")]
    V6_1Arm64,
    #[value(name = "6.12-arm64")]
    V6_12Arm64,
}

impl Kernel {
    /// Those of every test run.
    pub const USUAL: [Self; 2] = [Self::V6_1, Self::V6_12];
    /// Those of the part `platforms`.
    pub const OTHERS: [Self; 4] = [Self::V5_10, Self::Newest, Self::V6_1Arm64, Self::V6_12Arm64];

    pub fn is_arm64(self) -> bool {
        matches!(self, Self::V6_1Arm64 | Self::V6_12Arm64)
    }

    /// What it needs besides [`install`].
    pub fn install(self) -> Result<()> {
        match self {
            Self::Newest => tools::apt("patchelf"),
            _ if self.is_arm64() => tools::apt("qemu-system-arm"),
            _ => Ok(()),
        }
    }

    /// Its name for `tests/lab/kernel`.
    pub fn series(self) -> &'static str {
        match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
            Self::Newest => "newest",
            Self::V5_10 => "5.10",
            Self::V6_1Arm64 => "6.1-arm64",
            Self::V6_12Arm64 => "6.12-arm64",
        }
    }
}

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value = "6.12")]
    kernel: Kernel,
    /// Boot a guest for each of up to three names, on one segment. The command runs in the first
    #[arg(long, value_delimiter = ',', value_name = "NAME,NAME")]
    hosts: Vec<String>,
    /// What to run as root in the guest. A script can source tests/lab/fixtures.sh
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// What runs a guest, and what runs inside: it shares this machine's files.
pub fn install() -> Result<()> {
    tools::apt(
        "qemu-system-x86 busybox-static cpio kmod xz-utils zstd make gcc-12 libelf1
         fio nvme-cli iproute2 ethtool dmsetup libfaketime e2fsprogs xfsprogs",
    )
}

/// Builds `remote`, which carries commands from one guest to another.
pub fn build_remote() -> Result<()> {
    shell::run(&mut shell::cargo("build --locked --package nvmelag-tests --bin remote"))
}

fn booting(script: &str, kernel: Kernel, binary: &Path) -> Command {
    let path = shell::path_with(binary.parent().unwrap_or(binary));
    let wrappers = root().join("tests/lab/bin");
    let mut command = Command::new(root().join("tests/lab").join(script));
    command
        .args(["--kernel", kernel.series(), "--module"])
        .arg(root().join("tests/lab/fakepfc"))
        .env("GUEST_CACHE", shell::cache_dir().join("guest"))
        .env(
            "PATH",
            format!("{}:{path}:{}", wrappers.display(), shell::target_dir().join("debug").display()),
        );
    command
}

/// The command that boots a guest, to be given the command to run in it.
pub fn guest(kernel: Kernel, binary: &Path) -> Command {
    booting("guest", kernel, binary)
}

/// The same for a guest that can add others to its segment. It needs [`build_remote`].
pub fn hosts(kernel: Kernel, binary: &Path) -> Command {
    booting("hosts", kernel, binary)
}

/// The same for a guest that is the one node of a Kubernetes cluster.
pub fn cluster(kernel: Kernel, binary: &Path) -> Command {
    booting("cluster", kernel, binary)
}

pub fn run(options: &Options) -> Result<ExitCode> {
    ensure!(options.hosts.len() <= MOST_HOSTS, "the lab has room for {MOST_HOSTS} hosts");
    for (index, name) in options.hosts.iter().enumerate() {
        let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        ensure!(is_plain, "{name:?} is not a host name: use letters, digits and hyphens");
        ensure!(!options.hosts[..index].contains(name), "two hosts are named {name}");
    }
    install()?;
    options.kernel.install()?;
    let binary = if options.kernel.is_arm64() {
        cross::guest_tests()?;
        cross::build(Profile::Release)?
    } else {
        build_remote()?;
        shell::build()?
    };
    let mut command = hosts(options.kernel, &binary);
    if !options.hosts.is_empty() {
        command.arg(root().join("tests/lab/as-hosts")).arg(options.hosts.join(","));
    }
    shell::pass_on(command.args(&options.command))
}
