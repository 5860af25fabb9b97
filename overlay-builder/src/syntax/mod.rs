//! Parsing. Python and Rust files both become an outline: the functions, calls and statements where a
//! probe can go. A recipe's expressions are checked here too.

pub(crate) mod depth;
pub(crate) mod language;
pub(crate) mod line_numbers;
pub(crate) mod outline;
pub(crate) mod python;
pub(crate) mod rust;
