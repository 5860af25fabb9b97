//! Sends each row to its recording. A file may hold several ranks and runs, and a recording may lie
//! in several files.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use trace_runtime::__private::schema::key;

use super::gather::{Gatherer, Shared};
use super::scan::scan;
use crate::error::ReadError;
use crate::model::control::{DEFAULT_RUN, Identity, Open};
use crate::model::filter::Filter;
use crate::model::names::{Name, Names};
use crate::model::{Damage, DamageKind, LineRange, Recording};
use crate::row::{Body, Fault, Row, missing};
use crate::source::Blocks;

const MAX_RECORDINGS: usize = 100_000;

/// Where a rank's rows go, in the file being read.
#[derive(Clone, Copy)]
struct Route {
    gatherer: usize,
    run: Option<Name>,
    /// The rows are those of a segment that was already read.
    is_copy: bool,
}

pub(super) struct Router<'a> {
    filter: &'a Filter,
    names: &'a Mutex<Names>,
    gatherers: Vec<Gatherer<'a>>,
    by_identity: BTreeMap<Identity, usize>,
    routes: foldhash::HashMap<Option<u32>, Route>,
    shared: Shared,
    damage: Vec<Damage>,
}

impl<'a> Router<'a> {
    pub(super) fn new(filter: &'a Filter, names: &'a Mutex<Names>) -> Self {
        Self {
            filter,
            names,
            gatherers: Vec::new(),
            by_identity: BTreeMap::new(),
            routes: foldhash::HashMap::default(),
            shared: Shared::default(),
            damage: Vec::new(),
        }
    }

    pub(super) fn read_file(
        &mut self,
        file: usize,
        path: &Path,
        mut blocks: Blocks,
    ) -> Result<(), ReadError> {
        self.routes.clear();
        let mut bad_lines = 0u64;
        let mut found = Vec::new();
        scan(&mut blocks, self.names, |line, parsed| {
            let fault = match parsed {
                Ok(Some(row)) => self.add(file, line, row).err(),
                Ok(None) => None,
                Err(fault) => Some(fault.clone()),
            };
            let kind = match fault {
                None => return Ok(()),
                Some(Fault::NewerFormat(found)) => {
                    return Err(ReadError::NewerFormat { path: path.into(), found });
                }
                Some(Fault::PastLimit(limit)) => {
                    return Err(ReadError::PastLimit { path: path.into(), line, limit });
                }
                Some(Fault::Torn) => DamageKind::TornLine { line },
                Some(Fault::NotARow(cause)) => DamageKind::NotARow { line, cause },
            };
            bad_lines += 1;
            if bad_lines == 1 {
                found.push(kind);
            }
            Ok(())
        })?;
        if bad_lines > 1 {
            found.push(DamageKind::MoreBadLines { count: bad_lines - 1 });
        }
        match blocks.error {
            Some(error) => found.push(DamageKind::CutShort { cause: error.to_string() }),
            None if bad_lines == 0 && self.routes.is_empty() => found.push(DamageKind::Empty),
            None => {}
        }
        self.damage.extend(found.into_iter().map(|kind| Damage { file, path: path.into(), kind }));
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
            recording.line_ranges.push(LineRange { file, lines: line..=line });
        }
        let route = Route { gatherer: index, run: row.run, is_copy };
        self.routes.insert(row.rank, route);
        Ok(route)
    }

    /// The recordings, and what was wrong with the files.
    pub(super) fn finish(mut self) -> (Vec<Recording>, Vec<Damage>) {
        let recordings = self.gatherers.into_iter().map(|gatherer| gatherer.finish(&mut self.shared));
        (recordings.collect(), self.damage)
    }
}
