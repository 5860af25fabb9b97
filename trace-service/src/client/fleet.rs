//! Several services and this machine's disk, as one source.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::SignedDuration;
use trace_report::__private::{Digest, Disk, FilePart, PathInfo, Source};
use trace_report::UnreachableHost;
use trace_runtime::__private::FlightSnapshot;

use super::clock::{Corrected, Lead};
use super::link::{Bytes, Link};
use super::remote::Remote;
use super::{Need, is_url};

/// What some paths and services held at one moment. Ask for its unreachable hosts after reading from it.
#[derive(Default)]
pub struct Fleet {
    paths: Vec<PathBuf>,
    by_url: HashMap<PathBuf, Arc<dyn Source>>,
    links: Vec<Arc<Link>>,
    /// The services that have no trace yet.
    idle: Vec<PathBuf>,
    notes: Vec<String>,
}

impl Fleet {
    /// What to give a reader: all but the services that did not answer, or have no trace beside others that do.
    pub fn paths(&self) -> Vec<PathBuf> {
        if self.paths.is_empty() { self.idle.clone() } else { self.paths.clone() }
    }

    /// What the user should know of the hosts, though it spoils no answer.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub(super) fn add_local(&mut self, path: &Path) {
        self.paths.push(path.into());
    }

    pub(super) fn add_link(&mut self, link: Arc<Link>) {
        self.links.push(link);
    }

    pub(super) fn add_source(&mut self, url: &Path, source: Arc<dyn Source>) {
        self.paths.push(url.into());
        self.by_url.insert(url.into(), source);
    }

    pub(super) fn add_remotes(&mut self, remotes: Vec<Remote>, need: Need) {
        let clocks = distinct_clocks(&remotes);
        for remote in remotes {
            let url = remote.root().to_owned();
            if !remote.has(need) {
                self.notes.push(format!("{} has no trace.", url.display()));
                self.by_url.insert(url.clone(), Arc::new(remote));
                self.idle.push(url);
                continue;
            }
            let lead_ns =
                clocks.iter().find(|clock| clock.agrees_with(remote.lead)).map_or(0, |clock| clock.ns);
            if lead_ns == 0 {
                self.add_source(&url, Arc::new(remote));
                continue;
            }
            let size = SignedDuration::from_secs((lead_ns as f64 / 1e9).abs().round() as i64);
            let side = if lead_ns > 0 { "ahead of" } else { "behind" };
            self.notes.push(format!(
                "The clock of {} is {size:#} {side} this machine's, so its times are corrected.",
                url.display()
            ));
            self.add_source(&url, Arc::new(Corrected { source: Arc::new(remote), lead_ns }));
        }
    }

    fn source(&self, path: &Path) -> io::Result<&dyn Source> {
        if !is_url(path) {
            return Ok(&Disk);
        }
        let source = path.ancestors().find_map(|url| self.by_url.get(url));
        source.map(|source| &**source).ok_or_else(|| ErrorKind::NotFound.into())
    }
}

/// This machine's first. Hosts that agree with each other must be corrected alike, or they would no longer agree.
fn distinct_clocks(remotes: &[Remote]) -> Vec<Lead> {
    let mut leads: Vec<_> = remotes.iter().map(|remote| remote.lead).collect();
    leads.sort_by_key(|lead| lead.error_ns);
    let mut clocks = vec![Lead::default()];
    for lead in leads {
        if !clocks.iter().any(|clock| clock.agrees_with(lead)) {
            clocks.push(lead);
        }
    }
    clocks
}

impl Source for Fleet {
    fn info(&self, path: &Path) -> io::Result<PathInfo> {
        self.source(path)?.info(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        self.source(folder)?.list(folder)
    }

    fn open(&self, file: &Path) -> io::Result<Bytes> {
        self.source(file)?.open(file)
    }

    fn tail(&self, file: &Path, bytes: u64) -> io::Result<Vec<u8>> {
        self.source(file)?.tail(file, bytes)
    }

    fn range(&self, file: &Path, range: Range<u64>) -> io::Result<FilePart> {
        self.source(file)?.range(file, range)
    }

    fn ring(&self, file: &Path) -> io::Result<FlightSnapshot> {
        self.source(file)?.ring(file)
    }

    fn is_held(&self, file: &Path) -> Option<bool> {
        self.source(file).ok()?.is_held(file)
    }

    fn canonical(&self, file: &Path) -> PathBuf {
        self.source(file).map_or_else(|_| file.into(), |source| source.canonical(file))
    }

    fn digest(&self, file: &Path) -> Option<Digest> {
        self.source(file).ok()?.digest(file)
    }

    fn unreachable_hosts(&self) -> Vec<UnreachableHost> {
        let failed = |link: &Arc<Link>| {
            Some(UnreachableHost { url: link.url.clone(), error: link.failure()?.clone() })
        };
        self.links.iter().filter_map(failed).collect()
    }
}
