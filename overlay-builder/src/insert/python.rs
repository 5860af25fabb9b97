//! The text that goes into a Python file.
//!
//! Probes are `with` statements and native wrappers, never Python wrappers, so the stack stays as
//! deep as it was. A recipe expression is mostly a lambda, which the runtime calls only if it records,
//! and whose exceptions it keeps from the engine.

use std::collections::BTreeSet;

use super::edit::{Insertion, Order, enclose};
use super::pending_hash::PENDING_HASH;
use super::python_layout::{Layout, With};
use super::python_probe;
use super::python_text::{lazy, string, string_tuple};
use crate::matching::placement::Placement;
use crate::matching::sites::Site;
use crate::recipe::Recipe;
use crate::recipe::cache::Cache;
use crate::recipe::entry::Entry;
use crate::recipe::kind::Kind;
use crate::syntax::outline::{Outline, extent};
use crate::syntax::python::PROBES;

pub(super) fn insertions(
    text: &str,
    outline: &Outline,
    placements: &[Placement],
    recipe: &Recipe,
) -> Vec<Insertion> {
    let mut insertions = Vec::new();
    let mut withs = Vec::new();
    // A chunk that opens after an assignment lasts until one `with` around its function's body ends.
    let mut functions_with_execution = BTreeSet::new();
    for placement in placements {
        let &Placement { entry, entry_index, function, site, .. } = placement;
        let body = &function.blocks[0];
        let is_plain_call = entry.kind.is_point();
        let around_body = |manager| With {
            block: body,
            range: extent(body.statements_after_docstring()),
            manager,
            is_plain_call,
        };
        let arguments = arguments(placement, &recipe.package);
        let call = |function: &str| format!("{PROBES}.{function}({arguments})");
        let manager = match entry.kind {
            Kind::Engine => call("engine"),
            Kind::Request => call("request"),
            Kind::Watch => call("watch"),
            Kind::Graph => call("graph"),
            Kind::Chunk => call("chunk"),
            Kind::Probe | Kind::Note => {
                python_probe::manager(placement, outline, shares_its_call(placement, placements))
            }
        };
        match (site, entry.kind) {
            (Site::Whole, Kind::Note) => {
                for value in &function.returns {
                    let open = format!("{PROBES}.noted((");
                    insertions.extend(enclose(value, entry_index, open, format!("), {arguments})")));
                }
            }
            (Site::Whole, _) => withs.push(around_body(manager)),
            (Site::Statements(block, statements), _) => {
                withs.push(With { block, range: extent(statements), manager, is_plain_call })
            }
            (Site::Call(call), _) => {
                let open = format!("{PROBES}.timed(");
                insertions.extend(enclose(&call.range, entry_index, open, format!(", {manager})")));
            }
            (Site::After(_, statement), Kind::Chunk) => {
                let text = format!("; {PROBES}.begin({manager})");
                insertions.push(Insertion { at: statement.range.end, order: Order::AfterStatement, text });
                if functions_with_execution.insert(function.head) {
                    withs.push(around_body(format!("{PROBES}.execution()")));
                }
            }
            (Site::After(_, statement), Kind::Engine | Kind::Request) => {
                let text = format!("; {manager}");
                insertions.push(Insertion { at: statement.range.end, order: Order::AfterStatement, text });
            }
            (Site::After(_, statement), _) => {
                let text = format!("; {PROBES}.noted(None, {arguments})");
                insertions.push(Insertion { at: statement.range.end, order: Order::AfterStatement, text });
            }
        }
    }
    let layout = Layout::new(text, &outline.lines);
    insertions.push(layout.statement_before(outline.first_statement, header(&recipe.caches)));
    insertions.extend(layout.indent(withs));
    insertions
}

/// Whether the entry of a chunk or the like is around the same call. Both are made before either is entered.
fn shares_its_call(probe: &Placement, placements: &[Placement]) -> bool {
    let Site::Call(call) = probe.site else { return false };
    let mut others = placements.iter().filter(|other| other.entry.kind != Kind::Probe);
    others.any(|other| matches!(other.site, Site::Call(its) if its.range == call.range))
}

