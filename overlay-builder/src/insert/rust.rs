//! The text that goes into a Rust file. None of it has a line break, so every line keeps its number.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::edit::{Insertion, Order, enclose, enclose_statements};
use crate::matching::placement::Placement;
use crate::matching::sites::Site;
use crate::recipe::entry::Entry;
use crate::recipe::kind::Kind;
use crate::syntax::outline::extent;
use crate::syntax::rust::PROBES;

/// The variable that holds a chunk which opens after an assignment.
const SLOT: &str = "__prefill_trace_chunk";
/// The variables for a request's row, and for each of its aliases.
const ROW: &str = "__prefill_trace_row";
const ITEM: &str = "__prefill_trace_item";

pub(super) fn insertions(text: &str, placements: &[Placement], package: &str) -> Vec<Insertion> {
    let mut insertions = Vec::new();
    let mut functions_with_slot = BTreeSet::new();
    for (number, placement) in placements.iter().enumerate() {
        let &Placement { entry, entry_index, function, site, .. } = placement;
        if entry.kind.is_point() {
            insertions.push(point(placement, package));
            continue;
        }
        let attribute = |name: &str, arguments: &str| Insertion {
            at: function.head,
            order: Order::Attribute { entry_index: Reverse(entry_index) },
            text: format!("#[{PROBES}::{name}({arguments})] "),
        };
        let arguments = arguments(placement);
        let macro_name = if entry.kind == Kind::Chunk { "chunk_probe" } else { "span_probe" };
        let probe = format!("{PROBES}::{macro_name}!({arguments})");
        // With this, a probe that is dropped before its `finish` counts as failed.
        let expecting_finish = |is_expected| if is_expected { ".expecting_finish(true)" } else { "" };
        match (site, entry.kind) {
            (Site::Whole, Kind::Note) => insertions.push(attribute("note_result", &arguments)),
            (Site::Whole, _) => insertions.push(attribute("trace_execution", &arguments)),
            (Site::Call(call), _) => {
                let expecting = expecting_finish(text[call.range.clone()].ends_with('?'));
                let open = format!("{probe}{expecting}.finish(");
                insertions.extend(enclose(&call.range, entry_index, open, ")".into()));
            }
            (Site::Statements(block, statements), _) => {
                let range = extent(statements);
                let guard = format!("__prefill_trace_{number}");
                // At the end of its block the guard is simply dropped, which leaves a tail value alone.
                let ends_block = range.end == extent(&block.statements).end;
                let may_jump = statements.iter().any(|statement| statement.may_jump);
                let open = format!("let {guard} = {probe}{}; ", expecting_finish(!ends_block && !may_jump));
                let close = if ends_block { String::new() } else { format!(" {guard}.finish(());") };
                insertions.extend(enclose_statements(&range, entry_index, open, close));
            }
            (Site::After(_, statement), Kind::Chunk) => {
                let text = format!(" {SLOT}.reopen(|| {probe});");
                insertions.push(Insertion { at: statement.range.end, order: Order::AfterStatement, text });
                if functions_with_slot.insert(function.head) {
                    insertions.push(attribute("chunk_slot", SLOT));
                }
            }
            (Site::After(_, statement), _) => {
                let text = format!(" {PROBES}::notes!({arguments});");
                insertions.push(Insertion { at: statement.range.end, order: Order::AfterStatement, text });
            }
        }
    }
    insertions
}

/// The statement of a `[[request]]` or an `[[engine]]`.
fn point(placement: &Placement, package: &str) -> Insertion {
    let &Placement { entry, entry_index, function, site, .. } = placement;
    let statement = if entry.kind == Kind::Request { request(entry) } else { engine(entry, package) };
    let next = match site {
        Site::After(_, before) => {
            return Insertion {
                at: before.range.end,
                order: Order::AfterStatement,
                text: format!(" {statement}"),
            };
        }
        Site::Statements(_, statements) => &statements[0],
        Site::Whole | Site::Call(_) => &function.blocks[0].statements[0],
    };
    let order = Order::StartStatements { end: Reverse(usize::MAX), entry_index };
    Insertion { at: next.range.start, order, text: format!("{statement} ") }
}

fn request(entry: &Entry) -> String {
    let mut body = String::new();
    if let (Some(event), Some(id)) = (entry.event, entry.details.get("id")) {
        body += &format!("let mut {ROW} = {PROBES}::request(&({id}), {PROBES}::RequestEvent::{event:?});");
    }
    for (&key, value) in &entry.details {
        body += &match key {
            "id" => continue,
            "aliases" => format!(" for {ITEM} in ({value}) {{ {ROW}.alias({ITEM}); }}"),
            "traceparent" => format!(" if let Some({ITEM}) = &({value}) {{ {ROW}.traceparent({ITEM}); }}"),
            "seconds_ago" => {
                format!(" {ROW}.ago({PROBES}::Duration::try_from_secs_f64({value}).unwrap_or_default());")
            }
            _ => format!(" {ROW}.{key}({value});"),
        };
    }
    if let Some(when) = &entry.when {
        body = format!("if ({when}) {{ {body} }}");
    }
    if let Some(each) = &entry.each {
        body = format!("for {each} {{ {body} }}");
    }
    format!("{PROBES}::if_active!({body});")
}

fn engine(entry: &Entry, package: &str) -> String {
    let mut calls = format!("{PROBES}::describe_engine({package:?})");
    for (&key, value) in &entry.details {
        calls +=
            &if key == "token_budget" { format!(".{key}({value})") } else { format!(".{key}(&({value}))") };
    }
    for (group, size) in &entry.parallel {
        calls += &format!(".parallel({group:?}, {size})");
    }
    format!("{PROBES}::once!(when {}; {calls};);", entry.when.as_deref().unwrap_or("true"))
}

fn arguments(placement: &Placement) -> String {
    let entry = placement.entry;
    let named = |name, expression: &Option<String>| {
        expression.as_ref().map(|expression| format!("{name} = {expression}"))
    };
    let subject = match &entry.members {
        None => format!("phase = {:?}", placement.phase()),
        Some(members) if entry.groups.is_empty() => format!("chunk = {members}"),
        Some(members) => {
            let set = |(name, position): &(_, _)| format!("{PROBES}::set_group_rank({name:?}, {position}); ");
            format!("chunk = {{ {}{members} }}", entry.groups.iter().map(set).collect::<String>())
        }
    };
    let fields: Vec<_> = entry.fields.iter().map(|(name, value)| format!("{name} = {value}")).collect();
    let arguments = [
        entry.each.as_ref().map(|each| format!("for {each}")),
        Some(subject),
        (!fields.is_empty()).then(|| format!("fields({})", fields.join(", "))),
        named("stream", &entry.stream),
        named("when", &entry.when),
    ];
    arguments.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
