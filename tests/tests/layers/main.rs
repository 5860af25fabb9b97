//! No crate of the workspace may have a circle of imports among its top-level modules.

mod imports;

use std::collections::BTreeSet;
use std::path::Path;

use cargo_metadata::{MetadataCommand, Target};

use imports::{Graph, import_graph};

/// Each import that is part of a circle, as `a -> b`. `root` is the crate's `lib.rs` or `main.rs`.
fn circular_imports(root: &Path) -> Vec<String> {
    let graph = import_graph(root);
    let mut found = Vec::new();
    for (module, imports) in &graph {
        for imported in imports {
            if reachable_from(&graph, imported).contains(module) {
                found.push(format!("{module} -> {imported}"));
            }
        }
    }
    found
}

fn reachable_from<'a>(graph: &'a Graph, start: &'a String) -> BTreeSet<&'a String> {
    let mut reached = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(module) = pending.pop() {
        if reached.insert(module) {
            pending.extend(&graph[module]);
        }
    }
    reached
}

#[test]
fn no_crate_has_a_circle_among_its_top_level_modules() {
    let workspace = MetadataCommand::new().no_deps().exec().unwrap();
    let is_in_src = |target: &&Target| target.src_path.parent().unwrap().ends_with("src");
    let mut found = Vec::new();
    for package in &workspace.packages {
        for target in package.targets.iter().filter(is_in_src) {
            for import in circular_imports(target.src_path.as_ref()) {
                found.push(format!("{}: {import}", package.name));
            }
        }
    }
    assert!(
        found.is_empty(),
        "these imports form circles; move what the modules share into one below them:\n{}",
        found.join("\n")
    );
}

/// The circular imports of a crate in which `a` imports `b`, `b` imports `c`, and `c` holds this code.
fn planted_circles(code_of_c: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let root = "mod a; mod b; mod c;
        pub use a::{Thing, Other as Renamed};
        pub mod __private { pub use crate::a::hidden; }";
    std::fs::create_dir(folder.path().join("b")).unwrap();
    for (path, code) in [
        ("lib.rs", root),
        ("a.rs", "use crate::b;"),
        ("b/mod.rs", "mod inner;"),
        ("b/inner.rs", "use super::super::c::Item;"),
        ("c.rs", code_of_c),
    ] {
        std::fs::write(folder.path().join(path), code).unwrap();
    }
    circular_imports(&folder.path().join("lib.rs"))
}

#[test]
fn a_planted_circle_is_named_however_its_import_is_spelt() {
    for code in [
        "use crate::a::Thing;",
        "use crate::{c::Item, a::{self, Thing}};",
        "use super::a::*;",
        "fn f() { crate::a::run::<u8>() }",
        "mod inner { type T = Vec<super::super::a::Thing>; }",
        "fn f() { println!(\"{}\", (crate::a::NAME)) }",
        "macro_rules! m { () => { $crate::a::run() } }",
        "use crate::Thing;",
        "use crate::Renamed;",
        "fn f() { crate::__private::hidden() }",
    ] {
        assert_eq!(planted_circles(code), ["a -> b", "b -> c", "c -> a"], "{code}");
    }
}

#[test]
fn tests_docs_and_paths_within_a_module_make_no_circle() {
    for code in [
        "#[cfg(test)] mod tests { use crate::a::Thing; }",
        "/// See [`crate::a`].\npub(crate) struct Item;",
        "mod a {} mod inner { use super::a; }",
        "use other::a::Thing;",
    ] {
        assert_eq!(planted_circles(code), [""; 0], "{code}");
    }
}
