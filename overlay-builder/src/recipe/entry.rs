//! One entry of a recipe, such as a `[[chunk]]` or a `[[probe]]`, checked.

use std::collections::BTreeMap;

use anyhow::{Context, Error, Result, bail, ensure};
use serde::{Serialize, Serializer};
use trace_runtime::__private::schema::{RowKind, is_reserved_field, is_reserved_phase, phase};
use trace_runtime::RequestEvent;

use super::kind::Kind;
use super::table::{Modules, Table};
use crate::syntax::language::Language;

/// Where in a function an entry goes.
#[derive(Serialize)]
pub(crate) enum Anchor {
    Whole,
    Call(Vec<String>),
    Statements { from: Vec<String>, to: Vec<String> },
    After(Vec<String>),
}

/// The recipe's hash covers this as JSON, so the names and the order of its fields must stay.
#[derive(Serialize)]
pub(crate) struct Entry {
    /// Its file and line, for messages.
    #[serde(skip)]
    pub(crate) location: String,
    #[serde(skip)]
    pub(crate) is_built_in: bool,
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
    // The rest are left out when unused, so that a recipe keeps the hash that it had before they existed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_startup: bool,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "event_name")]
    pub(crate) event: Option<RequestEvent>,
    /// The expressions of a `[[request]]` or an `[[engine]]`, by key.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) details: BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) parallel: Vec<(String, String)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_outermost: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_after_chunk: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) between: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) modules: Option<Modules>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_decode_only: bool,
}

fn event_name<S: Serializer>(event: &Option<RequestEvent>, serializer: S) -> Result<S::Ok, S::Error> {
    event.map(RequestEvent::name).serialize(serializer)
}

impl Entry {
    /// Whether it is left out, and named, if it does not fit.
    pub(crate) fn is_lenient(&self) -> bool {
        self.is_built_in && self.kind != Kind::Chunk
    }

    /// What a report calls it.
    pub(crate) fn name(&self) -> String {
        match (self.kind, &self.phase, self.event) {
            (Kind::Probe | Kind::Note, Some(phase), _) => phase.clone(),
            (kind, ..) if kind != Kind::Request => format!("{kind} {}", self.functions[0]),
            (kind, _, event) => format!("{kind} {}", event.map_or("", RequestEvent::name)),
        }
    }

    pub(super) fn new(kind: Kind, table: Table, location: String, is_built_in: bool) -> Result<Self> {
        table.refuse_keys_of_other_kinds(kind)?;
        ensure!(kind != Kind::Chunk || table.members.is_some(), "a [[chunk]] needs `members`");
        ensure!(!table.function.0.is_empty(), "`function` is an empty list; name a function");
        ensure!(table.count != Some(0.0), "`count` is 0; use `optional = true` for what may be absent");
        let is_whole = |count: f64| count > 0.0 && count.fract() == 0.0;
        ensure!(table.count.is_none_or(is_whole), "`count` is a number of matches; use a whole number");
        check_row_names(kind, &table)?;
        let files = table.file.0.iter().map(|file| inside_source(file)).collect::<Result<Vec<_>>>()?;
        let language = language_of(&files)?;
        ensure!(
            kind != Kind::Watch || language == Language::Python,
            "a [[watch]] is for Python; in Rust, a [[chunk]] with `when = \"false\"` is watched in the same way"
        );
        ensure!(
            kind != Kind::Graph || language == Language::Python,
            "a [[graph]] is for Python; in Rust, a capture gets no marks inside a [[chunk]] whose members only decode"
        );
        if language == Language::Rust {
            table.refuse_python_keys(kind)?;
        }
        ensure!(
            table.between.is_none() || table.after_chunk.is_none(),
            "nothing is recorded inside an `after_chunk` probe, so it takes no `between`; remove one of them"
        );
        let optional_expression =
            |key, text: Option<String>| text.map(|text| expression(language, key, &text)).transpose();
        let mut details = BTreeMap::new();
        for (_, key, text) in table.details() {
            details.insert(key, expression(language, key, text)?);
        }
        let event = table.event.as_deref().map(RequestEvent::from_name).transpose().map_err(Error::msg)?;
        ensure!(
            kind != Kind::Request || (event.is_some() && details.contains_key("id")),
            "a [[request]] needs an `event`, such as \"queued\", and the request's `id`"
        );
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
        let mut modules = table.modules;
        if let Some(modules) = &mut modules {
            modules.root = expression(language, "modules.root", &modules.root)?;
        }
        Ok(Self {
            location,
            is_built_in,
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
            fields: named_expressions(language, table.fields)?,
            groups: named_expressions(language, table.groups)?,
            is_startup: table.startup.unwrap_or(false),
            event,
            details,
            parallel: named_expressions(language, table.parallel)?,
            is_outermost: table.outermost.unwrap_or(false),
            is_after_chunk: table.after_chunk.unwrap_or(false),
            between: table.between.unwrap_or_default().0,
            modules,
            is_decode_only: table.decode_only.unwrap_or(false),
        })
    }
}

/// Refuses a phase or a field that could be taken for one of the recorder's own.
fn check_row_names(kind: Kind, table: &Table) -> Result<()> {
    if let Some(name) = &table.phase {
        ensure!(
            !is_reserved_phase(name) && !name.contains(char::is_control),
            "the phase {name:?} is empty, reserved (`{}`, `{}`) or unprintable; choose another",
            phase::TRACE_PREFIX,
            phase::CHUNK_PREFIX
        );
    }
    let row = if kind == Kind::Chunk { RowKind::ChunkBegin } else { RowKind::Span };
    for name in table.fields.iter().flat_map(BTreeMap::keys) {
        ensure!(
            !is_reserved_field(name, row),
            "`{name}` is reserved for the row's own keys; rename the field"
        );
    }
    Ok(())
}

fn expression(language: Language, key: &str, text: &str) -> Result<String> {
    language.expression(text).with_context(|| format!("`{key}` is not an expression that can be inserted"))
}

fn named_expressions(
    language: Language,
    map: Option<BTreeMap<String, String>>,
) -> Result<Vec<(String, String)>> {
    let mut checked = Vec::new();
    for (name, text) in map.unwrap_or_default() {
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let starts_with_letter = name.starts_with(|c: char| c.is_ascii_alphabetic());
        ensure!(
            is_word && starts_with_letter,
            "the name {name:?} must be a letter, then letters, digits and `_`"
        );
        let line = expression(language, &name, &text)?;
        checked.push((name, line));
    }
    Ok(checked)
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
