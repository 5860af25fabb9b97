//! `/metrics`: the ranks' states, and what the follower has counted, for Prometheus.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use trace_report::__private::read_status;
use trace_report::Window;

use crate::error::ApiResult;
use crate::node::Node;
use crate::query::Query;

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) async fn metrics(State(node): State<Arc<Node>>, query: Query) -> ApiResult<Response> {
    query.finish()?;
    let shared = node.clone();
    node.look(move |folders, paths| {
        // The counts hold even while there is no rank to show, as before the engine has started.
        let status = read_status(folders, paths, None, Window::default(), shared.live.stall_after).ok();
        let text = shared.presenter.prometheus(status.as_ref(), &shared.live.metrics());
        Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response())
    })
    .await
}
