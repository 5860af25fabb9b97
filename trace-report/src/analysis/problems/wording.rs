//! Problems as sentences. They are worded in this crate because its answers carry them as text.

use std::fmt::{Display, Formatter, Result};

use super::{Hole, NoClose, Problem};

impl Display for Problem<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::DamagedFile(damage) => damage.fmt(f),
            Self::MissingRanks { first, count, expected } => {
                let list = Vec::from_iter(first.iter().map(u32::to_string)).join(", ");
                let more = if *count > first.len() as u64 { ", ..." } else { "" };
                write!(f, "missing rank {list}{more} of {expected}; give every rank's file")
            }
            Self::InRank { rank, hole } => write!(f, "rank {rank} {hole}"),
            Self::InFrontEnd { pid: Some(pid), hole } => write!(f, "the front end with pid {pid} {hole}"),
            Self::InFrontEnd { pid: None, hole } => write!(f, "a front end {hole}"),
            Self::Disagreement { rank, chunks, example } => {
                write!(
                    f,
                    "ranks disagree: rank {rank} lacks {chunks} chunk(s) that others ran, such as {example}"
                )
            }
            Self::MixedOverlays(overlays) => {
                let each: Vec<_> =
                    overlays.iter().map(|(hash, rank)| format!("{hash:.12} on rank {rank}")).collect();
                write!(f, "ranks ran different overlays: {}", each.join(", "))
            }
        }
    }
}

impl Display for Hole<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Gap { reason, gap } => {
                let mut lost = Vec::new();
                if gap.spans > 0 || gap.pt_notes > 0 || gap.pt_request_rows == 0 {
                    lost.push(format!("{} span(s)", gap.spans));
                }
                for (count, what) in [(gap.pt_notes, "note(s)"), (gap.pt_request_rows, "request row(s)")] {
                    lost.extend((count > 0).then(|| format!("{count} {what}")));
                }
                write!(f, "has a gap: {} lost ({reason})", lost.join(" and "))
            }
            Self::RequestRowCountDiffers { written, found } => {
                write!(f, "wrote {written} request rows, but its file holds {found}")
            }
            Self::RequestRowsLostAtEnd(count) => {
                write!(f, "ended before it could write {count} request row(s)")
            }
            Self::OutlivedByRanks => f.write_str("was killed, and the ranks went on without it"),
            Self::MissingSegment(segment) => write!(f, "lacks segment {segment}; give all its files"),
            Self::NoOpen => f.write_str("has no trace.open: the start of its file is missing"),
            Self::NoClose(cause) => write!(f, "has no trace.close: {cause}"),
            Self::MissingEvents(count) => write!(f, "has a gap: {count} event number(s) are missing"),
            Self::SpanCountDiffers { written, found } => {
                write!(f, "wrote {written} spans, but its file holds {found}")
            }
            Self::LostSpans(count) => write!(f, "lost {count} span(s)"),
            Self::CutChunks(count) => {
                write!(f, "has {count} chunk(s) that lack their chunk.begin or chunk.end")
            }
        }
    }
}

impl Display for NoClose<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::LostAtEnd(spans) => {
                write!(f, "it ended while it could not write, and lost {spans} span(s) that way")
            }
            Self::GaveUp { lost } => {
                write!(f, "it ended while it could not write, and lost at least {lost} span(s) in all")
            }
            Self::DiedAlone => f.write_str("it died while idle, and the other ranks went on without it"),
            Self::Seen(seen) => seen.fmt(f),
            Self::Running => f.write_str("it is still running"),
            Self::RingNotFound(ring) => write!(
                f,
                "it is still running, or it died, or its last segment is missing. Its flight ring {} would tell; add \
                 the folder that holds it",
                ring.file_name().unwrap_or_default().display()
            ),
            Self::Unknown => f.write_str("it is still running, or it died"),
        }
    }
}
