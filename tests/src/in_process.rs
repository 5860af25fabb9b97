//! Recording in the test's own process.

use trace_runtime::{Member, Recorder, Settings};

use crate::Trace;

pub fn request() -> [Member; 1] {
    [Member::prefill("request-A", 0, 8)]
}

/// Runs `engine` on a recorder of its own, and returns what that wrote.
pub fn record_with(change: impl FnOnce(&mut Settings), engine: impl FnOnce(&Recorder)) -> Trace {
    let folder = tempfile::tempdir().unwrap();
    let mut settings = Settings::new(folder.path());
    change(&mut settings);
    let recorder = Recorder::new(settings).unwrap();
    {
        let _entered = recorder.enter();
        engine(&recorder);
    }
    drop(recorder);
    Trace::read(folder.path())
}

pub fn record(engine: impl FnOnce()) -> Trace {
    record_with(|_| {}, |_| engine())
}

/// Records an empty chunk and waits for it. On a busy machine the files may otherwise come too late
/// for the first spans.
pub fn await_files() {
    drop(trace_runtime::chunk(request()));
    assert!(trace_runtime::flush(std::time::Duration::from_secs(60)));
}
