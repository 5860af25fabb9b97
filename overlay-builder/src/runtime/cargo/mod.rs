//! The Cargo packages of a tree, and the `Cargo.toml` edits that make them build with the carried runtime.

mod dependencies;
mod inherit;
pub(crate) mod packages;

const CARGO_TOML: &str = "Cargo.toml";
