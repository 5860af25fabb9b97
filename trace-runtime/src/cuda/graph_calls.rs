//! The driver calls that only marks need. A driver that lacks them still times spans with events.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::ptr;

use super::driver::{Code, Driver, Handle, check, output};
use crate::sys::mapping::Words;

type Launch = unsafe extern "C" fn(
    function: Handle,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: Handle,
    parameters: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> c_uint;

/// A kernel of one thread, with four 64-bit parameters.
pub(super) struct Kernel {
    function: Handle,
    launch: Launch,
}

// SAFETY, for every call below: each symbol has the signature that `cuda.h` gives it, and outputs point to live values.
impl Kernel {
    /// Compiles it for the current context. `ptx` ends in a NUL.
    pub(super) fn load(driver: &Driver, ptx: &str, name: &CStr) -> Result<Self, Code> {
        type LoadModule = unsafe extern "C" fn(*mut Handle, *const u8) -> c_uint;
        type GetFunction = unsafe extern "C" fn(*mut Handle, Handle, *const c_char) -> c_uint;
        let load_module: LoadModule = unsafe { driver.optional(&[c"cuModuleLoadData"]) }?;
        let get_function: GetFunction = unsafe { driver.optional(&[c"cuModuleGetFunction"]) }?;
        let launch = unsafe { driver.optional(&[c"cuLaunchKernel"]) }?;
        let module = output(|module| unsafe { load_module(module, ptx.as_ptr()) })?;
        let function = output(|function| unsafe { get_function(function, module, name.as_ptr()) })?;
        Ok(Self { function, launch })
    }

    pub(super) fn launch(&self, stream: Handle, mut parameters: [u64; 4]) -> Result<(), Code> {
        let mut addresses = parameters.each_mut().map(|parameter| ptr::from_mut(parameter).cast());
        let addresses = addresses.as_mut_ptr();
        check(unsafe {
            (self.launch)(self.function, 1, 1, 1, 1, 1, 1, 0, stream, addresses, ptr::null_mut())
        })
    }
}

/// Pins the memory for good, and returns its address for the current context's kernels.
pub(super) fn map_to_device(driver: &Driver, memory: &Words) -> Result<u64, Code> {
    const DEVICE_MAP: c_uint = 2;
    type Register = unsafe extern "C" fn(*mut u8, usize, c_uint) -> c_uint;
    type GetAddress = unsafe extern "C" fn(*mut u64, *mut u8, c_uint) -> c_uint;
    // SAFETY: as above.
    unsafe {
        let register: Register = driver.optional(&[c"cuMemHostRegister_v2"])?;
        let get_address: GetAddress = driver.optional(&[c"cuMemHostGetDevicePointer_v2"])?;
        check(register(memory.0.as_mut_ptr(), memory.0.len(), DEVICE_MAP))?;
        output(|address| get_address(address, memory.0.as_mut_ptr(), 0))
    }
}

type GetCaptureInfo = unsafe extern "C" fn(
    Handle,
    *mut c_uint,
    *mut u64,
    *mut Handle,
    *mut *const Handle,
    *mut usize,
) -> c_uint;
type UpdateDependencies = unsafe extern "C" fn(Handle, *const Handle, usize, c_uint) -> c_uint;
const GET_CAPTURE_INFO: &[&CStr] = &[c"cuStreamGetCaptureInfo_v2"];

/// The nodes that a capturing stream's next node will wait for.
pub(super) struct Dependencies {
    stream: Handle,
    get_info: GetCaptureInfo,
    update: UpdateDependencies,
}

// SAFETY: as above. The driver leaves out the outputs that are null.
impl Dependencies {
    /// Names the capture that a stream is in.
    pub(super) fn capture_id(driver: &Driver, stream: Handle) -> Result<u64, Code> {
        let get_info: GetCaptureInfo = unsafe { driver.optional(GET_CAPTURE_INFO) }?;
        output(|id| unsafe {
            get_info(stream, &mut 0, id, ptr::null_mut(), ptr::null_mut(), ptr::null_mut())
        })
    }

    pub(super) fn of(driver: &Driver, stream: Handle) -> Result<Self, Code> {
        let get_info = unsafe { driver.optional(GET_CAPTURE_INFO) }?;
        let update = unsafe { driver.optional(&[c"cuStreamUpdateCaptureDependencies"]) }?;
        Ok(Self { stream, get_info, update })
    }

    pub(super) fn get(&self) -> Result<Vec<Handle>, Code> {
        let mut nodes = ptr::null();
        let count = output(|count| unsafe {
            (self.get_info)(self.stream, &mut 0, &mut 0, ptr::null_mut(), &mut nodes, count)
        })?;
        // The driver's array holds until the next call on the stream.
        Ok((0..count).map(|index| unsafe { *nodes.add(index) }).collect())
    }

    pub(super) fn set(&self, nodes: &[Handle]) -> Result<(), Code> {
        const REPLACE: c_uint = 1;
        let first = nodes.first().map_or(ptr::null(), ptr::from_ref);
        check(unsafe { (self.update)(self.stream, first, nodes.len(), REPLACE) })
    }
}
