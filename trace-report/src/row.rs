//! One line of a trace. Keys that the reader has no use for are passed over.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Deserialize)]
pub(crate) struct Row<'a> {
    #[serde(borrow)]
    pub(crate) phase: Cow<'a, str>,
    pub(crate) rank: u32,
    pub(crate) step: Option<u64>,
    pub(crate) run: Option<String>,
    pub(crate) members: Option<Vec<Member>>,
    pub(crate) host_start_ns: Option<u64>,
    pub(crate) event: Option<u64>,
    pub(crate) parent: Option<u64>,
    pub(crate) thread: Option<u64>,
    pub(crate) wall_ms: Option<f64>,
    pub(crate) cuda_ms: Option<f64>,
    pub(crate) cuda_start_ns: Option<u64>,
    pub(crate) stream: Option<u64>,
    pub(crate) failed: Option<bool>,
    /// A user's field, so it may be of any type.
    pub(crate) group: Option<serde_json::Value>,
}

#[derive(Deserialize)]
pub(crate) struct Member {
    pub(crate) chunk: String,
    pub(crate) prefix_tokens: u64,
}

// The recorder's own rows are parsed apart, since users may give their fields these names.

#[derive(Deserialize)]
pub(crate) struct Versioned {
    pub(crate) format: u32,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(crate) struct Open {
    pub(crate) unix_ns: u64,
    pub(crate) host_start_ns: u64,
    pub(crate) world_size: Option<u32>,
    pub(crate) groups: BTreeMap<String, u32>,
    pub(crate) overlay: Option<String>,
    pub(crate) probes: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct Gap {
    pub(crate) reason: String,
    pub(crate) spans: u64,
    #[serde(default)]
    pub(crate) pt_notes: u64,
}

#[derive(Deserialize)]
pub(crate) struct Skip {
    pub(crate) probe: String,
    pub(crate) reason: String,
}

#[derive(Deserialize)]
pub(crate) struct Close {
    pub(crate) written: u64,
    pub(crate) lost: u64,
    pub(crate) pt_host_end_ns: Option<u64>,
}
