//! An entry as it is written in TOML, and which keys each kind of entry takes.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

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
    pub(super) decode_only: Option<bool>,
    pub(super) outermost: Option<bool>,
    pub(super) after_chunk: Option<bool>,
    pub(super) between: Option<OneOrMany>,
    pub(super) modules: Option<Modules>,
    pub(super) event: Option<String>,
    id: Option<String>,
    prompt_tokens: Option<String>,
    cached_tokens: Option<String>,
    aliases: Option<String>,
    traceparent: Option<String>,
    seconds_ago: Option<String>,
    version: Option<String>,
    model: Option<String>,
    token_budget: Option<String>,
    pub(super) parallel: Option<BTreeMap<String, String>>,
}

/// The PyTorch model whose modules a chunk times, or a graph has marks for.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Modules {
    /// An expression.
    pub(crate) root: String,
    #[serde(default)]
    pub(crate) standard_names: bool,
    #[serde(default)]
    pub(crate) attention_kernels: Vec<String>,
}

impl Table {
    pub(super) fn refuse_python_keys(&self, kind: Kind) -> Result<()> {
        for (key, is_given) in [
            ("outermost", self.outermost.is_some()),
            ("after_chunk", self.after_chunk.is_some()),
            ("between", self.between.is_some()),
            ("modules", self.modules.is_some()),
            ("when", kind == Kind::Probe && self.when.is_some()),
        ] {
            ensure!(!is_given, "a {kind} takes no `{key}` in Rust; remove it");
        }
        Ok(())
    }

    /// The expressions that fill in a request's or an engine's row, each with its kind of entry and its key.
    pub(super) fn details(&self) -> impl Iterator<Item = (Kind, &'static str, &String)> {
        let all = [
            (Kind::Request, "id", &self.id),
            (Kind::Request, "prompt_tokens", &self.prompt_tokens),
            (Kind::Request, "cached_tokens", &self.cached_tokens),
            (Kind::Request, "aliases", &self.aliases),
            (Kind::Request, "traceparent", &self.traceparent),
            (Kind::Request, "seconds_ago", &self.seconds_ago),
            (Kind::Engine, "version", &self.version),
            (Kind::Engine, "model", &self.model),
            (Kind::Engine, "token_budget", &self.token_budget),
        ];
        all.into_iter().filter_map(|(kind, key, text)| Some((kind, key, text.as_ref()?)))
    }

    pub(super) fn refuse_keys_of_other_kinds(&self, kind: Kind) -> Result<()> {
        use Kind::{Chunk, Engine, Graph, Note, Probe, Request, Watch};
        let only_for = |kinds: &[Kind], key: &str, is_given: bool| -> Result<()> {
            ensure!(
                !is_given || kinds.contains(&kind),
                "a {kind} takes no `{key}`; remove it, or make this a {}",
                kinds[0]
            );
            Ok(())
        };
        only_for(&[Chunk, Probe, Watch, Graph], "call", self.call.is_some())?;
        only_for(&[Probe, Request, Engine], "from", self.from.is_some())?;
        only_for(&[Probe], "to", self.to.is_some())?;
        only_for(&[Chunk, Note, Request, Engine], "after", self.after.is_some())?;
        only_for(&[Probe, Note, Watch], "phase", self.phase.is_some())?;
        only_for(&[Chunk], "members", self.members.is_some())?;
        only_for(&[Chunk, Watch], "groups", self.groups.is_some())?;
        only_for(&[Watch], "startup", self.startup.is_some())?;
        only_for(&[Probe, Chunk, Note], "fields", self.fields.is_some())?;
        only_for(&[Chunk, Probe, Note, Request, Engine, Graph], "when", self.when.is_some())?;
        only_for(&[Probe, Chunk], "outermost", self.outermost.is_some())?;
        only_for(&[Probe], "after_chunk", self.after_chunk.is_some())?;
        only_for(&[Probe], "between", self.between.is_some())?;
        only_for(&[Graph], "decode_only", self.decode_only.is_some())?;
        only_for(&[Chunk, Graph], "modules", self.modules.is_some())?;
        only_for(&[Note, Request], "each", self.each.is_some())?;
        only_for(&[Request], "event", self.event.is_some())?;
        only_for(&[Engine], "parallel", self.parallel.is_some())?;
        for (owner, key, _) in self.details() {
            only_for(&[owner], key, true)?;
        }
        only_for(&[Chunk, Probe], "stream", self.stream.is_some())
    }
}
