//! How many events the driver double sees for each span, where spans meet.

use std::ffi::{CStr, CString, c_char, c_void};
use std::time::Duration;

use serde_json::{Value, json};
use trace_runtime::{Member, Stream, chunk, span};

const STEPS: usize = 20;
const LAYERS: usize = 61;
const PHASES_IN_A_LAYER: usize = 9;

type Control = unsafe extern "C" fn(*const c_char) -> i64;

fn load_double() -> impl Fn(&CStr) -> i64 {
    // SAFETY: both names are terminated.
    let address = unsafe {
        libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW), c"cudaDoubleControl".as_ptr())
    };
    assert!(!address.is_null(), "the driver double is not on LD_LIBRARY_PATH");
    // SAFETY: that is the double's signature.
    move |command| unsafe { std::mem::transmute::<*mut c_void, Control>(address)(command.as_ptr()) }
}

pub fn records_for_each_span() -> Value {
    let gpu = load_double();
    let command = |text: String| CString::new(text).unwrap();
    gpu(&command(format!("bind {}", gpu(c"context 0"))));
    let handle = gpu(c"stream");
    let kernel = command(format!("work {handle} 1000"));
    // SAFETY: nothing destroys it.
    let stream = unsafe { Stream::from_raw(handle as usize) };
    for step in 0..STEPS {
        let chunk = chunk!([Member::prefill("request", step * 4096, 4096)], stream);
        for layer in 0..LAYERS {
            let _layer = span!("layer", layer);
            for _ in 0..PHASES_IN_A_LAYER {
                let _phase = span!("phase");
                gpu(&kernel);
            }
        }
        drop(chunk);
        assert!(trace_runtime::flush(Duration::from_secs(60)));
    }
    let spans = STEPS * (1 + LAYERS * (1 + PHASES_IN_A_LAYER));
    json!({"records": gpu(c"calls cuEventRecord") as f64 / spans as f64})
}