/// Imports the runtime, and tells it which overlay this is.
fn header(caches: &[Cache]) -> String {
    let caches = caches_argument(caches);
    format!("import prefill_trace._probes as {PROBES}; {PROBES}.overlay(\"{PENDING_HASH}\"{caches})")
}

fn lazy_dict(pairs: &[(impl AsRef<str>, String)]) -> String {
    let items: Vec<_> =
        pairs.iter().map(|(name, value)| format!("{}: {}", string(name.as_ref()), lazy(value))).collect();
    format!("{{{}}}", items.join(", "))
}

fn arguments(placement: &Placement, package: &str) -> String {
    let entry = placement.entry;
    let named_dict = |name, pairs: &[(String, String)]| {
        (!pairs.is_empty()).then(|| format!("{name}={}", lazy_dict(pairs)))
    };
    let named = |name, expression: &Option<String>| {
        expression.as_ref().map(|expression| format!("{name}={}", lazy(expression)))
    };
    let phase = Some(string(placement.phase()));
    let stream = named("stream", &entry.stream);
    let outermost = entry.is_outermost.then(|| "outermost=True".into());
    let modules = entry.modules.as_ref().map(|modules| {
        let names = if modules.standard_names { "True" } else { "False" };
        let kernels = string_tuple(&modules.attention_kernels);
        format!("modules=({}, {names}, {kernels})", lazy(&modules.root))
    });
    let arguments = match entry.kind {
        Kind::Engine => vec![
            Some(string(package)),
            Some(lazy_dict(&Vec::from_iter(entry.details.clone()))),
            Some(lazy_dict(&entry.parallel)),
            named("when", &entry.when),
        ],
        Kind::Request => vec![entry.event.map(|event| string(event.name())), Some(request_rows(entry))],
        Kind::Watch => {
            vec![phase, entry.is_startup.then(|| "startup=True".into()), named_dict("groups", &entry.groups)]
        }
        Kind::Graph => {
            vec![entry.is_decode_only.then(|| "decode_only=True".into()), named("when", &entry.when), modules]
        }
        Kind::Probe => Vec::new(),
        Kind::Chunk => vec![
            entry.members.as_deref().map(lazy),
            named_dict("fields", &entry.fields),
            stream,
            named("when", &entry.when),
            named_dict("groups", &entry.groups),
            outermost,
            modules,
        ],
        Kind::Note => {
            let parameter = if matches!(placement.site, Site::Whole) { "result" } else { "_result" };
            let each = entry.each.as_deref().unwrap_or("_once in (0,)");
            let when = entry.when.as_ref().map(|when| format!(" if ({when})")).unwrap_or_default();
            vec![phase, Some(format!("lambda {parameter}: ({} for {each}{when})", lazy_dict(&entry.fields)))]
        }
    };
    arguments.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// One lambda for all of a request's expressions, since each would cost as much as the row does.
fn request_rows(entry: &Entry) -> String {
    let keys = ["id", "prompt_tokens", "cached_tokens", "aliases", "traceparent", "seconds_ago"];
    let row = keys.map(|key| entry.details.get(key).map_or("None", String::as_str)).join(", ");
    match (&entry.each, &entry.when) {
        (None, None) => format!("lambda: ({row})"),
        (None, Some(when)) => format!("lambda: ({row}) if ({when}) else None"),
        (Some(each), None) => format!("lambda: [({row}) for {each}]"),
        (Some(each), Some(when)) => format!("lambda: [({row}) for {each} if ({when})]"),
    }
}

fn caches_argument(caches: &[Cache]) -> String {
    let tuple = |cache: &Cache| {
        let unset: Vec<_> = cache.unset.iter().map(|name| string(name)).collect();
        format!("({}, {}, [{}])", string(&cache.variable), string(&cache.default), unset.join(", "))
    };
    let tuples: Vec<_> = caches.iter().map(tuple).collect();
    if tuples.is_empty() { String::new() } else { format!(", caches=[{}]", tuples.join(", ")) }
}
