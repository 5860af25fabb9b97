//! Traces that are kept beyond rotation, in a folder of bounded size.
//!
//! A trace is written as a `draft`, and renamed when it is whole. The `ledger` counts the room that traces and drafts
//! take. The files are the only record, so nothing can disagree with them after a crash.

mod draft;
mod ledger;
mod name;

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

pub(crate) use draft::Draft;
use ledger::Ledger;
pub(crate) use ledger::{Entry, Owner};
pub(crate) use name::Name;

const DRAFTS: &str = ".drafts";
const ENDING: &str = ".jsonl";

/// Where to keep traces, and how many.
pub struct KeepSettings {
    /// It is made if it is missing.
    pub folder: PathBuf,
    /// The most that its traces may take.
    pub capacity_bytes: u64,
    /// Whether the service itself keeps the chunks around each death, stall and outlier.
    pub incidents: bool,
}

/// How full the store is.
#[derive(Default, Serialize)]
pub struct Usage {
    /// What its traces take.
    pub bytes: u64,
    /// The most that they may take.
    pub capacity_bytes: u64,
}

pub(crate) struct Store {
    folder: PathBuf,
    ledger: Mutex<Ledger>,
    _lock: File,
}

impl Store {
    pub(crate) fn open(settings: &KeepSettings, served: &[PathBuf]) -> Result<Arc<Self>> {
        let folder = &settings.folder;
        let resolved = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        ensure!(
            served.iter().all(|path| resolved(path) != resolved(folder)),
            "{} is a trace folder, whose readers would take kept traces for live ones; give --keep-dir another",
            folder.display()
        );
        let unusable =
            || format!("cannot keep traces in {}; give --keep-dir a writable folder", folder.display());
        let lock = fs::create_dir_all(folder)
            .and_then(|()| File::create(folder.join(".lock")))
            .with_context(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another service keeps its traces in {}; give each its own --keep-dir",
                    folder.display()
                )
            }
            locked => locked.with_context(unusable)?,
        }
        let ledger = Mutex::new(Ledger::new(settings.capacity_bytes));
        let store = Self { folder: folder.clone(), ledger, _lock: lock };
        store.take_stock().with_context(unusable)?;
        Ok(Arc::new(store))
    }

    fn take_stock(&self) -> io::Result<()> {
        let drafts = self.folder.join(DRAFTS);
        fs::create_dir_all(&drafts)?;
        for left in drafts.read_dir()? {
            fs::remove_file(left?.path())?;
        }
        for owner in [Owner::Service, Owner::Client] {
            let folder = self.folder_of(owner);
            fs::create_dir_all(&folder)?;
            for file in folder.read_dir()? {
                let file = file?;
                let name =
                    file.file_name().to_str().and_then(|name| Name::new(name.strip_suffix(ENDING)?).ok());
                // A link is not followed here, and so is no file.
                let metadata = file.metadata()?;
                if let Some(name) = name.filter(|_| metadata.is_file()) {
                    self.ledger().insert(Entry::new(name, owner, metadata.len(), metadata.modified()?));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    fn folder_of(&self, owner: Owner) -> PathBuf {
        self.folder.join(match owner {
            Owner::Client => "traces",
            Owner::Service => "incidents",
        })
    }

    fn path_of(&self, name: &Name, owner: Owner) -> PathBuf {
        self.folder_of(owner).join(format!("{name}{ENDING}"))
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn usage(&self) -> Usage {
        self.ledger().usage()
    }

    /// In order of name.
    pub(crate) fn list(&self) -> (Vec<Entry>, Usage) {
        let mut ledger = self.ledger();
        self.forget_vanished(&mut ledger);
        (ledger.entries().cloned().collect(), ledger.usage())
    }

    /// The file stays readable, whatever replaces or deletes it meanwhile.
    pub(crate) fn read(&self, name: &Name) -> io::Result<File> {
        let ledger = self.ledger();
        let entry = ledger.get(name).ok_or_else(|| unknown(name))?;
        let flags = rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::CLOEXEC;
        match rustix::fs::open(self.path_of(name, entry.owner), flags, rustix::fs::Mode::empty()) {
            Err(rustix::io::Errno::NOENT | rustix::io::Errno::LOOP) => Err(unknown(name)),
            opened => Ok(opened?.into()),
        }
    }

    pub(crate) fn delete(&self, name: &Name) -> io::Result<Entry> {
        self.remove(&mut self.ledger(), name)
    }

    fn remove(&self, ledger: &mut Ledger, name: &Name) -> io::Result<Entry> {
        let entry = ledger.get(name).cloned().ok_or_else(|| unknown(name))?;
        match fs::remove_file(self.path_of(name, entry.owner)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => ledger.remove(name),
        }
        Ok(entry)
    }

    /// Fails with `StorageFull` unless a draft could have that many more bytes.
    pub(crate) fn check_room(&self, name: &Name, owner: Owner, bytes: u64) -> io::Result<()> {
        self.make_sure_of_room(&mut self.ledger(), name, owner, bytes)
    }

    fn make_sure_of_room(
        &self,
        ledger: &mut Ledger,
        name: &Name,
        owner: Owner,
        bytes: u64,
    ) -> io::Result<()> {
        ledger.check_room(name, owner, bytes).or_else(|_| {
            self.forget_vanished(ledger);
            ledger.check_room(name, owner, bytes)
        })
    }

    /// An operator may make room with `rm`.
    fn forget_vanished(&self, ledger: &mut Ledger) {
        let is_gone =
            |entry: &&Entry| matches!(self.path_of(&entry.name, entry.owner).try_exists(), Ok(false));
        let gone: Vec<_> = ledger.entries().filter(is_gone).map(|entry| entry.name.clone()).collect();
        for name in &gone {
            ledger.remove(name);
        }
    }
}

fn unknown(name: &Name) -> io::Error {
    io::Error::new(ErrorKind::NotFound, format!("no trace is kept as {name}; GET /v1/kept lists them"))
}
