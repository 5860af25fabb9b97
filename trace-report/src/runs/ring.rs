//! Finds a process's flight ring.

use std::path::{Path, PathBuf};

use trace_runtime::__private::{FlightSnapshot, RING_FOLDER};

use crate::model::control::Open;
use crate::row::json;

pub(crate) struct Ring {
    pub(crate) path: PathBuf,
    pub(crate) snapshot: FlightSnapshot,
    /// Where its process wrote its trace.
    pub(crate) trace_folder: Option<PathBuf>,
}

/// The ring that `open` names, wherever it is seen from here: the path is the engine's own.
pub(crate) fn find_ring(open: &Open, given: &[PathBuf]) -> Option<Ring> {
    let named = open.flight.as_deref()?;
    let name = named.file_name()?;
    let folders = given.iter().filter_map(|path| if path.is_dir() { Some(&**path) } else { path.parent() });
    let nearby = folders.flat_map(|folder| [folder.join(name), folder.join(RING_FOLDER).join(name)]);
    nearby
        .chain([named.into()])
        .filter_map(|path| read_ring(&path))
        .find(|(own, _)| own.identity() == open.identity())
        .map(|(_, ring)| ring)
}

pub(crate) fn read_ring(path: &Path) -> Option<(Open, Ring)> {
    let snapshot = FlightSnapshot::read(path).ok()?;
    let open: Open = json::typed(snapshot.open_row.as_bytes()).ok()?;
    let ring = Ring { path: path.into(), snapshot, trace_folder: open.pt_dir.clone() };
    Some((open, ring))
}
