//! The recipes of `configs/recipes`, which are compiled into the program.

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

use super::suggest::nearest;

static RECIPES: Dir = include_dir!("$CARGO_MANIFEST_DIR/embedded/recipes");

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    RECIPES.files().filter_map(|file| file.path().file_stem()?.to_str())
}

pub(super) fn text(name: &str) -> Result<&'static str> {
    RECIPES.get_file(format!("{name}.toml")).and_then(|file| file.contents_utf8()).with_context(|| {
        let names = nearest(name, names(), usize::MAX).join(", ");
        format!("there is no built-in recipe `{name}`; use one of {names}, or the path of a .toml file")
    })
}
