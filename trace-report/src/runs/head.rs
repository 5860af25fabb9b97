//! What the start of a file says of its process.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Mutex;

use memchr::memmem::Finder;
use trace_runtime::__private::schema::phase;

use crate::error::{ReadError, unreadable};
use crate::model::control::{Engine, Open};
use crate::model::names::Interner;
use crate::row::{Body, Fault, Row, parse};
use crate::source::{Blocks, Source, lines};

pub(super) struct Head {
    pub(super) open: Open,
    pub(super) engine: Option<Engine>,
    /// The text of those two.
    pub(super) rows: String,
}

/// `None` if the first row is no `trace.open`, or if the file has just expired.
pub(super) fn head(source: &dyn Source, file: &Path) -> Result<Option<Head>, ReadError> {
    let mut block = Vec::new();
    if let Some(digest) = source.digest(file) {
        block = digest.head.into_bytes();
    } else {
        match Blocks::open(source, file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(unreadable(file))?.next_into(&mut block),
        };
    }
    let names = Mutex::default();
    let mut interner = Interner::new(&names);
    let first = lines(&block).find_map(|line| Some((line, parse(line, &mut interner).transpose()?)));
    let (open_row, open) = match first {
        Some((line, Ok(Row { body: Body::Open(open), .. }))) => (line, *open),
        Some((_, Err(Fault::NewerFormat(found)))) => {
            return Err(ReadError::NewerFormat { path: file.into(), found });
        }
        _ => return Ok(None),
    };
    let finder = Finder::new(phase::TRACE_ENGINE);
    let mentions_engine = |text: &&[u8]| finder.find(text).is_some();
    let mut mentions =
        [&block[..]].into_iter().filter(mentions_engine).flat_map(lines).filter(mentions_engine);
    let engine = mentions.find_map(|line| match parse(line, &mut interner).ok()??.body {
        Body::Engine(engine) => Some((line, *engine)),
        _ => None,
    });
    let (engine_row, engine) = engine.unzip();
    let rows = [open_row, engine_row.unwrap_or_default()].map(String::from_utf8_lossy).join("\n");
    Ok(Some(Head { open, engine, rows }))
}
