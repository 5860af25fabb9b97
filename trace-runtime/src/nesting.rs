//! Where a span stands: in which chunk, under which parent, and what it inherits. Rust keeps
//! this on a stack per thread and Python in a context variable, so it is a plain value.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::cuda::Stream;
use crate::fields::Value;
use crate::flight::SlotIndex;
use crate::lane::Lane;
use crate::recorder::{self, Core, Seen};
use crate::registry;
use crate::settings::Scope;
use crate::step::Step;

#[derive(Clone, Default)]
enum Site {
    /// In no chunk, on the global recorder.
    #[default]
    Global,
    /// In no chunk.
    Outside(Arc<Core>),
    /// In work that gets no rows, such as a decode step.
    Watched(Arc<Lane>),
    In(Arc<Step>),
}

#[derive(Clone)]
pub(crate) enum Layer {
    Number(i64),
    Name(Arc<str>),
}

impl Layer {
    #[inline]
    pub(crate) fn from_value(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Signed(number) => Some(Self::Number(number)),
            Value::Unsigned(number) => number.try_into().ok().map(Self::Number),
            Value::Text(name) => Some(Self::Name(name.into())),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn value(&self) -> Value<'_> {
        match self {
            Self::Number(number) => Value::Signed(*number),
            Self::Name(name) => Value::Text(name),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Inherited {
    pub(crate) parent: Option<u64>,
    pub(crate) parent_slot: Option<SlotIndex>,
    pub(crate) layer: Option<Layer>,
    pub(crate) stream: Option<Stream>,
}

/// The place that a span or chunk makes for the spans inside it.
#[derive(Clone, Default)]
pub struct Nesting {
    site: Site,
    pub(crate) inherited: Inherited,
}

impl Nesting {
    pub(crate) fn outside(core: Arc<Core>) -> Self {
        Self { site: Site::Outside(core), inherited: Inherited::default() }
    }

    pub(crate) fn inside(step: Arc<Step>, inherited: Inherited) -> Self {
        Self { site: Site::In(step), inherited }
    }

    pub(crate) fn watched(lane: Arc<Lane>, parent_slot: Option<SlotIndex>) -> Self {
        Self { site: Site::Watched(lane), inherited: Inherited { parent_slot, ..Inherited::default() } }
    }

    #[inline]
    pub(crate) fn watched_lane(&self) -> Option<&Arc<Lane>> {
        match &self.site {
            Site::Watched(lane) if !lane.is_inherited() => Some(lane),
            _ => None,
        }
    }

    /// Whether it is in a chunk or span that is recorded, or would be but for sampling or loss.
    pub(crate) fn is_in_chunk(&self) -> bool {
        matches!(&self.site, Site::In(step) if !step.is_over())
    }

    /// The same place for another thread, on which the per-thread stream is another stream.
    pub fn for_other_thread(&self) -> Self {
        let mut nesting = self.clone();
        nesting.inherited.stream.take_if(|stream| stream.is_per_thread());
        nesting
    }

    #[inline]
    pub(crate) fn parts(&mut self) -> Option<(&Step, &mut Inherited)> {
        match &self.site {
            Site::In(step) => Some((step, &mut self.inherited)),
            _ => None,
        }
    }

    /// The recorder that work at this place goes to.
    #[inline]
    pub(crate) fn core(nesting: Option<&Self>) -> Option<&Arc<Core>> {
        match nesting.map(|nesting| &nesting.site) {
            Some(Site::Outside(core)) => Some(core),
            Some(Site::Watched(lane)) => Some(&lane.core),
            Some(Site::In(step)) => Some(&step.lane.core),
            Some(Site::Global) | None => recorder::global(),
        }
    }

    /// Becomes the place of a span inside `outer`. False if such a span is not to be recorded.
    /// A step that it already holds is kept, which spares the reference count.
    #[inline]
    pub(crate) fn enter(&mut self, outer: Option<&Self>) -> bool {
        match outer {
            Some(Self { site: Site::In(step), inherited }) if !step.is_over() => {
                if !matches!(&self.site, Site::In(held) if Arc::ptr_eq(held, step)) {
                    self.site = Site::In(step.clone());
                }
                let Inherited { parent, parent_slot, layer, stream } = &mut self.inherited;
                (*parent, *parent_slot) = (inherited.parent, inherited.parent_slot);
                layer.clone_from(&inherited.layer);
                // A spare frame has none.
                if inherited.stream.is_some() {
                    stream.clone_from(&inherited.stream);
                }
                !step.lane.is_stopped()
            }
            _ => Self::outside_any_chunk(outer)
                .map(|step| *self = Self::inside(step, Inherited::default()))
                .is_some(),
        }
    }

    #[inline(never)]
    fn outside_any_chunk(outer: Option<&Self>) -> Option<Arc<Step>> {
        let core = Self::core(outer)?;
        if core.settings.scope == Scope::Prefill {
            core.saw(Seen::IgnoredSpan);
            return None;
        }
        registry::lane_of(core).filter(|step| !step.lane.is_stopped() && !step.lane.is_paused.load(Relaxed))
    }
}
