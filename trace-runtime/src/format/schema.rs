//! The row format: its kinds of row, their phases, their keys and the keys' types. The writer, the
//! reader and the exporters take every name from here. `docs/format.md` says what each means.

/// The version of the row format.
pub const FORMAT: u32 = 1;

/// The phases that the recorder or the reader gives a meaning to.
#[allow(missing_docs)]
pub mod phase {
    pub const TRACE_OPEN: &str = "trace.open";
    pub const TRACE_CLOCK: &str = "trace.clock";
    pub const TRACE_ENGINE: &str = "trace.engine";
    pub const TRACE_REQUEST: &str = "trace.request";
    pub const TRACE_CHUNK: &str = "trace.chunk";
    pub const TRACE_SKIP: &str = "trace.skip";
    pub const TRACE_PAUSE: &str = "trace.pause";
    pub const TRACE_RESUME: &str = "trace.resume";
    pub const TRACE_GAP: &str = "trace.gap";
    pub const TRACE_IDLE: &str = "trace.idle";
    pub const TRACE_BUSY: &str = "trace.busy";
    pub const TRACE_CLOSE: &str = "trace.close";
    pub const CHUNK_BEGIN: &str = "chunk.begin";
    pub const CHUNK_END: &str = "chunk.end";
    /// The span of a whole chunk.
    pub const CHUNK_TOTAL: &str = "chunk.total";
    /// One layer of the model. Its own time is in no phase.
    pub const LAYER: &str = "layer";
    /// A CUDA graph's replay. Its own time is in no phase.
    pub const GRAPH_REPLAY: &str = "graph.replay";
    /// Compiled code between two attention calls.
    pub const COMPILED_PIECE: &str = "compiled.piece";
    /// A pipeline stage's wait for the stage before.
    pub const RECEIVE: &str = "collective.recv";
    /// The note for one planned piece of an indexer's work.
    pub const INDEXER_PLAN: &str = "indexer.plan";

    /// In the flight ring alone: a step that only decodes.
    pub const CHUNK_DECODE: &str = "chunk.decode";
    /// In the flight ring alone: a step that began while recording was paused.
    pub const CHUNK_PAUSED: &str = "chunk.paused";
    /// In the flight ring alone: a step that a chunk's `when` left out, such as a dummy run.
    pub const CHUNK_SKIPPED: &str = "chunk.skipped";

    pub const TRACE_PREFIX: &str = "trace.";
    pub const CHUNK_PREFIX: &str = "chunk.";
    pub const COLLECTIVE_PREFIX: &str = "collective.";
    /// Put before a user's phase that would otherwise be a reserved one.
    pub const USER_PREFIX: &str = "user.";

    /// Whether spans of this phase exchange data between ranks.
    #[inline]
    pub fn is_collective(phase: &str) -> bool {
        phase.starts_with(COLLECTIVE_PREFIX)
    }
}

/// What a key holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    /// A whole number that is not negative.
    Count,
    /// Any number.
    Number,
    /// `true` or `false`.
    Flag,
    /// A string.
    Text,
    /// A whole number or a string.
    Label,
    /// An array.
    List,
    /// An object.
    Map,
}

macro_rules! keys {
    ($($constant:ident = $name:literal: $value_type:ident,)*) => {
        /// Every key that has a meaning.
        #[allow(missing_docs)]
        pub mod key {
            $(pub const $constant: &str = $name;)*

            /// Starts every key that was added after release one, and could meet a user's field.
            pub const RESERVED_PREFIX: &str = "pt_";

            /// The same as bytes, for a parser to match.
            pub mod bytes {
                $(pub const $constant: &[u8] = $name.as_bytes();)*
            }

            /// Each as the writer spells it after another key, from the comma to the colon.
            pub mod spelt {
                $(pub const $constant: &[u8] = concat!(",\"", $name, "\":").as_bytes();)*
            }
        }

        /// Every key, with what it holds.
        pub const KEYS: &[(&str, ValueType)] = &[$(($name, ValueType::$value_type),)*];
    };
}

