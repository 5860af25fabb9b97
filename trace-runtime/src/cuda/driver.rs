//! The driver calls that the recorder makes, resolved from the `libcuda.so.1` that the engine has
//! already loaded. None of them initialises, owns or waits for anything.
//!
//! cudarc's bindings are not used: they panic on a missing symbol, may load a second copy of the
//! driver, and cannot hold a result code newer than they are.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::{fmt, mem};

use crate::format::loss::Loss;
use crate::sys::host::text_before_nul;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Code(c_uint);

impl Code {
    const INVALID_VALUE: Self = Self(1);
    const DEINITIALIZED: Self = Self(4);
    pub(super) const OUT_OF_MEMORY: Self = Self(2);
    pub(super) const INVALID_CONTEXT: Self = Self(201);
    pub(super) const INVALID_HANDLE: Self = Self(400);
    const NOT_FOUND: Self = Self(500);
    const NOT_READY: Self = Self(600);
    pub(super) const CONTEXT_DESTROYED: Self = Self(709);
    const CAPTURE_IMPLICIT: Self = Self(906);
    const CAPTURED_EVENT: Self = Self(907);

    /// Why a span is lost to this code. Codes that are not known to be harmless are faults.
    pub(super) fn loss(self) -> Loss {
        match self {
            Self::INVALID_VALUE | Self::INVALID_CONTEXT | Self::INVALID_HANDLE | Self::CAPTURED_EVENT => {
                Loss::DriverError
            }
            Self::DEINITIALIZED => Loss::DriverShutdown,
            Self::CONTEXT_DESTROYED => Loss::ContextDestroyed,
            _ => Loss::DeviceFault,
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.0 {
            1 => "invalid value",
            2 => "out of memory",
            3 => "the driver is not initialised in this process",
            4 => "the driver has shut down",
            201 => "no current context",
            221 => "the driver's PTX compiler was not found",
            400 => "invalid handle",
            500 => "the driver lacks a function",
            700 => "illegal address",
            709 => "the context was destroyed",
            710 => "device-side assert",
            719 => "launch failure",
            _ => "see CUresult in cuda.h",
        };
        write!(f, "CUDA error {} ({meaning})", self.0)
    }
}

pub(super) fn check(code: c_uint) -> Result<(), Code> {
    if code == 0 { Ok(()) } else { Err(Code(code)) }
}

/// Calls a function that has one output.
pub(super) fn output<T: Default>(call: impl FnOnce(&mut T) -> c_uint) -> Result<T, Code> {
    let mut value = T::default();
    check(call(&mut value)).map(|()| value)
}

/// Handles are pointers, kept as integers so that they can cross threads.
pub(super) type Handle = usize;

#[derive(Clone, Copy)]
pub(super) struct Event(pub(super) Handle);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CaptureStatus {
    None,
    Active,
    /// The capture is broken, or this is the legacy stream while a blocking stream captures. It must not be used.
    Unusable,
}

pub(super) struct Device {
    pub(super) ordinal: i32,
    pub(super) name: String,
    /// Unlike an ordinal, this names a card alike in every library and container.
    pub(super) uuid: Option<[u8; 16]>,
}

macro_rules! driver_table {
    ($($field:ident: fn($($argument:ty),*) = $($symbol:literal)|+;)*) => {
        pub(super) struct Driver {
            /// For the calls that the recorder can do without.
            library: Handle,
            $($field: unsafe extern "C" fn($($argument),*) -> c_uint,)*
        }

        impl Driver {
            fn resolve(library: *mut c_void) -> Result<Self, Unavailable> {
                // SAFETY: each symbol has the signature that `cuda.h` gives it.
                Ok(Self { library: library as Handle, $($field: unsafe {
                    mem::transmute::<*mut c_void, unsafe extern "C" fn($($argument),*) -> c_uint>(
                        symbol(library, &[$($symbol),+])?,
                    )
                },)* })
            }
        }
    };
}

driver_table! {
    get_context: fn(*mut Handle) = c"cuCtxGetCurrent";
    set_context: fn(Handle) = c"cuCtxSetCurrent";
    context_id: fn(Handle, *mut u64) = c"cuCtxGetId";
    context_device: fn(*mut c_int) = c"cuCtxGetDevice";
    device_name: fn(*mut c_char, c_int, c_int) = c"cuDeviceGetName";
    exchange_capture_mode: fn(*mut c_uint) = c"cuThreadExchangeStreamCaptureMode";
    create_stream: fn(*mut Handle, c_uint) = c"cuStreamCreate";
    destroy_stream: fn(Handle) = c"cuStreamDestroy_v2";
    stream_context: fn(Handle, *mut Handle) = c"cuStreamGetCtx";
    stream_id: fn(Handle, *mut u64) = c"cuStreamGetId";
    is_capturing: fn(Handle, *mut c_uint) = c"cuStreamIsCapturing";
    create_event: fn(*mut Handle, c_uint) = c"cuEventCreate";
    destroy_event: fn(Handle) = c"cuEventDestroy_v2";
    record: fn(Handle, Handle) = c"cuEventRecord";
    query: fn(Handle) = c"cuEventQuery";
    elapsed: fn(*mut f32, Handle, Handle) = c"cuEventElapsedTime_v2" | c"cuEventElapsedTime";
}

fn symbol(library: *mut c_void, names: &[&'static CStr]) -> Result<*mut c_void, Unavailable> {
    // SAFETY: `library` is open, and the names are terminated.
    let mut found = names.iter().map(|name| unsafe { libc::dlsym(library, name.as_ptr()) });
    found.find(|address| !address.is_null()).ok_or(Unavailable::Lacks(names[names.len() - 1]))
}

#[derive(Clone, Copy)]
pub(super) enum Unavailable {
    NotLoaded,
    Lacks(&'static CStr),
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotLoaded => f.write_str("this process has loaded no CUDA driver (libcuda.so.1)"),
            Self::Lacks(name) => write!(
                f,
                "the CUDA driver lacks {}, and one for CUDA 12.0 or later is needed",
                name.to_string_lossy()
            ),
        }
    }
}

/// Looks through the loaded libraries, which unlike `dlopen` reads no file.
fn is_loaded() -> bool {
    unsafe extern "C" fn is_driver(info: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, whose name is null or terminated.
        let path = unsafe { (*info).dlpi_name.as_ref().map(|name| CStr::from_ptr(name)) };
        let file = path.unwrap_or_default().to_bytes().rsplit(|&byte| byte == b'/').next();
        file.is_some_and(|file| file.starts_with(b"libcuda.so")).into()
    }
    // SAFETY: the callback only reads its entry.
    unsafe { libc::dl_iterate_phdr(Some(is_driver), std::ptr::null_mut()) != 0 }
}

// SAFETY, for every call below: outputs point to live values, events and contexts came from the
// driver, and `Stream` vouches for stream handles.
impl Driver {
    #[inline]
    pub(super) fn get() -> Result<&'static Self, Unavailable> {
        static DRIVER: OnceLock<Result<Driver, Unavailable>> = OnceLock::new();
        if DRIVER.get().is_none() {
            // Absence is not remembered: the engine may load the driver later.
            if !is_loaded() {
                return Err(Unavailable::NotLoaded);
            }
            let library =
                unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD) };
            if library.is_null() {
                return Err(Unavailable::NotLoaded);
            }
            DRIVER.get_or_init(|| Self::resolve(library));
        }
        DRIVER.get().ok_or(Unavailable::NotLoaded)?.as_ref().map_err(|why| *why)
    }

    /// A call that the recorder can do without, by the first of these names that the driver has.
    ///
    /// # Safety
    ///
    /// `F` is that function's pointer type.
    pub(super) unsafe fn optional<F>(&self, names: &[&'static CStr]) -> Result<F, Code> {
        let address = symbol(self.library as _, names).map_err(|_| Code::NOT_FOUND)?;
        Ok(unsafe { mem::transmute_copy(&address) })
    }

    /// The calling thread's context, or 0.
    pub(super) fn current_context(&self) -> Result<Handle, Code> {
        output(|context| unsafe { (self.get_context)(context) })
    }

    pub(super) fn bind(&self, context: Handle) -> Result<(), Code> {
        check(unsafe { (self.set_context)(context) })
    }

    /// Runs `work` with `context` current, and puts the thread's own back.
    pub(super) fn in_context<T>(
        &self,
        context: Handle,
        work: impl FnOnce() -> Result<T, Code>,
    ) -> Result<T, Code> {
        let before = self.current_context()?;
        if before == context {
            return work();
        }
        self.bind(context)?;
        let result = work();
        self.bind(before).and(result)
    }

    /// Lets the calling thread make calls that would otherwise break another thread's graph capture.
    pub(super) fn relax_capture_mode(&self) -> Result<c_uint, Code> {
        const RELAXED: c_uint = 2;
        self.set_capture_mode(RELAXED)
    }

    /// The same for as long as `work` runs.
    pub(super) fn relaxed<T>(&self, work: impl FnOnce() -> Result<T, Code>) -> Result<T, Code> {
        let own_mode = self.relax_capture_mode()?;
        let result = work();
        self.set_capture_mode(own_mode).and(result)
    }

    /// Returns the mode that the thread had.
    fn set_capture_mode(&self, mut mode: c_uint) -> Result<c_uint, Code> {
        check(unsafe { (self.exchange_capture_mode)(&mut mode) }).map(|()| mode)
    }

    /// Names a context. Unlike its address, this changes when it is reset.
    #[inline]
    pub(super) fn context_id(&self, context: Handle) -> Result<u64, Code> {
        output(|id| unsafe { (self.context_id)(context, id) })
    }

    pub(super) fn current_device(&self) -> Result<Device, Code> {
        let ordinal = output(|device| unsafe { (self.context_device)(device) })?;
        let mut name = [0u8; 256];
        check(unsafe { (self.device_name)(name.as_mut_ptr().cast(), 255, ordinal) })?;
        Ok(Device { ordinal, name: text_before_nul(&name), uuid: self.device_uuid(ordinal) })
    }

    fn device_uuid(&self, ordinal: i32) -> Option<[u8; 16]> {
        type GetUuid = unsafe extern "C" fn(*mut [u8; 16], c_int) -> c_uint;
        let get_uuid: GetUuid =
            unsafe { self.optional(&[c"cuDeviceGetUuid_v2", c"cuDeviceGetUuid"]) }.ok()?;
        output(|uuid| unsafe { get_uuid(uuid, ordinal) }).ok()
    }

    pub(super) fn create_non_blocking_stream(&self) -> Result<Handle, Code> {
        output(|stream| unsafe { (self.create_stream)(stream, 1) })
    }

    pub(super) fn destroy_stream(&self, stream: Handle) -> Result<(), Code> {
        check(unsafe { (self.destroy_stream)(stream) })
    }

    pub(super) fn stream_context(&self, stream: Handle) -> Result<Handle, Code> {
        output(|context| unsafe { (self.stream_context)(stream, context) })
    }

    /// Ask `is_capturing` first: this call invalidates a capture of `stream`.
    #[inline]
    pub(super) fn stream_id(&self, stream: Handle) -> Result<u64, Code> {
        output(|id| unsafe { (self.stream_id)(stream, id) })
    }

    #[inline]
    pub(super) fn capture_status(&self, stream: Handle) -> Result<CaptureStatus, Code> {
        match output(|status| unsafe { (self.is_capturing)(stream, status) }) {
            Ok(0) => Ok(CaptureStatus::None),
            Ok(1) => Ok(CaptureStatus::Active),
            Ok(_) | Err(Code::CAPTURE_IMPLICIT) => Ok(CaptureStatus::Unusable),
            Err(code) => Err(code),
        }
    }

    /// Whether no event may be recorded on it.
    #[inline]
    pub(super) fn is_capturing(&self, stream: Handle) -> Result<bool, Code> {
        Ok(self.capture_status(stream)? != CaptureStatus::None)
    }

    pub(super) fn create_event(&self) -> Result<Event, Code> {
        output(|event| unsafe { (self.create_event)(event, 0) }).map(Event)
    }

    pub(super) fn destroy_event(&self, event: Event) -> Result<(), Code> {
        check(unsafe { (self.destroy_event)(event.0) })
    }

    #[inline]
    pub(super) fn record(&self, event: Event, stream: Handle) -> Result<(), Code> {
        check(unsafe { (self.record)(event.0, stream) })
    }

    pub(super) fn is_complete(&self, event: Event) -> Result<bool, Code> {
        match check(unsafe { (self.query)(event.0) }) {
            Err(Code::NOT_READY) => Ok(false),
            done => done.map(|()| true),
        }
    }

    pub(super) fn elapsed_ms(&self, start: Event, end: Event) -> Result<f32, Code> {
        let ms: f32 = output(|ms| unsafe { (self.elapsed)(ms, start.0, end.0) })?;
        if ms.is_finite() { Ok(ms) } else { Err(Code::INVALID_VALUE) }
    }
}
