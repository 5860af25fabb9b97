//! `/`: the report's page for the last minutes, under the states of the ranks.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, X_FRAME_OPTIONS};
use axum::response::{Html, IntoResponse, Response};
use trace_report::__private::{read_status, read_trace};
use trace_report::Window;

use super::answers::stall_after;
use super::info::host_name;
use crate::error::{ApiError, ApiResult};
use crate::node::{Node, Overview};
use crate::query::Query;

const LAST_MINUTES: Duration = Duration::from_secs(5 * 60);

/// The states are shown even if there is no report, as when every rank has hung for longer than the window.
pub(super) async fn page(State(node): State<Arc<Node>>, mut query: Query) -> ApiResult<Response> {
    let run = query.text("run")?;
    let stall_after = stall_after(&mut query, &node)?;
    let mut filter = query.filter(&node)?;
    query.finish()?;
    if filter.window == Window::default() && filter.request.is_none() && filter.steps.is_empty() {
        filter.window.since = Some(SystemTime::now() - LAST_MINUTES);
    }
    let window = filter.window;
    let reported_run = run.clone().unwrap_or_else(|| "latest".into());
    let trace =
        node.read(move |source, paths| Ok(read_trace(source, paths, Some(&reported_run), filter)?)).await;
    let shared = node.clone();
    let page = node.look(move |folders, paths| {
        let status = read_status(folders, paths, run.as_deref(), Window::default(), stall_after);
        let overview = Overview {
            host: host_name(),
            window,
            status: status.map_err(|error| error.to_string()),
            trace: trace.map_err(|error| error.message),
        };
        shared.presenter.page(&overview).map_err(ApiError::internal)
    });
    let headers = [(CACHE_CONTROL, "no-store"), (X_FRAME_OPTIONS, "DENY")];
    Ok((headers, Html(page.await?)).into_response())
}
