//! What is recorded, and how it is spelt: in the queue, in rows, and in file names.

mod built_in;
pub(crate) mod capture;
pub(crate) mod engine;
pub(crate) mod field;
pub(crate) mod file_names;
pub(crate) mod hashing;
pub(crate) mod json;
pub(crate) mod loss;
pub(crate) mod member;
pub(crate) mod message;
pub(crate) mod overlay;
pub(crate) mod packing;
pub(crate) mod placement;
pub(crate) mod request;
pub mod schema;
