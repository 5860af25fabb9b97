//! What is recorded, and how it is spelt.

pub mod schema;
