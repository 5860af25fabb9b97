//! One `[[chunk]]`, `[[probe]]` or `[[note]]`, checked.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use trace_runtime::__private::{RowKind, is_reserved_field, is_reserved_phase};

use crate::language::Language;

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
    file: OneOrMany,
    function: OneOrMany,
    call: Option<OneOrMany>,
    from: Option<OneOrMany>,
    to: Option<OneOrMany>,
    after: Option<OneOrMany>,
    requires: Option<OneOrMany>,
    /// Some tools write `1` as `1.0`.
    count: Option<f64>,
    #[serde(default)]
    optional: bool,
    alternative: Option<String>,
    phase: Option<String>,
    members: Option<String>,
    when: Option<String>,
    each: Option<String>,
    stream: Option<String>,
    fields: Option<BTreeMap<String, String>>,
    groups: Option<BTreeMap<String, String>>,
    startup: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Watch,
    Chunk,
    Probe,
    Note,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Watch => "[[watch]]",
            Self::Chunk => "[[chunk]]",
            Self::Probe => "[[probe]]",
            Self::Note => "[[note]]",
        })
    }
}

/// Where in a function an entry goes.
#[derive(Serialize)]
pub(crate) enum Anchor {
    Whole,
    Call(Vec<String>),
    Statements { from: Vec<String>, to: Vec<String> },
    After(Vec<String>),
}

#[derive(Serialize)]
pub(crate) struct Entry {
    /// Its file and line, for messages.
    #[serde(skip)]
    pub(crate) place: String,
    pub(crate) kind: Kind,
    pub(crate) language: Language,
    pub(crate) files: Vec<String>,
    pub(crate) functions: Vec<String>,
    pub(crate) anchor: Anchor,
    pub(crate) requires: Vec<String>,
    pub(crate) count: Option<usize>,
    pub(crate) optional: bool,
    pub(crate) alternative: Option<String>,
    pub(crate) phase: Option<String>,
    // Expressions, each on one line.
    pub(crate) members: Option<String>,
    pub(crate) when: Option<String>,
    pub(crate) each: Option<String>,
    pub(crate) stream: Option<String>,
    pub(crate) fields: Vec<(String, String)>,
    pub(crate) groups: Vec<(String, String)>,
    // Left out when false, so that a recipe keeps the hash that it had before this key existed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_startup: bool,
}

