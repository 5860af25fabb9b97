//! How far a follower has got.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::feed::Progress;
use super::folder::Folder;
use crate::model::control::Identity;

/// What a follower needs to go on where another stopped.
#[derive(Default, Deserialize, Serialize)]
pub struct Checkpoint {
    /// For each monotonic clock, the time up to which first tokens have been counted.
    pub(super) counted_ns: BTreeMap<String, u64>,
    pub(super) recordings: Vec<(Identity, Progress)>,
}

impl Checkpoint {
    pub(super) fn new(counted_ns: BTreeMap<String, u64>, folder: &Folder) -> Self {
        let recordings = folder.feeds.iter().map(|(identity, feed)| (identity.clone(), feed.progress()));
        Self { counted_ns, recordings: recordings.chain(folder.resumed.clone()).collect() }
    }
}
