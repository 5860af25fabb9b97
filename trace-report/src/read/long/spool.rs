//! A temporary file for the chunks and request rows that memory has no room for.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::ReadError;
use crate::model::control::RequestRow;
use crate::model::{Chunk, Page, Recording};
use crate::read::weight;

pub(super) const PAGE_ITEMS: usize = 64;

/// The file has no name, so nothing is left of it however the process ends.
#[derive(Default)]
pub(crate) struct Spool {
    file: Option<BufWriter<File>>,
    length: u64,
    buffer: Vec<u8>,
}

impl Spool {
    pub(crate) fn is_used(&self) -> bool {
        self.file.is_some()
    }

    pub(in crate::read) fn put_chunks(
        &mut self,
        recording: &mut Recording,
        mut chunks: Vec<Chunk>,
    ) -> Result<(), ReadError> {
        chunks.sort_unstable_by_key(|chunk| chunk.step);
        for chunks in chunks.chunks(PAGE_ITEMS) {
            let members: usize = chunks.iter().map(|chunk| chunk.members.len()).sum();
            let page = Page {
                bytes: self.write(chunks).map_err(failed)?,
                steps: bounds(chunks.iter().map(|chunk| chunk.step)),
                unix_ns: bounds(chunks.iter().map(|chunk| recording.unix_ns(chunk.begin_ns))),
                has_selected_chunk: chunks.iter().any(|chunk| chunk.is_selected),
                weight: chunks.iter().map(weight::of_chunk).sum::<u64>().try_into().unwrap_or(u32::MAX),
                members_weight: (members as u64 * weight::MEMBER).try_into().unwrap_or(u32::MAX),
            };
            recording.inventory.chunk_pages.push(page);
        }
        Ok(())
    }

    pub(in crate::read) fn put_requests(&mut self, recording: &mut Recording) -> Result<(), ReadError> {
        for rows in std::mem::take(&mut recording.requests).chunks(PAGE_ITEMS) {
            let page = Page {
                bytes: self.write(rows).map_err(failed)?,
                steps: 0..=0,
                unix_ns: bounds(rows.iter().map(|row| recording.unix_ns(row.host_start_ns))),
                has_selected_chunk: false,
                weight: rows.len() as u32 * weight::REQUEST_ROW as u32,
                members_weight: 0,
            };
            recording.inventory.request_pages.push(page);
        }
        Ok(())
    }

    /// Puts away what the recording still holds, and brings back its first and last pages. Those are enough to tell
    /// which front end served which launch.
    pub(in crate::read) fn keep_only_ends(&mut self, recording: &mut Recording) -> Result<(), ReadError> {
        fn ends(pages: &[Page]) -> impl Iterator<Item = &Page> {
            const EACH: usize = 4;
            pages.iter().take(EACH).chain(pages.iter().skip(EACH).rev().take(EACH))
        }
        let mut chunks = std::mem::take(&mut recording.chunks);
        chunks.append(&mut recording.unsampled);
        self.put_chunks(recording, chunks)?;
        self.put_requests(recording)?;
        for page in ends(&recording.inventory.chunk_pages) {
            recording.chunks.extend(self.get::<Chunk>(page)?);
        }
        for page in ends(&recording.inventory.request_pages) {
            recording.requests.extend(self.get::<RequestRow>(page)?);
        }
        Ok(())
    }

    pub(in crate::read) fn get<T: DeserializeOwned>(&mut self, page: &Page) -> Result<Vec<T>, ReadError> {
        let Some(file) = &mut self.file else { return Ok(Vec::new()) };
        self.buffer.resize((page.bytes.end - page.bytes.start) as usize, 0);
        file.flush().map_err(failed)?;
        file.get_ref().read_exact_at(&mut self.buffer, page.bytes.start).map_err(failed)?;
        postcard::from_bytes(&self.buffer).map_err(io::Error::other).map_err(failed)
    }

    fn write(&mut self, items: &[impl Serialize]) -> io::Result<Range<u64>> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(BufWriter::with_capacity(256 << 10, tempfile::tempfile()?)),
        };
        self.buffer.clear();
        self.buffer =
            postcard::to_extend(items, std::mem::take(&mut self.buffer)).map_err(io::Error::other)?;
        file.write_all(&self.buffer)?;
        let start = self.length;
        self.length += self.buffer.len() as u64;
        Ok(start..self.length)
    }
}

fn bounds(values: impl Iterator<Item = u64> + Clone) -> RangeInclusive<u64> {
    values.clone().min().unwrap_or(0)..=values.max().unwrap_or(0)
}

fn failed(cause: io::Error) -> ReadError {
    ReadError::NoTemporaryFile { folder: std::env::temp_dir(), cause }
}
