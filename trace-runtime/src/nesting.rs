//! Where a span stands: in which chunk, under which parent, and what it inherits. Rust keeps
//! this on a stack per thread and Python in a context variable, so it is a plain value.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

use crate::cuda::Stream;
use crate::fields::Value;
use crate::lane::Lane;
use crate::recorder::{self, Core, Seen};
use crate::registry;
use crate::settings::Scope;

/// What the spans of one chunk share. Spans outside any chunk share one with no number.
pub(crate) struct Step {
    pub(crate) lane: Arc<Lane>,
    pub(crate) number: Option<u64>,
    /// False if the whole chunk is being dropped.
    pub(crate) admitted: bool,
    pub(crate) spans: AtomicU64,
    pub(crate) dropped: AtomicU64,
    pub(crate) closed: AtomicBool,
}

impl Step {
    pub(crate) fn new(lane: Arc<Lane>, number: Option<u64>, admitted: bool) -> Arc<Self> {
        let (spans, dropped, closed) = Default::default();
        Arc::new(Self { lane, number, admitted, spans, dropped, closed })
    }

    pub(crate) fn outside(lane: Arc<Lane>) -> Arc<Self> {
        Self::new(lane, None, true)
    }

    #[inline]
    fn is_over(&self) -> bool {
        self.closed.load(Relaxed) || self.lane.is_inherited()
    }

    /// Counts a span that got no room, against its chunk if that chunk has rows.
    pub(crate) fn count_dropped(&self) {
        let has_rows = self.admitted && self.number.is_some();
        let count = if has_rows { &self.dropped } else { &self.lane.dropped_spans };
        count.fetch_add(1, Relaxed);
    }
}

#[derive(Clone)]
enum Site {
    /// In no chunk, or in one that is not timed.
    Outside(Arc<Core>),
    In(Arc<Step>),
}

#[derive(Clone)]
pub(crate) enum Layer {
    Number(i64),
    Name(Arc<str>),
}

impl Layer {
    pub(crate) fn from_value(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Signed(number) => Some(Self::Number(number)),
            Value::Unsigned(number) => number.try_into().ok().map(Self::Number),
            Value::Text(name) => Some(Self::Name(name.into())),
            _ => None,
        }
    }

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
    pub(crate) layer: Option<Layer>,
    pub(crate) stream: Option<Stream>,
}

/// The place that a span or chunk makes for the spans inside it.
#[derive(Clone)]
pub struct Nesting {
    site: Site,
    inherited: Inherited,
}

impl Nesting {
    pub(crate) fn outside(core: Arc<Core>) -> Self {
        Self { site: Site::Outside(core), inherited: Inherited::default() }
    }

    #[inline]
    pub(crate) fn inside(step: Arc<Step>, inherited: Inherited) -> Self {
        Self { site: Site::In(step), inherited }
    }

    /// The same place for another thread, on which the per-thread stream is another stream.
    pub fn for_other_thread(&self) -> Self {
        let mut nesting = self.clone();
        nesting.inherited.stream.take_if(|stream| stream.is_per_thread());
        nesting
    }

    /// The recorder that work at this place goes to.
    #[inline]
    pub(crate) fn core(nesting: Option<&Self>) -> Option<&Arc<Core>> {
        match nesting.map(|nesting| &nesting.site) {
            Some(Site::Outside(core)) => Some(core),
            Some(Site::In(step)) => Some(&step.lane.core),
            None => recorder::global(),
        }
    }

    /// The step that a span at this place belongs to, or `None` if it is not to be recorded.
    #[inline]
    pub(crate) fn resolve(nesting: Option<&Self>) -> Option<(Arc<Step>, Inherited)> {
        let (step, inherited) = match nesting {
            Some(Self { site: Site::In(step), inherited }) if !step.is_over() => {
                (step.clone(), inherited.clone())
            }
            _ => {
                let core = Self::core(nesting)?;
                if core.settings.scope == Scope::Prefill {
                    core.saw(Seen::IgnoredSpan);
                    return None;
                }
                (registry::lane_of(core)?, Inherited::default())
            }
        };
        (!step.lane.is_stopped()).then_some((step, inherited))
    }
}
