//! Makes an engine's "off" tree, which is its source byte for byte, and its "on" tree, which has
//! probes, the runtime and hashes.
//!
//! Both languages go through one pipeline. A parser makes an outline of each file, the recipe is
//! matched against the outlines, and text is inserted at the sites found. Nothing is ever removed
//! or reprinted. The languages differ only in the outline and in the text.
//!
//! ```
//! use overlay_builder::{Recipe, Sources, Tree};
//!
//! let folder = tempfile::tempdir()?;
//! let recipe = folder.path().join("recipe.toml");
//! std::fs::write(folder.path().join("engine.py"), "def step():\n    pass\n")?;
//! std::fs::write(&recipe, "name = 'a'\npackage = 'engine'\n[[probe]]\nfile = 'engine.py'\nfunction = 'step'")?;
//!
//! let recipe = Recipe::load(&recipe.to_string_lossy())?;
//! let sources = Sources::new(&[folder.path().into()])?;
//! assert!(Tree::plan(&recipe, &sources, true)?.diff().contains(r#"probe(("step",))"#));
//! # Ok::<(), anyhow::Error>(())
//! ```
//!
//! # Internals
//!
//! A module imports only those above it in this table.
//!
//! | Module | Its job |
//! |---|---|
//! | `files` | Lists, reads and hashes the engine's source files |
//! | `syntax` | Parses Python and Rust into an outline of functions, calls and statements |
//! | `recipe` | Loads and checks a recipe |
//! | `matching` | Finds the sites that a recipe names, or explains why there is none |
//! | `insert` | Writes the text of each probe, and inserts it |
//! | `runtime` | The recorder that an on tree carries, and the `Cargo.toml` edits that link it |
//! | `manifest` | `overlay.json`, `OVERLAY.sha256` and the overlay hash |
//! | `verify` | Proves that a tree is its base plus probes |
//! | `tree` | Plans a tree with all of the above, and writes it |
//! | `overlay` | A verified on tree, as a launcher sees it |
//! | `scan` | Lists what a probe could name |

#![warn(missing_docs)]

mod files;
mod insert;
mod manifest;
mod matching;
mod overlay;
mod recipe;
mod runtime;
mod scan;
mod syntax;
mod tree;
mod verify;

pub use files::sources::Sources;
pub use overlay::Overlay;
pub use recipe::Recipe;
pub use scan::{Listed, Scan, scan};
pub use syntax::language::Language;
pub use tree::Tree;
pub use tree::write::Written;
pub use verify::{Verdict, verify};
