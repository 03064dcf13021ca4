//! Running other programs, and where things are.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};

/// The checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

pub fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Where downloaded and built tools are kept between runs.
pub fn cache_dir() -> PathBuf {
    let home = || env::home_dir().unwrap_or_default().join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("nvmelag")
}

pub fn say(what: &str) {
    eprintln!("==> {what}");
}

/// `cargo run` describes xtask in the environment. Build scripts that watch those variables would run again.
fn without_xtasks_variables(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// Cargo in the checkout, with arguments split at spaces.
pub fn cargo(arguments: &str) -> Command {
    let mut command = without_xtasks_variables(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(root()).args(arguments.split(' '));
    command
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return without_xtasks_variables(program);
    }
    let mut command = Command::new("sudo");
    command.arg(program);
    command
}

/// The optimized profiles of the workspace's manifest.
#[derive(Clone, Copy)]
pub enum Profile {
    Release,
    Dist,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Release => "release",
            Self::Dist => "dist",
        }
    }
}

/// Builds the release binary and gives its path.
pub fn build() -> Result<PathBuf> {
    build_with(Profile::Release)
}

pub fn build_with(profile: Profile) -> Result<PathBuf> {
    run(&mut cargo(&format!("build --locked --profile {} --package nvmelag", profile.name())))?;
    Ok(target_dir().join(profile.name()).join("nvmelag"))
}

fn cannot_start(command: &Command) -> String {
    format!("cannot run {}", command.get_program().display())
}

/// Without its folder and environment, which would bury it.
fn command_line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| cannot_start(command))?;
    ensure!(status.success(), "`{}` ended with {status}", command_line(command));
    Ok(())
}

/// Goes through all the results, and fails with every error among them.
pub fn all(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors: Vec<String> =
        results.into_iter().filter_map(|each| Some(format!("{:#}", each.err()?))).collect();
    ensure!(errors.is_empty(), errors.join("\n"));
    Ok(())
}

/// Runs a command and gives its standard output.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output().with_context(|| cannot_start(command))?;
    ensure!(output.status.success(), "`{}` ended with {}", command_line(command), output.status);
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}

/// Whether a command works, without showing what it prints.
pub fn succeeds(command: &mut Command) -> bool {
    command.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}

/// Runs a command whose exit status becomes ours.
pub fn pass_on(command: &mut Command) -> Result<ExitCode> {
    let status = command.status().with_context(|| cannot_start(command))?;
    Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}

/// PATH with `first` before it, and with the folders where Debian keeps root's tools.
pub fn path_with(first: &Path) -> String {
    format!("{}:{}:/usr/sbin:/sbin", first.display(), env::var("PATH").unwrap_or_default())
}

/// An argument for `env` that puts a binary first on the PATH.
pub fn path_to(binary: &Path) -> String {
    format!("PATH={}", path_with(binary.parent().unwrap_or(binary)))
}

/// Builds the one test target that `selection` names, and gives its executable.
pub fn test_executable(selection: &str) -> Result<PathBuf> {
    executable_of(&mut cargo(&format!("test --locked {selection}")))
}

/// The same for a `cargo test` that is ready made.
pub fn executable_of(cargo_test: &mut Command) -> Result<PathBuf> {
    let messages = read(cargo_test.args(["--no-run", "--message-format=json-render-diagnostics"]))?;
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().filter(|_| message["profile"]["test"] == true).map(PathBuf::from)
    };
    messages.lines().find_map(executable).context("cargo named no test executable")
}
