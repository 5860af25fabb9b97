//! Finds the requests that have the followed id as an alias. Chunks are selected as they are read, and a
//! request's aliases may stand in any file, so this looks through the files first.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use memchr::memmem::Finder;
use trace_runtime::__private::schema::{key, phase};

use super::pieces::bytes_to_read;
use crate::model::control::DEFAULT_RUN;
use crate::model::filter::Filter;
use crate::model::names::Interner;
use crate::progress::Meter;
use crate::row::{Body, Row, parse};
use crate::source::{Blocks, Source, WHOLE_FILE, lines};

/// Their hashes. A pipe can be read only once, and is passed over.
pub(crate) fn aliased_requests(source: &dyn Source, files: &[PathBuf], filter: &Filter) -> Vec<String> {
    let Some(mut followed) = filter.followed(DEFAULT_RUN) else { return Vec::new() };
    let finders = [phase::TRACE_OPEN, key::ALIASES].map(Finder::new);
    let is_of_use = |text: &&[u8]| finders.iter().any(|finder| finder.find(text).is_some());
    let names = Mutex::default();
    let mut interner = Interner::new(&names);
    let meter = Meter::start("looking for the request", || bytes_to_read(source, files, &BTreeMap::new()));
    let mut block = Vec::new();
    let mut found = Vec::new();
    for file in files.iter().filter(|file| source.is_file(file)) {
        // The main pass reports a file that cannot be read.
        let Ok(mut blocks) = Blocks::open_part(source, file, WHOLE_FILE, &meter) else { continue };
        while blocks.next_into(&mut block) {
            for line in [&block[..]].into_iter().filter(is_of_use).flat_map(lines).filter(is_of_use) {
                match parse(line, &mut interner) {
                    Ok(Some(Row { body: Body::Open(open), .. })) => {
                        followed = filter.followed(open.run()).unwrap_or(followed);
                    }
                    Ok(Some(Row { body: Body::Request(row), .. })) if followed.is_in(&row) => {
                        found.push(row.request.into());
                    }
                    _ => {}
                }
            }
        }
    }
    found.sort_unstable();
    found.dedup();
    found
}
