//! `cargo xtask package`: a .deb, an .rpm and a tarball of the same files.
//!
//! They are made with dpkg-deb and rpmbuild. cargo-generate-rpm cannot make a package own its folders, so
//! removing that package would leave them behind.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use crate::shell::{self, Profile, root};
use crate::{cross, tools};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SUMMARY: &str = "NVMe and NVMe-oF latency tracer and PFC storm watchdog";
const DESCRIPTION: &str =
    "Times requests by stage and queue, watches PFC pause counters, and names the cause.";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Arch {
    #[value(alias = "x86_64")]
    Amd64,
    #[value(alias = "aarch64")]
    Arm64,
}

impl Arch {
    const NATIVE: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    fn debian_name(self) -> &'static str {
        if self == Self::Arm64 { "arm64" } else { "amd64" }
    }

    fn kernel_name(self) -> &'static str {
        if self == Self::Arm64 { "aarch64" } else { "x86_64" }
    }

    /// One of the binary tools that can read its programs.
    fn tool(self, name: &str) -> Command {
        let prefix = if self == Self::NATIVE { "" } else { cross::TOOL_PREFIX };
        Command::new(format!("{prefix}{name}"))
    }
}

#[derive(Args)]
pub struct Options {
    /// For this processor [default: this machine's]
    #[arg(long)]
    arch: Option<Arch>,
}

fn install(from: &Path, to: &Path, mode: u32) -> Result<()> {
    fs::create_dir_all(to.parent().context("no folder")?)?;
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    Ok(fs::set_permissions(to, fs::Permissions::from_mode(mode))?)
}

/// Lays the files out as they will be installed. `native` is a build that runs here, to write the manuals.
fn stage(arch: Arch, binary: &Path, native: &Path, work: &Path) -> Result<PathBuf> {
    let stage = work.join("stage");
    let manuals = work.join("manuals");
    install(binary, &stage.join("usr/bin/nvmelag"), 0o755)?;
    shell::run(arch.tool("strip").arg(stage.join("usr/bin/nvmelag")))?;
    shell::run(Command::new(native).arg("manuals").arg(&manuals))?;
    // A webhook's URL in it is a secret.
    install(&root().join("deploy/config.toml"), &stage.join("etc/nvmelag/config.toml"), 0o600)?;
    let mut files = vec![
        (root().join("deploy/prometheus/rules.yml"), "usr/share/nvmelag/rules.yml".to_owned()),
        (root().join("deploy/grafana/dashboard.json"), "usr/share/nvmelag/dashboard.json".into()),
        (manuals.join("nvmelag.bash"), "usr/share/bash-completion/completions/nvmelag".into()),
        (manuals.join("nvmelag.fish"), "usr/share/fish/vendor_completions.d/nvmelag.fish".into()),
        (manuals.join("_nvmelag"), "usr/share/zsh/vendor-completions/_nvmelag".into()),
    ];
    for unit in ["nvmelag.service", "nvmelag-health.socket", "nvmelag-health@.service"] {
        files.push((root().join("deploy/systemd").join(unit), format!("usr/lib/systemd/system/{unit}")));
    }
    let names = |folder: &Path| -> Result<Vec<String>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().display().to_string())).collect()
    };
    let is_man_page = |name: &String| Path::new(name).extension().is_some_and(|end| end == "1");
    for page in names(&manuals)?.into_iter().filter(is_man_page) {
        shell::run(Command::new("gzip").arg("-9n").arg(manuals.join(&page)))?;
        files.push((manuals.join(format!("{page}.gz")), format!("usr/share/man/man1/{page}.gz")));
    }
    let docs = shell::read(Command::new("find").args(["docs", "-type", "f"]).current_dir(root()))?;
    let others =
        ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md", "LICENSE-MIT", "LICENSE-APACHE"];
    for name in docs.lines().chain(others) {
        files.push((root().join(name), format!("usr/share/doc/nvmelag/{name}")));
    }
    for (from, to) in files {
        install(&from, &stage.join(to), 0o644)?;
    }
    Ok(stage)
}

/// The newest version of glibc whose symbols the binary uses, which is the oldest that it runs on.
fn oldest_glibc(arch: Arch, binary: &Path) -> Result<String> {
    let symbols = shell::read(arch.tool("objdump").arg("-T").arg(binary))?;
    let minors = symbols
        .split("GLIBC_2.")
        .skip(1)
        .filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok());
    Ok(format!("2.{}", minors.max().context("the binary does not use glibc")?))
}

