//! Reading the configuration again, on SIGHUP.

use std::mem::replace;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use nvmelag_linux::threads::lock;

use super::{Access, Daemon};
use crate::alert;
use crate::config;

/// What cannot change while running keeps its old value.
fn apply(daemon: &Daemon, path: Option<&Path>, file_listen: SocketAddr) -> Result<()> {
    let old = daemon.config.get();
    let mut new = config::load(path)?;
    let receivers = alert::prepare(&new)?;
    let access = Access::read(&new)?;
    let fixed = [
        ("listen", replace(&mut new.listen, old.listen) != file_listen),
        ("state_dir", replace(&mut new.state_dir, old.state_dir.clone()) != old.state_dir),
        ("runtime_dir", replace(&mut new.runtime_dir, old.runtime_dir.clone()) != old.runtime_dir),
        ("trace.enabled", replace(&mut new.trace.enabled, old.trace.enabled) != old.trace.enabled),
        ("trace.detail", replace(&mut new.trace.detail, old.trace.detail) != old.trace.detail),
        (
            "trace.totals_only",
            replace(&mut new.trace.totals_only, old.trace.totals_only) != old.trace.totals_only,
        ),
        (
            "watchdog.enabled",
            replace(&mut new.watchdog.enabled, old.watchdog.enabled) != old.watchdog.enabled,
        ),
    ];
    for (key, differs) in fixed {
        if differs {
            log::warn!("the new {key} takes a restart");
        }
    }
    daemon.config.set(new);
    *lock(&daemon.access) = access;
    daemon.bus.set_receivers(receivers);
    Ok(())
}

/// `file_listen` is the address that the file had at the start, which `--listen` may have overridden.
pub(super) fn reload(daemon: &Daemon, path: Option<&Path>, file_listen: SocketAddr) {
    let result = apply(daemon, path, file_listen);
    daemon.health.set_reload_failed(result.is_err());
    match result {
        Ok(()) => log::info!("the configuration is reloaded"),
        Err(error) => log::warn!("the old configuration stays: {error:#}"),
    }
}

/// Takes up a token or a certificate that has been replaced. While its files cannot be used, the last ones stay.
pub(super) fn renew_access(daemon: &Daemon) {
    match Access::read(&daemon.config.get()) {
        Ok(access) => *lock(&daemon.access) = access,
        Err(error) => log::debug!("{error:#}"),
    }
}
