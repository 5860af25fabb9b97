//! The one thread that follows the live traces. It feeds the metrics, OpenTelemetry and the store's incidents.

mod bookmark;
mod counts;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use trace_report::__private::follow::{Follower, FollowerOptions, Incident, Look, Start};

use crate::complaints::Complaints;
use crate::folders::Folders;
use crate::kept::{Draft, KeepSettings, Name, Owner, Store, Usage};
use crate::otlp::{Exporter, OtlpCounts, OtlpSettings};
use bookmark::Bookmark;
pub use counts::{Counts, Histogram, RunCounts};

/// With nothing to count, a checkpoint only spares a restart some reading.
const IDLE_SAVE_INTERVAL: Duration = Duration::from_secs(60);

/// What `/metrics` shows besides the ranks.
pub struct Metrics {
    /// The follower's figures.
    pub counts: Counts,
    /// If spans are sent.
    pub otlp: Option<OtlpCounts>,
    /// If there is a store.
    pub kept: Option<Usage>,
}

/// What the service does unasked.
pub struct LiveSettings {
    /// Without these it has no store.
    pub keep: Option<KeepSettings>,
    /// For how long a rank's work must not move for it to be stalled.
    pub stall_after: Duration,
    /// Without these it sends no spans.
    pub otlp: Option<OtlpSettings>,
}

pub(crate) struct Live {
    pub(crate) store: Option<Arc<Store>>,
    pub(crate) stall_after: Duration,
    keeps_incidents: bool,
    folders: Folders,
    paths: Vec<PathBuf>,
    exporter: Option<Arc<Exporter>>,
    counts: Mutex<Counts>,
    /// Held from a look until its results are handed on.
    looking: Mutex<()>,
    complaints: Complaints,
}

impl Live {
    /// `listen` tells this service from others that follow the same paths.
    pub(crate) fn start(
        settings: LiveSettings,
        folders: Folders,
        paths: Vec<PathBuf>,
        listen: &str,
    ) -> Result<Arc<Self>> {
        let LiveSettings { keep, stall_after, otlp } = settings;
        let absolute: Vec<_> = paths.iter().flat_map(std::path::absolute).collect();
        let service = format!("{absolute:?} {listen} {:?}", otlp.as_ref().map(OtlpSettings::shown_url));
        let live = Arc::new(Self {
            store: keep.as_ref().map(|keep| Store::open(keep, &paths)).transpose()?,
            stall_after,
            keeps_incidents: keep.is_some_and(|keep| keep.incidents),
            folders,
            paths,
            exporter: otlp.map(Exporter::start).transpose()?,
            counts: Mutex::default(),
            looking: Mutex::default(),
            complaints: Complaints::default(),
        });
        live.start_following(&service);
        Ok(live)
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn metrics(&self) -> Metrics {
        let counts = self.counts().clone();
        Metrics {
            counts,
            otlp: self.exporter.as_ref().map(|exporter| exporter.counts()),
            kept: self.store.as_ref().map(|store| store.usage()),
        }
    }

    fn start_following(self: &Arc<Self>, service: &str) {
        let bookmark = Bookmark::find(self.store.as_ref().map(|store| store.folder()), service);
        let loaded = match &bookmark {
            Some(bookmark) => {
                bookmark.load().map_err(|error| format!("{}: {error}", bookmark.path().display()))
            }
            None => Err("there is no --keep-dir and no HOME".into()),
        };
        let follower = match loaded {
            Ok(start) => self.follower(start),
            Err(cause) => {
                self.complaints.say(format!(
                    "only requests from now on are counted, since nothing says how far the service had got ({cause})"
                ));
                self.follower_from_now()
            }
        };
        let live = self.clone();
        std::thread::spawn(move || live.follow(follower, bookmark));
    }

    fn follower(&self, start: Start) -> Follower {
        let spans = self.exporter.as_ref().map(|exporter| exporter.resource());
        let options =
            FollowerOptions { spans, stall_after: self.keeps_incidents.then_some(self.stall_after) };
        Follower::new(Arc::new(self.folders.clone()), self.paths.clone(), start, options)
    }

    /// Its first look only finds the ends of the files.
    fn follower_from_now(&self) -> Follower {
        let mut follower = self.follower(Start::Now);
        follower.look();
        follower
    }

    fn follow(&self, mut follower: Follower, bookmark: Option<Bookmark>) {
        let mut saved = Instant::now();
        loop {
            let looking = self.looking.lock();
            let Ok(mut look) = catch_unwind(AssertUnwindSafe(|| follower.look())) else {
                drop(looking);
                self.counts().errors += 1;
                std::thread::sleep(Duration::from_secs(10));
                follower = self.follower(Start::Now);
                continue;
            };
            let has_news = !look.served.is_empty() || !look.incidents.is_empty();
            // An incident that is kept twice only replaces itself, but a request must never be given twice.
            for incident in std::mem::take(&mut look.incidents) {
                self.keep(incident);
            }
            if let Some(bookmark) =
                bookmark.as_ref().filter(|_| has_news || saved.elapsed() > IDLE_SAVE_INTERVAL)
            {
                saved = Instant::now();
                if let Err(error) = bookmark.save(&follower.checkpoint()) {
                    let file = bookmark.path().display();
                    look.problems
                        .push(format!("cannot write {file}, so a restart may count requests again: {error}"));
                }
            }
            let pause = look.pause;
            self.hand_on(look);
            drop(looking);
            std::thread::sleep(pause);
        }
    }

    fn hand_on(&self, look: Look) {
        for problem in &look.problems {
            self.complaints.say(problem.clone());
        }
        let mut counts = self.counts();
        counts.errors += look.problems.len() as u64;
        counts.missed_segments = counts.missed_segments.saturating_add(look.missed_segments);
        counts.dropped_request_rows += look.dropped_request_rows;
        if !look.pause.is_zero() {
            counts.caught_up = Some(SystemTime::now());
        }
        for served in &look.served {
            counts.add(&served.run, &served.requests);
        }
        drop(counts);
        let Some(exporter) = &self.exporter else { return };
        for (resource, requests) in look.served.into_iter().filter_map(|served| served.spans) {
            exporter.add(resource, requests);
        }
    }

    fn keep(&self, incident: Incident) {
        let Some(store) = &self.store else { return };
        let time = incident.time.strftime("%Y%m%dT%H%M%S%.3fZ");
        let name =
            Name::of_incident(&format!("{time}-{}-r{}", incident.kind.name(), incident.rank), &incident.run);
        let stored = Draft::new(store.clone(), name.clone(), Owner::Service).and_then(|mut draft| {
            incident.write(&mut draft)?;
            draft.commit()
        });
        match stored {
            Ok(_) => self.counts().incidents_kept += 1,
            Err(error) => {
                self.counts().incidents_lost += 1;
                self.complaints.say(format!("cannot keep {name}: {error}"));
            }
        }
    }

    /// Stops following for good, and gives the spans that are queued a moment to go.
    pub(crate) fn stop(&self) {
        const PATIENCE: Duration = Duration::from_secs(3);
        let deadline = Instant::now() + PATIENCE;
        // A hung disk must not keep the process from ending.
        while Instant::now() < deadline {
            if let Ok(looking) = self.looking.try_lock() {
                std::mem::forget(looking);
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        if let Some(exporter) = &self.exporter {
            exporter.flush(PATIENCE);
        }
    }
}
