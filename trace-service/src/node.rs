//! What the routes share.

use std::path::PathBuf;
use std::sync::Arc;

use axum::http::StatusCode;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use trace_report::__private::Source;
use trace_report::{Report, Status, Trace, Window};

use crate::error::{ApiError, ApiResult};
use crate::folders::Folders;
use crate::limits::{LONG_READ_TIME, MAX_LONG_READS, TURN_TIME};
use crate::live::{Live, Metrics};

/// Puts answers into words, which is the command's job.
pub trait Presenter: Send + Sync {
    /// What `report --json` prints.
    fn report(&self, report: &Report) -> serde_json::Result<Value>;

    /// What `/` shows, as HTML.
    fn page(&self, overview: &Overview) -> anyhow::Result<String>;

    /// The text of `/metrics`.
    fn prometheus(&self, status: Option<&Status>, metrics: &Metrics) -> String;
}

/// A node at one moment.
pub struct Overview {
    /// Its name.
    pub host: String,
    /// The time that `trace` is for.
    pub window: Window,
    /// Its ranks, or why there are none.
    pub status: Result<Status, String>,
    /// What they ran, or why that cannot be said.
    pub trace: Result<Trace, String>,
}

pub(crate) struct Node {
    pub(crate) folders: Folders,
    /// The `PREFILL_TRACE_KEY` that the engine has.
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) presenter: Box<dyn Presenter>,
    pub(crate) live: Arc<Live>,
    turns: Arc<Semaphore>,
}

impl Node {
    pub(crate) fn new(
        folders: Folders,
        key: Option<Vec<u8>>,
        presenter: Box<dyn Presenter>,
        live: Arc<Live>,
    ) -> Self {
        Self { folders, key, presenter, live, turns: Arc::new(Semaphore::new(MAX_LONG_READS)) }
    }

    /// For a look at the heads and tails of the files, which takes no turn.
    pub(crate) async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Folders, &[PathBuf]) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        let folders = self.folders.clone();
        spawn_blocking(move || look(&folders, &folders.paths())).await?
    }

    /// For a read of whole traces. It waits for its turn, and stops once its client has gone or its time is up.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(Arc<dyn Source>, &[PathBuf]) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        let unavailable = |message| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message);
        let turn = timeout(TURN_TIME, self.turns.clone().acquire_owned()).await.map_err(|_| {
            unavailable(format!("the service is already reading {MAX_LONG_READS} traces; try again shortly"))
        })?;
        let (folders, _while_wanted) = self.folders.cancellable();
        let reading = spawn_blocking(move || {
            let _turn = turn;
            let paths = folders.paths();
            read(Arc::new(folders), &paths)
        });
        timeout(LONG_READ_TIME, reading).await.map_err(|_| {
            unavailable(format!(
                "the read took over {LONG_READ_TIME:?}; ask for less with `since`, or give this service's URL to \
                 the prefill-trace command"
            ))
        })??
    }
}
