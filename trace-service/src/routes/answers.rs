//! `/v1/status`, `/v1/report` and `/v1/requests`: what those commands give with `--json`.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use trace_report::__private::{read_report, read_requests, read_status, spelling};

use crate::error::{ApiError, ApiResult};
use crate::node::Node;
use crate::query::Query;

pub(super) fn stall_after(query: &mut Query, node: &Node) -> ApiResult<Duration> {
    Ok(query
        .parsed("stall-after", spelling::amount('s'))?
        .map_or(node.live.stall_after, Duration::from_secs_f64))
}

pub(super) async fn status(State(node): State<Arc<Node>>, mut query: Query) -> ApiResult<Response> {
    let run = query.text("run")?;
    let stall_after = stall_after(&mut query, &node)?;
    let window = query.window()?;
    query.finish()?;
    node.look(move |folders, paths| {
        Ok(Json(read_status(folders, paths, run.as_deref(), window, stall_after)?).into_response())
    })
    .await
}

pub(super) async fn report(State(node): State<Arc<Node>>, mut query: Query) -> ApiResult<Response> {
    let run = query.text("run")?;
    let filter = query.filter(&node)?;
    query.finish()?;
    let shared = node.clone();
    node.read(move |source, paths| {
        let report = read_report(source, paths, run.as_deref(), filter)?;
        Ok(Json(shared.presenter.report(&report).map_err(ApiError::internal)?).into_response())
    })
    .await
}

pub(super) async fn requests(State(node): State<Arc<Node>>, mut query: Query) -> ApiResult<Response> {
    let run = query.text("run")?;
    let slowest = query.count("slowest")?.map_or(usize::MAX, |count| count as usize);
    let filter = query.request_filter(&node)?;
    query.finish()?;
    node.read(move |source, paths| {
        Ok(Json(read_requests(source, paths, run.as_deref(), filter, slowest)?).into_response())
    })
    .await
}
