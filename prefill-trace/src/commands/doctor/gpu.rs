//! The doctor as an engine: a context, streams, a kernel of known duration, and bare events.
//! Unlike the recorder it may synchronize.

use std::ffi::{CStr, c_void};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, result};

use super::finding::{Finding, Status};

const SPIN_PTX: &str = concat!(include_str!("spin.ptx"), "\0");

/// This machine has nothing to check, which is not a fault.
#[derive(Debug)]
pub(super) struct NoGpu(&'static str);

impl fmt::Display for NoGpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for NoGpu {}

pub(super) fn describe(device: u16) -> Result<Finding> {
    // SAFETY: this loads the driver, as any CUDA program does.
    ensure!(unsafe { sys::is_culib_present() }, NoGpu("no CUDA driver (libcuda.so.1) was found"));
    match result::init() {
        Err(error) if error.0 == CUresult::CUDA_ERROR_NO_DEVICE => Err(NoGpu("the driver sees no GPU"))?,
        Err(error) if error.0 == CUresult::CUDA_ERROR_STUB_LIBRARY => {
            Err(NoGpu("libcuda.so is a toolkit's stub"))?
        }
        started => started.context("the CUDA driver does not start; see what nvidia-smi says")?,
    }
    let mut version = 0;
    // SAFETY: `version` is a valid place to write to.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    let cuda = format!("{}.{}", version / 1000, version % 1000 / 10);
    ensure!(version >= 12_000, "the driver is for CUDA {cuda}; install one for CUDA 12.0 or later");
    let count = result::device::get_count()?;
    ensure!(i32::from(device) < count, "there is no device {device}; give --device a number below {count}");
    let name = result::device::get_name(result::device::get(device.into())?)?;
    let finding =
        Finding::new(Status::Ok, format!("device {device} of {count} is {name}, with a CUDA {cuda} driver"));
    Ok(finding.with("gpu", name).with("cuda", cuda))
}

pub(super) struct Gpu {
    pub(super) context: Arc<CudaContext>,
    pub(super) main: Arc<CudaStream>,
    pub(super) side: Arc<CudaStream>,
    module: sys::CUmodule,
    spin: sys::CUfunction,
}

// SAFETY, for every call below: the handles are this context's, and it is current.
impl Gpu {
    pub(super) fn open(device: u16) -> Result<Self> {
        let context = CudaContext::new(device.into())?;
        let main = context.new_stream()?;
        let side = context.new_stream()?;
        let module = unsafe { result::module::load_data(SPIN_PTX.as_ptr().cast()) }?;
        let spin = unsafe { result::module::get_function(module, <&CStr>::into(c"spin")) }?;
        let gpu = Self { context, main, side, module, spin };
        // The first launch loads the kernel, which takes long.
        gpu.launch(&gpu.main, Duration::ZERO)?;
        gpu.main.synchronize()?;
        Ok(gpu)
    }

    pub(super) fn launch(&self, stream: &CudaStream, duration: Duration) -> Result<()> {
        let mut ns = duration.as_nanos() as u64;
        let parameters = &mut [(&raw mut ns).cast::<c_void>()];
        Ok(unsafe {
            result::launch_kernel(self.spin, (1, 1, 1), (1, 1, 1), 0, stream.cu_stream(), parameters)
        }?)
    }

    pub(super) fn is_busy(&self, stream: &CudaStream) -> Result<bool> {
        match unsafe { sys::cuStreamQuery(stream.cu_stream()) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(true),
            code => Ok(code.result().map(|()| false)?),
        }
    }

    pub(super) fn event(&self) -> Result<CudaEvent> {
        Ok(self.context.new_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT))?)
    }

    /// The driver's call and nothing else, which cudarc's `record` is not.
    pub(super) fn record(&self, event: &CudaEvent, stream: &CudaStream) -> Result<()> {
        Ok(unsafe { result::event::record(event.cu_event(), stream.cu_stream()) }?)
    }

    /// Has the stream wait for the event, also with nothing but the driver's call.
    pub(super) fn wait(&self, stream: &CudaStream, event: &CudaEvent) -> Result<()> {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        Ok(unsafe { result::stream::wait_event(stream.cu_stream(), event.cu_event(), flags) }?)
    }

    /// The driver's answer, or its error code, for the time from `start` to an event of a second context.
    pub(super) fn elapsed_to_another_context(&self, start: &CudaEvent) -> Result<Result<f64, u32>> {
        let mut other = std::ptr::null_mut();
        let device = self.context.cu_device();
        call_by_name!("cuCtxCreate_v2"(&mut other => *mut sys::CUcontext, 0 => u32, device => i32))
            .map_err(cuda_error)?;
        let foreign = result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT)?;
        unsafe {
            result::event::record(foreign, std::ptr::null_mut())
                .and_then(|()| result::event::synchronize(foreign))
        }?;
        let elapsed = elapsed_ms(start.cu_event(), foreign);
        unsafe { sys::cuCtxDestroy_v2(other) }.result()?;
        self.context.bind_to_thread()?;
        Ok(elapsed)
    }

    /// Runs `work` while the main stream is captured in the strictest mode. The inner result is an
    /// error if the capture was broken.
    pub(super) fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Result<Graph>> {
        let stream = self.main.cu_stream();
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        unsafe { result::stream::begin_capture(stream, mode) }?;
        let worked = work();
        let graph = unsafe { result::stream::end_capture(stream) }.map(Graph);
        worked.map(|()| graph.context("the capture was broken"))
    }

    /// Runs `work` with a function that replays the graph on the main stream.
    pub(super) fn replaying<T>(
        &self,
        graph: &Graph,
        work: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<T>,
    ) -> Result<T> {
        let mut ready = std::ptr::null_mut();
        unsafe { sys::cuGraphInstantiateWithFlags(&mut ready, graph.0, 0) }.result()?;
        let answer = work(&|| Ok(unsafe { result::graph::launch(ready, self.main.cu_stream()) }?))?;
        self.main.synchronize()?;
        unsafe { result::graph::exec_destroy(ready) }?;
        Ok(answer)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if self.context.synchronize().is_ok() {
            // SAFETY: no kernel of the module is running.
            let _ = unsafe { result::module::unload(self.module) };
        }
    }
}

