//! A trace that is in no folder gives the same answers as one that is.

use std::collections::BTreeMap;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::to_value;
use testkit::Planted;
use trace_report::__private::{PathInfo, PathKind, Source, list_runs, read_status, read_trace};
use trace_report::{Filter, Format, Run, Status, Trace, Window};
use trace_runtime::__private::FlightSnapshot;

const FOLDER: &str = "memory://traces";

struct Memory(BTreeMap<PathBuf, Vec<u8>>);

impl Memory {
    fn bytes(&self, file: &Path) -> io::Result<&[u8]> {
        self.0.get(file).map(Vec::as_slice).ok_or(ErrorKind::NotFound.into())
    }
}

impl Source for Memory {
    fn info(&self, path: &Path) -> io::Result<PathInfo> {
        let kind =
            if path == FOLDER { PathKind::Folder } else { self.bytes(path).map(|_| PathKind::File)? };
        Ok(PathInfo { kind, modified: None })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(self.0.keys().filter(|file| file.parent() == Some(folder)).cloned().collect())
    }

    fn open(&self, file: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(Cursor::new(self.bytes(file)?.to_vec())))
    }

    fn tail(&self, file: &Path, bytes: u64) -> io::Result<Vec<u8>> {
        let all = self.bytes(file)?;
        Ok(all[all.len().saturating_sub(bytes as usize)..].to_vec())
    }

    fn ring(&self, _: &Path) -> io::Result<FlightSnapshot> {
        Err(ErrorKind::NotFound.into())
    }

    fn is_held(&self, _: &Path) -> Option<bool> {
        Some(false)
    }
}

fn csv(trace: &Trace) -> Vec<u8> {
    let mut bytes = Vec::new();
    trace.export(Format::Csv, &mut bytes).unwrap();
    bytes
}

#[test]
fn memory_and_a_folder_give_the_same_report_export_status_and_runs() {
    let planted = Planted { chunks: 20, ..Planted::default() };
    let folder = tempfile::tempdir().unwrap();
    planted.write(folder.path());
    let on_disk = [folder.path().to_owned()];
    let in_memory = [PathBuf::from(FOLDER)];
    let file = |(rank, text): (_, String)| (in_memory[0].join(format!("r{rank}.jsonl")), text.into_bytes());
    let memory = Arc::new(Memory(planted.files().into_iter().enumerate().map(file).collect()));

    let expected = Trace::read(&on_disk, None, Filter::default()).unwrap();
    let trace = read_trace(memory.clone(), &in_memory, None, Filter::default()).unwrap();
    assert_eq!(trace.report().chunks, 20);
    assert_eq!(to_value(trace.report()).unwrap(), to_value(expected.report()).unwrap());
    assert_eq!(csv(&trace), csv(&expected));

    let patience = Duration::from_secs(30);
    let status = read_status(&*memory, &in_memory, None, Window::default(), patience).unwrap();
    assert_eq!(to_value(status).unwrap(), to_value(Status::read(&on_disk, None, patience).unwrap()).unwrap());
    let runs = list_runs(&*memory, &in_memory, Window::default()).unwrap();
    assert_eq!(to_value(runs).unwrap(), to_value(Run::list(&on_disk).unwrap()).unwrap());
}

/// Release one's `Trace` could cross threads and unwinding, so holding a source must not take that away.
const _: fn() = || {
    fn has_auto_traits<T: Send + Sync + std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    has_auto_traits::<Trace>();
};
