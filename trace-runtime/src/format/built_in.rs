/// An overlay's hash and probes. The copy of this crate in a Rust overlay has them filled in.
pub(super) const OVERLAY: Option<(&str, &[&str])> = None;
