//! Installing and steering the driver double.

use std::ffi::{CString, c_char};
use std::path::Path;
use std::sync::LazyLock;

use libloading::Library;
use tempfile::TempDir;

/// A folder that holds the double under the real driver's names.
pub struct DoubleFolder(TempDir);

impl DoubleFolder {
    /// The copy lacks the `without` symbols, as an older driver would.
    pub fn new(without: &[&str]) -> Self {
        let built = std::env::current_exe().unwrap().with_file_name("libcuda_double.so");
        let folder = TempDir::new().unwrap();
        let mut bytes = std::fs::read(built).unwrap();
        for symbol in without {
            let name = format!("\0{symbol}\0");
            let at = bytes.windows(name.len()).position(|window| window == name.as_bytes()).unwrap();
            bytes[at + 1] = b'X';
        }
        std::fs::write(folder.path().join("libcuda.so.1"), bytes).unwrap();
        for name in ["libcuda.so", "libnvidia-ml.so.1"] {
            std::os::unix::fs::symlink("libcuda.so.1", folder.path().join(name)).unwrap();
        }
        Self(folder)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

/// Sends the double a command, and returns its answer. The first one loads it, as an engine would.
pub fn gpu(command: impl AsRef<str>) -> usize {
    static LIBRARY: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap());
    let control = unsafe { LIBRARY.get::<unsafe extern "C" fn(*const c_char) -> i64>("cudaDoubleControl") };
    let command = CString::new(command.as_ref()).unwrap();
    let answer = unsafe { control.unwrap()(command.as_ptr()) };
    answer.try_into().unwrap_or_else(|_| panic!("{command:?} failed with CUDA error {}", -answer))
}

/// [`gpu`] with `format!`'s arguments.
#[macro_export]
macro_rules! gpu {
    ($($command:tt)*) => { $crate::gpu(format!($($command)*)) };
}
