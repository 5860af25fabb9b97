//! One service's files as a source. They end where they did when they were listed, so all hosts are read as of
//! one moment, however long the reading takes.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use trace_report::__private::{Digest, FilePart, PathInfo, PathKind, Source, unix_ns};
use trace_runtime::__private::{FlightSnapshot, STARTING_PREFIX};

use super::Need;
use super::clock::Lead;
use super::download::{Download, Unresumable};
use super::link::{Bytes, Fault, Link};
use crate::folders::Refusal;
use crate::listing::{File, Listing, Obstacle};

const MAX_LISTING_BYTES: u64 = 256 << 20;

pub(super) struct Remote {
    link: Arc<Link>,
    listing: Listing,
    pub(super) lead: Lead,
}

impl Remote {
    pub(super) fn list(link: Arc<Link>, need: Need) -> io::Result<Self> {
        let route = if need == Need::Ends { "/v1/files?digests=1" } else { "/v1/files" };
        let sent_ns = unix_ns(SystemTime::now());
        let body = link.get(route).map_err(|fault| link.fail(fault))?;
        let received_ns = unix_ns(SystemTime::now());
        let mut text = Vec::new();
        Unresumable { link: link.clone(), body }.take(MAX_LISTING_BYTES).read_to_end(&mut text)?;
        let listing: Listing = serde_json::from_slice(&text).map_err(|error| {
            let hint = "check that it is `prefill-trace serve`, of this release";
            link.fail(Fault::Lasting(format!("its list of files cannot be read ({error}); {hint}")))
        })?;
        let lead = Lead::measured(sent_ns..received_ns, listing.asked_unix_ns..listing.answered_unix_ns);
        Ok(Self { link, listing, lead })
    }

    /// The path that stands for the service. It is a folder.
    pub(super) fn root(&self) -> &Path {
        self.link.url.as_ref()
    }

    /// Whether it has anything of use. A process that is still starting has an end to look at, and no rows.
    pub(super) fn has(&self, need: Need) -> bool {
        let Listing { files, rings, .. } = &self.listing;
        match need {
            Need::Rows => files.keys().any(|name| !name.contains(STARTING_PREFIX)),
            Need::Ends => !files.is_empty() || !rings.is_empty(),
        }
    }

    fn name<'a>(&self, path: &'a Path) -> &'a str {
        let rest = path.to_str().and_then(|path| path.strip_prefix(&self.link.url));
        rest.unwrap_or_default().trim_start_matches('/')
    }

    fn file(&self, path: &Path) -> io::Result<&File> {
        self.listing.files.get(self.name(path)).ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn download(&self, path: &Path, range: Range<u64>) -> io::Result<Bytes> {
        let file = self.file(path)?;
        match &file.obstacle {
            Some(Obstacle::Forbidden) => Err(ErrorKind::PermissionDenied.into()),
            Some(Obstacle::Withheld(reason)) => Ok(Box::new(Refusal(reason.clone()))),
            None => {
                let range = range.start.min(file.bytes)..range.end.min(file.bytes);
                Ok(Box::new(Download::start(self.link.clone(), self.name(path), file.inode, range)?))
            }
        }
    }
}

impl Source for Remote {
    fn info(&self, path: &Path) -> io::Result<PathInfo> {
        if path == self.root() {
            return Ok(PathInfo { kind: PathKind::Folder, modified: None });
        }
        if self.listing.rings.contains_key(self.name(path)) {
            return Ok(PathInfo { kind: PathKind::File, modified: None });
        }
        let modified = self.file(path)?.modified_unix_ns.map(|ns| UNIX_EPOCH + Duration::from_nanos(ns));
        Ok(PathInfo { kind: PathKind::File, modified })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        if folder != self.root() {
            return Err(ErrorKind::NotFound.into());
        }
        let names = self.listing.files.keys().chain(self.listing.rings.keys());
        // Not `join`, with which a name that starts with a slash would stand for a file of this machine.
        Ok(names.map(|name| format!("{}/{name}", self.link.url).into()).collect())
    }

    fn open(&self, file: &Path) -> io::Result<Bytes> {
        self.download(file, 0..u64::MAX)
    }

    fn tail(&self, file: &Path, bytes: u64) -> io::Result<Vec<u8>> {
        let start = self.file(file)?.bytes.saturating_sub(bytes);
        let mut tail = Vec::new();
        self.download(file, start..u64::MAX)?.read_to_end(&mut tail)?;
        Ok(tail)
    }

    fn range(&self, file: &Path, range: Range<u64>) -> io::Result<FilePart> {
        let listed = self.file(file)?;
        if listed.obstacle.is_some() {
            return Err(ErrorKind::Unsupported.into());
        }
        Ok(FilePart { bytes: self.download(file, range)?, file_length: listed.bytes })
    }

    fn ring(&self, file: &Path) -> io::Result<FlightSnapshot> {
        self.listing
            .rings
            .get(self.name(file))
            .map(|ring| ring.snapshot())
            .ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn is_held(&self, file: &Path) -> Option<bool> {
        self.file(file).map_or(Some(false), |file| file.is_held)
    }

    fn digest(&self, file: &Path) -> Option<Digest> {
        self.file(file).ok()?.digest.clone()
    }
}

/// A URL whose body is one trace, such as a kept one.
pub(super) struct Single(pub(super) Arc<Link>);

impl Source for Single {
    fn info(&self, _: &Path) -> io::Result<PathInfo> {
        Ok(PathInfo { kind: PathKind::File, modified: None })
    }

    fn list(&self, _: &Path) -> io::Result<Vec<PathBuf>> {
        Err(ErrorKind::NotADirectory.into())
    }

    fn open(&self, _: &Path) -> io::Result<Bytes> {
        let body = self.0.get("").map_err(|fault| self.0.fail(fault))?;
        Ok(Box::new(Unresumable { link: self.0.clone(), body }))
    }

    /// The reader then goes through the whole.
    fn tail(&self, _: &Path, _: u64) -> io::Result<Vec<u8>> {
        Err(ErrorKind::Unsupported.into())
    }

    fn ring(&self, _: &Path) -> io::Result<FlightSnapshot> {
        Err(ErrorKind::NotFound.into())
    }

    fn is_held(&self, _: &Path) -> Option<bool> {
        Some(false)
    }
}
