//! The rows that start a segment.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Mutex;

use super::Files;
use crate::model::control::Open;
use crate::model::names::Interner;
use crate::row::{Body, Fault, Row, parse};

const MAX_BYTES: u64 = 1 << 20;

pub(super) struct Head {
    pub(super) open: Open,
    pub(super) open_row: Vec<u8>,
    /// Empty if it has none.
    pub(super) engine_row: Vec<u8>,
}

impl Head {
    /// `None` unless the file starts with a `trace.open` that tells its recording from others. An excerpt only repeats
    /// what has been counted.
    pub(super) fn read(files: &dyn Files, file: &Path) -> io::Result<Option<Self>> {
        let mut text = BufReader::new(files.open_file(file)?.take(MAX_BYTES));
        let mut open_row = Vec::new();
        text.read_until(b'\n', &mut open_row)?;
        let open = match body(&open_row)? {
            Some(Body::Open(open)) if open.unix_ns > 0 && !open.pt_excerpt => *open,
            _ => return Ok(None),
        };
        let mut engine_row = Vec::new();
        text.read_until(b'\n', &mut engine_row)?;
        if !matches!(body(&engine_row)?, Some(Body::Engine(_))) {
            engine_row.clear();
        }
        Ok(Some(Self { open, open_row, engine_row }))
    }
}

/// `None` unless the line is a whole row.
fn body(line: &[u8]) -> io::Result<Option<Body>> {
    let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    match parse(text, &mut Interner::new(&Mutex::default())) {
        Ok(Some(Row { body, .. })) if line.ends_with(b"\n") => Ok(Some(body)),
        Err(Fault::NewerFormat(found)) => {
            Err(io::Error::other(format!("it has format {found}; upgrade prefill-trace")))
        }
        _ => Ok(None),
    }
}