keys! {
    PHASE = "phase": Text,
    RANK = "rank": Count,
    STEP = "step": Count,
    HOST_START_NS = "host_start_ns": Count,

    // A span.
    EVENT = "event": Count,
    PARENT = "parent": Count,
    THREAD = "thread": Count,
    WALL_MS = "wall_ms": Number,
    CUDA_MS = "cuda_ms": Number,
    CUDA_START_NS = "cuda_start_ns": Count,
    STREAM = "stream": Count,
    PT_DEVICE = "pt_device": Count,
    FAILED = "failed": Flag,
    PT_AFTER_CHUNK = "pt_after_chunk": Flag,
    PT_IN_GRAPH = "pt_in_graph": Flag,

    // A user's fields that the reader understands.
    LAYER = "layer": Label,
    GROUP = "group": Label,

    // `chunk.begin` and `chunk.end`.
    DECODE_TOKENS = "decode_tokens": Count,
    DECODE_CONTEXT_TOKENS = "decode_context_tokens": Count,
    MEMBERS = "members": List,
    PT_CAPTURE = "pt_capture": Text,
    HOST_END_NS = "host_end_ns": Count,
    SPANS = "spans": Count,
    PENDING_EVENTS = "pending_events": Count,

    // An entry of `members`.
    REQUEST = "request": Text,
    CHUNK = "chunk": Text,
    PREFIX_TOKENS = "prefix_tokens": Count,
    NEW_TOKENS = "new_tokens": Count,
    BATCH_ROW_START = "batch_row_start": Count,
    BATCH_ROW_END = "batch_row_end": Count,

    // `trace.open`.
    FORMAT = "format": Count,
    RUN = "run": Text,
    PID = "pid": Count,
    HOST = "host": Text,
    UNIX_NS = "unix_ns": Count,
    SAMPLE = "sample": Number,
    WORLD_SIZE = "world_size": Count,
    GROUPS = "groups": Map,
    OVERLAY = "overlay": Text,
    PROBES = "probes": List,
    PT_UNFIT = "pt_unfit": List,
    FLIGHT = "flight": Text,
    SEGMENT = "segment": Count,
    PT_MODE = "pt_mode": Text,
    PT_BOOT = "pt_boot": Text,
    PT_PID_NAMESPACE = "pt_pid_namespace": Count,
    PT_LINEAGE = "pt_lineage": List,
    PT_JOB = "pt_job": Text,
    PT_CAN_CAPTURE = "pt_can_capture": Flag,
    PT_DIR = "pt_dir": Text,
    PT_LOST_AT_END = "pt_lost_at_end": Count,
    PT_REQUEST_ROWS_LOST = "pt_request_rows_lost": Count,

    // `trace.engine`.
    ENGINE = "engine": Text,
    VERSION = "version": Text,
    MODEL = "model": Text,
    PARALLEL = "parallel": Map,
    TOKEN_BUDGET = "token_budget": Count,

    // `trace.request`.
    STATE = "state": Text,
    PROMPT_TOKENS = "prompt_tokens": Count,
    CACHED_TOKENS = "cached_tokens": Count,
    ALIASES = "aliases": List,
    TRACEPARENT = "traceparent": Text,

    // `trace.chunk`.
    CPU_MS = "cpu_ms": Number,
    RUN_QUEUE_MS = "run_queue_ms": Number,
    VOLUNTARY_SWITCHES = "voluntary_switches": Count,
    INVOLUNTARY_SWITCHES = "involuntary_switches": Count,
    OTHER_THREADS_CPU_MS = "other_threads_cpu_ms": Number,
    GC_MS = "gc_ms": Number,
    COMPILE_MS = "compile_ms": Number,
    ALLOC_RETRIES = "alloc_retries": Count,
    DEVICE_ALLOCS = "device_allocs": Count,
    DEVICE_FREES = "device_frees": Count,
    SM_MHZ = "sm_mhz": Count,
    CLOCK_REASONS = "clock_reasons": Count,
    STEPS_BEFORE = "steps_before": Count,
    RUN_QUEUE_BEFORE_MS = "run_queue_before_ms": Number,
    GC_BEFORE_MS = "gc_before_ms": Number,
    COMPILE_BEFORE_MS = "compile_before_ms": Number,
    UNSAMPLED = "unsampled": Map,

    // The totals in `trace.close`, `trace.idle`, `trace.busy` and a later segment's `trace.open`.
    WRITTEN = "written": Count,
    LOST = "lost": Count,
    PT_SKIPPED = "pt_skipped": Count,
    PT_UNSAMPLED_CHUNKS = "pt_unsampled_chunks": Count,
    PT_PAUSED_CHUNKS = "pt_paused_chunks": Count,
    PT_REQUEST_ROWS = "pt_request_rows": Count,
    PT_HOST_END_NS = "pt_host_end_ns": Count,

    // `trace.clock`, `trace.skip` and `trace.gap`.
    DEVICE = "device": Count,
    NAME = "name": Text,
    ERROR_NS = "error_ns": Count,
    PROBE = "probe": Text,
    REASON = "reason": Text,
    PT_NOTES = "pt_notes": Count,

    // Only in exports.
    PT_STEP = "pt_step": Count,
    PT_PARENT = "pt_parent": Count,
    PT_PREFIX_TOKENS = "pt_prefix_tokens": Count,
    PT_NEW_TOKENS = "pt_new_tokens": Count,
    PT_TIME = "pt_time": Text,
    PT_REQUEST = "pt_request": Text,
    PT_EXCERPT = "pt_excerpt": Flag,
    PT_INCIDENT = "pt_incident": Map,
}

