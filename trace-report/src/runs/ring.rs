//! Finds a process's flight ring.

use std::path::{Path, PathBuf};

use trace_runtime::__private::{FlightSnapshot, RING_FOLDER};

use crate::model::control::Open;
use crate::row::json;
use crate::source::Source;

pub(crate) struct Ring {
    pub(crate) path: PathBuf,
    pub(crate) snapshot: FlightSnapshot,
    /// Where its process wrote its trace.
    pub(crate) trace_folder: Option<PathBuf>,
}

/// The ring that `open` names, wherever it is seen from here: the path is the engine's own.
pub(crate) fn find_ring(source: &dyn Source, open: &Open, given: &[PathBuf]) -> Option<Ring> {
    let stated_path = open.flight.as_deref()?;
    let name = stated_path.file_name()?;
    let folders =
        given.iter().filter_map(|path| if source.is_folder(path) { Some(&**path) } else { path.parent() });
    let nearby = folders.flat_map(|folder| [folder.join(name), folder.join(RING_FOLDER).join(name)]);
    nearby
        .chain([stated_path.into()])
        .filter_map(|path| read_ring(source, &path))
        .find(|(owner, _)| owner.identity() == open.identity())
        .map(|(_, ring)| ring)
}

/// The ring, with the `trace.open` row that it holds.
pub(crate) fn read_ring(source: &dyn Source, path: &Path) -> Option<(Open, Ring)> {
    let snapshot = source.ring(path).ok()?;
    let open: Open = json::typed(snapshot.open_row.as_bytes()).ok()?;
    let ring = Ring { path: path.into(), snapshot, trace_folder: open.pt_dir.clone() };
    Some((open, ring))
}
