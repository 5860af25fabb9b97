//! `/v1/kept`: the store.

use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use trace_report::__private::kept::{IntakeError, Selection, Transform, take_in};
use trace_report::__private::{Disk, RowFilter};

use super::rows::JSON_LINES;
use crate::body::{Encoding, Upload, streamed};
use crate::error::{ApiError, ApiResult};
use crate::kept::{Draft, Entry, Name, Owner, Store};
use crate::node::Node;
use crate::query::Query;

/// For how long the rest of a refused body is still taken. Most clients read no answer until they have sent it all.
const LINGER_TIME: Duration = Duration::from_secs(10);

type NameInPath = Result<Path<String>, PathRejection>;

fn store_of(node: &Node) -> ApiResult<Arc<Store>> {
    let none =
        || ApiError::new(StatusCode::NOT_FOUND, "this service keeps no traces; start it with --keep-dir");
    node.live.store.clone().ok_or_else(none)
}

fn name_in(path: NameInPath) -> ApiResult<Name> {
    let Path(text) = path.map_err(ApiError::bad_request)?;
    Name::new(&text).map_err(ApiError::bad_request)
}

pub(super) async fn list(State(node): State<Arc<Node>>, query: Query) -> ApiResult<Json<Value>> {
    query.finish()?;
    let store = store_of(&node)?;
    let (kept, usage) = spawn_blocking(move || store.list()).await?;
    Ok(Json(json!({"kept": kept, "bytes": usage.bytes, "capacity_bytes": usage.capacity_bytes})))
}

pub(super) async fn delete(
    State(node): State<Arc<Node>>,
    path: NameInPath,
    query: Query,
) -> ApiResult<Json<Entry>> {
    query.finish()?;
    let store = store_of(&node)?;
    let name = name_in(path)?;
    Ok(Json(spawn_blocking(move || store.delete(&name)).await??))
}

pub(super) async fn get(
    State(node): State<Arc<Node>>,
    path: NameInPath,
    encoding: Encoding,
    mut query: Query,
) -> ApiResult<Response> {
    let store = store_of(&node)?;
    let name = name_in(path)?;
    let is_whole = query.is_empty();
    let run = query.text("run")?;
    let filter = query.filter(&node)?;
    let fields = query.names("fields")?;
    query.finish()?;
    streamed(encoding, JSON_LINES, move |out| {
        let mut file = store.read(&name)?;
        if is_whole {
            io::copy(&mut file, out)?;
            return Ok(());
        }
        let paths = [format!("/proc/self/fd/{}", file.as_raw_fd()).into()];
        let mut rows = RowFilter::new(filter, fields);
        if let Some(run) = &run {
            rows.keep_run(&Disk, &paths, run)?;
        }
        Ok(rows.write_all(&Disk, &paths, out)??)
    })
    .await
}

pub(super) async fn put(
    State(node): State<Arc<Node>>,
    path: NameInPath,
    query: Query,
    body: Body,
) -> ApiResult<(StatusCode, Json<Entry>)> {
    let stated_bytes = body.size_hint().lower();
    let upload = SharedUpload(Arc::new(Mutex::new(Upload::new(body))));
    let draft = match draft(&node, path, query, upload.clone(), stated_bytes).await {
        Ok(draft) => draft,
        Err(error) => {
            spawn_blocking(move || upload.discard_rest());
            return Err(error);
        }
    };
    let (entry, has_replaced) = spawn_blocking(move || draft.commit()).await??;
    Ok((if has_replaced { StatusCode::OK } else { StatusCode::CREATED }, Json(entry)))
}

async fn draft(
    node: &Node,
    path: NameInPath,
    mut query: Query,
    upload: SharedUpload,
    stated_bytes: u64,
) -> ApiResult<Draft> {
    let store = store_of(node)?;
    let name = name_in(path)?;
    let transform = query.parsed("transform", |name| match name {
        "redact" => Ok(Transform::Redact),
        _ => Err("the only transform is redact"),
    })?;
    let is_live =
        query.parsed("from", |source| if source == "live" { Ok(()) } else { Err("use from=live") })?;
    if is_live.is_none() {
        query.finish()?;
        return spawn_blocking(move || from_body(store, name, transform, upload, stated_bytes)).await?;
    }

    let run = query.text("run")?;
    let filter = query.filter(node)?;
    query.finish()?;
    if stated_bytes > 0 {
        return Err(ApiError::bad_request("from=live takes no body; leave out one of them"));
    }
    // A read that is given up ends early without an error, so the draft is committed only outside it.
    node.read(move |source, paths| {
        let selection = Selection::read(source, paths, run.as_deref(), filter)?;
        let mut draft = Draft::new(store, name, Owner::Client)?;
        selection.write(transform, &mut draft)?;
        Ok(draft)
    })
    .await
}

fn from_body(
    store: Arc<Store>,
    name: Name,
    transform: Option<Transform>,
    upload: SharedUpload,
    stated_bytes: u64,
) -> ApiResult<Draft> {
    // A transform may make it smaller.
    store.check_room(&name, Owner::Client, if transform.is_none() { stated_bytes } else { 0 })?;
    let mut draft = Draft::new(store, name, Owner::Client)?;
    match take_in(Box::new(upload), transform, &mut draft) {
        Ok(()) => Ok(draft),
        Err(IntakeError::Malformed(cause)) => Err(ApiError::bad_request(format!(
            "the body is no trace, since {cause}; send whole JSON rows, one a line, or use from=live"
        ))),
        Err(IntakeError::Input(error)) if error.kind() != ErrorKind::TimedOut => {
            Err(ApiError::bad_request(format!("the body did not come whole: {error}")))
        }
        Err(IntakeError::Input(error) | IntakeError::Output(error)) => Err(error.into()),
    }
}

#[derive(Clone)]
struct SharedUpload(Arc<Mutex<Upload>>);

impl Read for SharedUpload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).read(buffer)
    }
}

impl SharedUpload {
    fn discard_rest(mut self) {
        let began = Instant::now();
        let mut buffer = vec![0; 64 << 10];
        while began.elapsed() < LINGER_TIME && self.read(&mut buffer).is_ok_and(|length| length > 0) {}
    }
}
