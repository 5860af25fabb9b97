//! Picks out of skipped lines the few that say something of the whole run, such as `trace.engine` and `trace.skip`.
//!
//! Each segment repeats those that still hold, so only the last can have any that no segment starts with. Ranks of one
//! pipeline stage run the same code, so the lowest stands for all.

use std::collections::BTreeMap;
use std::sync::Mutex;

use memchr::memmem::Finder;
use trace_runtime::__private::schema::RowKind;

use super::series::Series;
use crate::model::filter::Filter;
use crate::model::names::Interner;
use crate::row::{Body, parse};
use crate::source::Blocks;

/// For each recording, whether its last segment is searched.
pub(super) fn whom_to_search(recordings: &[Series<'_>], filter: &Filter) -> Vec<bool> {
    let is_candidate = |series: &Series<'_>| {
        let times = series.times();
        !series.open.is_front_end && filter.window.overlaps(times.start, times.end)
    };
    let stage = |series: &Series<'_>| (series.open.run().to_owned(), series.open.pipeline_stage());
    let mut lowest_ranks = BTreeMap::new();
    for series in recordings.iter().filter(|series| is_candidate(series)) {
        let lowest = lowest_ranks.entry(stage(series)).or_insert(u32::MAX);
        *lowest = series.open.rank.min(*lowest);
    }
    let is_lowest = |series: &Series<'_>| lowest_ranks[&stage(series)] == series.open.rank;
    recordings.iter().map(|series| is_candidate(series) && is_lowest(series)).collect()
}

/// Their lines. `None` if the text cannot be read, or if another file was joined to it.
pub(super) fn search(mut blocks: Blocks, starts_file: bool) -> Option<Vec<u8>> {
    let finder = Finder::new("\"trace.");
    let names = Mutex::default();
    let mut interner = Interner::new(&names);
    let mut found = Vec::new();
    let mut block = Vec::new();
    while blocks.next_into(&mut block) {
        let mut searched_to = 0;
        for at in finder.find_iter(&block) {
            let name = block[at + 1..].split(|&byte| byte == b'"').next().unwrap_or_default();
            // Most are of these kinds, and parsing them would take far longer than the search.
            if at < searched_to
                || matches!(RowKind::of(name), RowKind::Evidence | RowKind::Request | RowKind::Idle)
            {
                continue;
            }
            let start = memchr::memrchr(b'\n', &block[..at]).map_or(0, |newline| newline + 1);
            searched_to = memchr::memchr(b'\n', &block[at..]).map_or(block.len(), |newline| at + newline);
            let line = &block[start..searched_to];
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            let Ok(Some(row)) = parse(line, &mut interner) else { continue };
            match row.body {
                Body::Open(_) if !(starts_file && found.is_empty()) => return None,
                Body::Open(_)
                | Body::Engine(_)
                | Body::Card(_)
                | Body::Skip(_)
                | Body::Pause { .. }
                | Body::Gap(_) => {
                    found.extend_from_slice(line);
                    found.push(b'\n');
                }
                _ => {}
            }
        }
    }
    blocks.error.is_none().then_some(found)
}
