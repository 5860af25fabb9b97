//! Finds the latest process of each rank, from the first lines of files and from flight rings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use trace_runtime::__private::FlightSnapshot;

use crate::read::own_rows::{Identity, Open};
use crate::read::parse::parse;
use crate::read::row::{Body, Fault};
use crate::read::source::{self, Blocks};
use crate::read::{ReadError, unreadable};
use crate::whereabouts::{find_ring, read_ring};

pub(super) struct Process {
    pub(super) open: Open,
    pub(super) last_segment: Option<PathBuf>,
    pub(super) ring: Option<FlightSnapshot>,
}

pub(super) struct Job {
    pub(super) run: String,
    pub(super) other_runs: Vec<String>,
    pub(super) world_size: u32,
    /// In order of rank.
    pub(super) processes: Vec<Process>,
}

pub(super) fn find(paths: &[PathBuf], wanted: Option<&str>) -> Result<Job, ReadError> {
    let mut processes = all(paths)?;
    // A forked child that has come and gone must not hide its parent.
    processes.sort_by_key(|process| {
        (process.ring.as_ref().is_some_and(|ring| ring.is_alive), process.open.unix_ns)
    });
    let mut runs: BTreeSet<_> = processes.iter().map(|process| process.open.run().to_owned()).collect();
    processes.retain(|process| wanted.is_none_or(|run| process.open.run() == run));
    let Some(latest) = processes.last() else {
        return Err(match wanted.filter(|_| !runs.is_empty()) {
            Some(run) => ReadError::WhichRun {
                problem: format!("there is no run {run:?}"),
                choices: runs
                    .iter()
                    .map(|run| format!("  --run {}", run.escape_debug()))
                    .collect::<Vec<_>>()
                    .join("\n"),
            },
            None => ReadError::NoFiles(paths.first().cloned().unwrap_or_default()),
        });
    };
    let (run, world_size) = (latest.open.run().to_owned(), latest.open.world_size);
    runs.remove(&run);
    processes.retain(|process| {
        process.open.run() == run && world_size.is_none_or(|size| process.open.rank < size)
    });
    let by_rank: BTreeMap<_, _> = processes.into_iter().map(|process| (process.open.rank, process)).collect();
    Ok(Job {
        run,
        other_runs: Vec::from_iter(runs),
        world_size: world_size.unwrap_or(0),
        processes: by_rank.into_values().collect(),
    })
}

fn all(paths: &[PathBuf]) -> Result<Vec<Process>, ReadError> {
    let mut files = Vec::new();
    for path in paths {
        let is_folder = path.metadata().map_err(unreadable(path))?.is_dir();
        files.extend(if is_folder { source::files_in(path)? } else { vec![path.clone()] });
    }
    let mut found = BTreeMap::<Identity, Process>::new();
    for file in files.iter().filter(|file| source::is_trace_file(file)) {
        let Some(open) = first_row(file)? else { continue };
        if found.get(&open.identity()).is_none_or(|known| known.open.segment < open.segment) {
            found.insert(open.identity(), Process { open, last_segment: Some(file.clone()), ring: None });
        }
    }
    found.values_mut().for_each(|process| process.ring = find_ring(&process.open, paths));
    // A rank whose disk is full may have only its ring. /dev/shm may hold other jobs' rings too.
    let runs: BTreeSet<_> = found.values().map(|process| process.open.run().to_owned()).collect();
    let rings = files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "flight"));
    for (open, ring) in rings
        .filter_map(|file| read_ring(file))
        .filter(|(open, _)| runs.is_empty() || runs.contains(open.run()))
    {
        found
            .entry(open.identity())
            .or_insert(Process { open, last_segment: None, ring: None })
            .ring
            .get_or_insert(ring);
    }
    Ok(found.into_values().collect())
}

/// `None` if it is no `trace.open`, or if the file has just expired.
fn first_row(file: &Path) -> Result<Option<Open>, ReadError> {
    let (mut block, names) = (Vec::new(), Default::default());
    match Blocks::open(file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        blocks => blocks.map_err(unreadable(file))?.next_into(&mut block),
    };
    let mut names = crate::names::Interner::new(&names);
    match source::lines(&block)
        .find_map(|line| parse(line, &mut names).transpose())
        .map(|row| row.map(|row| row.body))
    {
        Some(Ok(Body::Open(open))) => Ok(Some(*open)),
        Some(Err(Fault::NewerFormat(found))) => Err(ReadError::NewerFormat { path: file.into(), found }),
        _ => Ok(None),
    }
}
