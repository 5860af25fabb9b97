//! The exported driver functions. Each signature is checked against cudarc's at compile time.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::time::Duration;

use cudarc::driver::sys::{self, *};

use crate::clock;
use crate::gpu::graphs::{CAPTURE_IMPLICIT, CAPTURE_UNSUPPORTED, invalidate};
use crate::gpu::{self, Gpu};
use crate::outcome::Outcome;
use crate::rules::{call, driver};
use crate::thread::{THREAD, is_recorders_thread};

macro_rules! exports {
    ($($name:ident($($argument:ident: $kind:ty),*) |$gpu:pat_param| $body:expr;)*) => {$(
        const _: unsafe fn($($kind),*) -> CUresult = sys::$name;

        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> u32 {
            call(stringify!($name), |$gpu| unsafe { $body })
        }
    )*};
}

/// Writes an output argument.
unsafe fn give<T>(output: *mut T, value: T) -> Outcome {
    unsafe { output.write(value) };
    Ok(())
}

// What the recorder may call.
exports! {
    cuCtxGetCurrent(context: *mut CUcontext) |_| give(context, THREAD.with(|thread| thread.context.get()) as _);
    cuCtxSetCurrent(context: CUcontext) |_| {
        THREAD.with(|thread| thread.context.set(context as _));
        Ok(())
    };
    cuCtxGetId(context: CUcontext, id: *mut u64) |gpu| {
        let context = if context.is_null() { gpu.current()? } else { context as _ };
        give(id, gpu.context(context)?.id)
    };
    cuCtxGetDevice(device: *mut CUdevice) |gpu| {
        let context = gpu.current()?;
        give(device, gpu.context(context)?.device)
    };
    cuDeviceGetName(name: *mut c_char, length: c_int, device: CUdevice) |_| {
        let text = format!("Driver double {device}\0");
        name.copy_from(text.as_ptr().cast(), text.len().min(length as usize));
        Ok(())
    };
    cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice) |_| give(uuid.cast(), crate::nvml::uuid(device as u8));
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode) |_| {
        give(mode.cast(), THREAD.with(|thread| thread.capture_mode.replace(*mode.cast())))
    };
    cuStreamCreate(stream: *mut CUstream, flags: c_uint) |gpu| {
        let handle = gpu.create_stream(flags & 1 == 0)?;
        gpu.stream(handle)?.is_recorders = is_recorders_thread();
        give(stream, handle as _)
    };
    cuStreamDestroy_v2(stream: CUstream) |gpu| {
        gpu.stream(stream as _)?;
        gpu.streams.remove(&(stream as _));
        Ok(())
    };
    cuStreamGetCtx(stream: CUstream, context: *mut CUcontext) |gpu| give(context, gpu.stream(stream as _)?.context as _);
    cuStreamGetId(stream: CUstream, id: *mut u64) |gpu| {
        // Not in the header, but seen on hardware.
        invalidate(gpu.stream(stream as _)?.capture.as_mut(), CAPTURE_UNSUPPORTED)?;
        give(id, gpu.stream(stream as _)?.id)
    };
    cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus) |gpu| {
        if !gpu.blocking_captures(stream as _)?.is_empty() {
            // The output is unspecified, and "not capturing" is the most misleading value.
            return give(status.cast(), 0u32).and(Err(CAPTURE_IMPLICIT));
        }
        let capture = gpu.stream(stream as _)?.capture.as_ref();
        give(status.cast(), capture.map_or(0, |capture| 1 + u32::from(capture.invalidated)))
    };
    cuEventCreate(event: *mut CUevent, flags: c_uint) |gpu| give(event, gpu.create_event(flags & 2 == 0)? as _);
    cuEventDestroy_v2(event: CUevent) |gpu| {
        gpu.event(event as _)?;
        gpu.events.remove(&(event as _));
        Ok(())
    };
    cuEventRecord(event: CUevent, stream: CUstream) |gpu| gpu.record(event as _, stream as _);
    cuEventQuery(event: CUevent) |gpu| gpu.forbid_during_capture().and_then(|()| gpu.query(event as _));
    cuEventElapsedTime_v2(ms: *mut f32, start: CUevent, end: CUevent) |gpu| give(ms, gpu.elapsed_ms(start as _, end as _)?);
}

// What it may call for marks.
exports! {
    cuModuleLoadData(module: *mut CUmodule, _image: *const c_void) |gpu| give(module, gpu.load_module()? as _);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char) |_| {
        give(function, Gpu::function(module as _, CStr::from_ptr(name)) as _)
    };
    cuMemHostRegister_v2(memory: *mut c_void, bytes: usize, _flags: c_uint) |gpu| gpu.pin(memory as _, bytes as _);
    cuMemHostGetDevicePointer_v2(address: *mut CUdeviceptr, memory: *mut c_void, _flags: c_uint) |gpu| {
        give(address, gpu.device_address(memory as _)?)
    };
    cuLaunchKernel(
        function: CUfunction, _grid_x: c_uint, _grid_y: c_uint, _grid_z: c_uint, _block_x: c_uint, _block_y: c_uint,
        _block_z: c_uint, _shared: c_uint, stream: CUstream, parameters: *mut *mut c_void, _extra: *mut *mut c_void
    ) |gpu| gpu.launch(function as _, stream as _, |index| *(*parameters.add(index)).cast());
}

/// The name before CUDA 12.8. The bindings hold only one of the two.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuEventElapsedTime(ms: *mut f32, start: CUevent, end: CUevent) -> u32 {
    call("cuEventElapsedTime", |gpu| unsafe { give(ms, gpu.elapsed_ms(start as _, end as _)?) })
}

