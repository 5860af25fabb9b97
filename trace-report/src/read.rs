//! Turns files into recordings.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use trace_runtime::__private::FORMAT;

use crate::model::{Clock, Recording, Span, Trace};
use crate::row::{Row, Skip, Versioned};
use crate::{flat, runs};

/// Why no trace could be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ReadError {
    #[error("cannot read {}: {cause}; give a trace file, or a folder of them", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "{} holds no .jsonl file; give the folder that PREFILL_TRACE_DIR named, and check that the engine \
         ran with PREFILL_TRACE=1",
        .0.display()
    )]
    NoFiles(PathBuf),
    #[error("found no trace rows{0}; give the prefill-r*.jsonl files that a traced engine wrote")]
    NoRows(String),
    #[error("{} has format {found}, and this version reads up to {FORMAT}; upgrade prefill-trace", path.display())]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("{problem}; choose one with --run:\n{choices}")]
    WhichRun { problem: String, choices: String },
}

impl Trace {
    /// Reads files, and the `.jsonl` files of folders. If they hold several runs, `run` must pick
    /// one by its name, or by its number in the list that the error gives.
    pub fn read(paths: &[PathBuf], run: Option<&str>) -> Result<Self, ReadError> {
        let mut reader = Reader::default();
        for path in files(paths)? {
            reader.read_file(&path)?;
        }
        if reader.recordings.is_empty() {
            let first = reader.damage.first().map(|damage| format!(" ({damage})"));
            return Err(ReadError::NoRows(first.unwrap_or_default()));
        }
        reader
            .recordings
            .iter_mut()
            .filter(|recording| recording.open.is_none())
            .for_each(flat::infer_parents);
        Ok(Self { recordings: runs::choose(reader.recordings, run)?, damage: reader.damage })
    }
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> ReadError {
    move |cause| ReadError::Unreadable { path: path.into(), cause }
}

/// Each file once, however often it is named.
fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>, ReadError> {
    let mut files = BTreeSet::new();
    for path in paths {
        if !path.is_dir() {
            files.insert(path.clone());
            continue;
        }
        let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut found: Vec<PathBuf> = entries.map_err(unreadable(path))?;
        found.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
        if found.is_empty() {
            return Err(ReadError::NoFiles(path.clone()));
        }
        files.extend(found);
    }
    let mut seen = HashSet::new();
    Ok(files.into_iter().filter(|file| seen.insert(file.canonicalize().unwrap_or(file.clone()))).collect())
}

#[derive(Default)]
struct Reader {
    recordings: Vec<Recording>,
    damage: Vec<String>,
    names: HashSet<Rc<str>>,
    /// In the file being read: the recording that each rank's rows go to.
    current: HashMap<u32, usize>,
    flat_steps: flat::Steps,
}

impl Reader {
    fn read_file(&mut self, path: &Path) -> Result<(), ReadError> {
        let mut file = BufReader::new(File::open(path).map_err(unreadable(path))?);
        self.current.clear();
        let (mut buffer, mut number, mut bad_lines) = (Vec::new(), 0u64, 0u64);
        while file.read_until(b'\n', &mut buffer).map_err(unreadable(path))? > 0 {
            number += 1;
            let line = buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&buffer).trim_ascii();
            if self.current.is_empty() || line.starts_with(br#"{"phase":"trace.open""#) {
                refuse_newer_format(path, line)?;
            }
            if let (false, Err(error)) = (line.is_empty(), self.add_line(path, line)) {
                bad_lines += 1;
                if bad_lines == 1 {
                    let what =
                        if error.is_eof() { "is torn".into() } else { format!("is not a row: {error}") };
                    self.damage.push(format!(
                        "{} line {number} {}",
                        path.display(),
                        what.replace("line 1 ", "")
                    ));
                }
            }
            buffer.clear();
        }
        match bad_lines {
            0 if self.current.is_empty() => self.damage.push(format!("{} is empty", path.display())),
            0 | 1 => {}
            _ => self.damage.push(format!("{} has {} more unreadable lines", path.display(), bad_lines - 1)),
        }
        Ok(())
    }

    fn intern(&mut self, name: &str) -> Rc<str> {
        self.names.get(name).cloned().unwrap_or_else(|| {
            let name = Rc::<str>::from(name);
            self.names.insert(name.clone());
            name
        })
    }

    fn recording_for(&mut self, path: &Path, row: &Row) -> usize {
        let goes_on = |&place: &usize| {
            row.phase != "trace.open" && row.run.as_ref().is_none_or(|run| *run == self.recordings[place].run)
        };
        self.current.get(&row.rank).copied().filter(goes_on).unwrap_or_else(|| {
            let run = row.run.clone().unwrap_or_else(|| "run".into());
            self.recordings.push(Recording {
                path: path.into(),
                rank: row.rank,
                run,
                ..Recording::default()
            });
            self.current.insert(row.rank, self.recordings.len() - 1);
            self.recordings.len() - 1
        })
    }

    fn add_line(&mut self, path: &Path, line: &[u8]) -> serde_json::Result<()> {
        let row: Row = serde_json::from_slice(line)?;
        let (place, phase) = (self.recording_for(path, &row), self.intern(&row.phase));
        let group = row.group.as_ref().map(|group| self.intern(group.as_str().unwrap_or(&group.to_string())));
        let recording = &mut self.recordings[place];
        let members = row.members.as_deref().unwrap_or_default();
        let identity = members.iter().map(|member| member.chunk.as_str()).collect::<Vec<_>>().join(" ");
        let step = row.step.or_else(|| self.flat_steps.number(place, &identity));
        recording.last_host_ns = recording.last_host_ns.max(row.host_start_ns.unwrap_or(0));
        if let Some(chunk) = step.map(|step| recording.chunks.entry(step).or_default()) {
            chunk.has_begun |= &*phase == "chunk.begin";
            chunk.has_ended |= &*phase == "chunk.end";
            if let Some(longest) = members.iter().map(|member| member.prefix_tokens).max() {
                (chunk.identity, chunk.longest_prefix) = (identity, longest);
            }
        }
        match (&*phase, row.cuda_ms.or(row.wall_ms)) {
            ("trace.open", _) => recording.open = Some(serde_json::from_slice(line)?),
            ("trace.close", _) => recording.close = Some(serde_json::from_slice(line)?),
            ("trace.gap", _) => recording.gaps.push(serde_json::from_slice(line)?),
            ("trace.skip", _) => {
                let skip: Skip = serde_json::from_slice(line)?;
                recording.skips.insert((skip.probe, skip.reason));
            }
            ("chunk.begin" | "chunk.end", _) | (_, None) => _ = recording.noted.insert(phase),
            (_, Some(ms)) => recording.spans.push(Span {
                phase,
                step,
                event: row.event,
                parent: row.parent,
                thread: row.thread,
                host_start_ns: row.host_start_ns.unwrap_or(0),
                wall_ms: row.wall_ms.unwrap_or(0.0),
                clock: if row.cuda_ms.is_some() { Clock::Cuda } else { Clock::Host },
                ms,
                start_ns: if row.cuda_ms.is_some() { row.cuda_start_ns } else { row.host_start_ns },
                stream: row.stream,
                failed: row.failed == Some(true),
                group,
            }),
        }
        Ok(())
    }
}

/// Looks at nothing but the number, since a later format may have changed everything else.
fn refuse_newer_format(path: &Path, line: &[u8]) -> Result<(), ReadError> {
    match serde_json::from_slice(line) {
        Ok(Versioned { format }) if format > FORMAT => {
            Err(ReadError::NewerFormat { path: path.into(), found: format })
        }
        _ => Ok(()),
    }
}