/// The values of `pt_capture`.
pub mod capture {
    /// A kernel capture's profiler ran during the chunk.
    pub const PROFILED: &str = "profiled";
    /// The chunk was not profiled, but may have waited for a capture to start or end.
    pub const DELAYED: &str = "delayed";
}

/// The names of the parallel groups that the recorder or the reader gives a meaning to.
pub mod group {
    /// Data parallelism: a rank's position in it is its replica.
    pub const DATA: &str = "dp";
    /// Pipeline parallelism: a rank's position in it is its stage.
    pub const PIPELINE: &str = "pp";
    /// Expert parallelism.
    pub const EXPERT: &str = "ep";
    /// The kinds of group whose members are mostly in several replicas.
    pub const ACROSS_REPLICAS: [&str; 5] = [DATA, EXPERT, "edp", "eplb", "moe_ep"];

    /// The kind of group that a `group` field names: `tp` for `tp:0` or `tp:0@8`.
    pub fn kind(name: &str) -> &str {
        name.split([':', '@']).next().unwrap_or(name)
    }
}

/// What a row is, going by its phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum RowKind {
    /// A span, `chunk.total` included, or a note.
    Span,
    ChunkBegin,
    ChunkEnd,
    Open,
    Clock,
    Engine,
    Request,
    Evidence,
    Skip,
    Pause,
    Resume,
    Gap,
    Idle,
    Busy,
    Close,
    /// A `trace.*` row of a later release.
    Unknown,
}

impl RowKind {
    /// The kind of every row that has this phase. It takes bytes, so that a parser need not check each
    /// span's phase for UTF-8.
    #[inline]
    pub fn of(phase: &[u8]) -> Self {
        if phase == phase::CHUNK_BEGIN.as_bytes() {
            return Self::ChunkBegin;
        }
        if phase == phase::CHUNK_END.as_bytes() {
            return Self::ChunkEnd;
        }
        if !phase.starts_with(phase::TRACE_PREFIX.as_bytes()) {
            return Self::Span;
        }
        match str::from_utf8(phase).unwrap_or_default() {
            phase::TRACE_OPEN => Self::Open,
            phase::TRACE_CLOCK => Self::Clock,
            phase::TRACE_ENGINE => Self::Engine,
            phase::TRACE_REQUEST => Self::Request,
            phase::TRACE_CHUNK => Self::Evidence,
            phase::TRACE_SKIP => Self::Skip,
            phase::TRACE_PAUSE => Self::Pause,
            phase::TRACE_RESUME => Self::Resume,
            phase::TRACE_GAP => Self::Gap,
            phase::TRACE_IDLE => Self::Idle,
            phase::TRACE_BUSY => Self::Busy,
            phase::TRACE_CLOSE => Self::Close,
            _ => Self::Unknown,
        }
    }

