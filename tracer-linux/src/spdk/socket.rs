//! Finds an SPDK's RPC socket, and decides whether to trust it.
//!
//! A process's other sockets, such as vhost's, must never be written to. So only the one on its command line is tried,
//! or else the usual ones, and only if that very process is at the other end.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::Process;
use super::rpc::Client;

const USUAL: [&str; 2] = ["/var/tmp/spdk.sock", "/var/tmp/mayastor.sock"];
/// Where the systemd unit and the DaemonSet show the host's `/var/tmp`, since they have their own.
const HOST_ROOT: &str = "/run/nvmelag-host";
const NAME_IT: &str = "name its socket in spdk.sockets";

/// How to reach one SPDK.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Socket {
    /// The configuration vouches for it.
    Named(PathBuf),
    Of(Process),
}

impl std::fmt::Display for Socket {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Named(path) => write!(f, "SPDK at {}", path.display()),
            Self::Of(process) => write!(f, "SPDK in process {}", process.0),
        }
    }
}

/// The value of `-r` or `--rpc-socket`.
fn on_command_line(arguments: &[u8]) -> Option<&Path> {
    let words: Vec<&[u8]> = arguments.split(|&byte| byte == 0).collect();
    let value = words.iter().enumerate().find_map(|(place, &word)| match word {
        b"-r" | b"--rpc-socket" => words.get(place + 1).copied(),
        _ => word
            .strip_prefix(b"--rpc-socket=")
            .or(word.strip_prefix(b"-r").filter(|rest| rest.starts_with(b"/"))),
    });
    value.map(|path| Path::new(std::ffi::OsStr::from_bytes(path)))
}

fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

fn connect_to(process: Process) -> Result<Option<Client>> {
    let arguments = fs::read(process.file("cmdline")).unwrap_or_default();
    let paths = on_command_line(&arguments).map_or(USUAL.map(Path::new).into(), |path| vec![path]);
    let is_hidden =
        fs::metadata(process.file("root")).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
    for path in &paths {
        let own = process.file(if path.is_absolute() { "root" } else { "cwd" });
        for place in [&own, Path::new("/"), Path::new(HOST_ROOT)].map(|root| under(root, path)) {
            let Some(file) = fs::symlink_metadata(&place).ok().filter(|file| file.file_type().is_socket())
            else {
                continue;
            };
            ensure!(file.uid() == 0, "root does not own {}; to trust it, {NAME_IT}", path.display());
            let client = match Client::connect(&place) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => continue,
                connected => connected.with_context(|| format!("cannot connect to {}", path.display()))?,
            };
            if client.process == Some(process) {
                ensure!(client.is_root, "it does not run as root; to trust it, {NAME_IT}");
                return Ok(Some(client));
            }
        }
    }
    if is_hidden {
        bail!("its files cannot be seen without CAP_SYS_PTRACE; grant that, or {NAME_IT}");
    }
    let listens = process.tcp_listeners().is_none_or(|listeners| !listeners.is_empty())
        || process
            .endpoints()
            .iter()
            .any(|(transport, end)| end.peer.is_none() && *transport == nvmelag_core::model::Transport::Rdma);
    ensure!(
        !listens,
        "it listens for connections, but has no RPC socket at {}; {NAME_IT}",
        paths[0].display()
    );
    Ok(None)
}

impl Socket {
    /// `None` for a program that is built on SPDK and serves nothing.
    pub(super) fn connect(&self) -> Result<Option<Client>> {
        match self {
            Self::Named(path) => {
                let on_host = under(Path::new(HOST_ROOT), path);
                Ok(Some(
                    Client::connect(if !path.exists() && on_host.exists() { &on_host } else { path })
                        .context("cannot connect")?,
                ))
            }
            Self::Of(process) => connect_to(*process),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_socket_is_taken_from_each_form_of_the_option() {
        for line in ["t -m 1 -r /a", "t -r/a", "t --rpc-socket /a -m 1", "t --rpc-socket=/a"] {
            assert_eq!(on_command_line(line.replace(' ', "\0").as_bytes()), Some(Path::new("/a")), "{line}");
        }
        assert_eq!(on_command_line(b"t\0-S\0/vhost\0-r"), None);
    }
}
