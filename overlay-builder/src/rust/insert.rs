//! The text that goes into a Rust file. None of it has a line break, so every line keeps its number.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::PROBES;
use crate::edit::{Insertion, Order, enclose};
use crate::matching::Placement;
use crate::recipe::Kind;
use crate::sites::{Site, extent};

const SLOT: &str = "__prefill_trace_chunk";

pub(crate) fn insertions(text: &str, placements: &[Placement]) -> Vec<Insertion> {
    let (mut insertions, mut slots) = (Vec::new(), BTreeSet::new());
    for (number, placement) in placements.iter().enumerate() {
        let (kind, rank, arguments) = (placement.entry.kind, placement.rank, arguments(placement));
        // The attribute that is written last ends up outermost.
        let attribute = |name: &str, arguments: &str| Insertion {
            at: placement.function.head,
            order: Order::Open(Reverse(0), usize::MAX - rank),
            text: format!("#[{PROBES}::{name}({arguments})] "),
        };
        let open = format!(
            "{PROBES}::{}!({arguments})",
            if kind == Kind::Chunk { "chunk_probe" } else { "span_probe" }
        );
        let expecting_finish = |is_expected| if is_expected { ".expecting_finish(true)" } else { "" };
        match (placement.site, kind) {
            (Site::Whole, Kind::Note) => insertions.push(attribute("note_result", &arguments)),
            (Site::Whole, _) => insertions.push(attribute("trace_execution", &arguments)),
            (Site::Call(call), _) => {
                let expecting = expecting_finish(text[call.range.clone()].ends_with('?'));
                insertions.extend(enclose(
                    &call.range,
                    rank,
                    format!("{open}{expecting}.finish("),
                    ")".into(),
                ));
            }
            (Site::Statements(block, statements), _) => {
                // At the end of its block the guard is simply dropped, which leaves a tail value alone.
                let (range, guard) = (extent(statements), format!("__prefill_trace_{number}"));
                let ends_block = range.end == extent(&block.statements).end;
                let expecting =
                    expecting_finish(!ends_block && !statements.iter().any(|statement| statement.may_jump));
                let close = if ends_block { String::new() } else { format!(" {guard}.finish(());") };
                let open = format!("let {guard} = {open}{expecting}; ");
                insertions.extend([
                    Insertion {
                        at: range.start,
                        order: Order::Statement(Reverse(range.end), rank),
                        text: open,
                    },
                    Insertion {
                        at: range.end,
                        order: Order::EndStatements(Reverse((range.start, rank))),
                        text: close,
                    },
                ]);
            }
            (Site::After(_, statement), _) => {
                let text = match kind {
                    Kind::Chunk => format!(" {SLOT}.reopen(|| {open});"),
                    _ => format!(" {PROBES}::notes!({arguments});"),
                };
                insertions.push(Insertion { at: statement.range.end, order: Order::AfterStatement, text });
                if kind == Kind::Chunk && slots.insert(placement.function.head) {
                    insertions.push(attribute("chunk_slot", SLOT));
                }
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
