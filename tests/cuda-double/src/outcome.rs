//! How a driver call ends.

/// The error is the driver's code.
pub(crate) type Outcome<T = ()> = Result<T, u32>;

pub(crate) const INVALID_HANDLE: u32 = 400;

pub(crate) fn violation(what: &str) -> u32 {
    let line = format!("VIOLATION: {what}\n");
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
    INVALID_HANDLE
}
