//! The writer thread: takes messages off a lane's queue and appends rows to its file.

mod built_in;
mod json;
mod members;
mod overlay;
mod plan;
mod rows;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use crate::lane::Lane;
use crate::message::Message;
pub use overlay::{declare_compiled_away, declare_overlay};
pub use rows::FORMAT;
use rows::Rows;

const PAUSE: Duration = Duration::from_millis(10);
const WRITE_AT_BYTES: usize = 64 * 1024;

pub(crate) fn run(lane: &Lane, opened_ns: u64) {
    if let Err(error) = write_until_stopped(lane, opened_ns) {
        lane.fail_writing(lane.core.settings.unusable_dir(&error));
    }
    lane.writer.finish();
}

fn write_until_stopped(lane: &Lane, opened_ns: u64) -> io::Result<()> {
    let mut file = create(&lane.core.settings.dir, lane.placement.rank)?;
    let mut rows = Rows::open(lane, opened_ns);
    loop {
        let is_last = lane.is_stopped();
        lane.writer.pass(|| drain(lane, &mut rows, &mut file))?;
        if is_last {
            // Spans went uncounted after a write error, so a close row would claim too much.
            if !lane.has_failed_writing() {
                rows.close();
            }
            return append(&mut file, &mut rows);
        }
        if lane.queue.is_empty() {
            std::thread::park_timeout(PAUSE);
        }
    }
}

fn drain(lane: &Lane, rows: &mut Rows, file: &mut File) -> io::Result<()> {
    for message in std::iter::from_fn(|| lane.queue.pop()).take(lane.queue.len()) {
        let is_span = matches!(&message, Message::Span(span, _) if !span.is_chunk_total);
        if is_span { &lane.span_room } else { &lane.other_room }.give_back(1);
        rows.add(message);
        if rows.text.len() >= WRITE_AT_BYTES {
            append(file, rows)?;
            lane.writer.made_progress();
        }
    }
    rows.report_losses();
    rows.report_compiled_away();
    append(file, rows)
}

fn append(file: &mut File, rows: &mut Rows) -> io::Result<()> {
    file.write_all(&rows.text)?;
    rows.text.clear();
    Ok(())
}

/// Containers reuse process ids, so a name may be taken.
fn create(dir: &Path, rank: u32) -> io::Result<File> {
    fs::create_dir_all(dir)?;
    let stem = format!("prefill-r{rank}-p{}", std::process::id());
    let mut name = format!("{stem}.jsonl");
    let mut attempt = 1u64;
    loop {
        match File::create_new(dir.join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => attempt += 1,
            created => return created,
        }
        name = format!("{stem}-{attempt}.jsonl");
    }
}