    /// The keys that the recorder may write in such a row, besides `phase`, `rank` and a user's fields.
    pub const fn keys(self) -> &'static [&'static str] {
        use key::*;
        match self {
            Self::Span => &[
                STEP,
                EVENT,
                PARENT,
                THREAD,
                HOST_START_NS,
                WALL_MS,
                CUDA_MS,
                CUDA_START_NS,
                STREAM,
                PT_DEVICE,
                FAILED,
                PT_AFTER_CHUNK,
                PT_IN_GRAPH,
            ],
            Self::ChunkBegin => {
                &[STEP, HOST_START_NS, DECODE_TOKENS, DECODE_CONTEXT_TOKENS, MEMBERS, PT_CAPTURE]
            }
            Self::ChunkEnd => &[STEP, HOST_END_NS, SPANS, PENDING_EVENTS],
            Self::Open => &[
                key::FORMAT,
                RUN,
                PID,
                HOST,
                UNIX_NS,
                HOST_START_NS,
                SAMPLE,
                PT_MODE,
                PT_BOOT,
                PT_PID_NAMESPACE,
                PT_LINEAGE,
                PT_JOB,
                PT_CAN_CAPTURE,
                FLIGHT,
                PT_DIR,
                SEGMENT,
                WRITTEN,
                LOST,
                PT_SKIPPED,
                PT_UNSAMPLED_CHUNKS,
                PT_PAUSED_CHUNKS,
                PT_REQUEST_ROWS,
                OVERLAY,
                PROBES,
                PT_UNFIT,
                WORLD_SIZE,
                GROUPS,
                PT_LOST_AT_END,
                PT_REQUEST_ROWS_LOST,
                PT_EXCERPT,
                PT_INCIDENT,
            ],
            Self::Clock => &[DEVICE, NAME, HOST_START_NS, ERROR_NS],
            Self::Engine => &[ENGINE, VERSION, MODEL, PARALLEL, TOKEN_BUDGET],
            Self::Request => {
                &[REQUEST, STATE, HOST_START_NS, PROMPT_TOKENS, CACHED_TOKENS, ALIASES, TRACEPARENT]
            }
            Self::Evidence => &[
                STEP,
                CPU_MS,
                RUN_QUEUE_MS,
                VOLUNTARY_SWITCHES,
                INVOLUNTARY_SWITCHES,
                OTHER_THREADS_CPU_MS,
                GC_MS,
                COMPILE_MS,
                ALLOC_RETRIES,
                DEVICE_ALLOCS,
                DEVICE_FREES,
                SM_MHZ,
                CLOCK_REASONS,
                STEPS_BEFORE,
                RUN_QUEUE_BEFORE_MS,
                GC_BEFORE_MS,
                COMPILE_BEFORE_MS,
                UNSAMPLED,
            ],
            Self::Skip => &[PROBE, REASON],
            Self::Pause | Self::Resume => &[STEP],
            Self::Gap => &[STEP, REASON, SPANS, PT_NOTES, PT_REQUEST_ROWS, PT_IN_GRAPH],
            Self::Idle | Self::Busy | Self::Close => &[
                WRITTEN,
                LOST,
                PT_SKIPPED,
                PT_UNSAMPLED_CHUNKS,
                PT_PAUSED_CHUNKS,
                PT_REQUEST_ROWS,
                PT_HOST_END_NS,
            ],
            Self::Unknown => &[],
        }
    }
}

/// Every row of a rank has the first two, and a flat export adds the others to every row.
const KEYS_OF_EVERY_ROW: &[&str] = &[key::PHASE, key::RANK, key::RUN, key::MEMBERS];

/// Whether a field of this name would collide with a key of its row. It is `const`, so that the macros can
/// refuse such a name at compile time.
pub const fn is_reserved_field(name: &str, kind: RowKind) -> bool {
    starts_with(name, key::RESERVED_PREFIX)
        || is_among(name, KEYS_OF_EVERY_ROW)
        || is_among(name, kind.keys())
}

/// Whether a phase of this name could be taken for one of the recorder's own rows.
pub const fn is_reserved_phase(name: &str) -> bool {
    name.is_empty() || starts_with(name, phase::TRACE_PREFIX) || starts_with(name, phase::CHUNK_PREFIX)
}

const fn is_among(name: &str, mut names: &[&str]) -> bool {
    while let [first, rest @ ..] = names {
        if name.len() == first.len() && starts_with(name, first) {
            return true;
        }
        names = rest;
    }
    false
}

/// `str::starts_with` is not `const`.
const fn starts_with(text: &str, prefix: &str) -> bool {
    let text = text.as_bytes();
    let prefix = prefix.as_bytes();
    let mut at = 0;
    while at < prefix.len() && at < text.len() && text[at] == prefix[at] {
        at += 1;
    }
    at == prefix.len()
}
