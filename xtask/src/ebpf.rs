//! Builds the eBPF object, and checks that the committed one matches its source.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::shell::{self, root};
use crate::tools::Rustc;

const OBJECT: &str = "tracer-linux/bpf/nvmelag.bpf.o";
/// Two lines: a digest of the sources, and the compiler that built the object.
const STAMP: &str = "tracer-linux/bpf/built-from.txt";
const STALE: &str = "run `cargo xtask ebpf` and commit the result";

fn source_line() -> Result<String> {
    let mut files = vec![root().join("tracer-ebpf/Cargo.toml")];
    for folder in ["tracer-common/src", "tracer-ebpf/src"] {
        for entry in fs::read_dir(root().join(folder))? {
            files.push(entry?.path());
        }
    }
    files.sort();
    let mut digest = Sha256::new();
    for file in files {
        digest.update(fs::read(file)?);
    }
    Ok(format!("sources: sha256 {:x}", digest.finalize()))
}

fn compiler_line(rustc: &Rustc) -> String {
    format!("compiler: rustc {} on {}", rustc.release, rustc.host)
}

/// A cargo subcommand for the eBPF crate, with no path of this machine in its output.
fn cargo(rustc: &Rustc, subcommand: &str) -> Result<Command> {
    let library = rustc.core_source()?;
    let cargo_home = env::var_os("CARGO_HOME")
        .map_or_else(|| env::home_dir().unwrap_or_default().join(".cargo"), PathBuf::from);
    let mut flags = ["-Cdebuginfo=2", "-Clink-arg=--btf", "-Ctarget-cpu=v3"].map(String::from).to_vec();
    let mut remap = |from: PathBuf, to| flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    remap(root().to_owned(), "nvmelag");
    remap(library.clone(), "library");
    for registry in fs::read_dir(cargo_home.join("registry/src"))? {
        remap(registry?.path(), "crates");
    }
    let mut command = shell::cargo(&format!(
        "{subcommand} --locked --package nvmelag-ebpf --profile ebpf --target bpfel-unknown-none -Zbuild-std=core"
    ));
    command
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("PATH", shell::path_with(&rustc.bpf_linker()?));
    Ok(command)
}

fn build(rustc: &Rustc) -> Result<Vec<u8>> {
    shell::run(&mut cargo(rustc, "build")?)?;
    let linked = shell::target_dir().join("bpfel-unknown-none/ebpf/nvmelag-ebpf");
    let stripped = linked.with_extension("o");
    let objcopy = format!("llvm-objcopy-{}", rustc.llvm_major);
    // A mangled name holds a hash that depends on where the source of `core` lies.
    let symbols =
        shell::read(Command::new(format!("llvm-nm-{}", rustc.llvm_major)).args(["-jn"]).arg(&linked))?;
    let mangled = symbols.lines().filter(|name| name.starts_with("_R") || name.starts_with("_ZN"));
    let renames = mangled.enumerate().map(|(index, name)| format!("--redefine-sym={name}=function_{index}"));
    shell::run(Command::new(objcopy).arg("--strip-debug").args(renames).args([&linked, &stripped]))?;
    Ok(fs::read(stripped)?)
}

pub fn update() -> Result<()> {
    let rustc = Rustc::current()?;
    fs::write(root().join(OBJECT), build(&rustc)?)?;
    Ok(fs::write(root().join(STAMP), format!("{}\n{}\n", source_line()?, compiler_line(&rustc)))?)
}

/// Downloads what [`check`] needs. That is nothing unless this is the compiler that built the object.
pub fn install() -> Result<()> {
    let rustc = Rustc::current()?;
    if fs::read_to_string(root().join(STAMP)).context(STAMP)?.contains(&compiler_line(&rustc)) {
        rustc.core_source()?;
        rustc.install_llvm()?;
    }
    Ok(())
}

/// Checks the digest and, on the compiler that built the object, lints and rebuilds it.
pub fn check() -> Result<()> {
    let stamp = fs::read_to_string(root().join(STAMP)).context(STAMP)?;
    let (sources, compiler) = stamp.trim_end().split_once('\n').context(STAMP)?;
    ensure!(sources == source_line()?, "{OBJECT} was built from other sources: {STALE}");
    let rustc = Rustc::current()?;
    if compiler != compiler_line(&rustc) {
        return crate::test::cannot_run(&format!(
            "linting and rebuilding the eBPF object needs this {compiler}"
        ));
    }
    shell::run(cargo(&rustc, "clippy")?.args(["--", "-Dwarnings"]))?;
    ensure!(build(&rustc)? == fs::read(root().join(OBJECT))?, "{OBJECT} differs from a new build: {STALE}");
    Ok(())
}
