//! Reads the start of each file, and groups the files by recording.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::marks::whole_lines;
use super::series::{PROBE_BYTES, Segment, Series};
use crate::model::control::Open;
use crate::model::names::Interner;
use crate::row::{Body, parse};
use crate::source::{Blocks, Source, in_parallel, lines};

/// Those that can be searched. `None` if some file can be read only once, or only whole.
pub(super) fn recordings<'a>(source: &'a dyn Source, files: &'a [PathBuf]) -> Option<Vec<Series<'a>>> {
    let heads = in_parallel(files.iter().enumerate(), |(file, path)| head(source, file, path));
    let mut by_identity = BTreeMap::<_, Vec<_>>::new();
    for head in heads {
        if let Some((open, segment)) = head.ok()? {
            by_identity.entry(open.identity()).or_default().push((open, segment));
        }
    }
    // Files are read in their order, so a copy or a renamed segment would break a recording's.
    by_identity
        .retain(|_, files| files.is_sorted_by(|(earlier, _), (later, _)| earlier.segment < later.segment));
    let series = in_parallel(by_identity.into_values(), |files| {
        let open = files[0].0.clone();
        Series::new(source, open, files.into_iter().map(|(_, segment)| segment).collect())
    });
    Some(series)
}

/// `None` unless it starts with a `trace.open` that has a time of day.
fn head<'a>(source: &dyn Source, file: usize, path: &'a Path) -> io::Result<Option<(Open, Segment<'a>)>> {
    if !source.is_file(path) {
        return Err(io::ErrorKind::NotSeekable.into());
    }
    let mut part = source.range(path, 0..PROBE_BYTES)?;
    let mut head = Vec::new();
    part.bytes.read_to_end(&mut head)?;
    // Compressed text and UTF-16 both start otherwise.
    let is_plain = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head).starts_with(b"{\"");
    if is_plain && !head.contains(&b'\n') {
        source.range(path, PROBE_BYTES..64 * PROBE_BYTES)?.bytes.read_to_end(&mut head)?;
    } else if !is_plain {
        Blocks::open(source, path)?.next_into(&mut head);
    }
    head.truncate(whole_lines(&head).len());

    let names = Mutex::default();
    let first = lines(&head).next().and_then(|line| parse(line, &mut Interner::new(&names)).ok()?);
    Ok(match first.map(|row| row.body) {
        Some(Body::Open(open)) if open.unix_ns > 0 => {
            Some((*open, Segment { file, path, length: part.file_length, is_plain, head }))
        }
        _ => None,
    })
}
