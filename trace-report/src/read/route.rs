//! Sends each row to its recording. A file may hold several ranks and runs, and a recording may lie
//! in several files.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use trace_runtime::__private::schema::key;

use super::footprint::Footprint;
use super::gather::{Gatherer, Shared};
use super::long::Spool;
use super::pieces::Piece;
use super::scan::scan;
use crate::error::{ReadError, unreadable};
use crate::memory::Reservation;
use crate::model::control::{DEFAULT_RUN, Identity, Open};
use crate::model::filter::Filter;
use crate::model::names::{Name, Names};
use crate::model::{Damage, DamageKind, Line, LineRange, Recording};
use crate::progress::Meter;
use crate::row::{Body, Fault, Row, missing};
use crate::source::{Blocks, Source, WHOLE_FILE};

const MAX_RECORDINGS: usize = 100_000;

/// Where a rank's rows go, in the file being read.
#[derive(Clone, Copy)]
struct Route {
    gatherer: usize,
    run: Option<Name>,
    /// The rows are those of a segment that was already read.
    is_copy: bool,
}

pub(super) struct Found {
    pub(super) recordings: Vec<Recording>,
    /// What was wrong with the files.
    pub(super) damage: Vec<Damage>,
    /// The memory that their analysis will take.
    pub(super) reservation: Reservation,
}

/// What is wrong with the file being read.
#[derive(Default)]
struct Faults {
    first_bad_line: Option<DamageKind>,
    bad_lines: u64,
    cut_short: Option<io::Error>,
}

pub(super) struct Router<'a> {
    filter: &'a Filter,
    names: &'a Mutex<Names>,
    gatherers: Vec<Gatherer<'a>>,
    by_identity: BTreeMap<Identity, usize>,
    routes: foldhash::HashMap<Option<u32>, Route>,
    /// The part of the file that is being read.
    bytes: Range<u64>,
    shared: Shared,
    footprint: Footprint<'a>,
    damage: Vec<Damage>,
}

impl<'a> Router<'a> {
    pub(super) fn new(filter: &'a Filter, names: &'a Mutex<Names>, spool: Option<&'a mut Spool>) -> Self {
        Self {
            filter,
            names,
            gatherers: Vec::new(),
            by_identity: BTreeMap::new(),
            routes: foldhash::HashMap::default(),
            bytes: WHOLE_FILE,
            shared: Shared::default(),
            footprint: Footprint::new(spool),
            damage: Vec::new(),
        }
    }

    pub(super) fn read_file(
        &mut self,
        source: &dyn Source,
        file: usize,
        path: &Path,
        pieces: Vec<Piece>,
        meter: &Meter,
    ) -> Result<(), ReadError> {
        self.routes.clear();
        let mut faults = Faults::default();
        for piece in pieces {
            match piece {
                Piece::Rows(bytes) => {
                    let blocks =
                        Blocks::open_part(source, path, bytes.clone(), meter).map_err(unreadable(path))?;
                    self.read_lines(file, path, bytes, blocks, &mut faults)?;
                }
                Piece::Skipped { state_rows, unread } => {
                    self.read_lines(file, path, 0..0, Blocks::of_text(state_rows), &mut faults)?;
                    for route in self.routes.values() {
                        self.gatherers[route.gatherer].recording.unread.push(unread.clone());
                    }
                }
            }
        }
        let Faults { first_bad_line, bad_lines, cut_short } = faults;
        let mut found = Vec::from_iter(first_bad_line);
        if bad_lines > 1 {
            found.push(DamageKind::MoreBadLines { count: bad_lines - 1 });
        }
        match cut_short {
            Some(error) => found.push(DamageKind::CutShort { cause: error.to_string() }),
            None if bad_lines == 0 && self.routes.is_empty() => found.push(DamageKind::Empty),
            None => {}
        }
        self.damage.extend(found.into_iter().map(|kind| Damage { file, path: path.into(), kind }));
        Ok(())
    }

