//! Puts the files of a host whose clock is off on this machine's clock.
//!
//! Every time of day in a trace follows from the `unix_ns` of its `trace.open` rows. Correcting that one number as
//! the bytes come in corrects them all, for every reader.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use memchr::memmem;
use trace_report::__private::{Digest, FilePart, MAX_LINE_BYTES, PathInfo, Source, open_as_text, unix_ns};
use trace_runtime::__private::FlightSnapshot;
use trace_runtime::__private::schema::{key, phase};

use super::link::Bytes;

/// Clocks that may be this close are taken to agree. Whatever keeps them so does better than one request can.
const TOLERANCE_NS: i64 = 1_000_000_000;

/// How far a host's clock is ahead of this machine's.
#[derive(Clone, Copy, Default)]
pub(super) struct Lead {
    pub(super) ns: i64,
    /// The most that this may be off by, either way.
    pub(super) error_ns: i64,
}

impl Lead {
    /// As NTP does, from when a request left and its answer came, and when the host had it.
    pub(super) fn measured(here: Range<u64>, there: Range<u64>) -> Self {
        let at_most = there.start.wrapping_sub(here.start) as i64;
        let at_least = there.end.wrapping_sub(here.end) as i64;
        Self { ns: at_most.midpoint(at_least), error_ns: (at_most.abs_diff(at_least) / 2) as i64 }
    }

    pub(super) fn agrees_with(self, other: Self) -> bool {
        let slack_ns = TOLERANCE_NS.saturating_add(self.error_ns).saturating_add(other.error_ns);
        self.ns.abs_diff(other.ns) <= slack_ns as u64
    }
}

pub(super) struct Corrected {
    pub(super) source: Arc<dyn Source>,
    pub(super) lead_ns: i64,
}

impl Corrected {
    fn bytes(&self, bytes: Bytes) -> Bytes {
        Box::new(CorrectedBytes {
            bytes: BufReader::with_capacity(256 << 10, bytes),
            lines: Cursor::default(),
            lead_ns: self.lead_ns,
        })
    }

    fn text(&self, text: String) -> String {
        let mut bytes = text.into_bytes();
        correct(&mut bytes, self.lead_ns);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Source for Corrected {
    fn info(&self, path: &Path) -> io::Result<PathInfo> {
        let info = self.source.info(path)?;
        let corrected =
            |time| UNIX_EPOCH + Duration::from_nanos(unix_ns(time).saturating_sub_signed(self.lead_ns));
        Ok(PathInfo { modified: info.modified.map(corrected), ..info })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        self.source.list(folder)
    }

    fn open(&self, file: &Path) -> io::Result<Bytes> {
        Ok(self.bytes(open_as_text(&*self.source, file)?))
    }

    fn tail(&self, file: &Path, bytes: u64) -> io::Result<Vec<u8>> {
        let mut tail = self.source.tail(file, bytes)?;
        correct(&mut tail, self.lead_ns);
        Ok(tail)
    }

    fn range(&self, file: &Path, range: Range<u64>) -> io::Result<FilePart> {
        let part = self.source.range(file, range)?;
        Ok(FilePart { bytes: self.bytes(part.bytes), ..part })
    }

    fn ring(&self, file: &Path) -> io::Result<FlightSnapshot> {
        let ring = self.source.ring(file)?;
        Ok(FlightSnapshot { open_row: self.text(ring.open_row), ..ring })
    }

    fn is_held(&self, file: &Path) -> Option<bool> {
        self.source.is_held(file)
    }

    fn digest(&self, file: &Path) -> Option<Digest> {
        let digest = self.source.digest(file)?;
        Some(Digest { head: self.text(digest.head), ..digest })
    }
}

struct CorrectedBytes {
    bytes: BufReader<Bytes>,
    /// Whole lines that have been corrected, and not yet given out.
    lines: Cursor<Vec<u8>>,
    lead_ns: i64,
}

impl Read for CorrectedBytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.lines.fill_buf()?.is_empty() {
            let mut lines = self.bytes.fill_buf()?.to_vec();
            self.bytes.consume(lines.len());
            self.bytes.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut lines)?;
            correct(&mut lines, self.lead_ns);
            self.lines = Cursor::new(lines);
        }
        self.lines.read(buffer)
    }
}

/// Every row keeps its length, so that byte ranges stay true.
fn correct(lines: &mut [u8], lead_ns: i64) {
    let mentions: Vec<_> = memmem::find_iter(lines, &format!("\"{}\"", phase::TRACE_OPEN)).collect();
    for mention in mentions {
        let start = memchr::memrchr(b'\n', &lines[..mention]).unwrap_or(0);
        let end = memchr::memchr(b'\n', &lines[mention..]).map_or(lines.len(), |length| mention + length);
        correct_row(&mut lines[start..end], lead_ns);
    }
}

fn correct_row(row: &mut [u8], lead_ns: i64) -> Option<()> {
    let name = format!("\"{}\":", key::UNIX_NS);
    let after_name = memmem::find(row, name.as_bytes())? + name.len();
    let start = row.len() - row[after_name..].trim_ascii_start().len();
    let width = row[start..].iter().position(|byte| !byte.is_ascii_digit())?;
    let digits = &mut row[start..start + width];
    let recorded_ns: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
    let corrected = format!("{:width$}", recorded_ns.checked_sub_signed(lead_ns)?);
    // Any time from 2001 to 2286 has as many digits.
    (corrected.len() == width).then(|| digits.copy_from_slice(corrected.as_bytes()))
}
