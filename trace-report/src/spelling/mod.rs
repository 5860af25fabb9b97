//! The values of filters, as people type them in a flag or in a URL.

mod numbers;
mod times;

pub use numbers::{amount, range};
pub use times::{time, window};
