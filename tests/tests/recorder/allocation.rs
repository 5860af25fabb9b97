use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use testkit::{Process, gpu};
use trace_runtime::{Stream, TensorShape, chunk, note, span, trace_execution};

use crate::{record, request};

struct Counting;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations_in(work: impl FnOnce()) -> u64 {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

#[trace_execution(phase = "indexer.topk", fields(layer, share = 0.5, logits = TensorShape::new(&[4, 8], 2)))]
fn top_k(layer: usize) -> Result<usize, ()> {
    let _inner = span!("inner", a = 1u8, b = -2i64, c = true, d = Some(3));
    note!("note", layer);
    Ok(layer)
}

#[test]
fn numeric_fields_allocate_nothing_even_when_the_queue_fills() {
    let trace = record(|| {
        let _chunk = chunk(request());
        assert_eq!(allocations_in(|| drop(std::hint::black_box(vec![0u8]))), 1);
        assert_eq!(allocations_in(|| (0..20_000).for_each(|layer| assert!(top_k(layer).is_ok()))), 0);
    });
    assert_eq!(trace.accounts(), (40_001, 0));
}

#[test]
fn cuda_spans_allocate_nothing_in_steady_state() {
    let finished = Process::with_gpu().run(|| {
        gpu!("bind {}", gpu!("context 0"));
        let _chunk = chunk!(request(), stream = Stream::LEGACY);
        top_k(0).unwrap();
        assert_eq!(allocations_in(|| (0..1000).for_each(|layer| assert!(top_k(layer).is_ok()))), 0);
    });
    assert!(finished.trace().all("inner").iter().all(|row| row["cuda_ms"].is_f64()));
}
