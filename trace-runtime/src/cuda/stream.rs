//! How an engine names the stream that its work runs on.

use std::any::Any;
use std::sync::Arc;

const LEGACY: usize = 1;
const PER_THREAD: usize = 2;

/// Something of the engine's that must stay alive while the recorder uses a handle.
pub(super) type Owner = Arc<dyn Any + Send + Sync>;

/// A CUDA stream.
#[derive(Clone)]
pub struct Stream {
    pub(super) handle: usize,
    /// The context, where the engine's stream type knows it.
    pub(super) context: Option<usize>,
    owner: Option<Owner>,
}

impl Stream {
    /// The default stream of the calling thread's current context.
    pub const LEGACY: Self = Self { handle: LEGACY, context: None, owner: None };
    /// The calling thread's own stream in its current context.
    pub const PER_THREAD: Self = Self { handle: PER_THREAD, context: None, owner: None };

    /// A `CUstream` or `cudaStream_t`, as from another version of cudarc or from C.
    ///
    /// # Safety
    ///
    /// `handle` is 0, 1, 2 or a live stream, and stays so until every span that uses or inherits
    /// it has ended.
    pub const unsafe fn from_raw(handle: usize) -> Self {
        Self { handle, context: None, owner: None }
    }

    pub(crate) fn is_per_thread(&self) -> bool {
        self.handle == PER_THREAD
    }

    /// Whether the handle's meaning depends on the current context.
    pub(super) fn is_implicit(&self) -> bool {
        self.handle <= PER_THREAD
    }

    /// cudarc destroys a context with its last user, which may be before the last span is read.
    pub(super) fn context_owner(&self) -> Option<Owner> {
        #[cfg(feature = "cudarc")]
        if let Some(stream) = self.owner.as_ref()?.downcast_ref::<cudarc::driver::CudaStream>() {
            return Some(stream.context().clone());
        }
        self.owner.clone()
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stream({:#x})", self.handle)
    }
}

/// What `stream = ..` accepts: a [`Stream`], cudarc's `Arc<CudaStream>`, or an `Option` of either.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a stream that the recorder knows",
    note = "give cudarc 0.19's `Arc<CudaStream>`, or wrap a raw handle with `Stream::from_raw`"
)]
pub trait AsStream {
    /// The stream, or `None` to use the parent span's.
    fn as_stream(&self) -> Option<Stream>;
}

impl AsStream for Stream {
    fn as_stream(&self) -> Option<Stream> {
        Some(self.clone())
    }
}

impl<T: AsStream> AsStream for Option<T> {
    fn as_stream(&self) -> Option<Stream> {
        self.as_ref()?.as_stream()
    }
}

impl<T: AsStream + ?Sized> AsStream for &T {
    fn as_stream(&self) -> Option<Stream> {
        (**self).as_stream()
    }
}

#[cfg(feature = "cudarc")]
impl AsStream for Arc<cudarc::driver::CudaStream> {
    fn as_stream(&self) -> Option<Stream> {
        let context = Some(self.context().cu_ctx() as usize);
        Some(Stream { handle: self.cu_stream() as usize, context, owner: Some(self.clone()) })
    }
}