pub(super) struct Graph(sys::CUgraph);

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph came from a capture, and nothing else destroys it.
        let _ = unsafe { result::graph::destroy(self.0) };
    }
}

/// Calls the driver by a name that cudarc's bindings have only for some toolkit versions.
macro_rules! call_by_name {
    ($name:literal($($argument:expr => $kind:ty),*)) => {{
        const NOT_FOUND: u32 = 500;
        // SAFETY: the types are the function's own, and the handles are alive.
        let code = unsafe {
            let function = sys::culib().get::<unsafe extern "C" fn($($kind),*) -> u32>($name);
            function.map_or(NOT_FOUND, |function| function($($argument),*))
        };
        if code == 0 { Ok(()) } else { Err(code) }
    }};
}
use call_by_name;

fn cuda_error(code: u32) -> anyhow::Error {
    anyhow::anyhow!("CUDA error {code}")
}

/// The driver's own answer, or its code.
pub(super) fn elapsed_ms(start: sys::CUevent, end: sys::CUevent) -> Result<f64, u32> {
    let mut ms = 0.0;
    call_by_name!("cuEventElapsedTime"(&mut ms => *mut f32, start => sys::CUevent, end => sys::CUevent))?;
    Ok(ms.into())
}

pub(super) fn context_id(context: &CudaContext) -> Result<u64> {
    let mut id = 0;
    call_by_name!("cuCtxGetId"(context.cu_ctx() => sys::CUcontext, &mut id => *mut u64))
        .map_err(cuda_error)?;
    Ok(id)
}

/// Waits for both events, and returns the nanoseconds between them.
pub(super) fn ns_between(start: &CudaEvent, end: &CudaEvent) -> Result<f64> {
    start.synchronize()?;
    end.synchronize()?;
    Ok(elapsed_ms(start.cu_event(), end.cu_event()).map_err(cuda_error)? * 1e6)
}
