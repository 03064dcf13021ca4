//! Building for arm64 on an x86-64 machine.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::shell::{self, Profile};
use crate::tools::{self, Rustc};

const TARGET: &str = "aarch64-unknown-linux-gnu";
/// What the names of its compiler and binary tools begin with.
pub const TOOL_PREFIX: &str = "aarch64-linux-gnu-";

/// Apart from the other builds, since build scripts notice `RUSTC_BOOTSTRAP` and would run again for each.
fn target_dir() -> PathBuf {
    shell::target_dir().join("cross")
}

/// Builds Rust's standard library too, unless rustup has installed it for arm64.
fn cargo(arguments: &str, profile: Profile) -> Result<Command> {
    tools::apt("gcc-aarch64-linux-gnu libc6-dev-arm64-cross")?;
    let mut command =
        shell::cargo(&format!("{arguments} --locked --profile {} --target {TARGET}", profile.name()));
    command.arg("--target-dir").arg(target_dir());
    command.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", format!("{TOOL_PREFIX}gcc"));
    let library = shell::read(Command::new("rustc").args(["--print", "target-libdir", "--target", TARGET]))?;
    if !Path::new(&library).exists() {
        command.arg("-Zbuild-std=std,panic_unwind").env("RUSTC_BOOTSTRAP", "1");
        command.env("__CARGO_TESTS_ONLY_SRC_ROOT", Rustc::current()?.core_source()?);
    }
    Ok(command)
}

/// Builds the binary and gives its path.
pub fn build(profile: Profile) -> Result<PathBuf> {
    shell::run(&mut cargo("build --package nvmelag", profile)?)?;
    Ok(target_dir().join(TARGET).join(profile.name()).join("nvmelag"))
}

/// Builds the guest tests and gives their executable. `remote` is built with them, beside the binary.
pub fn guest_tests() -> Result<PathBuf> {
    shell::executable_of(&mut cargo("test --package nvmelag-tests --test guest", Profile::Release)?)
}
