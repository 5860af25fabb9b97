use trace_runtime::trace_execution;

#[trace_execution]
const fn constant() {}

#[trace_execution]
struct NotAFunction;

trait Declared {
    #[trace_execution]
    fn no_body();
}

#[trace_execution(name = "x")]
fn unknown_argument() {}

#[trace_execution(fields(layer, layer = 2))]
fn twice(layer: u8) {
    let _ = layer;
}

#[trace_execution(phase = "step", chunk = [])]
fn chunk_with_phase() {}

fn main() {
    constant();
}
