//! Drains the histogram rows, and keeps the kernel supplied with free ones.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, ArrayOfMaps, IterableMap, MapData, Queue};
use nvmelag_common::bucket;
use nvmelag_common::row::{CHUNK_ROWS, COLUMNS, DirectorySet, Key, LABEL_BYTES, MAX_CHUNKS, Row};

use super::shared::{self, Shared};
use nvmelag_core::model::Histogram;
use nvmelag_core::text;

const BPF_F_MMAPABLE: u32 = 1 << 10;
/// A row that stays empty for this many drains is given to whoever needs one next.
const IDLE_DRAINS: u16 = 300;
const WORDS_PER_LINE: usize = 8;
const BUCKETS_PER_LINE: usize = 2 * WORDS_PER_LINE;

type Chunk = Array<MapData, [u8; size_of::<Row>()]>;

/// What a row gathered since the last drain.
pub struct Drained<'a> {
    pub key: Key,
    pub label: &'a str,
    pub detail: u64,
    pub bytes: u64,
    pub columns: [Histogram; COLUMNS],
}

impl Drained<'_> {
    /// Of a column that is a plain sum.
    pub fn sum(&self, column: usize) -> u64 {
        self.columns.get(column).map_or(0, |column| column.clone().into_parts().2 as u64)
    }
}

#[derive(Clone, Default)]
struct Usage {
    label: Option<String>,
    idle_drains: u16,
    last_sums: [u64; COLUMNS],
    /// Taken out of the directory. A probe may still be writing, so it is drained once more.
    retired: bool,
}

/// The rows' memory, apart from the system calls that provide it.
pub struct Table {
    directory: Shared,
    chunks: Vec<Shared>,
    usage: Vec<Usage>,
}

/// arm64 can show a probe's sum before its bucket, so what the `last_sum` may have held is looked for once more.
fn drain_column(row: &[AtomicU64], column: usize, last_sum: &mut u64) -> Histogram {
    let sum = shared::take(&row[offset_of!(Row, sums) / 8 + column]);
    // No value is greater than the sum that it is part of, which spares reading half of most columns.
    let highest = sum.max(std::mem::replace(last_sum, sum));
    if highest == 0 {
        return Histogram::default();
    }
    let words = &row[offset_of!(Row, columns) / 8 + column * bucket::COUNT / 2..][..bucket::COUNT / 2];
    let lines = &words.as_chunks::<WORDS_PER_LINE>().0[..=bucket::index(highest) / BUCKETS_PER_LINE];
    // Most of a column is empty, and none of it is in the cache. Without a branch, its lines are fetched together.
    let mut lines_in_use = 0_u64;
    for (index, line) in lines.iter().enumerate() {
        let any = line.iter().fold(0, |any, word| any | word.load(Ordering::Relaxed));
        lines_in_use |= u64::from(any != 0) << index;
    }
    let end = (u64::BITS - lines_in_use.leading_zeros()) as usize;
    let first = end.min(lines_in_use.trailing_zeros() as usize);
    let words = lines[first..end].as_flattened();
    let is_used = |word: &AtomicU64| word.load(Ordering::Relaxed) != 0;
    let skipped = words.iter().position(is_used).unwrap_or(0);
    let used = &words[skipped..words.iter().rposition(is_used).map_or(0, |last| last + 1)];
    let mut counts = Vec::with_capacity(2 * used.len());
    counts.extend(
        used.iter().flat_map(|word| bytemuck::cast::<_, [u32; 2]>(shared::take(word)).map(u64::from)),
    );
    Histogram::from_parts(first * BUCKETS_PER_LINE + 2 * skipped, counts, sum.into())
}

impl Table {
    pub fn new(directory: Shared) -> Self {
        Self { directory, chunks: Vec::new(), usage: Vec::new() }
    }

    pub fn add(&mut self, chunk: Shared) {
        self.chunks.push(chunk);
        self.usage.resize(self.chunks.len() * CHUNK_ROWS, Usage::default());
    }

