//! Makes an engine's "off" tree, which is its source byte for byte, and its "on" tree, which has
//! probes, the runtime and hashes.
//!
//! Both languages go through one pipeline. A parser makes an outline of each file, the recipe is
//! matched against the outlines, and text is inserted at the places found. Nothing is ever removed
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
//! let (recipe, sources) = (Recipe::load(&recipe.to_string_lossy())?, Sources::new(&[folder.path().into()])?);
//! assert!(Tree::plan(&recipe, &sources, true)?.diff().contains(r#"span("step")"#));
//! # Ok::<(), anyhow::Error>(())
//! ```

#![warn(missing_docs)]

mod depth;
mod edit;
mod language;
mod manifest;
mod matching;
mod outline;
mod output;
mod overlay;
mod pins;
mod python;
mod recipe;
mod rust;
mod scan;
mod sites;
mod sources;
mod tree;
mod verify;

pub use language::Language;
pub use output::Written;
pub use overlay::Overlay;
pub use recipe::Recipe;
pub use scan::{Listed, Scan, scan};
pub use sources::Sources;
pub use tree::Tree;
pub use verify::{Verdict, verify};
