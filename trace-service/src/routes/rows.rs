//! `/v1/rows`: the rows themselves, as they are now or as they come.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::response::Response;
use trace_report::__private::RowFilter;

use crate::body::{Encoding, Sink, streamed};
use crate::error::{ApiError, ApiResult};
use crate::folders::Folders;
use crate::node::Node;
use crate::query::Query;
use crate::tail::{Start, Tail};

pub(crate) const JSON_LINES: &str = "application/x-ndjson";
const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

pub(super) async fn rows(
    State(node): State<Arc<Node>>,
    encoding: Encoding,
    mut query: Query,
) -> ApiResult<Response> {
    let run = query.text("run")?;
    let filter = query.filter(&node)?;
    let fields = query.names("fields")?;
    let follows = query.flag("follow")?;
    query.finish()?;
    if follows && filter.window.until.is_some() {
        return Err(ApiError::bad_request("follow has no end, so it takes no until; leave one of them out"));
    }
    streamed(encoding, JSON_LINES, move |out| {
        let folders = &node.folders;
        let paths = folders.paths();
        let start = filter.window.since.map_or(Start::Beginning, Start::Since);
        let mut rows = RowFilter::new(filter, fields);
        if let Some(run) = &run {
            rows.keep_run(folders, &paths, run)?;
        }
        if follows {
            rows.find_aliases(folders, &paths);
            return follow(folders, start, rows, out);
        }
        Ok(rows.write_all(folders, &paths, out)??)
    })
    .await
}

fn follow(folders: &Folders, start: Start, mut rows: RowFilter, out: &mut Sink) -> ApiResult<()> {
    let mut tail = Tail::new(folders.clone(), start);
    out.flush()?;
    while out.has_client() {
        let mut has_news = false;
        let unread = tail.poll(|file, lines| {
            has_news = true;
            rows.write(file, lines, out)
        })?;
        for (file, error) in &unread {
            RowFilter::write_unread(file, &error.to_string(), out)?;
        }
        if has_news || !unread.is_empty() {
            out.flush()?;
        }
        std::thread::sleep(FOLLOW_INTERVAL);
    }
    Ok(())
}