    /// Visits each row in use. Retires those that are long idle or for which `visit` returns
    /// false, and gives the numbers of the rows that have become free.
    pub fn drain(&mut self, mut visit: impl FnMut(Drained) -> bool) -> Vec<u32> {
        let mut freed = Vec::new();
        let rows = self.chunks.iter().flat_map(Shared::values::<Row>);
        for (number, (row, usage)) in (0..).zip(rows.zip(&mut self.usage)) {
            let field = |offset: usize| &row[offset / 8];
            let key = Key(field(offset_of!(Row, key)).load(Ordering::Acquire));
            if key.0 == 0 {
                continue;
            }
            let label = usage.label.get_or_insert_with(|| {
                text::from_c(&shared::snapshot::<[u8; LABEL_BYTES]>(&row[offset_of!(Row, label) / 8..]))
            });
            let columns: [Histogram; COLUMNS] =
                std::array::from_fn(|column| drain_column(row, column, &mut usage.last_sums[column]));
            let is_idle = columns.iter().all(Histogram::is_empty);
            usage.idle_drains = if is_idle { usage.idle_drains + 1 } else { 0 };
            let detail = field(offset_of!(Row, detail)).load(Ordering::Acquire);
            let bytes = shared::take(field(offset_of!(Row, bytes)));
            let is_wanted = visit(Drained { key, label, detail, bytes, columns });
            if usage.retired {
                field(offset_of!(Row, key)).store(0, Ordering::Release);
                *usage = Usage::default();
                freed.push(number);
            } else if (is_idle && !is_wanted) || usage.idle_drains >= IDLE_DRAINS {
                let set = self.directory.values::<DirectorySet>().nth(key.set() as usize);
                for entry in set.unwrap_or_default() {
                    let _ = entry.compare_exchange(key.entry(number), 0, Ordering::AcqRel, Ordering::Relaxed);
                }
                usage.retired = true;
            }
        }
        freed
    }

    fn in_use(&self) -> usize {
        self.usage.iter().filter(|usage| usage.label.is_some()).count()
    }
}

/// The kernel's histogram rows, and its queue of free ones.
pub struct Rows {
    table: Table,
    chunks: ArrayOfMaps<MapData, Chunk>,
    free: Queue<MapData, u32>,
}

impl Rows {
    pub fn new(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            table: Table::new(Shared::named(ebpf, "DIRECTORY")?),
            chunks: super::take_map(ebpf, "ROWS")?,
            free: super::take_map(ebpf, "FREE_ROWS")?,
        })
    }

    /// Makes room for the `expected` rows or those in use, whichever are more, and for `spare` more.
    pub fn reserve(&mut self, expected: usize, spare: usize) -> Result<()> {
        let wanted = (expected.max(self.table.in_use()) + spare).div_ceil(CHUNK_ROWS).min(MAX_CHUNKS);
        for index in self.table.chunks.len()..wanted {
            let chunk =
                Chunk::create(CHUNK_ROWS as u32, BPF_F_MMAPABLE).context("cannot allocate histograms")?;
            let mapping = Shared::of(chunk.map())?;
            self.chunks.set(index as u32, &chunk, 0).context("cannot add histograms")?;
            self.table.add(mapping);
            for row in index * CHUNK_ROWS..(index + 1) * CHUNK_ROWS {
                self.free.push(row as u32, 0)?;
            }
        }
        Ok(())
    }

    /// See [`Table::drain`].
    pub fn drain(&mut self, visit: impl FnMut(Drained) -> bool) -> Result<()> {
        for row in self.table.drain(visit) {
            self.free.push(row, 0)?;
        }
        Ok(())
    }
}

#[cfg(any(test, feature = "testing"))]
impl Table {
    /// A table in ordinary memory.
    pub fn with_rows(rows: usize) -> Self {
        use nvmelag_common::row::DIRECTORY_SETS;
        let mut table = Self::new(Shared::anonymous(DIRECTORY_SETS * size_of::<DirectorySet>()));
        for _ in 0..rows.div_ceil(CHUNK_ROWS) {
            table.add(Shared::anonymous(CHUNK_ROWS * size_of::<Row>()));
        }
        table
    }

