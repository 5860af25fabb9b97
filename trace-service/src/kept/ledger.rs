//! Counts the room in the store.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{Name, Usage};

/// So that a list of them is bounded too.
const MAX_ENTRIES: usize = 10_000;

/// Who stored a trace. The service replaces only its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Client,
    Service,
}

#[derive(Clone, Serialize)]
pub(crate) struct Entry {
    pub(crate) name: Name,
    bytes: u64,
    stored: Timestamp,
    #[serde(rename = "incident", serialize_with = "is_service")]
    pub(super) owner: Owner,
}

fn is_service<S: Serializer>(owner: &Owner, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(*owner == Owner::Service)
}

impl Entry {
    pub(super) fn new(name: Name, owner: Owner, bytes: u64, stored: SystemTime) -> Self {
        Self { name, bytes, stored: stored.try_into().unwrap_or_default(), owner }
    }

    pub(super) fn owned_by(self, owner: Owner) -> Self {
        Self { owner, ..self }
    }
}

pub(super) struct Ledger {
    entries: BTreeMap<Name, Entry>,
    capacity_bytes: u64,
    /// Of the entries.
    bytes: u64,
    pub(super) draft_bytes: u64,
}

impl Ledger {
    pub(super) fn new(capacity_bytes: u64) -> Self {
        Self { entries: BTreeMap::new(), capacity_bytes, bytes: 0, draft_bytes: 0 }
    }

    pub(super) fn usage(&self) -> Usage {
        Usage { bytes: self.bytes, capacity_bytes: self.capacity_bytes }
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.values()
    }

    pub(super) fn get(&self, name: &Name) -> Option<&Entry> {
        self.entries.get(name)
    }

    pub(super) fn insert(&mut self, entry: Entry) {
        self.remove(&entry.name);
        self.bytes += entry.bytes;
        self.entries.insert(entry.name.clone(), entry);
    }

    pub(super) fn remove(&mut self, name: &Name) {
        self.bytes -= self.entries.remove(name).map_or(0, |entry| entry.bytes);
    }

    /// What a draft would replace counts as free, so that a full store still takes a repeat or an incident.
    pub(super) fn check_room(&self, name: &Name, owner: Owner, more_bytes: u64) -> io::Result<()> {
        let replaceable: Vec<_> = match owner {
            Owner::Client => self.get(name).into_iter().collect(),
            Owner::Service => self.incidents().collect(),
        };
        let staying_bytes = self.bytes - replaceable.iter().map(|entry| entry.bytes).sum::<u64>();
        let full = |message| Err(io::Error::new(ErrorKind::StorageFull, message));
        if self.entries.len() - replaceable.len() >= MAX_ENTRIES {
            return full(format!("the store has its {MAX_ENTRIES} traces; delete one"));
        }
        if (staying_bytes + self.draft_bytes).saturating_add(more_bytes) > self.capacity_bytes {
            return full(format!(
                "it does not fit: the store holds {} of its {} bytes; delete a trace, or raise --keep-bytes",
                self.bytes, self.capacity_bytes
            ));
        }
        Ok(())
    }

    fn incidents(&self) -> impl Iterator<Item = &Entry> {
        self.entries().filter(|entry| entry.owner == Owner::Service)
    }

    /// The oldest incident, if the drafts do not fit beside it.
    pub(super) fn incident_to_replace(&self) -> Option<Name> {
        let is_full =
            self.bytes + self.draft_bytes > self.capacity_bytes || self.entries.len() >= MAX_ENTRIES;
        let oldest = self.incidents().min_by_key(|entry| entry.stored);
        oldest.filter(|_| is_full).map(|entry| entry.name.clone())
    }
}
