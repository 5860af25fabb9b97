//! `/v1/files`: the files as they are stored, for a command that reads several hosts as one folder.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::rejection::PathRejection;
use axum::extract::{self, State};
use axum::http::StatusCode;
use axum::response::Response;
use trace_report::__private::{Digest, Disk, Source, Survey, unix_ns};

use crate::body::{Encoding, streamed};
use crate::error::{ApiError, ApiResult};
use crate::folders::{Folders, is_withheld};
use crate::listing::{self, Listing, Obstacle};
use crate::node::Node;
use crate::query::Query;

const NO_SUCH_FILE: [ErrorKind; 4] =
    [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::InvalidFilename, ErrorKind::InvalidInput];

pub(super) async fn list(
    State(node): State<Arc<Node>>,
    encoding: Encoding,
    mut query: Query,
) -> ApiResult<Response> {
    let asked_unix_ns = unix_ns(SystemTime::now());
    let has_digests = query.flag("digests")?;
    query.finish()?;
    streamed(encoding, "application/json", move |out| {
        let folders = &node.folders;
        let paths: Vec<PathBuf> = folders.paths().into_iter().filter(|path| path.exists()).collect();
        let survey = Survey::new(folders, &paths, has_digests)?;
        let mut listing = Listing {
            asked_unix_ns,
            answered_unix_ns: 0,
            files: Default::default(),
            rings: Default::default(),
        };
        for (path, snapshot) in survey.rings {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            listing.rings.insert(name.into(), snapshot.into());
        }
        // The lengths are taken after the rings, so a process that exits meanwhile is found closed.
        for (path, digest) in survey.files {
            listing.files.extend(describe(folders, &path, digest));
        }
        listing.answered_unix_ns = unix_ns(SystemTime::now());
        let text = serde_json::to_vec(&listing).map_err(ApiError::internal)?;
        Ok(io::Write::write_all(out, &text)?)
    })
    .await
}

/// `None` if it has just been deleted.
fn describe(folders: &Folders, path: &Path, digest: Option<Digest>) -> Option<(String, listing::File)> {
    let found = folders.pin(path).and_then(|pinned| {
        let is_held = Disk.is_held(pinned.path());
        let metadata = pinned.path().metadata()?;
        let modified_unix_ns = metadata.modified().ok().map(unix_ns);
        let (bytes, inode) = (metadata.len(), metadata.ino());
        Ok(listing::File { bytes, inode, modified_unix_ns, is_held, obstacle: None, digest })
    });
    let blocked = |obstacle| listing::File { obstacle: Some(obstacle), ..listing::File::default() };
    let file = match found {
        Ok(file) => file,
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => blocked(Obstacle::Forbidden),
        Err(error) => blocked(Obstacle::Withheld(error.to_string())),
    };
    Some((folders.name_of(path)?, file))
}

pub(super) async fn bytes(
    State(node): State<Arc<Node>>,
    name: Result<extract::Path<String>, PathRejection>,
    encoding: Encoding,
    mut query: Query,
) -> ApiResult<Response> {
    let name = name.map_err(ApiError::bad_request)?.0;
    let range = query.count("start")?.unwrap_or(0)..query.count("end")?.unwrap_or(u64::MAX);
    let inode = query.count("inode")?;
    query.finish()?;
    streamed(encoding, "application/octet-stream", move |out| {
        let absent = || {
            ApiError::new(StatusCode::NOT_FOUND, format!("there is no trace {name:?}; /v1/files lists them"))
        };
        let pinned = match node.folders.pin(&node.folders.path_of(&name).ok_or_else(absent)?) {
            // One answer for all, so that it tells nothing of what else there is.
            Err(error) if is_withheld(&error) || NO_SUCH_FILE.contains(&error.kind()) => return Err(absent()),
            pinned => pinned?,
        };
        if inode.is_some_and(|inode| pinned.path().metadata().is_ok_and(|file| file.ino() != inode)) {
            return Err(absent());
        }
        let part = Disk.range(pinned.path(), range)?;
        io::copy(&mut io::BufReader::with_capacity(256 << 10, part.bytes), out)?;
        Ok(())
    })
    .await
}
