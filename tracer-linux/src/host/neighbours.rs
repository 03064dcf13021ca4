//! Asks lldpd which switch port each interface is cabled to.
//!
//! lldpd's socket speaks a protocol that changes with its version and build, so its own client does the asking.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use std::{env, thread};

use rustix::fs::{Access, Gid, access};

use super::{net, sysfs};
use crate::{program, threads};
use nvmelag_core::model::Neighbour;
use nvmelag_core::order::IntoOrdered;

/// Switches announce themselves every 30 s, and at once on a link that has come up.
const PERIOD: Duration = Duration::from_secs(10);
/// How long lldpcli may stay silent.
const TIMEOUT: Duration = Duration::from_secs(5);
/// A neighbour takes about 1 KiB.
const MOST_BYTES: u64 = 4 << 20;

/// Where distributions put lldpd's socket.
const SOCKETS: [&str; 2] = ["/run/lldpd.socket", "/run/lldpd/lldpd.socket"];

type ByInterface = BTreeMap<String, Neighbour>;

fn find_client() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
    folders.chain(["/usr/sbin".into()]).map(|folder| folder.join("lldpcli")).find(|file| file.exists())
}

/// Has this thread alone join the groups of lldpcli and of lldpd's socket, if it has `CAP_SETGID`. A unit
/// cannot name them: they differ between distributions, and it would not start without lldpd installed.
fn join_groups(client: &Path) -> io::Result<()> {
    let files = SOCKETS.iter().map(Path::new).chain([client]);
    let mut groups = rustix::process::getgroups()?;
    let wanted = files.filter_map(|file| Some(Gid::from_raw(file.metadata().ok()?.gid())));
    let missing: Vec<Gid> = wanted.filter(|group| !groups.contains(group)).collect();
    if !missing.is_empty() {
        groups.extend(missing);
        rustix::thread::set_thread_groups(&groups)?;
    }
    Ok(())
}

/// What lldpcli prints, and what it complains of.
fn run(client: &Path) -> io::Result<(Vec<u8>, String)> {
    access(client, Access::EXEC_OK)?;
    let mut words = vec![OsString::from(client)];
    words.extend(["-f", "json0", "show", "neighbors"].map(OsString::from));
    let (output, their_output) = UnixStream::pair()?;
    let (errors, their_errors) = UnixStream::pair()?;
    let environment = env::vars_os().filter(|(name, _)| name == "PATH").into_map();
    let mut child = program::command(&words, &environment)?
        .stdin(Stdio::null())
        .stdout(OwnedFd::from(their_output))
        .stderr(OwnedFd::from(their_errors))
        .spawn()?;
    let read = |stream: UnixStream| {
        let mut bytes = Vec::new();
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.take(MOST_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    };
    let answer =
        read(output).and_then(|output| Ok((output, String::from_utf8_lossy(&read(errors)?).into_owned())));
    let _ = child.kill();
    child.wait()?;
    answer
}

/// Without lldpd there are none.
fn ask() -> io::Result<ByInterface> {
    let Some(client) = find_client() else { return Ok(ByInterface::new()) };
    if let Err(error) = join_groups(&client) {
        log::debug!("cannot join the groups of lldpd: {error}");
    }
    let (output, error_text) = run(&client)?;
    if error_text.contains("Permission denied") {
        return Err(ErrorKind::PermissionDenied.into());
    }
    Ok(Neighbour::from_lldpcli(&output).unwrap_or_default())
}

/// lldpd forgets the neighbour of a link that is down, just when people want to know it.
fn keep_those_down(fresh: &mut ByInterface, earlier: ByInterface) {
    for (interface, neighbour) in earlier {
        if sysfs::text(net::folder(&interface).join("operstate")).is_some_and(|state| state.ends_with("down"))
        {
            fresh.entry(interface).or_insert(neighbour);
        }
    }
}

#[derive(Default)]
struct Shared {
    /// `None` until the first attempt has ended.
    latest: Mutex<Option<ByInterface>>,
    changed: Condvar,
}

/// The neighbours as a thread of their own has last read them. It ends with the last clone.
#[derive(Clone)]
pub struct Neighbours(Arc<Shared>);

impl Neighbours {
    pub fn follow() -> Self {
        let shared = Arc::new(Shared::default());
        let weak = Arc::downgrade(&shared);
        threads::spawn("lldp", move || {
            let mut has_warned = false;
            while let Some(shared) = weak.upgrade() {
                if let Err(error) = Self(shared).refresh()
                    && error.kind() == ErrorKind::PermissionDenied
                    && !std::mem::replace(&mut has_warned, true)
                {
                    log::warn!(
                        "switch ports are not named, since lldpd may not be asked: that needs CAP_SETGID, or the \
                         groups of lldpcli and of its socket (on Debian, adm and _lldpd)"
                    );
                }
                thread::sleep(PERIOD);
            }
        });
        Self(shared)
    }

    /// After a failure the last answer stands: a storm may have stalled lldpd's disk, but has moved no cable.
    fn refresh(&self) -> io::Result<()> {
        let earlier = self.now();
        let (latest, result) = match ask() {
            Ok(mut fresh) => {
                keep_those_down(&mut fresh, earlier);
                (fresh, Ok(()))
            }
            Err(error) => (earlier, Err(error)),
        };
        *threads::lock(&self.0.latest) = Some(latest);
        self.0.changed.notify_all();
        result
    }

    /// Waits until lldpd has been asked once, or `limit` has passed.
    pub fn settle(&self, limit: Duration) {
        drop(
            self.0
                .changed
                .wait_timeout_while(threads::lock(&self.0.latest), limit, |latest| latest.is_none()),
        );
    }

    /// By interface. It never waits for lldpd.
    pub fn now(&self) -> ByInterface {
        threads::lock(&self.0.latest).clone().unwrap_or_default()
    }
}
