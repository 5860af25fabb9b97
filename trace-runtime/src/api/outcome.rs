//! Lets `#[trace_execution]` see whether a function returned `Err`, without naming its return type.
//!
//! A branch that never runs makes inference fill in `R`. Method resolution then picks
//! `SomeResult` if `R` is a `Result` under any alias, and otherwise `AnyValue`, which needs one
//! more reference.

use std::marker::PhantomData;

/// Stands for a function's return type. It is `Send`, `Sync` and `Copy` whatever that type is.
pub struct Returns<R>(PhantomData<fn(R) -> R>);

impl<R> Clone for Returns<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Returns<R> {}

impl<R> Returns<R> {
    /// Leaves `R` to inference.
    #[inline(always)]
    pub fn infer() -> Self {
        Self(PhantomData)
    }

    /// Only ever called under `if false`.
    pub fn never(self) -> R {
        unreachable!()
    }

    /// Makes `value` a place where `R` is expected, so that it is coerced as a return value is.
    #[inline(always)]
    pub fn same(self, value: R) -> R {
        value
    }
}

impl<R: Future> Returns<R> {
    /// What the returned future yields.
    #[inline(always)]
    pub fn output(self) -> Returns<R::Output> {
        Returns::infer()
    }
}

/// Chosen for a `Result`.
pub trait SomeResult<R> {
    /// Tells a failed value from a good one.
    fn prefill_trace_failure_test(&self) -> Option<fn(&R) -> bool>;
}

impl<T, E> SomeResult<Result<T, E>> for Returns<Result<T, E>> {
    #[inline(always)]
    fn prefill_trace_failure_test(&self) -> Option<fn(&Result<T, E>) -> bool> {
        Some(Result::is_err)
    }
}

/// Chosen for every other type.
pub trait AnyValue<R> {
    /// No such value is a failure.
    #[inline(always)]
    fn prefill_trace_failure_test(&self) -> Option<fn(&R) -> bool> {
        None
    }
}

impl<R> AnyValue<R> for &Returns<R> {}
