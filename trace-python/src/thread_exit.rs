//! Lets CPython end a thread that has frames of this module on its stack.
//!
//! Before 3.13.8, a daemon thread that wants the GIL during shutdown is ended with `pthread_exit`.
//! That can happen under any call into Python: a probed callee, a field's lambda, a tensor's
//! destructor. glibc then unwinds the stack with the system's libgcc, which calls each frame's
//! personality routine. Rust's routine must not see that unwind:
//!
//! - It would read libgcc's context with the LLVM unwinder that Zig links into the wheel. The two
//!   lay their contexts out differently, and the process gets SIGSEGV.
//! - With either unwinder, it would drop Python objects without the GIL, and then abort at PyO3's
//!   `catch_unwind`.
//!
//! So `build.rs` has the linker put this routine in its place, and the thread passes through our
//! frames as it passes through CPython's own: nothing is cleaned up. That is safe because no lock
//! or borrow is held across a call into Python. The thread's open spans are counted as unfinished.

use std::ffi::{c_int, c_void};

// From the Itanium C++ ABI, which Linux follows on x86-64 and aarch64.
const FORCE_UNWIND: c_int = 8;
const CONTINUE_UNWIND: c_int = 8;

unsafe extern "C" {
    fn __real_rust_eh_personality(
        version: c_int,
        actions: c_int,
        class: u64,
        exception: *mut c_void,
        context: *mut c_void,
    ) -> c_int;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rust_eh_personality(
    version: c_int,
    actions: c_int,
    class: u64,
    exception: *mut c_void,
    context: *mut c_void,
) -> c_int {
    if actions & FORCE_UNWIND != 0 {
        return CONTINUE_UNWIND;
    }
    // SAFETY: these are the unwinder's own arguments, for an ordinary panic.
    unsafe { __real_rust_eh_personality(version, actions, class, exception, context) }
}
