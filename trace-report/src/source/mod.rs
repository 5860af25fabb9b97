//! Finds trace files, and reads them as blocks of whole UTF-8 lines, however they were saved.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use crate::error::{ReadError, unreadable};

pub(crate) const MAX_LINE_BYTES: usize = 16 << 20;
const BLOCK_BYTES: u64 = 256 << 10;
const ENDINGS: [&str; 4] = [".jsonl", ".jsonl.gz", ".jsonl.zst", ".jsonl.zstd"];

pub(crate) fn files_in(folder: &Path) -> Result<Vec<PathBuf>, ReadError> {
    let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(unreadable(folder))?;
    // macOS puts its `._` files into archives.
    files.retain(|file| {
        file.is_file() && !file.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"._")
    });
    Ok(files)
}

pub(crate) fn is_trace_file(file: &Path) -> bool {
    ENDINGS.iter().any(|ending| file.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
}

/// Each file once, however often it is named. A rank's segments are in order.
pub(crate) fn trace_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>, ReadError> {
    let mut files = BTreeSet::new();
    for path in paths {
        let mut found = if path.is_dir() { files_in(path)? } else { vec![path.clone()] };
        // A shell's `*` names the flight rings too.
        found.retain(|file| {
            is_trace_file(file) || (file == path && file.extension().is_none_or(|kind| kind != "flight"))
        });
        if found.is_empty() && path.is_dir() {
            return Err(ReadError::NoFiles(path.clone()));
        }
        files.extend(found.into_iter().map(|file| (stem_and_segment(&file), file)));
    }
    let (files, mut seen) = (files.into_iter().map(|(_, file)| file), HashSet::new());
    Ok(files.filter(|file| seen.insert(file.canonicalize().unwrap_or(file.clone()))).collect())
}

fn stem_and_segment(file: &Path) -> (String, u64) {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let mut parts = name.split('.');
    (
        parts.next().unwrap_or_default().into(),
        parts.next().and_then(|number| number.parse().ok()).unwrap_or(0),
    )
}

type Source = Box<dyn Read + Send>;

pub(crate) struct Blocks {
    source: Source,
    /// The start of a line that the last block did not hold whole.
    rest: Vec<u8>,
    /// What ended the file early, as when a compressed one was cut.
    pub(crate) error: Option<io::Error>,
}

/// The first four bytes, and a source that still has them.
fn peek(mut source: Source) -> (Vec<u8>, Source) {
    let mut start = Vec::new();
    let failure = source.by_ref().take(4).read_to_end(&mut start).err();
    let rest: Source = failure.map_or(source, |error| Box::new(Failing(error.to_string())));
    (start.clone(), Box::new(io::Cursor::new(start).chain(rest)))
}

struct Failing(String);

impl Read for Failing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other(self.0.clone()))
    }
}

impl Blocks {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let (start, file) = peek(Box::new(File::open(path)?));
        let (start, text) = peek(match start[..] {
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(BufReader::new(file))),
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
                Box::new(Zstd { source: BufReader::new(file), frame: FrameDecoder::new() })
            }
            _ => file,
        });
        let source = match start[..] {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Box::new(DecodeReaderBytesBuilder::new().build(text)),
            _ => text,
        };
        Ok(Self { source, rest: Vec::new(), error: None })
    }

    /// Replaces `block` with the next lines. False at the end. A line that is past the limit is cut.
    pub(crate) fn next_into(&mut self, block: &mut Vec<u8>) -> bool {
        block.clear();
        block.append(&mut self.rest);
        while self.error.is_none() && block.len() <= MAX_LINE_BYTES {
            let known = block.len();
            block.resize(known + BLOCK_BYTES as usize, 0);
            let read = self.source.read(&mut block[known..]);
            block.truncate(known + read.as_ref().copied().unwrap_or(0));
            match (read, memchr::memrchr(b'\n', &block[known..])) {
                (Err(error), _) if error.kind() == io::ErrorKind::Interrupted => {}
                (Err(error), _) => self.error = Some(error),
                (Ok(0), _) => break,
                (Ok(_), None) => {}
                (Ok(_), Some(last)) => {
                    self.rest.extend(block.drain(known + last + 1..));
                    break;
                }
            }
        }
        !block.is_empty()
    }
}

/// A block's lines, without their ends or a byte order mark, which concatenation puts on any line.
pub(crate) fn lines(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    let block = block.strip_suffix(b"\n").unwrap_or(block);
    let mut start = 0;
    memchr::memchr_iter(b'\n', block).chain([block.len()]).map(move |end| {
        let line = &block[std::mem::replace(&mut start, end + 1)..end];
        line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
    })
}

/// Goes on past the first frame, as `zstd` does.
struct Zstd {
    source: BufReader<Source>,
    frame: FrameDecoder,
}

impl Read for Zstd {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            let stepped = if !self.frame.is_finished() {
                self.frame.decode_blocks(&mut self.source, BlockDecodingStrategy::UptoBlocks(1)).map(drop)
            } else if self
                .frame
                .get_checksum_from_data()
                .is_some_and(|sum| Some(sum) != self.frame.get_calculated_checksum())
            {
                return Err(io::Error::other("its checksum is wrong"));
            } else if self.source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.frame.reset(&mut self.source)
            };
            match stepped {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => {
                    io::copy(&mut self.source.by_ref().take(length.into()), &mut io::sink())?;
                }
                stepped => stepped.map_err(io::Error::other)?,
            }
        }
        self.frame.read(buffer)
    }
}
