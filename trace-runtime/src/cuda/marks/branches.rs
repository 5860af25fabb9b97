//! Keeps marks on a graph's side branches from breaking its capture.
//!
//! A capture fails if a branch has a kernel after the point at which it was joined, and a span may well end after
//! that point. The driver excuses a node that has been taken out of its stream's dependencies. So on a side branch each
//! mark waits for the engine's work and for the mark before it, and nothing of the engine's waits for a mark.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use crate::cuda::driver::{Code, Driver, Handle};
use crate::cuda::graph_calls::Dependencies;
use crate::sys::thread::lock;

/// More captures than this are never open at once.
const REMEMBERED_CAPTURES: usize = 64;

struct OpenCapture {
    id: u64,
    /// The driver does not say which stream began a capture, so it is taken to be that of the first mark.
    main_stream: Handle,
    /// The node of each other stream's latest mark.
    latest_marks: HashMap<Handle, Vec<Handle>>,
}

#[derive(Default)]
pub(super) struct Branches(Mutex<VecDeque<OpenCapture>>);

impl Branches {
    /// Has `launch` add a mark to the capture of `stream`.
    pub(super) fn add_mark(
        &self,
        driver: &Driver,
        stream: Handle,
        launch: impl FnOnce() -> Result<(), Code>,
    ) -> Result<(), Code> {
        let capture_id = Dependencies::capture_id(driver, stream)?;
        let latest = self.with_capture(capture_id, stream, |capture| {
            (stream != capture.main_stream).then(|| capture.latest_marks.remove(&stream).unwrap_or_default())
        });
        let Some(latest) = latest else { return launch() };
        let dependencies = Dependencies::of(driver, stream)?;
        let engines = dependencies.get()?;
        dependencies.set(&[&engines[..], &latest].concat())?;
        let mark = launch().and_then(|()| dependencies.get());
        dependencies.set(&engines)?;
        let mark = mark?;
        self.with_capture(capture_id, stream, |capture| capture.latest_marks.insert(stream, mark));
        Ok(())
    }

    fn with_capture<T>(&self, id: u64, stream: Handle, work: impl FnOnce(&mut OpenCapture) -> T) -> T {
        let mut captures = lock(&self.0);
        let index = captures.iter().position(|capture| capture.id == id).unwrap_or_else(|| {
            captures.truncate(REMEMBERED_CAPTURES - 1);
            captures.push_front(OpenCapture { id, main_stream: stream, latest_marks: HashMap::new() });
            0
        });
        work(&mut captures[index])
    }
}
