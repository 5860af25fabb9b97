//! Finds which of a crate's top-level modules import which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, ItemMod, ItemUse, UseTree};

/// Each top-level module, with the others that it imports.
pub type Graph = BTreeMap<String, BTreeSet<String>>;

/// The names in a path, such as `["recipe", "Entry"]`.
type Segments = Vec<String>;

/// `root` is the crate's `lib.rs` or `main.rs`.
pub fn import_graph(root: &Path) -> Graph {
    let mut collector = Collector { source_folder: root.with_file_name(""), ..Collector::default() };
    collector.visit_source_file(root);

    let mut graph: Graph =
        collector.top_level.iter().map(|module| (module.clone(), BTreeSet::new())).collect();
    for (user, path) in &collector.mentions {
        if let Some(used) = collector.defining_module(path)
            && used != user
            && let Some(imports) = graph.get_mut(user)
        {
            imports.insert(used.clone());
        }
    }
    graph
}

#[derive(Default)]
struct Collector {
    source_folder: PathBuf,
    /// The module being visited.
    module: Segments,
    /// The top-level modules that have files. An inline one, such as `__private`, only re-exports.
    top_level: BTreeSet<String>,
    /// A top-level module, and a path from the crate's root that it mentions.
    mentions: Vec<(String, Segments)>,
    /// For `pub use a::Thing;` in the root's file, this maps `Thing` to `a::Thing`.
    re_exports: BTreeMap<Segments, Segments>,
}

impl Collector {
    fn visit_source_file(&mut self, path: &Path) {
        let text = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        self.visit_file(&syn::parse_file(&text).unwrap_or_else(|error| panic!("{path:?}: {error}")));
    }

    fn is_in_root_file(&self) -> bool {
        self.module.first().is_none_or(|top| !self.top_level.contains(top))
    }

    /// The top-level module that a path leads to, through the root's re-exports.
    fn defining_module<'a>(&'a self, path: &'a [String]) -> Option<&'a String> {
        let top = path.first()?;
        if self.top_level.contains(top) {
            return Some(top);
        }
        let (alias, original) = self.re_exports.iter().find(|(alias, _)| path.starts_with(alias))?;
        // `use name;` of another crate stands for itself.
        if original.starts_with(alias) { None } else { self.defining_module(original) }
    }

    /// A path as it is written in the current module, as a path from the crate's root.
    fn absolute(&self, written: &[String]) -> Segments {
        let mut path = self.module.clone();
        for segment in written {
            match segment.as_str() {
                "crate" => path.clear(),
                "self" => {}
                "super" => path.truncate(path.len().saturating_sub(1)),
                _ => path.push(segment.clone()),
            }
        }
        path
    }

    fn mention(&mut self, written: &[String]) {
        if let Some(user) = self.module.first() {
            self.mentions.push((user.clone(), self.absolute(written)));
        }
    }

    fn add_use(&mut self, mut written: Segments, tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(path) => {
                written.push(path.ident.to_string());
                return self.add_use(written, &path.tree);
            }
            UseTree::Group(group) => {
                for item in &group.items {
                    self.add_use(written.clone(), item);
                }
                return;
            }
            UseTree::Glob(_) => {
                assert!(!self.module.is_empty(), "a `*` in the root hides where names come from; list them");
                return self.mention(&written);
            }
            UseTree::Name(name) => (&name.ident, &name.ident),
            UseTree::Rename(rename) => (&rename.ident, &rename.rename),
        };
        written.push(name.to_string());
        if self.is_in_root_file() {
            self.re_exports.insert(self.absolute(&[alias.to_string()]), self.absolute(&written));
        } else {
            self.mention(&written);
        }
    }

    /// syn does not parse what is inside a macro, so there a path is any run of names joined by `::`.
    fn add_paths_in(&mut self, tokens: TokenStream) {
        let mut written = Vec::new();
        let mut colons = 0;
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            let continues_path = colons == 2 && matches!(token, TokenTree::Ident(_));
            if !continues_path {
                self.mention(&written);
                written.clear();
            }
            colons = 0;
            match token {
                TokenTree::Ident(name) => written.push(name.to_string()),
                TokenTree::Group(group) => self.add_paths_in(group.stream()),
                _ => {}
            }
        }
        self.mention(&written);
    }
}

/// `#[cfg(test)]`, or `#[cfg(all(test, ..))]`.
fn is_only_for_tests(attribute: &Attribute) -> bool {
    let Ok(list) = attribute.meta.require_list() else { return false };
    let condition = list.tokens.to_string().replace(' ', "");
    list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("all(test,"))
}

impl Visit<'_> for Collector {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        if module.attrs.iter().any(is_only_for_tests) {
            return;
        }
        self.module.push(module.ident.to_string());
        if module.content.is_some() {
            visit::visit_item_mod(self, module);
        } else {
            self.top_level.insert(self.module[0].clone());
            let folder = self.source_folder.join(self.module.join("/"));
            let file = folder.with_extension("rs");
            self.visit_source_file(&if file.exists() { file } else { folder.join("mod.rs") });
        }
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let written: Segments = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        self.mention(&written);
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_paths_in(call.tokens.clone());
    }
}
