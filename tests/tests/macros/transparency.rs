//! The same functions, compiled with and without the attribute, must do the same things in the
//! same order.

use std::cell::RefCell;

use testkit::{record, request};

thread_local!(static LOG: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

fn log(entry: impl std::fmt::Debug) {
    LOG.with_borrow_mut(|log| log.push(format!("{entry:?}")));
}

struct Noisy(&'static str);

impl Noisy {
    fn len(&self) -> usize {
        self.0.len()
    }
}

impl Drop for Noisy {
    fn drop(&mut self) {
        log(("drop", self.0));
    }
}

macro_rules! functions {
    ($traced:meta) => {
        use std::fmt::{Debug, Display};
        use std::future::Future;
        use std::pin::Pin;

        use futures_lite::future::{block_on, poll_once, yield_now};

        use super::{Noisy, log};

        type Aliased<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

        #[$traced]
        fn drop_order(_: Noisy, (_a, _): (Noisy, Noisy), _last: Noisy, early: bool) -> usize {
            let _local = Noisy("local");
            if early {
                return Noisy("returned temporary").len();
            }
            Noisy("tail temporary").len()
        }

        #[$traced]
        fn unit_drop_order(_parameter: Noisy) {
            let _local = Noisy("local");
            log(Noisy("tail temporary").len())
        }

        #[$traced]
        fn borrows(items: &mut [u8], first: bool) -> Option<&mut u8> {
            if first {
                return items.first_mut();
            }
            items.first()?;
            items.last_mut()
        }

        #[$traced]
        fn coerces(kind: u8) -> Box<dyn Debug> {
            match kind {
                0 => return Box::new("text"),
                1 => log("one"),
                _ => return Box::new(2.5),
            }
            if kind > 0 { Box::new(1) } else { Box::new(()) }
        }

        #[$traced]
        fn closure() -> impl Fn(&str) -> &str {
            |text| text.trim()
        }

        #[$traced]
        fn opaque_inside(text: &str) -> Aliased<impl Display> {
            Ok(text.parse::<u8>()? + 1)
        }

        #[$traced]
        fn inner_returns() -> Result<u8, ()> {
            fn nested(n: u8) -> u8 {
                if n > 1 {
                    return 1;
                }
                0
            }
            let closure = |n: u8| {
                if n > 1 {
                    return 2;
                }
                0
            };
            let future = async {
                if nested(2) > 0 {
                    return 4;
                }
                0
            };
            Ok(nested(2) + closure(2) + block_on(future))
        }

        #[$traced]
        fn only_returns(mut n: u8) -> Result<u8, ()> {
            loop {
                n += 1;
                let 0..5 = n else { return Ok(n) };
            }
        }

        #[$traced]
        fn never() -> ! {
            std::panic::resume_unwind(Box::new(7u8))
        }

        #[$traced]
        fn diverges() -> Result<u8, ()> {
            never()
        }

        #[$traced]
        #[track_caller]
        fn locations() -> Result<(u32, u32), ()> {
            Ok((std::panic::Location::caller().line(), line!()))
        }

        #[$traced]
        fn shadows(#[cfg(any())] absent: u8, result: u8) -> Result<u8, ()> {
            #![allow(non_snake_case)]
            #[derive(Debug)]
            struct Result;
            let Value = result;
            log(Result);
            Ok(Value)
        }

        #[$traced]
        unsafe extern "C" fn foreign(pointer: *const u8) -> u8 {
            unsafe { *pointer }
        }

        #[$traced]
        fn generic<T: Default>() -> T {
            T::default()
        }

        #[$traced]
        async fn asynchronous(
            _: Noisy,
            (_a, _): (Noisy, Noisy),
            mut moved: Option<Noisy>,
            _unused: Noisy,
        ) -> Aliased<usize> {
            let _local = Noisy("local");
            yield_now().await;
            drop(moved.take());
            "1".parse::<u8>()?;
            Ok(Noisy("tail temporary").len())
        }

        #[$traced]
        async fn async_opaque(text: &str) -> impl Display + '_ {
            text
        }

        #[$traced]
        fn boxed(text: &str) -> Pin<Box<dyn Future<Output = Aliased<u8>> + Send + '_>> {
            log("before the future");
            Box::pin(async move { Ok(text.parse()?) })
        }

        #[$traced]
        fn unboxed(text: String) -> impl Future<Output = Aliased<u8>> {
            log("before the future");
            async move { Ok(text.parse()?) }
        }

        struct Engine(Noisy, Noisy);

        impl Engine {
            #[$traced]
            fn field(&mut self) -> &mut Noisy {
                &mut self.1
            }

            #[$traced]
            async fn consume(mut self, _other: Noisy) {
                self.0 = Noisy("replacement");
            }
        }

        #[async_trait::async_trait]
        trait Pipeline: Sync {
            #[$traced]
            fn default_method(&self) -> u8 {
                9
            }

            #[$traced]
            async fn step(&self, _input: Noisy, text: &str) -> Aliased<u8> {
                yield_now().await;
                if text.is_empty() {
                    return Ok(self.default_method());
                }
                Ok(text.parse()?)
            }

            async fn reset(&self);
        }

        #[async_trait::async_trait]
        impl Pipeline for Engine {
            #[$traced]
            async fn reset(&self) {
                log(self.0.len());
            }
        }

        fn is_send<T: Send>(value: T) -> T {
            value
        }

        pub fn exercise() {
            for early in [false, true] {
                log(drop_order(Noisy("wild"), (Noisy("a"), Noisy("b")), Noisy("last"), early));
                log(borrows(&mut [1, 2], early));
            }
            unit_drop_order(Noisy("parameter"));
            log([0, 1, 2].map(coerces));
            log(closure()(" x "));
            log(["1", "x"].map(|text| opaque_inside(text).map(|n| n.to_string())));
            log((inner_returns(), only_returns(0), shadows(3), generic::<u8>(), unsafe { foreign(&5) }));
            log(std::panic::catch_unwind(diverges).unwrap_err().downcast::<u8>().unwrap());
            log(locations().map(|(caller, own)| (caller - line!(), own - line!())));

            let task = || {
                asynchronous(Noisy("wild"), (Noisy("a"), Noisy("b")), Some(Noisy("moved")), Noisy("unused"))
            };
            log(block_on(is_send(task())));
            drop(task());
            log(block_on(poll_once(task())));
            log(block_on(async_opaque("x")).to_string());
            log((block_on(boxed("1")), block_on(unboxed("x".into()))));

            let mut engine = Engine(Noisy("first"), Noisy("second"));
            log(engine.field().len());
            log(["", "x"].map(|text| block_on(engine.step(Noisy("input"), text))));
            block_on(engine.reset());
            block_on(is_send(engine.consume(Noisy("other"))));
        }
    };
}

mod plain {
    functions!(cfg(true));
}

mod traced {
    functions!(trace_runtime::trace_execution);
}

#[test]
fn values_borrows_coercions_and_drop_order_are_unchanged() {
    plain::exercise();
    let expected = LOG.take();
    traced::exercise();
    assert_eq!(LOG.take(), expected);

    let trace = record(|| {
        let _chunk = trace_runtime::chunk(request());
        traced::exercise();
    });
    assert_eq!(LOG.take(), expected);
    let phases: std::collections::BTreeSet<_> =
        trace.rows.iter().filter(|row| row["parent"].is_u64()).map(|row| row["phase"].as_str()).collect();
    assert_eq!(phases.len(), 23, "{phases:?}");
}

#[trace_runtime::trace_execution]
#[track_caller]
fn lines() -> Result<[u32; 2], ()> {
    Ok([std::panic::Location::caller().line(), line!()])
}

#[test]
fn line_numbers_are_those_of_the_source() {
    assert_eq!(lines(), Ok([line!(), line!() - 5]));
}
