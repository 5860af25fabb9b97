//! Matches every entry of a recipe, and checks the counts and the nesting of what was found.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use super::candidates::Candidates;
use super::explain::why_unmatched;
use super::placement::Placement;
use super::sites::{Site, sites};
use crate::recipe::entry::Entry;
use crate::syntax::outline::extent;

const MAX_LISTED_ERRORS: usize = 5;
const MAX_LISTED_MATCHES: usize = 10;

pub(crate) struct Matches<'a> {
    pub(crate) by_file: BTreeMap<&'a str, Vec<Placement<'a>>>,
    /// One for each optional entry that matches nothing.
    pub(crate) remarks: Vec<String>,
}

impl<'a> Matches<'a> {
    pub(crate) fn find(candidates: &'a Candidates) -> Result<Self> {
        let mut by_file: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let mut unmatched = Vec::new();
        let mut matched_alternatives = BTreeSet::new();
        for (index, entry) in candidates.recipe.entries.iter().enumerate() {
            let found = placements(candidates, index).with_context(|| entry.location.clone())?;
            if found.is_empty() {
                unmatched.push(index);
                continue;
            }
            check_count(candidates, entry, &found)?;
            if let Some(label) = &entry.alternative {
                matched_alternatives.insert(label);
            }
            for placement in found {
                by_file.entry(placement.path).or_default().push(placement);
            }
        }
        let remarks = check_unmatched(candidates, &unmatched, &matched_alternatives)?;
        ensure!(
            !by_file.is_empty(),
            "no entry of the recipe matches anything in {}",
            candidates.sources.describe()
        );
        for placements in by_file.values() {
            check_nesting(candidates, placements)?;
        }
        Ok(Self { by_file, remarks })
    }
}

fn placements<'a>(candidates: &'a Candidates, entry_index: usize) -> Result<Vec<Placement<'a>>> {
    let entry = &candidates.recipe.entries[entry_index];
    let mut found = Vec::new();
    for (path, function) in candidates.named_functions(entry_index) {
        let has_variable = |needed| function.variables().any(|variable| variable == needed);
        if !entry.requires.iter().all(has_variable) {
            continue;
        }
        // A wildcard passes over a function that cannot take a probe. An exact name is an error.
        let is_named_exactly = function.names().any(|name| entry.functions.contains(name));
        let text = &candidates.parsed[path].text;
        for site in
            sites(&entry.anchor, function, text).with_context(|| format!("{path} {}", function.name))?
        {
            let placement = Placement { entry, entry_index, path, function, site };
            match placement.refusal() {
                None => found.push(placement),
                Some(why) if is_named_exactly => {
                    bail!(
                        "{} {} cannot take a probe: {why}",
                        file_and_line(candidates, &placement),
                        function.name
                    )
                }
                Some(_) => {}
            }
        }
    }
    Ok(found)
}

fn file_and_line(candidates: &Candidates, placement: &Placement) -> String {
    let line = candidates.parsed[placement.path].lines.at(placement.offset());
    format!("{}:{line}", placement.path)
}

/// Refuses a required entry that matches nothing, and returns a remark for each optional one.
fn check_unmatched(
    candidates: &Candidates,
    unmatched: &[usize],
    matched_alternatives: &BTreeSet<&String>,
) -> Result<Vec<String>> {
    let mut remarks = Vec::new();
    let mut errors = Vec::new();
    for &index in unmatched {
        let entry = &candidates.recipe.entries[index];
        if entry.alternative.as_ref().is_some_and(|label| matched_alternatives.contains(label)) {
            continue;
        }
        let what = match entry.phase.as_deref().or(entry.event.map(|event| event.name())) {
            Some(name) => format!("{} {name}", entry.kind),
            None => entry.kind.to_string(),
        };
        if entry.optional {
            remarks.push(format!("{}: the optional {what} matches nothing", entry.location));
        } else {
            let why = why_unmatched(candidates, index)?;
            errors.push(format!("{}: the {what} matches nothing: {why}", entry.location));
        }
    }
    errors.truncate(MAX_LISTED_ERRORS);
    ensure!(
        errors.is_empty(),
        "{}\nCorrect the recipe (`overlay-builder scan` lists the names), or set `optional = true`",
        errors.join("\n")
    );
    Ok(remarks)
}

fn check_count(candidates: &Candidates, entry: &Entry, found: &[Placement]) -> Result<()> {
    let Some(count) = entry.count.filter(|&count| count != found.len()) else { return Ok(()) };
    let mut list = String::new();
    for placement in found.iter().take(MAX_LISTED_MATCHES) {
        list += &format!("\n  {} {}", file_and_line(candidates, placement), placement.function.name);
    }
    bail!(
        "{}: expected {count} match(es), found {}; correct `count` or narrow the entry:{list}",
        entry.location,
        found.len()
    )
}

/// Refuses two ranges of statements in one file that overlap, with neither inside the other.
fn check_nesting(candidates: &Candidates, placements: &[Placement]) -> Result<()> {
    let mut ranges = Vec::new();
    for placement in placements {
        if let Site::Statements(_, statements) = placement.site {
            ranges.push((extent(statements), placement));
        }
    }
    for (first, earlier) in &ranges {
        for (second, later) in &ranges {
            let crosses = first.start < second.start && second.start < first.end && first.end < second.end;
            ensure!(
                !crosses,
                "{} and {} overlap at {} and cannot nest; put one inside the other, or apart",
                earlier.entry.location,
                later.entry.location,
                file_and_line(candidates, later)
            );
        }
    }
    Ok(())
}
