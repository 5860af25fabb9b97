//! Each thread's open spans and chunks. They live here and not in their guards, so a guard is two
//! words, instrumented functions need little more stack, and guards may be dropped in any order.

use std::cell::RefCell;
use std::num::NonZeroU64;

use smallvec::SmallVec;

use crate::nesting::Nesting;
use crate::os::thread_number;
use crate::recording::Work;

/// Names an entry. It is unique across threads, because async tasks carry entries between them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Token(NonZeroU64);

pub(crate) struct Entry(Token, Work);

/// What a suspended task took off the stack.
pub(crate) type Suspended = SmallVec<[Entry; 1]>;

struct Stack {
    entries: Vec<Entry>,
    last_token: NonZeroU64,
}

thread_local! {
    static STACK: RefCell<Stack> = RefCell::new(Stack {
        entries: Vec::with_capacity(32),
        last_token: NonZeroU64::MIN | u64::from(thread_number()) << 44,
    });
}

/// `None` while the thread is shutting down, or if a signal handler interrupted the recorder.
#[inline(always)]
fn with_stack<T>(work: impl FnOnce(&mut Stack) -> Option<T>) -> Option<T> {
    STACK.try_with(|stack| work(&mut *stack.try_borrow_mut().ok()?)).ok()?
}

#[inline(always)]
pub(crate) fn with_innermost<T>(work: impl FnOnce(Option<&Nesting>) -> Option<T>) -> Option<T> {
    with_stack(|stack| work(stack.entries.last().and_then(|entry| entry.1.nesting())))
}

#[inline(always)]
pub(crate) fn push(work: Work) -> Option<Token> {
    with_stack(|stack| {
        stack.last_token = stack.last_token.saturating_add(1);
        stack.entries.push(Entry(Token(stack.last_token), work));
        Some(Token(stack.last_token))
    })
}

pub(crate) fn end(token: Token, failed: bool) {
    let entry = with_stack(|stack| {
        stack.entries.pop_if(|entry| entry.0 == token).or_else(|| {
            let at = stack.entries.iter().rposition(|entry| entry.0 == token)?;
            Some(stack.entries.remove(at))
        })
    });
    if let Some(Entry(_, work)) = entry {
        work.end(failed);
    }
}

pub(crate) fn nesting_of(token: Token) -> Option<Nesting> {
    with_stack(|stack| stack.entries.iter().rfind(|entry| entry.0 == token)?.1.nesting().cloned())
}

/// Puts a task's entries back, and returns the height at which they start.
pub(crate) fn resume(suspended: &mut Suspended) -> Option<usize> {
    with_stack(|stack| {
        let height = stack.entries.len();
        stack.entries.extend(suspended.drain(..));
        Some(height)
    })
}

pub(crate) fn suspend(height: usize, suspended: &mut Suspended) {
    with_stack(|stack| {
        suspended.extend(stack.entries.drain(height.min(stack.entries.len())..));
        Some(())
    });
}
