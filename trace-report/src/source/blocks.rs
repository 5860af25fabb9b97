//! Reads a file as blocks of whole UTF-8 lines, however it was saved.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Source;
use super::decompress::decompressed;
use crate::progress::Meter;

pub(crate) const MAX_LINE_BYTES: usize = 16 << 20;
pub(crate) const WHOLE_FILE: Range<u64> = 0..u64::MAX;
const BLOCK_BYTES: usize = 256 << 10;

pub(crate) struct Blocks {
    text: Box<dyn Read + Send>,
    /// The start of a line that the last block did not hold whole.
    partial_line: Vec<u8>,
    /// What ended the file early, as when a compressed one was cut.
    pub(crate) error: Option<io::Error>,
}

impl Blocks {
    pub(crate) fn open(source: &dyn Source, file: &Path) -> io::Result<Self> {
        Ok(Self::new(source.open(file)?))
    }

    /// Unless `bytes` is all or none of the file, that must be plain UTF-8.
    pub(crate) fn open_part(
        source: &dyn Source,
        file: &Path,
        bytes: Range<u64>,
        meter: &Meter,
    ) -> io::Result<Self> {
        let stored = match bytes {
            WHOLE_FILE => source.open(file)?,
            _ if bytes.is_empty() => Box::new(io::empty()),
            _ => source.range(file, bytes)?.bytes,
        };
        Ok(Self::new(meter.counting(stored)))
    }

    pub(crate) fn of_text(text: Vec<u8>) -> Self {
        Self::new(Box::new(io::Cursor::new(text)))
    }

    pub(crate) fn new(stored: Box<dyn Read + Send>) -> Self {
        let mut blocks = Self { text: Box::new(io::empty()), partial_line: Vec::new(), error: None };
        match decompressed(stored) {
            Ok(bytes) => {
                blocks.text = Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(bytes));
            }
            Err(error) => blocks.error = Some(error),
        }
        blocks
    }

    /// Replaces `block` with the next lines. False at the end. A line that is past the limit is cut.
    pub(crate) fn next_into(&mut self, block: &mut Vec<u8>) -> bool {
        block.clear();
        block.append(&mut self.partial_line);
        while self.error.is_none() && block.len() <= MAX_LINE_BYTES {
            let start = block.len();
            match self.read_more(block) {
                Ok(0) => break,
                Ok(_) => {
                    if let Some(newline) = memchr::memrchr(b'\n', &block[start..]) {
                        self.partial_line.extend(block.drain(start + newline + 1..));
                        break;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => self.error = Some(error),
            }
        }
        !block.is_empty()
    }

    fn read_more(&mut self, block: &mut Vec<u8>) -> io::Result<usize> {
        let start = block.len();
        block.resize(start + BLOCK_BYTES, 0);
        let read = self.text.read(&mut block[start..]);
        block.truncate(start + read.as_ref().copied().unwrap_or(0));
        read
    }
}

/// A block's lines, without their ends or a byte order mark, which concatenation puts on any line.
pub(crate) fn lines(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    let block = block.strip_suffix(b"\n").unwrap_or(block);
    let mut start = 0;
    memchr::memchr_iter(b'\n', block).chain([block.len()]).map(move |end| {
        let line = &block[start..end];
        start = end + 1;
        line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_line_is_split_between_blocks() {
        let written: Vec<_> = (0..40).map(|number| "x".repeat(number * 7919)).collect();
        let mut blocks = Blocks::new(Box::new(io::Cursor::new(written.join("\n"))));
        let mut block = Vec::new();
        let mut lengths = Vec::new();
        let mut block_count = 0;
        while blocks.next_into(&mut block) {
            lengths.extend(lines(&block).map(<[u8]>::len));
            block_count += 1;
        }
        assert!(block_count > 10);
        assert_eq!(lengths, Vec::from_iter(written.iter().map(String::len)));
    }
}
