//! Reads a recording one interval at a time.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow, bail};
use jiff::Timestamp;

use super::FOREIGN;
use super::limits::{self, TooLarge, TotalsSize};
use super::split::Splitter;
use super::stored::{self, Record, UnknownFields};
use super::unpack::Unpacker;
use crate::model::{Device, DiskId, HardwareId, Interval, Merge, Nanos, Setup};

const JOINED: &str = "were two files joined?";

/// A disk's name, and what tells it from another drive or namespace that has had that name.
type LastingName = (String, Option<HardwareId>, Option<String>, Option<u32>);

fn renumber(interval: &mut Interval, ids: &mut BTreeMap<LastingName, DiskId>) {
    let mut renumbered = BTreeMap::new();
    for (id, disk) in std::mem::take(&mut interval.activity.devices) {
        let Device { name, hardware_id, nqn, nsid, .. } = &*disk.device;
        let next = DiskId(ids.len() as u32 + 1);
        let lasting = *ids.entry((name.clone(), hardware_id.clone(), nqn.clone(), *nsid)).or_insert(next);
        renumbered.insert(id, lasting);
        interval.activity.devices.entry(lasting).and_modify(|same| same.merge_from(&disk)).or_insert(disk);
    }
    for request in &mut interval.slowest {
        request.disk = renumbered.get(&request.disk).copied().unwrap_or(DiskId(0));
    }
}

/// Gives the intervals of a recording as they were written, with the times of the host's clock.
pub struct Reader<'a> {
    records: Splitter<'a>,
    /// Every disk so far, as last described. Intervals share these while nothing about a disk changes.
    devices: BTreeMap<DiskId, Arc<Device>>,
    /// In a joined recording: the number that stands for each disk, whichever the kernel gave it at a boot.
    lasting_ids: Option<BTreeMap<LastingName, DiskId>>,
    totals_size: TotalsSize,
    /// The end of the last interval that was given out.
    reached: Option<Timestamp>,
    has_ended: bool,
    pub(super) unknown_fields: UnknownFields,
    /// The file has ended without its end record.
    pub is_cut_short: bool,
}

impl<'a> Reader<'a> {
    /// Reads the header.
    pub fn open(input: impl BufRead + 'a) -> Result<(Setup, Self)> {
        let mut records = Splitter::new(Unpacker::open(input)?);
        let mut unknown_fields = UnknownFields::default();
        let setup = match records.next_record() {
            Ok(Some(header)) => stored::read_header(header, &mut unknown_fields)?,
            Ok(None) => bail!("{FOREIGN}, or it ends within its header"),
            Err(error) if error.is::<TooLarge>() => return Err(error),
            Err(error) => return Err(error.context(format!("{FOREIGN}, or its header is damaged"))),
        };
        let reader = Self {
            records,
            devices: BTreeMap::new(),
            lasting_ids: setup.is_joined.then(BTreeMap::new),
            totals_size: TotalsSize::default(),
            reached: None,
            has_ended: false,
            unknown_fields,
            is_cut_short: false,
        };
        Ok((setup, reader))
    }

    /// `None` at the end, whether the writer finished or not.
    pub fn next_interval(&mut self) -> Result<Option<Interval>> {
        self.unknown_fields.events.clear();
        while !self.has_ended {
            let record = match self.next_record() {
                Ok(record) => record,
                Err(_) if self.records.is_past_what_was_written() => None,
                Err(error) => return Err(self.explain(&error)),
            };
            match record {
                Some(Record::Interval(interval)) => {
                    self.reached = Some(interval.end());
                    return Ok(Some(*interval));
                }
                Some(Record::Unknown) => {}
                Some(Record::Header) => bail!("it has a second header: {JOINED}"),
                Some(Record::End) => {
                    self.has_ended = true;
                    if !matches!(self.records.peek(), Ok(None)) {
                        bail!("it has more data after its end: {JOINED}");
                    }
                }
                None => {
                    self.has_ended = true;
                    self.is_cut_short = true;
                }
            }
        }
        Ok(None)
    }

    /// Only the start and length of the next interval, which is far quicker. `None` at the end or at damage.
    pub(super) fn next_times(&mut self) -> Option<(Timestamp, Nanos)> {
        loop {
            let record = self.records.next_record().ok()??;
            if let Some(times) = stored::read_times(record).ok()? {
                return Some(times);
            }
        }
    }

    /// Every disk that an interval has had so far.
    pub(super) fn devices(&self) -> impl Iterator<Item = &Arc<Device>> + Clone {
        self.devices.values()
    }

    fn next_record(&mut self) -> Result<Option<Record>> {
        let Some(json) = self.records.next_record()? else { return Ok(None) };
        let mut record = stored::read_record(json, &mut self.unknown_fields)?;
        if let Record::Interval(interval) = &mut record {
            if let Some(ids) = &mut self.lasting_ids {
                renumber(interval, ids);
            }
            self.share_devices(interval);
            limits::check_devices(self.devices.len())?;
            self.totals_size.add(&interval.activity)?;
        }
        Ok(Some(record))
    }

    fn share_devices(&mut self, interval: &mut Interval) {
        for (&id, activity) in &mut interval.activity.devices {
            match self.devices.get(&id) {
                Some(known) if *known == activity.device => activity.device = known.clone(),
                _ => {
                    self.totals_size.add_description(id, &activity.device);
                    self.devices.insert(id, activity.device.clone());
                }
            }
        }
    }

    /// Says what is wrong, and how to get at the part that can be read.
    fn explain(&self, error: &Error) -> Error {
        match (error.is::<TooLarge>(), self.reached) {
            (true, Some(reached)) => anyhow!("{error}; `--until {reached}` reads the part before"),
            (true, None) => anyhow!("{error}"),
            (false, Some(reached)) => {
                anyhow!("it is damaged ({error}); `--until {reached}` reads the part before")
            }
            (false, None) => anyhow!("it is damaged from its first interval on ({error})"),
        }
    }
}