    /// Does what a probe does with one value.
    pub fn observe(&self, number: usize, key: Key, column: usize, ns: u64) {
        let row = self.chunks[number / CHUNK_ROWS].values::<Row>().nth(number % CHUNK_ROWS).unwrap();
        row[offset_of!(Row, key) / 8].store(key.0, Ordering::Relaxed);
        self.directory.words()[key.set() as usize * 8].store(key.entry(number as u32), Ordering::Relaxed);
        let index = column * bucket::COUNT + bucket::index(ns);
        let one: u64 = bytemuck::cast([1 - index as u32 % 2, index as u32 % 2]);
        row[offset_of!(Row, columns) / 8 + index / 2].fetch_add(one, Ordering::SeqCst);
        row[offset_of!(Row, sums) / 8 + column].fetch_add(ns, Ordering::SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nvmelag_core::model::{Merge, Nanos};

    const KEY: Key = Key::new(0, 9, 1);

    fn drained(table: &mut Table, is_wanted: bool) -> (Vec<Histogram>, Vec<u32>) {
        let mut seen = Vec::new();
        let freed = table.drain(|row| {
            seen.push(row.columns[2].clone());
            is_wanted
        });
        (seen, freed)
    }

    #[test]
    fn each_value_is_drained_once() {
        let mut table = Table::with_rows(8);
        let values = [1, 5_000, 5_001, u64::MAX / 2];
        for &ns in &values {
            table.observe(3, KEY, 2, ns);
        }
        assert_eq!(drained(&mut table, true).0, [values.map(Nanos).into_iter().collect()]);
        assert_eq!(drained(&mut table, true).0, [Histogram::default()]);
    }

    #[test]
    fn a_lone_value_is_found_in_every_bucket() {
        let mut table = Table::with_rows(8);
        for ns in (0..bucket::COUNT).flat_map(|index| [bucket::low(index) + 1, bucket::low(index + 1)]) {
            table.observe(3, KEY, 2, ns);
            assert_eq!(drained(&mut table, true).0, [[Nanos(ns)].into_iter().collect()]);
        }
    }

    #[test]
    fn a_value_that_shows_after_its_sum_or_before_it_is_not_lost() {
        const SLOW: u64 = 5_000_000_000;
        let sum_of = |table: &Table, change: fn(&AtomicU64, u64, Ordering) -> u64| {
            change(&table.chunks[0].words()[offset_of!(Row, sums) / 8 + 2], SLOW, Ordering::Relaxed);
        };
        let add_sum = |table: &Table| sum_of(table, AtomicU64::fetch_add);
        let add_bucket = |table: &Table| {
            table.observe(0, KEY, 2, SLOW);
            sum_of(table, AtomicU64::fetch_sub);
        };
        let halves: [&dyn Fn(&Table); 2] = [&add_sum, &add_bucket];
        for order in [[0, 1], [1, 0]] {
            let (mut table, mut all) = (Table::with_rows(8), Histogram::default());
            for half in order {
                table.observe(0, KEY, 2, 100);
                halves[half](&table);
                all.merge_from(&drained(&mut table, true).0[0]);
            }
            assert_eq!(all, [100, 100, SLOW].map(Nanos).into_iter().collect());
        }
    }

    #[test]
    fn a_row_leaves_the_directory_one_drain_before_it_is_free() {
        let mut table = Table::with_rows(8);
        table.observe(3, KEY, 2, 700);
        assert_eq!(drained(&mut table, false).1, [0_u32; 0], "it was not idle");
        assert_eq!(drained(&mut table, false).1, [0_u32; 0]);
        assert!(table.directory.words().iter().all(|entry| entry.load(Ordering::Relaxed) == 0));
        table.observe(3, KEY, 2, 900);
        assert_eq!(drained(&mut table, false), (vec![[Nanos(900)].into_iter().collect()], vec![3]));
        assert_eq!(table.in_use(), 0);
    }
}
