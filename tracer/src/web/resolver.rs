//! Looks up a receiver's name. That reads files such as `/etc/hosts`, and may need the stormy network,
//! so the last answer serves when a new one is late.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nvmelag_linux::threads::lock;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::NextTimeout;

use nvmelag_linux::timed_task::TimedTask;

/// How long an alert waits for a new answer, if there is an old one.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(250);
/// As many as the HTTP client has room for.
const MAX_ADDRESSES: usize = 16;

/// Its clones share what they know.
#[derive(Clone, Default)]
pub struct RememberingResolver {
    /// By host and port.
    known: Arc<Mutex<BTreeMap<String, Vec<SocketAddr>>>>,
    lookup: Arc<TimedTask>,
}

impl fmt::Debug for RememberingResolver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("RememberingResolver")
    }
}

impl RememberingResolver {
    /// `timeout` is for a name that has never been found.
    pub fn addresses(&self, uri: &Uri, timeout: Duration) -> Option<Vec<SocketAddr>> {
        let name = DefaultResolver::host_and_port(uri.scheme()?, uri.authority()?)?;
        if let Ok(address) = name.parse() {
            return Some(vec![address]);
        }
        let is_known = lock(&self.known).contains_key(&name);
        let known = self.known.clone();
        let wanted = name.clone();
        self.lookup.run(if is_known { REFRESH_TIMEOUT } else { timeout }, move || {
            let found: Vec<SocketAddr> = wanted.to_socket_addrs().into_iter().flatten().collect();
            if !found.is_empty() {
                lock(&known).insert(wanted, found);
            }
        });
        lock(&self.known).get(&name).cloned()
    }
}

impl Resolver for RememberingResolver {
    fn resolve(
        &self,
        uri: &Uri,
        _: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let found = self.addresses(uri, *timeout.after).ok_or(ureq::Error::HostNotFound)?;
        let mut addresses = self.empty();
        for address in found.into_iter().take(MAX_ADDRESSES) {
            addresses.push(address);
        }
        Ok(addresses)
    }
}