// The bindings hold later versions of these three, but every driver has them.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuStreamGetCaptureInfo_v2(
    stream: CUstream,
    status: *mut c_uint,
    id: *mut u64,
    _graph: *mut CUgraph,
    nodes: *mut *const usize,
    count: *mut usize,
) -> u32 {
    call("cuStreamGetCaptureInfo", |gpu| unsafe {
        let (capture_id, tails) = gpu.capture_info(stream as _)?;
        if !nodes.is_null() {
            give(nodes, tails.as_ptr()).and(give(count, tails.len()))?;
        }
        give(status, 1).and(give(id, capture_id))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuStreamUpdateCaptureDependencies(
    stream: CUstream,
    nodes: *const usize,
    count: usize,
    flags: c_uint,
) -> u32 {
    const REPLACE: c_uint = 1;
    call("cuStreamUpdateCaptureDependencies", |gpu| {
        let mut all: Vec<_> = (0..count).map(|index| unsafe { *nodes.add(index) }).collect();
        if flags != REPLACE {
            all.extend(gpu.capture_info(stream as _)?.1);
        }
        gpu.set_dependencies(stream as _, all)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuCtxCreate_v2(context: *mut CUcontext, _flags: c_uint, device: CUdevice) -> u32 {
    call("cuCtxCreate", |gpu| {
        let handle = gpu.create_context(device);
        THREAD.with(|thread| thread.context.set(handle));
        unsafe { give(context, handle as _) }
    })
}

// What engines, cudarc and `doctor` call besides.
exports! {
    cuInit(_flags: c_uint) |gpu| {
        let drift = std::env::var("CUDA_DOUBLE_DRIFT_PPM").ok().and_then(|ppm| ppm.parse().ok());
        gpu.drift_ppm.extend(drift.map(|ppm| (0, ppm)));
        let mark_cost = std::env::var("CUDA_DOUBLE_MARK_NS").ok().and_then(|ns| ns.parse().ok());
        gpu.kernels.mark_cost_ns = mark_cost.unwrap_or(0);
        std::env::var("CUDA_DOUBLE_INIT_ERROR").map_or(Ok(()), |code| Err(code.parse().unwrap_or(999)))
    };
    cuDriverGetVersion(version: *mut c_int) |_| give(version, 13000);
    cuGetErrorString(_code: CUresult, text: *mut *const c_char) |_| give(text, c"an error of the double".as_ptr());
    cuDeviceGetCount(count: *mut c_int) |_| give(count, 2);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int) |_| give(device, ordinal);
    cuDeviceGetAttribute(value: *mut c_int, _attribute: CUdevice_attribute, _device: CUdevice) |_| give(value, 0);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice) |gpu| {
        let (handle, users) = gpu.primary.get(&device).copied().unwrap_or_else(|| (gpu.create_context(device), 0));
        if users == 0 {
            gpu.revive_context(handle, device);
        }
        gpu.primary.insert(device, (handle, users + 1));
        give(context, handle as _)
    };
    cuDevicePrimaryCtxRelease_v2(device: CUdevice) |gpu| {
        let (handle, users) = *gpu.primary.get(&device).ok_or(gpu::INVALID_CONTEXT)?;
        gpu.primary.insert(device, (handle, users - 1));
        gpu.context(handle).map(|context| context.destroyed = users == 1)
    };
    cuCtxDestroy_v2(context: CUcontext) |gpu| gpu.context(context as _).map(|context| context.destroyed = true);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, _flags: c_uint) |gpu| gpu.wait_for_event(stream as _, event as _);
    cuStreamQuery(stream: CUstream) |gpu| is_idle(gpu, stream);
    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode) |gpu| gpu.begin_capture(stream as _, mode as u32);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph) |gpu| give(graph, gpu.end_capture(stream as _)? as _);
    cuGraphInstantiateWithFlags(ready: *mut CUgraphExec, graph: CUgraph, _flags: u64) |_| give(ready, graph.cast());
    cuGraphLaunch(ready: CUgraphExec, stream: CUstream) |gpu| gpu.launch_graph(ready as _, stream as _);
    cuGraphExecDestroy(_ready: CUgraphExec) |_| Ok(());
    cuGraphDestroy(_graph: CUgraph) |_| Ok(());
    cuModuleUnload(_module: CUmodule) |_| Ok(());
}

fn is_idle(gpu: &mut Gpu, stream: CUstream) -> Outcome {
    let stream = gpu.stream(stream as _)?;
    if stream.held.is_none() && stream.busy_until <= clock::now() { Ok(()) } else { Err(gpu::NOT_READY) }
}

macro_rules! waits {
    ($($name:ident($($argument:ident: $kind:ty),*) |$gpu:ident| $is_done:expr;)*) => {$(
        const _: unsafe fn($($kind),*) -> CUresult = sys::$name;

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> u32 {
            let is_done = |$gpu: &mut Gpu| $is_done;
            let mut code = call(stringify!($name), is_done);
            while code == gpu::NOT_READY {
                std::thread::sleep(Duration::from_micros(50));
                code = is_done(&mut driver().gpu).err().unwrap_or(0);
            }
            code
        }
    )*};
}

waits! {
    cuStreamSynchronize(stream: CUstream) |gpu| is_idle(gpu, stream);
    cuEventSynchronize(event: CUevent) |gpu| gpu.query(event as _);
    cuCtxSynchronize() |gpu| {
        let captures = gpu.streams.values_mut().filter_map(|stream| stream.capture.as_mut());
        invalidate(captures, CAPTURE_UNSUPPORTED)?;
        let is_busy = gpu.streams.values().any(|stream| stream.busy_until > clock::now());
        if is_busy { Err(gpu::NOT_READY) } else { Ok(()) }
    };
}
