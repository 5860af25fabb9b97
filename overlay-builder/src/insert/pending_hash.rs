//! An instrumented Python file holds the overlay hash, and that hash covers the file. So the file is
//! hashed with a placeholder in it, which the real hash then replaces.

/// As long as a SHA-256 in hex.
pub(crate) const PENDING_HASH: &str = "prefill-trace-overlay-hash-goes-here-prefill-trace-overlay-hash-";

/// Replaces the first `old` by `new`, which has the same length.
pub(crate) fn swap_hash(bytes: &mut [u8], old: &str, new: &str) {
    let found = bytes.windows(new.len()).position(|window| window == old.as_bytes());
    if let Some(at) = found {
        bytes[at..at + new.len()].copy_from_slice(new.as_bytes());
    }
}
