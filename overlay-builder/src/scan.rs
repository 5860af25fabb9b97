//! Lists what a probe could name.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use rayon::prelude::*;
use wildmatch::WildMatch;

use crate::files::sources::Sources;
use crate::matching::parsed_file::ParsedFile;
use crate::syntax::depth::on_large_stacks;
use crate::syntax::language::Language;
use crate::syntax::outline::Function;

/// What [`scan`] found.
#[derive(Default)]
pub struct Scan {
    /// In the order of their files.
    pub functions: Vec<Listed>,
    /// Why some files could not be looked at.
    pub skipped: Vec<String>,
}

/// A function and its callees, spelt as a recipe spells them. It is meant to be displayed.
pub struct Listed {
    path: String,
    line: usize,
    name: String,
    refusal: Option<String>,
    callees: BTreeMap<String, usize>,
}

impl fmt::Display for Listed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let refusal = self.refusal.as_ref().map(|why| format!("  (takes no probe: {why})"));
        writeln!(f, "{}:{}  {}{}", self.path, self.line, self.name, refusal.unwrap_or_default())?;
        self.callees.iter().try_for_each(|(callee, count)| match count {
            1 => writeln!(f, "    {callee}"),
            _ => writeln!(f, "    {callee}  ({count} calls)"),
        })
    }
}

/// Lists every function, or only those whose path, name or callee contains `pattern`.
pub fn scan(sources: &Sources, pattern: Option<&str>) -> Result<Scan> {
    let pattern = WildMatch::new(&format!("*{}*", pattern.unwrap_or_default()));
    let paths = sources.files_under("")?;
    let results: Vec<_> =
        on_large_stacks(|| Ok(paths.par_iter().map(|path| scan_file(sources, path, &pattern)).collect()))?;
    let mut scan = Scan::default();
    for result in results {
        match result {
            Ok(functions) => scan.functions.extend(functions),
            Err(error) => scan.skipped.push(format!("{error:#}")),
        }
    }
    Ok(scan)
}

fn scan_file(sources: &Sources, path: &str, pattern: &WildMatch) -> Result<Vec<Listed>> {
    let Some(language) = Language::of(path) else { return Ok(Vec::new()) };
    let file = ParsedFile::read(sources, path, language)?;
    Ok(file.outline.functions.iter().filter_map(|function| list(path, &file, function, pattern)).collect())
}

/// The function with all its callees if it matches, and otherwise with those that match, if any do.
fn list(path: &str, file: &ParsedFile, function: &Function, pattern: &WildMatch) -> Option<Listed> {
    let is_wanted = pattern.matches(path) || pattern.matches(&function.name);
    let mut callees = BTreeMap::new();
    for call in function.calls.iter().filter(|call| is_wanted || pattern.matches(&call.callee)) {
        *callees.entry(call.callee.clone()).or_default() += 1;
    }
    (is_wanted || !callees.is_empty()).then(|| Listed {
        path: path.into(),
        line: file.lines.at(function.head),
        name: function.name.clone(),
        refusal: function.refusal.clone(),
        callees,
    })
}
