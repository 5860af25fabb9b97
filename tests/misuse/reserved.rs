use trace_runtime::{Member, chunk, span, trace_execution};

#[trace_execution(fields(layer, rank))]
fn reserved(layer: u8, rank: u8) {}

fn main() {
    let _span = span!("s", pt_mine = 1);
    let _span = span!("chunk.total");
    let _chunk = chunk!([Member::unnamed(0, 8)], decode_tokens = 1);
}
