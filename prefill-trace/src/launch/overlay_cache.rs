//! Builds a recipe's overlay in the user's cache folder, unless it is there, and verifies it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cli_support::Progress;
use overlay_builder::{Overlay, Recipe, Sources, Tree};

/// Each candidate is a list of source folders that the recipe's paths may be relative to.
pub(super) fn build(recipe: &Recipe, candidates: &[Vec<PathBuf>], runtime: Option<&Path>) -> Result<Overlay> {
    let progress = Progress::spinner(format!("building the overlay of {}", recipe.package));
    let mut tree = plan_first_that_fits(recipe, candidates)?;
    for remark in tree.remarks() {
        progress.say(format_args!("note: {remark}"));
    }
    tree.add_runtime(runtime)?;

    let cache = user_cache().context("there is nowhere to keep the overlay; set XDG_CACHE_HOME")?;
    let folder = cache.join("prefill-trace/overlays").join(tree.cache_name());
    if !folder.exists() {
        tree.write(&folder).context("cannot keep the overlay; set XDG_CACHE_HOME to a writable folder")?;
    }
    let damaged = || format!("the cached overlay is damaged; remove {}", folder.display());
    let overlay = Overlay::open(&folder).with_context(damaged)?;
    // Writing again only compares, and so catches a tree whose own hashes were rewritten.
    ensure!(tree.write(&folder).is_ok(), damaged());
    Ok(overlay)
}

/// If none fits, the error is that of the first, which is the most likely.
fn plan_first_that_fits(recipe: &Recipe, candidates: &[Vec<PathBuf>]) -> Result<Tree> {
    let mut plans = candidates.iter().map(|folders| Tree::plan(recipe, &Sources::new(folders)?, true));
    let first = plans.next().with_context(|| format!("found no source for {}", recipe.package))?;
    first.or_else(|error| plans.find_map(Result::ok).ok_or(error))
}

fn user_cache() -> Option<PathBuf> {
    let folder_in =
        |variable| std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    folder_in("XDG_CACHE_HOME").or_else(|| Some(folder_in("HOME")?.join(".cache")))
}
