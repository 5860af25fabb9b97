//! `/v1/info`: what this service is, and what it has.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};
use trace_report::__private::list_runs;
use trace_report::{ReadError, Window};
use trace_runtime::__private::schema::FORMAT;

use crate::error::ApiResult;
use crate::node::Node;
use crate::query::Query;

pub(super) async fn info(State(node): State<Arc<Node>>, query: Query) -> ApiResult<Json<Value>> {
    query.finish()?;
    let runs = node.look(|folders, paths| match list_runs(folders, paths, Window::default()) {
        // The engine may be yet to start.
        Err(ReadError::NoFiles(_) | ReadError::NoRows(_)) => Ok(Vec::new()),
        Err(ReadError::Unreadable { path, .. }) if !path.exists() => Ok(Vec::new()),
        runs => Ok(runs?),
    });
    Ok(Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "format": FORMAT,
        "host": host_name(),
        "runs": runs.await?,
        "kept": node.live.store.as_ref().map(|store| store.usage()).unwrap_or_default(),
    })))
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
