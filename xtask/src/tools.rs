//! Installs the tools that tasks need, and says so.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{self, cache_dir};

const BPF_LINKER: &str = "0.13.0";

/// Installs those of the Debian packages, separated by spaces, that are missing.
pub fn apt(packages: &str) -> Result<()> {
    let installed = |package: &&str| {
        let query = Command::new("dpkg-query").args(["-W", "-f=${db:Status-Status}", package]).output();
        query.is_ok_and(|output| output.stdout == b"installed")
    };
    let missing: Vec<&str> = packages.split_whitespace().filter(|package| !installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    shell::say(&format!("installing with apt: {}", missing.join(" ")));
    shell::run(shell::as_root("apt-get").args(["update", "-qq"]))?;
    // These two variables keep Debian from starting the servers among them.
    let install = "DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 SYSTEMD_OFFLINE=1 apt-get install -qq --no-install-recommends";
    shell::read(shell::as_root("env").args(install.split(' ')).args(missing)).map(drop)
}

/// Unpacks a Debian package into `target/unpacked/PACKAGE`, for guests to run. Installing it would enable a
/// server on this machine, or change how the machine boots.
pub fn unpack(package: &str) -> Result<()> {
    let folder = shell::target_dir().join("unpacked").join(package);
    if folder.exists() {
        return Ok(());
    }
    shell::say(&format!("unpacking Debian's {package} in {}", folder.display()));
    let work = folder.with_extension("part");
    let _ = fs::remove_dir_all(&work);
    fs::create_dir_all(&work)?;
    shell::read(Command::new("apt-get").args(["download", "-qq", package]).current_dir(&work))
        .with_context(|| format!("cannot download {package}: try `apt-get update`"))?;
    let deb = fs::read_dir(&work)?.next().context("apt-get downloaded nothing")??.path();
    shell::run(Command::new("dpkg-deb").arg("-x").arg(deb).arg(work.join("files")))?;
    fs::rename(work.join("files"), folder)?;
    Ok(fs::remove_dir_all(work)?)
}

/// A conda-forge package, as `name=version`, without its dependencies. Gives its prefix.
pub fn conda(package: &str) -> Result<PathBuf> {
    let prefix = cache_dir().join(package.replace('=', "-"));
    if !prefix.join("conda-meta").exists() {
        shell::say(&format!("installing {package} from conda-forge in {}", prefix.display()));
        let create = "create -y -q --no-deps --override-channels -c conda-forge -p";
        shell::run(Command::new("micromamba").args(create.split(' ')).arg(&prefix).arg(package))
            .with_context(|| format!("cannot install {package}: it needs micromamba"))?;
    }
    Ok(prefix)
}

/// Builds SPDK's `nvmf_tgt` from Debian's source, and gives its path.
pub fn spdk() -> Result<String> {
    apt("gcc g++ make pkg-config meson ninja-build libnuma-dev libaio-dev uuid-dev libssl-dev libibverbs-dev librdmacm-dev
         ibverbs-providers socat")?;
    shell::read(Command::new(shell::root().join("tests/lab/spdk")).arg(cache_dir().join("guest")))
}

/// The Rust compiler, as it describes itself.
pub struct Rustc {
    pub release: String,
    pub host: String,
    pub llvm_major: String,
}

impl Rustc {
    pub fn current() -> Result<Self> {
        let text = shell::read(Command::new("rustc").arg("-vV"))?;
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).context("odd `rustc -vV`");
        Ok(Self {
            release: field("release: ")?.to_owned(),
            host: field("host: ")?.to_owned(),
            llvm_major: field("LLVM version: ")?.split('.').next().unwrap_or_default().to_owned(),
        })
    }

    /// The source of `core`, which has to be compiled for the BPF target.
    pub fn core_source(&self) -> Result<PathBuf> {
        const LIBRARY: &str = "lib/rustlib/src/rust/library";
        let package = format!("rust-src={}", self.release);
        let own = Path::new(&shell::read(Command::new("rustc").args(["--print", "sysroot"]))?).join(LIBRARY);
        if !own.exists() && !cache_dir().join(package.replace('=', "-")).exists() {
            shell::say("installing rust-src with rustup");
            shell::succeeds(Command::new("rustup").args(["component", "add", "rust-src"]));
        }
        if own.exists() { Ok(own) } else { Ok(conda(&package)?.join(LIBRARY)) }
    }

    /// Installs the LLVM that this compiler has, for bpf-linker.
    pub fn install_llvm(&self) -> Result<()> {
        apt(&format!("llvm-{0}-dev libpolly-{0}-dev", self.llvm_major))
    }

    /// The folder of a bpf-linker that uses the same LLVM as this compiler.
    pub fn bpf_linker(&self) -> Result<PathBuf> {
        let llvm = &self.llvm_major;
        self.install_llvm()?;
        let root = cache_dir().join(format!("bpf-linker-{BPF_LINKER}-llvm-{llvm}"));
        if !root.join("bin/bpf-linker").exists() {
            shell::say(&format!("building bpf-linker in {}", root.display()));
            let prefix = PathBuf::from(format!("/usr/lib/llvm-{llvm}"));
            let install = format!(
                "install --quiet --debug --locked bpf-linker@{BPF_LINKER} --no-default-features --features llvm-{llvm}"
            );
            shell::run(
                shell::cargo(&install)
                    .current_dir("/")
                    .arg("--root")
                    .arg(&root)
                    .env("CARGO_PROFILE_DEV_DEBUG", "false")
                    .env("LLVM_PREFIX", &prefix)
                    .env("PATH", shell::path_with(&prefix.join("bin"))),
            )?;
        }
        Ok(root.join("bin"))
    }
}
