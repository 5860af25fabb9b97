//! Each thread's open spans and chunks. They live here and not in their guards, so a guard is two
//! words, instrumented functions need little more stack, and guards may be dropped in any order.

use std::cell::RefCell;
use std::num::NonZeroU64;

use smallvec::SmallVec;

use crate::span::context::SpanContext;
use crate::span::open_span::OpenSpan;
use crate::sys::thread::thread_number;

/// A token has its thread's number above this bit.
const THREAD_SHIFT: u32 = 44;

/// Names an entry. It is unique across threads, because async tasks carry entries between them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Token(NonZeroU64);

pub(super) struct Entry {
    token: Token,
    span: OpenSpan,
}

/// What a suspended task took off the stack.
pub(super) type Suspended = SmallVec<[Entry; 1]>;

struct Stack {
    entries: Vec<Entry>,
    last_token: NonZeroU64,
}

thread_local! {
    static STACK: RefCell<Stack> = RefCell::new(Stack {
        entries: Vec::with_capacity(32),
        last_token: NonZeroU64::MIN | u64::from(thread_number()) << THREAD_SHIFT,
    });
}

/// `None` while the thread is shutting down, or if a signal handler interrupted the recorder.
#[inline(always)]
fn with_stack<T>(work: impl FnOnce(&mut Stack) -> Option<T>) -> Option<T> {
    STACK.try_with(|stack| work(&mut *stack.try_borrow_mut().ok()?)).ok()?
}

#[inline(always)]
pub(super) fn with_innermost<T>(work: impl FnOnce(Option<&SpanContext>) -> Option<T>) -> Option<T> {
    with_stack(|stack| work(stack.entries.last().and_then(|entry| entry.span.context())))
}

#[inline(always)]
pub(super) fn push(span: OpenSpan) -> Option<Token> {
    with_stack(|stack| {
        stack.last_token = stack.last_token.saturating_add(1);
        let token = Token(stack.last_token);
        stack.entries.push(Entry { token, span });
        Some(token)
    })
}

pub(super) fn end(token: Token, failed: bool) {
    let entry = with_stack(|stack| {
        stack.entries.pop_if(|entry| entry.token == token).or_else(|| {
            let index = stack.entries.iter().rposition(|entry| entry.token == token)?;
            Some(stack.entries.remove(index))
        })
    });
    if let Some(entry) = entry {
        entry.span.end(failed);
    }
}

pub(super) fn context_of(token: Token) -> Option<SpanContext> {
    with_stack(|stack| stack.entries.iter().rfind(|entry| entry.token == token)?.span.context().cloned())
}

/// Puts a task's entries back, and returns the height at which they start.
pub(super) fn resume(suspended: &mut Suspended) -> Option<usize> {
    with_stack(|stack| {
        let height = stack.entries.len();
        stack.entries.extend(suspended.drain(..));
        Some(height)
    })
}

pub(super) fn suspend(height: usize, suspended: &mut Suspended) {
    with_stack(|stack| {
        suspended.extend(stack.entries.drain(height.min(stack.entries.len())..));
        Some(())
    });
}
