//! The words that a bundle has whatever the secrets are: keys, names of events and counters, markup, and
//! the words of nvmelag's own sentences. Removing one would damage the bundle and show what the secret is.

use std::fs;

use anyhow::{Context, Result};
use memchr::memmem;
use nvmelag_linux::host::sysfs;

/// The kernel's and systemd's words that reports repeat, and that the program may not hold.
const SYSTEM_WORDS: &str = "mq-deadline connecting resetting deleting non-optimized inaccessible persistent-loss \
    change round-robin queue-depth performance powersave schedutil ondemand conservative userspace integrity \
    confidentiality nqn.2014-08.org.nvmexpress.discovery system.slice user.slice machine.slice init.scope \
    session service kubepods burstable besteffort docker cri-containerd slurmstepd";
/// Their entries are the kernel's names of disks, controllers and drivers.
const KERNEL_NAMES: [&str; 3] = ["/sys/block", "/sys/class/nvme", "/sys/module"];
/// A number with fewer characters may be any time or count.
const SHORTEST_SECRET_NUMBER: usize = 14;

/// Texts in which no secret can be, other than by chance.
#[derive(Default)]
pub struct Vocabulary(Vec<Vec<u8>>);

impl Vocabulary {
    /// All that nvmelag writes of its own is in its executable, so no list of words has to be kept complete.
    pub fn of_this_host() -> Result<Self> {
        let program = fs::read("/proc/self/exe").context("cannot read nvmelag's own executable")?;
        let mut vocabulary = Self(vec![program]);
        vocabulary.add(SYSTEM_WORDS);
        for folder in KERNEL_NAMES {
            vocabulary.add(&sysfs::list(folder).join("\n"));
        }
        Ok(vocabulary)
    }

    pub fn add(&mut self, text: &str) {
        self.0.push(text.into());
    }

    /// Also true for a part of a word, for a plural, and for a number.
    pub fn contains(&self, text: &str) -> bool {
        let is_number = text.len() < SHORTEST_SECRET_NUMBER
            && text.chars().all(|c| c.is_ascii_digit() || ".,:-".contains(c));
        let singular = memmem::Finder::new(text.strip_suffix('s').unwrap_or(text));
        is_number || self.0.iter().any(|known| singular.find(known).is_some())
    }
}
