//! `nvmelag gather`: the steps of a bundle that no other command does. Each prints its files as lines of JSON,
//! one by one, so that those before a hang are kept.

use std::fmt::Write;
use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use nvmelag_core::guard::drive_health::LogPage;
use nvmelag_core::model::{Controller, Nanos, Now};
use nvmelag_core::settings::Globs;
use nvmelag_linux::host::{net, rdma, smart, sysfs};
use nvmelag_linux::nic::ethtool::Ethtool;
use nvmelag_linux::{clock, raw};
use serde::{Deserialize, Serialize};

use super::smart_text;
use crate::cli::Gather;
use crate::config::Config;
use crate::files::output;

const CONTROLLERS: &str = "/sys/class/nvme";
pub const KERNEL_LOG: &str = "kernel.log";

/// One file, with what it is and its text, or why it cannot be had.
#[derive(Serialize, Deserialize)]
pub struct Gathered {
    pub name: String,
    pub content: Result<(String, String), String>,
}

fn give(name: String, content: Result<(String, String)>) -> Result<()> {
    let gathered = Gathered { name, content: content.map_err(|error| format!("{error:#}")) };
    output::print(serde_json::to_string(&gathered)? + "\n")
}

fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| line + "\n").collect()
}

/// Reads each of `subjects`, and after `apart` again. Each reading is a file as `ethtool -S` would print it.
fn read_twice<T>(
    folder: &str,
    subjects: &[(String, T)],
    apart: Nanos,
    mut read: impl FnMut(&T) -> Result<raw::Counters>,
) -> Result<()> {
    let mut first_read: Vec<Option<Now>> = vec![None; subjects.len()];
    for (round, wait) in [("before", Nanos::ZERO), ("after", apart)] {
        std::thread::sleep(wait.into());
        for ((name, subject), first) in subjects.iter().zip(&mut first_read) {
            let counters = read(subject);
            if counters.as_ref().is_ok_and(Vec::is_empty) {
                continue;
            }
            let now = clock::now();
            let mut about = format!("read at {:.3}", now.time);
            if let Some(first) = first.replace(now) {
                write!(about, ", {:.3}s later", (now.moment - first.moment).seconds())?;
            }
            let text = |counters: raw::Counters| {
                lines(counters.iter().map(|(name, value)| format!("{name}: {value}")))
            };
            give(format!("{folder}/{name}.{round}.txt"), counters.map(|counters| (about, text(counters))))?;
        }
    }
    Ok(())
}

fn nics(ports: Vec<String>, apart: Nanos) -> Result<()> {
    let mut ethtool = Ethtool::open().context("cannot open a socket to read NIC counters")?;
    let describe = |port: &String| {
        let driver = ethtool.driver(port).ok()?;
        let firmware = driver.firmware.unwrap_or("unknown".into());
        let speed = sysfs::parse::<u32>(net::folder(port).join("speed"))
            .map_or("unknown".into(), |speed| format!("{speed}M"));
        Some(format!("{port}: driver {}, firmware {firmware}, speed {speed}", driver.name))
    };
    let drivers = lines(ports.iter().filter_map(describe));
    give("nic/drivers.txt".into(), Ok(("each port's driver, firmware and speed".into(), drivers)))?;
    let ports: Vec<_> = ports.into_iter().map(|port| (port.clone(), port)).collect();
    read_twice("nic", &ports, apart, |port| Ok(raw::nic_counters(&mut ethtool, port)?))
}

fn rdma_ports(apart: Nanos) -> Result<()> {
    let ports = rdma::ports(Path::new(rdma::CLASS)).into_iter();
    let ports: Vec<_> = ports.map(|port| (format!("{}-{}", port.device, port.number), port)).collect();
    if ports.is_empty() {
        bail!("this host has no RDMA device");
    }
    read_twice("rdma", &ports, apart, |port| Ok(raw::rdma_counters(port)))
}

fn attribute(controller: &str, name: &str) -> Option<String> {
    sysfs::text(Path::new(CONTROLLERS).join(controller).join(name))
}

/// The drives of this host. A controller on a fabric is not asked: a command that timed out would reset it.
pub fn local_controllers() -> Vec<String> {
    let is_local = |name: &String| attribute(name, "transport").is_some_and(|transport| transport == "pcie");
    sysfs::list(CONTROLLERS).into_iter().filter(is_local).collect()
}

fn smart_log(controller: &str, config: &Config) -> Result<(String, String)> {
    anyhow::ensure!(config.trace.drive_health, "trace.drive_health is false, so the drive was not asked");
    match attribute(controller, "state") {
        Some(state) if state == Controller::LIVE => {}
        state => bail!("the controller is {}, so it was not asked", state.unwrap_or("gone".into())),
    }
    match smart::read_page(controller, LogPage::Smart) {
        Ok(log) => Ok(("the SMART log, in words and as bytes".into(), smart_text::render(&log))),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!("it needs root"),
        Err(error) => Err(error.into()),
    }
}

fn kernel_log(ports: &[String]) -> Result<(String, String)> {
    let messages = match raw::kernel_messages(ports) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!("it needs root, or CAP_SYSLOG"),
        other => other.context("cannot read /dev/kmsg")?,
    };
    let booted = Nanos(clock::moment().0).before(clock::now().time);
    Ok((
        format!("kernel messages about storage, RDMA and the ports; 0 is about {booted:.0}"),
        lines(messages),
    ))
}

pub fn run(what: &Gather, config: &Config) -> Result<ExitCode> {
    let ports =
        || net::chosen_ports(&Globs::default(), &config.watchdog.exclude).into_iter().collect::<Vec<_>>();
    match what {
        Gather::Nics { apart } => nics(ports(), *apart)?,
        Gather::Rdma { apart } => rdma_ports(*apart)?,
        Gather::Smart { controller } => {
            give(format!("smart/{controller}.txt"), smart_log(controller, config))?;
        }
        Gather::Kernel => give(KERNEL_LOG.into(), kernel_log(&ports()))?,
        Gather::Versions => {
            let own = format!("nvmelag {}", env!("CARGO_PKG_VERSION"));
            let text = lines([own].into_iter().chain(raw::versions(&ports())));
            give("versions.txt".into(), Ok(("of nvmelag, the system, modules and firmware".into(), text)))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
