//! A BPF array mapped into this process.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::{Map, MapData};
use bytemuck::Pod;
use memmap2::{MmapOptions, MmapRaw};

/// Memory that the kernel writes at any time, and that is therefore only seen as atomic words.
pub struct Shared(MmapRaw);

impl Shared {
    pub fn named(ebpf: &Ebpf, name: &str) -> Result<Self> {
        let Some(Map::Array(map)) = ebpf.map(name) else { bail!("the eBPF object has no array {name}") };
        Self::of(map)
    }

    pub fn of(map: &MapData) -> Result<Self> {
        let info = map.info()?;
        let length = info.max_entries() as usize * info.value_size() as usize;
        let mapping = MmapOptions::new().len(length).map_raw(map.fd().as_fd().as_raw_fd());
        Ok(Self(mapping.context("cannot map a BPF array")?))
    }

    /// Ordinary memory in place of a map, and like one resident from the start.
    #[cfg(any(test, feature = "testing"))]
    pub fn anonymous(length: usize) -> Self {
        Self(MmapOptions::new().len(length).populate().map_anon().unwrap().into())
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, readable and writable for as long as `self` lives,
        // and every bit pattern is a valid atomic integer.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }

    /// The words of each value of type `T`.
    pub fn values<T>(&self) -> std::slice::ChunksExact<'_, AtomicU64> {
        self.words().chunks_exact(size_of::<T>() / 8)
    }
}

/// A copy of the value at the start of `words`, each word read once.
pub fn snapshot<T: Pod>(words: &[AtomicU64]) -> T {
    let mut value = T::zeroed();
    for (bytes, word) in bytemuck::bytes_of_mut(&mut value).chunks_exact_mut(8).zip(words) {
        bytes.copy_from_slice(&word.load(Ordering::Acquire).to_ne_bytes());
    }
    value
}

/// Writes a value at the start of `words`.
pub fn put<T: Pod>(words: &[AtomicU64], value: &T) {
    let values: &[u64] = bytemuck::cast_slice(bytemuck::bytes_of(value));
    for (word, &value) in words.iter().zip(values) {
        word.store(value, Ordering::Relaxed);
    }
}

/// Takes what the kernel has added to a word. Most words are zero, and those are only read.
pub fn take(word: &AtomicU64) -> u64 {
    if word.load(Ordering::Relaxed) == 0 { 0 } else { word.swap(0, Ordering::AcqRel) }
}
