//! The routes. `docs/service.md` says what each answers.

mod answers;
mod files;
mod info;
mod kept;
mod metrics;
mod page;
pub(crate) mod rows;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use axum::routing::get;

use crate::error::ApiError;
use crate::node::Node;

pub(crate) fn router(node: Arc<Node>) -> Router {
    Router::new()
        .route("/", get(page::page))
        .route("/v1/info", get(info::info))
        .route("/v1/status", get(answers::status))
        .route("/v1/report", get(answers::report))
        .route("/v1/requests", get(answers::requests))
        .route("/v1/rows", get(rows::rows))
        .route("/v1/files", get(files::list))
        .route("/v1/files/{*name}", get(files::bytes))
        .route("/v1/kept", get(kept::list))
        .route("/v1/kept/{*name}", get(kept::get).put(kept::put).delete(kept::delete))
        .route("/metrics", get(metrics::metrics))
        .with_state(node)
        .fallback(no_such_route)
        .method_not_allowed_fallback(no_such_method)
}

async fn no_such_route(uri: Uri) -> ApiError {
    let hint = "try /, /metrics, /v1/info, /v1/status, /v1/report, /v1/requests, /v1/rows or /v1/kept";
    ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {}; {hint}", uri.path()))
}

async fn no_such_method(method: Method, uri: Uri) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
}