impl Entry {
    pub(super) fn new(kind: Kind, table: Table, place: String) -> Result<Self> {
        refuse_keys_of_other_kinds(kind, &table)?;
        ensure!(kind != Kind::Chunk || table.members.is_some(), "a [[chunk]] needs `members`");
        ensure!(!table.function.0.is_empty(), "`function` is an empty list; name a function");
        ensure!(table.count != Some(0.0), "`count` is 0; use `optional = true` for what may be absent");
        let is_whole = |count: f64| count > 0.0 && count.fract() == 0.0;
        ensure!(table.count.is_none_or(is_whole), "`count` is a number of matches; use a whole number");
        if let Some(phase) = &table.phase {
            let is_usable = !is_reserved_phase(phase) && !phase.contains(char::is_control);
            ensure!(
                is_usable,
                "the phase {phase:?} is empty, reserved (`trace.`, `chunk.`) or unprintable; choose another"
            );
        }
        let row = if kind == Kind::Chunk { RowKind::ChunkBegin } else { RowKind::Span };
        if let Some(name) =
            table.fields.iter().flat_map(BTreeMap::keys).find(|name| is_reserved_field(name, row))
        {
            bail!("`{name}` is reserved for the row's own keys; rename the field");
        }
        let files = table.file.0.iter().map(|file| inside_source(file)).collect::<Result<Vec<_>>>()?;
        let language = language_of(&files)?;
        ensure!(
            kind != Kind::Watch || language == Language::Python,
            "a [[watch]] is for Python; in Rust, a [[chunk]] with `when = \"false\"` is watched in the same way"
        );
        let expression = |key: &str, text: &str| {
            language
                .expression(text)
                .with_context(|| format!("`{key}` is not an expression that can be inserted"))
        };
        let optional_expression =
            |key, text: Option<String>| text.map(|text| expression(key, &text)).transpose();
        let named_expressions = |map: Option<BTreeMap<String, String>>| -> Result<Vec<_>> {
            let checked = |(name, text): (String, String)| {
                let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic());
                ensure!(
                    is_word && starts_well,
                    "the name {name:?} must be a letter, then letters, digits and `_`"
                );
                expression(&name, &text).map(|text| (name, text))
            };
            map.into_iter().flatten().map(checked).collect()
        };
        let anchor = match (table.call, table.from, table.to, table.after) {
            (None, None, None, None) => Anchor::Whole,
            (Some(callees), None, None, None) => Anchor::Call(callees.0),
            (None, Some(from), to, None) => {
                Anchor::Statements { to: to.map_or(from.0.clone(), |to| to.0), from: from.0 }
            }
            (None, None, None, Some(variables)) => Anchor::After(variables.0),
            _ => bail!("give only one of `call`, `after`, and `from` with its `to`"),
        };
        let each = table.each.map(|each| language.iteration(&each)).transpose();
        Ok(Self {
            place,
            kind,
            language,
            files,
            functions: table.function.0,
            anchor,
            requires: table.requires.unwrap_or_default().0,
            count: table.count.map(|count| count as usize),
            optional: table.optional,
            alternative: table.alternative,
            phase: table.phase,
            members: optional_expression("members", table.members)?,
            when: optional_expression("when", table.when)?,
            each: each.context("`each` must read like `piece in result`")?,
            stream: optional_expression("stream", table.stream)?,
            fields: named_expressions(table.fields)?,
            groups: named_expressions(table.groups)?,
            is_startup: table.startup.unwrap_or(false),
        })
    }
}

fn refuse_keys_of_other_kinds(kind: Kind, table: &Table) -> Result<()> {
    use Kind::{Chunk, Note, Probe, Watch};
    let keys: [(&str, bool, &[Kind]); 12] = [
        ("call", table.call.is_some(), &[Chunk, Probe, Watch]),
        ("from", table.from.is_some(), &[Probe]),
        ("to", table.to.is_some(), &[Probe]),
        ("after", table.after.is_some(), &[Chunk, Note]),
        ("phase", table.phase.is_some(), &[Probe, Note, Watch]),
        ("members", table.members.is_some(), &[Chunk]),
        ("groups", table.groups.is_some(), &[Chunk, Watch]),
        ("startup", table.startup.is_some(), &[Watch]),
        ("fields", table.fields.is_some(), &[Probe, Chunk, Note]),
        ("when", table.when.is_some(), &[Chunk, Note]),
        ("each", table.each.is_some(), &[Note]),
        ("stream", table.stream.is_some(), &[Chunk, Probe]),
    ];
    match keys.iter().find(|(_, is_given, kinds)| *is_given && !kinds.contains(&kind)) {
        Some((key, _, kinds)) => bail!("a {kind} takes no `{key}`; remove it, or make this a {}", kinds[0]),
        None => Ok(()),
    }
}

fn inside_source(file: &str) -> Result<String> {
    let parts: Vec<_> = file.split('/').filter(|part| !["", "."].contains(part)).collect();
    let leaves = file.starts_with('/') || parts.contains(&"..");
    ensure!(!leaves, "the path {file} leaves the source; write it relative to --source, without `..`");
    Ok(parts.join("/"))
}

fn language_of(files: &[String]) -> Result<Language> {
    let first = files.first().and_then(|file| Language::of(file));
    let shared = first.filter(|_| files.iter().all(|file| Language::of(file) == first));
    shared.context("every `file` must end in .py, or every one in .rs, as in \"src/**/*.rs\"")
}
