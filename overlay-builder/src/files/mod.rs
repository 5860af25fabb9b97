//! Files on disk: the engine's source folders, a file's content, and links.

pub(crate) mod content;
pub(crate) mod links;
pub(crate) mod sources;

/// The file in a tree that says what the tree holds.
pub(crate) const MANIFEST: &str = "overlay.json";
/// The file in a tree that lists every hash, for `sha256sum -c`.
pub(crate) const SUMS: &str = "OVERLAY.sha256";
