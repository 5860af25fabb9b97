//! What the `prefill-trace` and `overlay-builder` commands share: how they print and exit, and how
//! they read the text files that people write. It may change in any release.

#![warn(missing_docs)]

mod answer;
mod progress;
mod terminal;
mod text_file;

pub use answer::{Answer, completions, finish};
pub use progress::Progress;
pub use terminal::{plain, say};
pub use text_file::read_text;
