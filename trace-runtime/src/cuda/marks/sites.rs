//! What the ids in a graph's marks stand for. Engines capture one model at many sizes, and those graphs share sites.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::sys::thread::lock;

pub(super) const MAX_SITES: usize = 1 << 16;

/// A parent's is less than its children's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SiteId(pub(super) u32);

impl SiteId {
    /// The id of the mark at one of its ends. It is never 0.
    pub(super) fn mark_id(self, is_end: bool) -> u32 {
        (self.0 + 1) * 2 + u32::from(is_end)
    }

    /// The site that a mark belongs to, and whether the mark is its end.
    pub(super) fn of_mark(id: u32) -> (Self, bool) {
        (Self((id / 2).wrapping_sub(1)), id % 2 == 1)
    }
}

/// A span's place in a graph.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    pub(crate) parent: Option<SiteId>,
    /// Its packed phase, and those of its fields that hold for every replay.
    pub(crate) body: Box<[u64]>,
    pub(crate) has_layer: bool,
}

pub(super) struct Entry {
    pub(super) site: Site,
    /// Some graph has its start and not its end.
    is_unpaired: AtomicBool,
}

#[derive(Default)]
struct Table {
    entries: Vec<Arc<Entry>>,
    /// With the captured stream. Two branches of a graph run at once, so their marks must not be alike.
    ids: HashMap<(Site, usize), SiteId>,
}

/// The engine's threads take its lock only while they capture.
#[derive(Default)]
pub(super) struct Sites {
    table: Mutex<Table>,
    has_any: AtomicBool,
}

impl Sites {
    /// `None` if there are too many.
    pub(super) fn find_or_add(&self, site: Site, stream: usize) -> Option<SiteId> {
        let Table { entries, ids } = &mut *lock(&self.table);
        let key = (site, stream);
        if let Some(&id) = ids.get(&key) {
            return Some(id);
        }
        if entries.len() == MAX_SITES {
            return None;
        }
        let id = SiteId(entries.len() as u32);
        entries.push(Arc::new(Entry { site: key.0.clone(), is_unpaired: AtomicBool::new(false) }));
        ids.insert(key, id);
        self.has_any.store(true, SeqCst);
        Some(id)
    }

    pub(super) fn has_any(&self) -> bool {
        self.has_any.load(SeqCst)
    }

    /// `None` if its marks are to be ignored.
    pub(super) fn get(&self, id: SiteId) -> Option<Arc<Entry>> {
        let entry = lock(&self.table).entries.get(id.0 as usize).cloned();
        entry.filter(|entry| !entry.is_unpaired.load(SeqCst))
    }

    /// Has its marks ignored from now on. Returns it, unless they were already.
    pub(super) fn set_unpaired(&self, id: SiteId) -> Option<Arc<Entry>> {
        let entry = self.get(id)?;
        entry.is_unpaired.store(true, SeqCst);
        Some(entry)
    }
}
