//! Sorts any number of records in a fixed amount of memory, by way of a temporary file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// Records sort by their words, in order.
pub(super) type Record = [u64; 4];

const RECORD_BYTES: usize = size_of::<Record>();
/// That is 16 MiB.
const RECORDS_IN_MEMORY: usize = 1 << 19;
/// How many are read back at a time from each sorted run.
const RECORDS_IN_READ: usize = 1 << 10;

#[derive(Default)]
pub(super) struct Sorter {
    records: Vec<Record>,
    /// It has sorted runs of `RECORDS_IN_MEMORY`, one after another.
    file: Option<File>,
    run_count: usize,
}

impl Sorter {
    pub(super) fn push(&mut self, record: Record) -> io::Result<()> {
        if self.records.len() == RECORDS_IN_MEMORY {
            self.write_run()?;
        }
        self.records.push(record);
        Ok(())
    }

    fn write_run(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        self.records.sort_unstable();
        let mut writer = BufWriter::with_capacity(1 << 16, file);
        for record in self.records.drain(..) {
            writer.write_all(record.map(u64::to_ne_bytes).as_flattened())?;
        }
        self.run_count += 1;
        writer.flush()
    }

    pub(super) fn for_each(mut self, mut visit: impl FnMut(Record) -> io::Result<()>) -> io::Result<()> {
        self.records.sort_unstable();
        let Some(file) = &self.file else { return self.records.into_iter().try_for_each(visit) };
        let written = |run| Run {
            in_memory: Vec::new().into_iter(),
            in_file: run * RECORDS_IN_MEMORY..(run + 1) * RECORDS_IN_MEMORY,
        };
        let mut runs: Vec<_> = (0..self.run_count).map(written).collect();
        runs.push(Run { in_memory: self.records.into_iter(), in_file: 0..0 });
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next(file)?.map(|record| Reverse((record, index))));
        }
        while let Some(Reverse((record, index))) = heads.pop() {
            visit(record)?;
            heads.extend(runs[index].next(file)?.map(|record| Reverse((record, index))));
        }
        Ok(())
    }
}

/// What is left of a sorted run.
struct Run {
    in_memory: std::vec::IntoIter<Record>,
    /// The numbers of its records there.
    in_file: Range<usize>,
}

impl Run {
    fn next(&mut self, file: &File) -> io::Result<Option<Record>> {
        if self.in_memory.len() == 0 && !self.in_file.is_empty() {
            let mut bytes = vec![0; RECORDS_IN_READ.min(self.in_file.len()) * RECORD_BYTES];
            file.read_exact_at(&mut bytes, (self.in_file.start * RECORD_BYTES) as u64)?;
            let words: Vec<_> = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
            self.in_memory = Vec::from(words.as_chunks().0).into_iter();
            self.in_file.start += self.in_memory.len();
        }
        Ok(self.in_memory.next())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_records_than_fit_in_memory_come_back_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let count = 2 * RECORDS_IN_MEMORY as u64 + 7;
        let mut records: Vec<_> =
            (0..count).map(|index| [random.u64(..9), random.u64(..), index, 1]).collect();
        let mut sorter = Sorter::default();
        for &record in &records {
            sorter.push(record).unwrap();
        }
        assert!(sorter.run_count == 2 && sorter.records.capacity() == RECORDS_IN_MEMORY);
        let mut sorted = Vec::new();
        let collect = |record| {
            sorted.push(record);
            Ok(())
        };
        sorter.for_each(collect).unwrap();
        records.sort_unstable();
        assert!(sorted == records);
    }
}
