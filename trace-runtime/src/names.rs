//! The names that rows keep for themselves. These are `const` so that macros can refuse them at
//! compile time.

/// Which row a field would be written to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowKind {
    /// A span or a note.
    Span,
    /// `chunk.begin`.
    Chunk,
}

const EVERY_ROW: &[&str] = &["phase", "rank", "step", "run", "members", "host_start_ns"];
const SPAN_ROW: &[&str] =
    &["event", "parent", "thread", "wall_ms", "cuda_ms", "cuda_start_ns", "stream", "failed"];
const CHUNK_ROW: &[&str] = &["decode_tokens", "decode_context_tokens"];

/// Whether a field of this name would collide with a key of its row.
pub const fn is_reserved_field(name: &str, kind: RowKind) -> bool {
    let own_keys = match kind {
        RowKind::Span => SPAN_ROW,
        RowKind::Chunk => CHUNK_ROW,
    };
    starts_with(name, "pt_") || is_among(name, EVERY_ROW) || is_among(name, own_keys)
}

/// Whether a phase of this name could be taken for one of the recorder's own rows.
pub const fn is_reserved_phase(phase: &str) -> bool {
    phase.is_empty() || starts_with(phase, "trace.") || starts_with(phase, "chunk.")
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

const fn starts_with(text: &str, prefix: &str) -> bool {
    let (text, prefix) = (text.as_bytes(), prefix.as_bytes());
    let mut at = 0;
    while at < prefix.len() && at < text.len() && text[at] == prefix[at] {
        at += 1;
    }
    at == prefix.len()
}
