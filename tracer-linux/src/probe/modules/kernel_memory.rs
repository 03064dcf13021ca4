//! Reads the kernel's memory, for searches that are too irregular for a BPF program.

use std::mem::offset_of;
use std::sync::atomic::Ordering;

use nvmelag_common::modules::{CopiedWords, WORDS_PER_READ};

use crate::probe::hooks::Hooks;
use crate::probe::shared::Shared;

pub const PROGRAM: &str = "lag_read_words";
pub const WORD_BYTES: u64 = 8;

/// No lock is held, so what is read may change or be freed meanwhile. What is unmapped reads as zero.
pub trait ReadWords {
    /// `count` words that lie `stride` bytes apart.
    fn words(&self, address: u64, stride: u64, count: usize) -> Vec<u64>;

    /// The word at a field. A narrower field is its low part.
    fn field(&self, base: u64, offset: u32) -> u64 {
        self.words(base.wrapping_add(offset.into()), 0, 1)[0]
    }

    /// Follows a chain of pointers.
    fn follow(&self, base: u64, offsets: &[u32]) -> u64 {
        offsets.iter().fold(base, |address, &offset| self.field(address, offset))
    }
}

/// The running kernel's memory, once [`PROGRAM`] is loaded.
pub struct KernelMemory<'a> {
    pub copied: &'a Shared,
    pub hooks: &'a Hooks,
}

impl KernelMemory<'_> {
    fn copied(&self, offset: usize, index: usize) -> u64 {
        self.copied.words()[offset / 8 + index].load(Ordering::Acquire)
    }

    /// The address of the calling thread's `task_struct`.
    pub fn task(&self) -> u64 {
        self.hooks.run(PROGRAM, &[0, 0, 0]).map_or(0, |_| self.copied(offset_of!(CopiedWords, task), 0))
    }
}

impl ReadWords for KernelMemory<'_> {
    fn words(&self, address: u64, stride: u64, count: usize) -> Vec<u64> {
        let mut words = Vec::with_capacity(count);
        while words.len() < count {
            let next = address.wrapping_add(stride * words.len() as u64);
            let length = (count - words.len()).min(WORDS_PER_READ);
            let has_run = self.hooks.run(PROGRAM, &[next, stride, length as u64]).is_some();
            let word = |index| if has_run { self.copied(offset_of!(CopiedWords, words), index) } else { 0 };
            words.extend((0..length).map(word));
        }
        words
    }
}