fn rpm(arch: Arch, stage: &Path, work: &Path, glibc: &str, out: &Path) -> Result<()> {
    let script = |name| fs::read_to_string(root().join("deploy/package").join(name));
    let files = shell::read(Command::new("find").current_dir(stage).args([
        "usr",
        "-type",
        "f",
        "-printf",
        "/%p\\n",
        "-o",
        "-path",
        "*/nvmelag*",
        "-printf",
        "%%dir /%p\\n",
    ]))?;
    let spec = format!(
        "Name: nvmelag\nVersion: {VERSION}\nRelease: 1\nSummary: {SUMMARY}\nLicense: MIT OR Apache-2.0\n\
         AutoReqProv: no\nRequires: glibc >= {glibc}, libgcc\n%global __os_install_post %nil\n%global _build_id_links none\n\
         %global _binary_payload w6.gzdio\n%description\n{DESCRIPTION}\n%install\ncp -a '{}'/. %buildroot\n%post\n{}\n%preun\n{}\n\
         %files\n%dir /etc/nvmelag\n\
         %config(noreplace) /etc/nvmelag/config.toml\n{files}\n",
        stage.display(),
        script("postinst")?,
        script("prerm")?
    );
    fs::write(work.join("nvmelag.spec"), spec)?;
    let defines = [("_topdir", work), ("_dbpath", work), ("_rpmdir", out)]
        .map(|(name, path)| format!("--define={name} {}", path.display()));
    let name = "--define=_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm";
    shell::read(
        Command::new("rpmbuild")
            .args(["-bb", "--quiet", "--target", arch.kernel_name(), name])
            .args(defines)
            .arg(work.join("nvmelag.spec")),
    )
    .map(drop)
}

fn deb(arch: Arch, stage: &Path, glibc: &str, out: &Path) -> Result<()> {
    let architecture = arch.debian_name();
    let control = stage.join("DEBIAN");
    for name in ["postinst", "prerm"] {
        install(&root().join("deploy/package").join(name), &control.join(name), 0o755)?;
    }
    fs::write(control.join("conffiles"), "/etc/nvmelag/config.toml\n")?;
    let fields = format!(
        "Package: nvmelag\nVersion: {VERSION}-1\nArchitecture: {architecture}\nMaintainer: The nvmelag authors\nSection: admin\n\
         Priority: optional\nDepends: libc6 (>= {glibc}), libgcc-s1\nDescription: {SUMMARY}\n {DESCRIPTION}\n"
    );
    fs::write(control.join("control"), fields)?;
    // Here and in the .rpm, the default level of 9 takes several times as long and saves a hundredth.
    let build = ["--root-owner-group", "-Zgzip", "-z6", "--build"];
    shell::read(Command::new("dpkg-deb").args(build).args([stage, out])).map(drop)
}

pub fn run(options: &Options) -> Result<()> {
    let arch = options.arch.unwrap_or(Arch::NATIVE);
    if arch == Arch::NATIVE {
        return build(&shell::build_with(Profile::Dist)?).map(drop);
    }
    ensure!(arch == Arch::Arm64, "the packages for amd64 are built on an amd64 machine");
    build_for_arm64(&cross::build(Profile::Dist)?, &shell::build()?).map(drop)
}

/// For this machine. Gives the folder that holds the three.
pub fn build(binary: &Path) -> Result<PathBuf> {
    pack(Arch::NATIVE, binary, binary, "packages")
}

/// The same for a `binary` that cannot run here, beside a `native` one that can.
pub fn build_for_arm64(binary: &Path, native: &Path) -> Result<PathBuf> {
    pack(Arch::Arm64, binary, native, "packages-arm64")
}

fn pack(arch: Arch, binary: &Path, native: &Path, folder: &str) -> Result<PathBuf> {
    tools::apt("binutils rpm")?;
    let work = tempfile::tempdir()?;
    let out = shell::target_dir().join(folder);
    let _ = fs::remove_dir_all(&out);
    fs::create_dir_all(&out)?;
    let stage = stage(arch, binary, native, work.path())?;
    let glibc = oldest_glibc(arch, binary)?;
    let tarball = out.join(format!("nvmelag-{VERSION}-{}-linux.tar.gz", arch.kernel_name()));
    shell::run(
        Command::new("tar")
            .args(["--owner=0", "--group=0", "-czf"])
            .arg(tarball)
            .arg("-C")
            .arg(&stage)
            .args(["etc", "usr"]),
    )?;
    rpm(arch, &stage, work.path(), &glibc, &out)?;
    deb(arch, &stage, &glibc, &out)?;
    shell::say(&format!("the packages are in {}, and run on glibc {glibc} or later", out.display()));
    Ok(out)
}