    /// `bytes` says where in the file they can be read again.
    fn read_lines(
        &mut self,
        file: usize,
        path: &Path,
        bytes: Range<u64>,
        mut blocks: Blocks,
        faults: &mut Faults,
    ) -> Result<(), ReadError> {
        for route in self.routes.values().filter(|route| !route.is_copy) {
            let range = LineRange { file, bytes: bytes.clone(), lines: 1..=1 };
            self.gatherers[route.gatherer].recording.line_ranges.push(range);
        }
        let from_byte = bytes.start;
        self.bytes = bytes;
        scan(&mut blocks, self.names, |number, parsed| {
            let fault = match parsed {
                Ok(Some(row)) => self.add(file, number, row).err(),
                Ok(None) => None,
                Err(fault) => Some(fault.clone()),
            };
            self.footprint.note_row(&mut self.gatherers, &mut self.shared)?;
            let line = Line { number, from_byte };
            let kind = match fault {
                None => return Ok(()),
                Some(Fault::NewerFormat(found)) => {
                    return Err(ReadError::NewerFormat { path: path.into(), found });
                }
                Some(Fault::PastLimit(mut limit)) => {
                    if from_byte > 0 {
                        limit += &format!(" (lines are counted after byte {from_byte})");
                    }
                    return Err(ReadError::PastLimit { path: path.into(), line: number, limit });
                }
                Some(Fault::Torn) => DamageKind::TornLine { line },
                Some(Fault::NotARow(cause)) => DamageKind::NotARow { line, cause },
            };
            faults.bad_lines += 1;
            faults.first_bad_line.get_or_insert(kind);
            Ok(())
        })?;
        faults.cut_short = faults.cut_short.take().or(blocks.error);
        Ok(())
    }

    #[inline]
    fn add(&mut self, file: usize, line: u64, row: &Row) -> Result<(), Fault> {
        let is_same_recording = |route: &&Route| {
            !matches!(row.body, Body::Open(_)) && (row.run.is_none() || row.run == route.run)
        };
        let route = match self.routes.get(&row.rank).filter(is_same_recording) {
            Some(&route) => route,
            None => self.reroute(file, line, row)?,
        };
        let gatherer = &mut self.gatherers[route.gatherer];
        if !route.is_copy
            && let Some(range) = gatherer.recording.line_ranges.last_mut()
        {
            range.lines = *range.lines.start()..=line;
            gatherer.add(row, &mut self.shared);
        }
        Ok(())
    }

    #[cold]
    fn reroute(&mut self, file: usize, line: u64, row: &Row) -> Result<Route, Fault> {
        if self.gatherers.len() >= MAX_RECORDINGS {
            return Err(Fault::PastLimit(format!(
                "{MAX_RECORDINGS} ranks may be read at once; give one run's files"
            )));
        }
        // Only these start a front end's recording. Any other row has lost its rank.
        if row.rank.is_none() && !matches!(row.body, Body::Open(_) | Body::Request(_)) {
            return Err(missing(key::RANK));
        }
        let open: Option<&Open> = if let Body::Open(open) = &row.body { Some(open) } else { None };
        let next = self.gatherers.len();
        // With no start time, two files cannot be known to be one recording.
        let identity = open.filter(|open| open.unix_ns > 0).map(Open::identity);
        let index = identity.map_or(next, |identity| *self.by_identity.entry(identity).or_insert(next));
        if index == next {
            let names = self.names.lock().unwrap_or_else(PoisonError::into_inner);
            let run = row.run.map_or(DEFAULT_RUN, |run| &names[run]).into();
            self.gatherers.push(Gatherer::new(
                Recording {
                    rank: row.rank.unwrap_or(0),
                    written_rank: row.rank,
                    run,
                    ..Recording::default()
                },
                self.filter,
            ));
        }
        let recording = &mut self.gatherers[index].recording;
        let is_copy = open.is_some_and(|open| recording.segments.contains(&open.segment));
        if is_copy {
            recording.copied_segments += 1;
        } else {
            recording.segments.extend(open.map(|open| open.segment));
            recording.line_ranges.push(LineRange { file, bytes: self.bytes.clone(), lines: line..=line });
        }
        let route = Route { gatherer: index, run: row.run, is_copy };
        self.routes.insert(row.rank, route);
        Ok(route)
    }

    pub(super) fn finish(mut self) -> Found {
        let recordings = self.gatherers.into_iter().map(|gatherer| gatherer.finish(&mut self.shared));
        Found {
            recordings: recordings.collect(),
            damage: self.damage,
            reservation: self.footprint.reservation,
        }
    }
}
