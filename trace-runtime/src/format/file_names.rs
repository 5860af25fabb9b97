//! What the recorder calls its files. A file of any other name is a copy that somebody made, and is
//! never deleted.

/// While a file of this name is in the trace folder, no new chunk is recorded.
pub const PAUSE_FILE: &str = "PAUSE";

/// A file of this name in the trace folder asks for a kernel capture.
pub const CAPTURE_FILE: &str = "CAPTURE";

/// The folder in the trace folder that has a folder for each kernel capture.
pub const CAPTURES_FOLDER: &str = "captures";

/// Starts the name of the file that shows a process before it knows its rank.
pub const STARTING_PREFIX: &str = ".starting-";

const FRONT_END_PREFIX: &str = "requests-p";

/// Starts the names of a rank's segments and rings. With no rank, they are a front end's.
pub(crate) fn name_prefix(rank: Option<u32>) -> String {
    rank.map_or(FRONT_END_PREFIX.into(), |rank| format!("prefill-r{rank}-p"))
}

/// Containers reuse process ids, so a name may be taken. Each further `attempt` gives another.
pub(crate) fn segment_name(rank: Option<u32>, pid: u64, attempt: u64, segment: u64) -> String {
    let attempt = if attempt > 1 { format!("-{attempt}") } else { String::new() };
    let segment = if segment > 0 { format!(".{segment}") } else { String::new() };
    format!("{}{pid}{attempt}{segment}.jsonl", name_prefix(rank))
}

/// Whether the recorder could have given this name to that segment.
pub fn is_segment_name(name: &str, rank: Option<u32>, pid: u64, segment: u64) -> bool {
    let Some(rest) = name.strip_prefix(&name_prefix(rank)) else { return false };
    let stem = rest.split('.').next().unwrap_or_default();
    let attempt = stem.split_once('-').and_then(|(_, attempt)| attempt.parse().ok());
    name == segment_name(rank, pid, attempt.unwrap_or(1), segment)
}

/// Whether the recorder could have given this name to any segment.
pub fn is_any_segment_name(name: &str) -> bool {
    let number = |text: &str| text.split(['-', '.']).next()?.parse::<u64>().ok();
    let is_its_own = || {
        let rank = name.strip_prefix("prefill-r").and_then(number).and_then(|rank| rank.try_into().ok());
        let rest = name.strip_prefix(&name_prefix(rank))?;
        let segment = number(rest.split_once('.')?.1).unwrap_or(0);
        Some(is_segment_name(name, rank, number(rest)?, segment))
    };
    is_its_own() == Some(true)
}

/// Containers reuse process ids, and may share /dev/shm, so it has the time too.
pub(crate) fn ring_name(rank: u32, pid: u64, unix_ns: u64) -> String {
    format!("{}{pid}-{unix_ns:x}.flight", name_prefix(Some(rank)))
}

/// Whether the recorder gave this name to that process's ring.
pub fn is_ring_name(name: &str, rank: u32, pid: u64, unix_ns: u64) -> bool {
    name == ring_name(rank, pid, unix_ns)
}

#[cfg(test)]
mod tests {
    use super::{is_any_segment_name, is_segment_name};

    #[test]
    fn only_the_recorders_own_names_are_recognised() {
        assert!(is_segment_name("prefill-r1-p70.jsonl", Some(1), 70, 0));
        assert!(is_segment_name("prefill-r1-p70-2.3.jsonl", Some(1), 70, 3));
        assert!(is_any_segment_name("prefill-r1-p70-2.3.jsonl"));
        assert!(!is_any_segment_name("prefill-r1-p70-keep.jsonl"));
        assert!(is_segment_name("requests-p70-2.3.jsonl", None, 70, 3));
        assert!(is_any_segment_name("requests-p70.jsonl"));
        assert!(!is_any_segment_name("requests-prod.jsonl"));
        for copy in
            ["prefill-r1-p70-keep.jsonl", "prefill-r1-p70.jsonl.bak", "prefill-r1-p7.jsonl", "a.jsonl"]
        {
            assert!(!is_segment_name(copy, Some(1), 70, 0), "{copy}");
        }
    }
}
