/// An overlay's hash, probes and unfit entries. The copy of this crate in a Rust overlay has them filled in.
pub(super) const OVERLAY: Option<(&str, &[&str], &[&str])> = None;
