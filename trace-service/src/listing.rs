//! What `/v1/files` answers, and a client reads: a node's files and flight rings at one moment.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trace_report::__private::Digest;
use trace_runtime::__private::{FlightRecord, FlightSnapshot, RecordKind};

#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    /// When the request came, by the node's clock.
    pub(crate) asked_unix_ns: u64,
    /// When the answer was ready.
    pub(crate) answered_unix_ns: u64,
    pub(crate) files: BTreeMap<String, File>,
    pub(crate) rings: BTreeMap<String, Ring>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct File {
    pub(crate) bytes: u64,
    /// It tells this file from a later one of its name.
    pub(crate) inode: u64,
    pub(crate) modified_unix_ns: Option<u64>,
    pub(crate) is_held: Option<bool>,
    pub(crate) obstacle: Option<Obstacle>,
    pub(crate) digest: Option<Digest>,
}

/// Why a file's bytes cannot be had.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Obstacle {
    /// The service's user may not read it.
    Forbidden,
    /// The service will not or cannot give it out, for this reason.
    Withheld(String),
}

/// The recorder does not link serde, so its types are described again here.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ring {
    is_alive: bool,
    taken_unix_ns: u64,
    open_row: String,
    records: Vec<Record>,
    unreadable: usize,
    header: [u64; 32],
}

impl From<FlightSnapshot> for Ring {
    fn from(snapshot: FlightSnapshot) -> Self {
        let FlightSnapshot { is_alive, taken_unix_ns, open_row, records, unreadable, header } = snapshot;
        let records = without_superseded(records).into_iter().map(Record).collect();
        Self { is_alive, taken_unix_ns, open_row, records, unreadable, header }
    }
}

impl Ring {
    pub(crate) fn snapshot(&self) -> FlightSnapshot {
        FlightSnapshot {
            is_alive: self.is_alive,
            taken_unix_ns: self.taken_unix_ns,
            open_row: self.open_row.clone(),
            records: self.records.iter().map(|record| record.0.clone()).collect(),
            unreadable: self.unreadable,
            header: self.header,
        }
    }
}

/// A record that has ended says only when its thread and its chunk last moved, so the latest of each is enough.
fn without_superseded(records: Vec<FlightRecord>) -> Vec<FlightRecord> {
    let (mut kept, mut ended): (Vec<_>, Vec<_>) =
        records.into_iter().partition(|record| record.end_ns.is_none());
    ended.sort_by_key(|record| std::cmp::Reverse(record.end_ns));
    let mut seen = std::collections::HashSet::new();
    ended.retain(|record| {
        seen.insert((record.section, record.thread, record.step, std::mem::discriminant(&record.kind)))
    });
    kept.append(&mut ended);
    kept
}

#[derive(Serialize, Deserialize)]
struct Record(#[serde(with = "RecordFields")] FlightRecord);

#[derive(Serialize, Deserialize)]
#[serde(remote = "FlightRecord")]
struct RecordFields {
    slot: usize,
    section: usize,
    thread: Option<u32>,
    parent_slot: Option<usize>,
    phase: String,
    layer: Option<String>,
    step: Option<u64>,
    start_ns: u64,
    end_ns: Option<u64>,
    #[serde(with = "Kind")]
    kind: RecordKind,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RecordKind", rename_all = "lowercase")]
enum Kind {
    Span,
    Chunk { prefix_tokens: u64, new_tokens: u64 },
    Unrecorded { is_startup: bool },
    Gpu { has_started: bool },
}
