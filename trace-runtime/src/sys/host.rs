//! Facts about the machine.

use std::ffi::{CStr, CString};
use std::path::Path;
use std::{io, mem};

pub(crate) fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the length leaves the last byte as a terminator.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    text_before_nul(&name)
}

/// The type and free space of the file system that holds `path`.
pub(crate) fn file_system(path: &Path) -> io::Result<libc::statfs> {
    let path = CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: zeros are a valid `statfs`, and both pointers outlive the call.
    unsafe {
        let mut found = mem::zeroed();
        if libc::statfs(path.as_ptr(), &mut found) == 0 { Ok(found) } else { Err(io::Error::last_os_error()) }
    }
}

/// The C string at the start of a buffer.
pub(crate) fn text_before_nul(bytes: &[u8]) -> String {
    let text = CStr::from_bytes_until_nul(bytes).unwrap_or_default();
    text.to_string_lossy().into_owned()
}
