//! The tests' side of the double: one function that takes a line of text, so that any language can
//! call it.

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::SeqCst;

use crate::gpu::{INVALID_VALUE, Operation};
use crate::outcome::Outcome;
use crate::rules::driver;
use crate::thread::THREAD;
use crate::{clock, nvml};

/// Returns the command's answer, or a driver code made negative.
#[unsafe(no_mangle)]
unsafe extern "C" fn cudaDoubleControl(command: *const c_char) -> i64 {
    let command = unsafe { CStr::from_ptr(command) }.to_string_lossy();
    run(&command.split_whitespace().collect::<Vec<_>>()).unwrap_or_else(|code| -i64::from(code))
}

fn number<T: std::str::FromStr>(word: &str) -> Outcome<T> {
    word.parse().map_err(|_| INVALID_VALUE)
}

fn run(words: &[&str]) -> Outcome<i64> {
    let driver = &mut *driver();
    let gpu = &mut driver.gpu;
    gpu.kernels.catch_up();
    match *words {
        ["engine", flag] => THREAD.with(|thread| thread.is_engine.set(flag == "1")),
        ["bind", context] => {
            THREAD.with(|thread| number(context).map(|context| thread.context.set(context)))?
        }
        ["destroy_context", context] => gpu.context(number(context)?)?.destroyed = true,
        ["reset_context", context] => gpu.revive_context(number(context)?, 0),
        ["destroy_stream", stream] => _ = gpu.streams.remove(&number(stream)?),
        ["work", stream, ns] => gpu.submit(number(stream)?, Operation::Work(number(ns)?))?,
        ["freeze", stream] => _ = gpu.stream(number(stream)?)?.held.get_or_insert_default(),
        ["thaw", stream] => gpu.thaw(number(stream)?)?,
        ["begin_capture", stream, mode] => gpu.begin_capture(number(stream)?, number(mode)?)?,
        ["wait", stream, "for", other] => gpu.wait_for_stream(number(stream)?, number(other)?)?,
        ["replay", graph, stream] => gpu.launch_graph(number(graph)?, number(stream)?)?,
        ["unsafe_in_capture", call] => _ = gpu.also_unsafe_in_capture.insert(call.into()),
        ["advance", ns] => clock::advance(number(ns)?),
        ["drift", device, ppm] => _ = gpu.drift_ppm.insert(number(device)?, number(ppm)?),
        ["delay_anchors", ns] => gpu.anchor_delay_ns = number(ns)?,
        [how @ ("fail" | "latch"), call, code, "after", successes] => {
            driver.failures.insert(call.into(), (number(successes)?, number(code)?, how == "latch"));
        }
        ["stall", call] => _ = driver.stalls.insert(call.into()),
        ["resume", call] => _ = driver.stalls.remove(call),
        ["throttle", device, mhz, reasons] => {
            nvml::SLOW_CARD.store(number(device)?, SeqCst);
            nvml::REASONS.store(number(reasons)?, SeqCst);
            nvml::MHZ.store(number(mhz)?, SeqCst);
        }
        ["hang_nvml"] => nvml::HANGS.store(true, SeqCst),
        ["forget_calls"] => THREAD.with(|thread| thread.calls.borrow_mut().clear()),

        ["context", device] => return Ok(gpu.create_context(number(device)?) as i64),
        ["stream"] => return Ok(gpu.create_stream(false)? as i64),
        ["blocking_stream"] => return Ok(gpu.create_stream(true)? as i64),
        ["stream_id", stream] => return Ok(gpu.stream(number(stream)?)?.id as i64),
        ["busy_until", stream] => return Ok(gpu.stream(number(stream)?)?.busy_until as i64),
        ["end_capture", stream] => return Ok(gpu.end_capture(number(stream)?)? as i64),
        ["marks_in", graph] => return Ok(gpu.marks_in(number(graph)?)? as i64),
        ["current_context"] => return Ok(THREAD.with(|thread| thread.context.get()) as i64),
        ["capture_mode"] => return Ok(THREAD.with(|thread| thread.capture_mode.get()).into()),
        ["calls"] => return Ok(THREAD.with(|thread| thread.calls.borrow().values().sum())),
        ["calls", call] => {
            return Ok(THREAD.with(|thread| thread.calls.borrow().get(call).copied().unwrap_or(0)));
        }
        ["all_calls"] => return Ok(driver.all_calls),
        ["stalled_calls"] => return Ok(driver.stalled_calls),
        ["clock_readings"] => return Ok(nvml::READINGS.load(SeqCst) as i64),
        ["live_events"] => return Ok(gpu.events.len() as i64),
        _ => return Err(INVALID_VALUE),
    }
    Ok(0)
}
