//! The text that goes into a Rust file. None of it has a line break, so every line keeps its number.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::edit::{Insertion, Order, enclose, enclose_statements};
use crate::matching::placement::Placement;
use crate::matching::sites::Site;
use crate::recipe::kind::Kind;
use crate::syntax::outline::extent;
use crate::syntax::rust::PROBES;

/// The variable that holds a chunk which opens after an assignment.
const SLOT: &str = "__prefill_trace_chunk";

pub(super) fn insertions(text: &str, placements: &[Placement]) -> Vec<Insertion> {
    let mut insertions = Vec::new();
    let mut functions_with_slot = BTreeSet::new();
    for (number, placement) in placements.iter().enumerate() {
        let &Placement { entry, entry_index, function, site, .. } = placement;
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
