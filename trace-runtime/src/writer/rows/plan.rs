//! Derives the flags of an `indexer.plan` note, so that every engine's planner is judged alike.

use crate::format::field::Value;
use crate::format::json::Object;
use crate::format::packing::Packed;

/// Adds each flag that the note lacks and has the numbers for.
pub(super) fn add_flags(row: &mut Object<'_>, fields: Packed<'_>) {
    let mut given = Vec::new();
    fields.for_each_field(|name, value| {
        let number = match value {
            Value::Signed(number) => Some(i128::from(number)),
            Value::Unsigned(number) => Some(i128::from(number)),
            _ => None,
        };
        given.push((name, number));
    });
    let find = |wanted: &str| given.iter().find(|(name, _)| *name == wanted);
    let number = |wanted| find(wanted)?.1;
    let exceeded = || Some(number("compressed_key_rows")? > number("workspace_rows")?);
    let split = || Some(!exceeded()? && number("all_requested_key_rows")? > number("workspace_rows")?);
    let subchunked =
        || Some(number("query_stop")? - number("query_start")? < number("query_rows_before_split")?);
    for (name, flag) in [
        ("workspace_exceeded", exceeded()),
        ("workspace_group_split", split()),
        ("query_subchunked", subchunked()),
    ] {
        if find(name).is_none() {
            row.put_if(name, flag);
        }
    }
}
