//! What the end of a rank's file says.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use serde::Serialize;

use crate::model::{Clock, Key};
use crate::names::{Interner, Names};
use crate::read::own_rows::Close;
use crate::read::parse::parse;
use crate::read::row::Body;
use crate::read::source::lines;
use crate::statistics::percentile;

const TAIL_BYTES: u64 = 1 << 20;

/// A phase in the last megabyte of a rank's file.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct RecentPhase {
    /// The phase's name.
    pub phase: String,
    /// The clock that measured it.
    pub clock: Clock,
    /// How many spans there are.
    pub count: usize,
    /// The median span.
    pub median_ms: f64,
}

#[derive(Default)]
pub(super) struct Tail {
    pub(super) close: Option<Close>,
    pub(super) phases: Vec<RecentPhase>,
}

/// The first and the last line are usually cut, and are passed over like any other bad line.
pub(super) fn read(path: &Path) -> Tail {
    let mut text = Vec::new();
    let _ = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        file.take(2 * TAIL_BYTES).read_to_end(&mut text)
    });
    let (names, mut tail, mut times) =
        (Mutex::<Names>::default(), Tail::default(), HashMap::<Key, Vec<f64>>::default());
    let mut interner = Interner::new(&names);
    for row in lines(&text).filter_map(|line| parse(line, &mut interner).ok()?) {
        match row.body {
            Body::Span(span, _) => times.entry(span.key).or_default().push(span.ms),
            Body::Close(close) => tail.close = Some(*close),
            _ => {}
        }
    }
    let names = names.lock().unwrap_or_else(PoisonError::into_inner);
    tail.phases.extend(times.into_iter().map(|(key, mut times)| RecentPhase {
        phase: names[key.phase()].into(),
        clock: key.clock(),
        count: times.len(),
        median_ms: percentile(&mut times, 0.5),
    }));
    let cost = |phase: &RecentPhase| phase.median_ms * phase.count as f64;
    tail.phases
        .sort_by(|a, b| a.clock.cmp(&b.clock).then(cost(b).total_cmp(&cost(a))).then(a.phase.cmp(&b.phase)));
    tail
}
