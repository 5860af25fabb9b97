//! An entry as it is written in TOML, and which keys each kind of entry takes.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::kind::Kind;

#[derive(Default, Deserialize)]
#[serde(from = "Spelling")]
pub(super) struct OneOrMany(pub(super) Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or a list of strings")]
enum Spelling {
    One(String),
    Many(Vec<String>),
}

impl From<Spelling> for OneOrMany {
    fn from(spelling: Spelling) -> Self {
        Self(match spelling {
            Spelling::One(one) => vec![one],
            Spelling::Many(many) => many,
        })
    }
}

/// The keys of all kinds, as written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    pub(super) file: OneOrMany,
    pub(super) function: OneOrMany,
    pub(super) call: Option<OneOrMany>,
    pub(super) from: Option<OneOrMany>,
    pub(super) to: Option<OneOrMany>,
    pub(super) after: Option<OneOrMany>,
    pub(super) requires: Option<OneOrMany>,
    /// Some tools write `1` as `1.0`.
    pub(super) count: Option<f64>,
    #[serde(default)]
    pub(super) optional: bool,
    pub(super) alternative: Option<String>,
    pub(super) phase: Option<String>,
    pub(super) members: Option<String>,
    pub(super) when: Option<String>,
    pub(super) each: Option<String>,
    pub(super) stream: Option<String>,
    pub(super) fields: Option<BTreeMap<String, String>>,
    pub(super) groups: Option<BTreeMap<String, String>>,
    pub(super) startup: Option<bool>,
}

impl Table {
    pub(super) fn refuse_keys_of_other_kinds(&self, kind: Kind) -> Result<()> {
        use Kind::{Chunk, Note, Probe, Watch};
        let only_for = |kinds: &[Kind], key: &str, is_given: bool| -> Result<()> {
            ensure!(
                !is_given || kinds.contains(&kind),
                "a {kind} takes no `{key}`; remove it, or make this a {}",
                kinds[0]
            );
            Ok(())
        };
        only_for(&[Chunk, Probe, Watch], "call", self.call.is_some())?;
        only_for(&[Probe], "from", self.from.is_some())?;
        only_for(&[Probe], "to", self.to.is_some())?;
        only_for(&[Chunk, Note], "after", self.after.is_some())?;
        only_for(&[Probe, Note, Watch], "phase", self.phase.is_some())?;
        only_for(&[Chunk], "members", self.members.is_some())?;
        only_for(&[Chunk, Watch], "groups", self.groups.is_some())?;
        only_for(&[Watch], "startup", self.startup.is_some())?;
        only_for(&[Probe, Chunk, Note], "fields", self.fields.is_some())?;
        only_for(&[Chunk, Note], "when", self.when.is_some())?;
        only_for(&[Note], "each", self.each.is_some())?;
        only_for(&[Chunk, Probe], "stream", self.stream.is_some())
    }
}
