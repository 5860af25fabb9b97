//! One arm of a Rust benchmark. It prints its figures as JSON; `benches/run` compares the arms.

mod events;
mod tracers;

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use trace_runtime::{Member, TensorShape, span};
use tracers::{Fastrace, Ours, Tracer, Tracing};

const BURST: usize = 2000;
const BURSTS: usize = 200;

fn clock_ns(clock: libc::clockid_t) -> f64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid place to write to.
    unsafe { libc::clock_gettime(clock, &mut now) };
    now.tv_sec as f64 * 1e9 + now.tv_nsec as f64
}

fn quantile(mut values: Vec<f64>, fraction: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(fraction * (values.len() - 1) as f64) as usize]
}

/// The median burst, with its chunk's opening and closing.
fn bursts<T: Tracer>(threads: usize) -> Value {
    let burst = |number| {
        let began = clock_ns(libc::CLOCK_THREAD_CPUTIME_ID);
        T::chunk(number, || (0..BURST).for_each(T::span));
        let ns = (clock_ns(libc::CLOCK_THREAD_CPUTIME_ID) - began) / BURST as f64;
        std::thread::sleep(Duration::from_millis(2));
        ns
    };
    // The barrier makes the threads' bursts overlap.
    let barrier = std::sync::Barrier::new(threads);
    let burst_together = |number| {
        barrier.wait();
        burst(number)
    };
    let work = || Vec::from_iter((0..BURSTS).map(burst_together));
    let all = std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    json!({"ns": quantile(all, 0.5), "spans": threads * BURSTS * (BURST + 1)})
}

/// Each span on the wall clock, whose own cost is included.
fn tail<T: Tracer>() -> Value {
    let mut times = Vec::with_capacity(BURST * BURSTS);
    for number in 0..BURSTS {
        T::chunk(number, || {
            for at in 0..BURST {
                let began = Instant::now();
                T::span(at);
                times.push(began.elapsed().as_nanos() as f64);
            }
        });
        std::thread::sleep(Duration::from_millis(2));
    }
    json!({"ns": quantile(times, 0.999), "spans": BURSTS * (BURST + 1)})
}

fn million<T: Tracer>() -> Value {
    let began = Instant::now();
    (0..500).for_each(|number| T::chunk(number, || (1..BURST).for_each(T::span)));
    T::flush();
    json!({"per_second": 1e6 / began.elapsed().as_secs_f64(), "spans": 500 * BURST})
}

fn idle<T: Tracer>() -> Value {
    T::chunk(0, || T::span(0));
    T::flush();
    let began = clock_ns(libc::CLOCK_PROCESS_CPUTIME_ID);
    std::thread::sleep(Duration::from_secs(2));
    json!({"percent": (clock_ns(libc::CLOCK_PROCESS_CPUTIME_ID) - began) / 2e7, "spans": 2})
}

/// A trace shaped like a server's, of 31 layers and 250 spans a chunk.
fn engine(spans: usize) -> Value {
    for number in 0..spans / 250 {
        let member = Member::prefill(number / 100, number % 100 * 4096, 4096);
        let _chunk = trace_runtime::chunk([member]);
        drop(span!("metadata.prepare"));
        for layer in 0..31 {
            let _layer = span!("layer", layer);
            let indexer = span!("indexer");
            drop(span!("indexer.gather", key_rows = number));
            drop(span!("indexer.mqa", logits = TensorShape::new(&[4096, 1 + number], 4)));
            drop((span!("indexer.topk", k = 2048), indexer));
            drop(span!("sparse.attention"));
            drop(span!("moe"));
            drop(span!("collective.all_reduce", group = "tp"));
        }
    }
    json!({"spans": spans})
}

fn measure<T: Tracer>(work: &str) -> Value {
    T::start();
    let figures = match work.split_once('=') {
        Some(("threads", count)) => bursts::<T>(count.parse().unwrap()),
        Some(("engine", spans)) => engine(spans.parse().unwrap()),
        _ if work == "events" => events::records_for_each_span(),
        _ if work == "tail" => tail::<T>(),
        _ if work == "million" => million::<T>(),
        _ if work == "idle" => idle::<T>(),
        _ => panic!("unknown work {work}"),
    };
    T::flush();
    figures
}

fn main() {
    let [_, tracer, work] = &Vec::from_iter(std::env::args())[..] else {
        panic!("usage: span-bench TRACER WORK")
    };
    let figures = match &**tracer {
        "ours" => measure::<Ours>(work),
        "fastrace" => measure::<Fastrace<true>>(work),
        "fastrace-no-fields" => measure::<Fastrace<false>>(work),
        "tracing" => measure::<Tracing>(work),
        _ => panic!("unknown tracer {tracer}"),
    };
    println!("{figures}");
}
