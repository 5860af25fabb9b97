//! A stand-in for `libcuda.so.1` that enforces the driver's rules. It simulates time and runs no
//! kernel but the recorder's mark, so its speed says nothing about a GPU.
//!
//! Tests steer it through `cudaDoubleControl`. Every driver call is taken to be the recorder's,
//! except on a thread that has said `engine 1`. A call that the recorder must never make prints
//! a line starting with `VIOLATION`, whether or not the caller looks at the result.

mod api;
mod clock;
mod control;
mod gpu;
mod nvml;
mod outcome;
mod rules;
mod thread;
