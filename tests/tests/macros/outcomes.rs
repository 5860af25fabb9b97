//! What the rows say about instrumented functions.

use std::panic::catch_unwind;

use futures_lite::future::{block_on, poll_once, yield_now, zip};
use serde_json::json;
use testkit::{record, request};
use trace_runtime::{Member, chunk, span, trace_execution};

type Aliased = Result<u8, String>;

macro_rules! bail {
    () => {
        return Err("bail".into())
    };
}

#[trace_execution(phase = "exit", fields(way))]
fn exit(way: &str) -> Aliased {
    match way {
        "return ok" => return Ok(1),
        "return err" => return Err("returned".into()),
        "question" => Err("question")?,
        "bail" => bail!(),
        "panic" => panic!("{way}"),
        _ => {}
    }
    if way == "tail err" { Err("tail".into()) } else { Ok(2) }
}

#[test]
fn errors_and_panics_mark_the_row_and_pass_through() {
    let trace = record(|| {
        let _chunk = chunk(request());
        assert_eq!(["tail ok", "return ok"].map(exit), [Ok(2), Ok(1)]);
        let errors = ["tail err", "return err", "question", "bail"].map(|way| exit(way).unwrap_err());
        assert_eq!(errors, ["tail", "returned", "question", "bail"]);
        assert_eq!(*catch_unwind(|| exit("panic")).unwrap_err().downcast::<String>().unwrap(), "panic");
    });
    assert_eq!(trace.column("exit", "failed"), json!([null, null, true, true, true, true, true]));
}

#[test]
fn none_and_work_during_another_panic_are_not_failures() {
    #[trace_execution]
    fn r#none() -> Option<u8> {
        Some([].first()? + 1u8)
    }
    struct Cleanup;
    impl Drop for Cleanup {
        #[trace_execution(phase = "cleanup")]
        fn drop(&mut self) {}
    }
    let trace = record(|| {
        let _chunk = chunk(request());
        assert_eq!(none(), None);
        let fails = || {
            let _cleanup = Cleanup;
            exit("panic")
        };
        catch_unwind(fails).unwrap_err();
    });
    assert!(trace.one("none").get("failed").is_none() && trace.one("cleanup").get("failed").is_none());
}

struct Engine;

#[async_trait::async_trait]
trait Pipeline {
    async fn step(&self, layer: usize) -> Aliased;
}

#[async_trait::async_trait]
impl Pipeline for Engine {
    #[trace_execution(phase = "step", fields(layer))]
    #[trace_execution(chunk = [Member::prefill(layer, 0, 8)])]
    async fn step(&self, layer: usize) -> Aliased {
        yield_now().await;
        inner().await;
        if layer == 1 { Err("one".into()) } else { Ok(0) }
    }
}

#[trace_execution]
async fn inner() {
    yield_now().await;
    drop(span!("leaf"));
}

#[test]
fn interleaved_tasks_keep_their_own_chunks_and_parents() {
    let trace =
        record(|| assert_eq!(block_on(zip(Engine.step(0), Engine.step(1))), (Ok(0), Err("one".into()))));
    assert_eq!(trace.column("leaf", "parent"), trace.column("inner", "event"));
    assert_eq!(trace.column("inner", "parent"), trace.column("step", "event"));
    assert_eq!([trace.column("leaf", "layer"), trace.column("leaf", "step")], [json!([0, 1]), json!([0, 1])]);
    assert_eq!(
        [trace.column("step", "failed"), trace.column("chunk.total", "failed")],
        [json!([null, true]), json!([null, true])]
    );
}

#[test]
fn a_task_takes_its_spans_to_another_thread_and_leaves_none_behind() {
    let trace = record(|| {
        let [mut moved, mut cancelled] = [0, 2].map(|layer| Engine.step(layer));
        block_on(zip(poll_once(&mut moved), poll_once(&mut cancelled)));
        drop(span!("between"));
        std::thread::spawn(|| block_on(moved)).join().unwrap().unwrap();
    });
    assert_eq!(trace.one("leaf")["parent"], trace.one("inner")["event"]);
    assert_eq!(trace.column("chunk.total", "failed"), json!([null, true]));
    assert_eq!((trace.count("between"), trace.accounts()), (0, (6, 0)));
}

/// This file denies warnings, so it also shows that the `break`s which replace these raise none.
#[test]
#[allow(clippy::never_loop)]
fn a_returned_block_or_loop_is_seen() {
    #[trace_runtime::trace_execution(phase = "returns")]
    fn returns(way: u8) -> Result<u8, u8> {
        if way == 0 {
            return {
                let error = way + 1;
                Err(error)
            };
        }
        if way == 1 {
            return loop {
                break Ok(way);
            };
        }
        if way == 2 {
            return unsafe { Ok(std::ptr::read(&way)) };
        }
        Err(way)
    }
    let trace = testkit::record(|| {
        let _chunk = trace_runtime::chunk(testkit::request());
        assert_eq!([0, 1, 2, 3].map(returns), [Err(1), Ok(1), Ok(2), Err(3)]);
    });
    assert_eq!(trace.column("returns", "failed"), serde_json::json!([true, null, null, true]));
}
