//! Arguments that several subcommands share, and the parsers of numbers and times.

pub(crate) mod hosts;
pub(crate) mod input;
pub(crate) mod numbers;
pub(crate) mod time;
