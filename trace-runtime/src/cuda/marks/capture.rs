//! Leaves a span's two marks in the graph that its stream is being captured into.

use super::context::Marks;
use super::sites::{MAX_SITES, Site, SiteId};
use crate::cuda::driver::{CaptureStatus, Code, Driver};
use crate::cuda::stream::Stream;
use crate::format::overlay::declare_skipped_in_capture;
use crate::format::packing::Packed;
use crate::sys::fork::Generation;
use crate::sys::warning::WarnOnce;

/// A stream that is being captured.
pub(crate) struct Capture {
    /// `None` if its context has none.
    marks: Option<&'static Marks>,
    stream: Stream,
}

fn context_of(driver: &Driver, stream: &Stream) -> Result<(usize, u64), Code> {
    let context = stream.context.map_or_else(|| driver.stream_context(stream.handle), Ok)?;
    Ok((context, driver.context_id(context)?))
}

/// Sets marks up for the context of a stream that is not being captured. The first time, this may wait for the GPU.
pub fn prepare_marks(stream: &Stream) {
    if let Ok(driver) = Driver::get()
        && driver.capture_status(stream.handle) == Ok(CaptureStatus::None)
        && let Ok((context, context_id)) = context_of(driver, stream)
    {
        Marks::find_or_set_up(driver, context, context_id, stream.handle);
    }
}

impl Capture {
    /// `None` unless the stream is in a capture that can take a kernel.
    pub(crate) fn of(stream: &Stream) -> Option<Self> {
        static NOT_SET_UP: WarnOnce = WarnOnce::new();
        let driver = Driver::get().ok()?;
        if driver.capture_status(stream.handle) != Ok(CaptureStatus::Active) {
            return None;
        }
        let (_, context_id) = context_of(driver, stream).ok()?;
        let marks = Marks::find(context_id).unwrap_or_else(|| {
            NOT_SET_UP.warn(
                "a graph gets no marks, because they cannot be set up inside a capture; open any span on \
                 that GPU first, as a warm-up pass does",
            );
            None
        });
        Some(Self { marks, stream: stream.clone() })
    }

    /// Leaves a span's first mark. If it cannot, the trace says that the phase was skipped.
    pub(crate) fn start(self, site: Site) -> Option<OpenMark> {
        let body = site.body.clone();
        let started = self.try_start(site);
        if started.is_none() {
            declare_skipped_in_capture(Packed(&body).text());
        }
        started
    }

    fn try_start(self, site: Site) -> Option<OpenMark> {
        static TOO_MANY: WarnOnce = WarnOnce::new();
        let Self { marks, stream } = self;
        let marks = marks?;
        let Some(site) = marks.sites.find_or_add(site, stream.handle) else {
            TOO_MANY.warn(format_args!(
                "graphs hold {MAX_SITES} different spans, so further ones get no marks; use fewer phases"
            ));
            return None;
        };
        let is_launched = marks.add_mark(stream.handle, site.mark_id(false));
        is_launched.then(|| OpenMark { marks, site, stream, generation: Generation::current() })
    }
}

/// A span whose first mark is in a graph. Dropping it leaves the second, perhaps in a later graph.
pub(crate) struct OpenMark {
    marks: &'static Marks,
    pub(crate) site: SiteId,
    stream: Stream,
    generation: Generation,
}

impl Drop for OpenMark {
    fn drop(&mut self) {
        if self.generation != Generation::current() {
            return;
        }
        let Self { marks, site, stream, .. } = self;
        let status = marks.driver.in_context(marks.context, || marks.driver.capture_status(stream.handle));
        let is_launched =
            status == Ok(CaptureStatus::Active) && marks.add_mark(stream.handle, site.mark_id(true));
        if !is_launched && let Some(entry) = marks.sites.set_unpaired(*site) {
            declare_skipped_in_capture(Packed(&entry.site.body).text());
        }
    }
}
