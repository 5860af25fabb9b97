//! Matches every entry of a recipe, and checks the counts and the nesting of what was found.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use super::candidates::Candidates;
use super::explain::why_unmatched;
use super::placement::Placement;
use super::sites::{Site, sites};
use crate::recipe::Recipe;
use crate::recipe::entry::Entry;
use crate::syntax::outline::extent;

const MAX_LISTED_ERRORS: usize = 5;
const MAX_LISTED_MATCHES: usize = 10;

pub(crate) struct Matches<'a> {
    pub(crate) by_file: BTreeMap<&'a str, Vec<Placement<'a>>>,
    /// One for each entry that was left out.
    pub(crate) remarks: Vec<String>,
    /// The names of a built-in recipe's entries that do not fit this source.
    pub(crate) unfit: BTreeSet<String>,
}

impl<'a> Matches<'a> {
    pub(crate) fn find(candidates: &'a Candidates) -> Result<Self> {
        let mut matches = Self { by_file: BTreeMap::new(), remarks: Vec::new(), unfit: BTreeSet::new() };
        let mut unmatched = Vec::new();
        let mut matched_alternatives = BTreeSet::new();
        for (index, entry) in candidates.recipe.entries.iter().enumerate() {
            match counted_placements(candidates, index) {
                Ok(found) if found.is_empty() => unmatched.push(index),
                Ok(found) => {
                    matched_alternatives.extend(&entry.alternative);
                    for placement in found {
                        matches.by_file.entry(placement.path).or_default().push(placement);
                    }
                }
                Err(error) if entry.is_lenient() => matches.leave_out(entry, &format!("{error:#}")),
                Err(error) if entry.is_built_in => {
                    bail!("{}: {error:#}\n{}", entry.location, advice(candidates.recipe, true))
                }
                Err(error) => return Err(error.context(entry.location.clone())),
            }
        }
        unmatched.retain(|&index| {
            let alternative = &candidates.recipe.entries[index].alternative;
            !alternative.as_ref().is_some_and(|label| matched_alternatives.contains(label))
        });
        matches.check_unmatched(candidates, &unmatched)?;
        ensure!(
            !matches.by_file.is_empty(),
            "no entry of the recipe matches anything in {}",
            candidates.sources.describe()
        );
        for placements in matches.by_file.values() {
            check_nesting(candidates, placements)?;
        }
        Ok(matches)
    }

    fn leave_out(&mut self, entry: &Entry, why: &str) {
        let name = entry.name();
        // What follows is for the recipe's author.
        let cause = why.split(';').next().unwrap_or(why);
        self.remarks
            .push(format!("{}: {name} does not fit this release, and is left out: {cause}", entry.location));
        self.unfit.insert(name);
    }

    /// Refuses a required entry that matches nothing, and adds a remark for each other one.
    fn check_unmatched(&mut self, candidates: &Candidates, unmatched: &[usize]) -> Result<()> {
        let mut errors = Vec::new();
        let mut is_built_in = false;
        for &index in unmatched {
            let entry = &candidates.recipe.entries[index];
            let what = match entry.phase.as_deref().or(entry.event.map(|event| event.name())) {
                Some(name) => format!("{} {name}", entry.kind),
                None => entry.kind.to_string(),
            };
            if entry.optional {
                // In a built-in recipe it is for code that some releases do not have, so nothing is missing.
                if !entry.is_built_in {
                    self.remarks.push(format!("{}: the optional {what} matches nothing", entry.location));
                }
            } else if entry.is_lenient() {
                self.leave_out(entry, &why_unmatched(candidates, index)?);
            } else {
                is_built_in |= entry.is_built_in;
                let why = why_unmatched(candidates, index)?;
                errors.push(format!("{}: the {what} matches nothing: {why}", entry.location));
            }
        }
        errors.truncate(MAX_LISTED_ERRORS);
        ensure!(errors.is_empty(), "{}\n{}", errors.join("\n"), advice(candidates.recipe, is_built_in));
        if !self.unfit.is_empty() {
            self.remarks.extend(candidates.recipe.covers.clone());
        }
        Ok(())
    }
}

/// What to do about an entry that has to fit, and does not.
fn advice(recipe: &Recipe, is_built_in: bool) -> String {
    match &recipe.covers {
        Some(covers) if is_built_in => {
            format!("{covers}\nUse such a release, or write a recipe for this one")
        }
        _ => "Correct the recipe (`overlay-builder scan` lists the names), or set `optional = true`".into(),
    }
}

fn counted_placements<'a>(candidates: &'a Candidates, entry_index: usize) -> Result<Vec<Placement<'a>>> {
    let found = placements(candidates, entry_index)?;
    if !found.is_empty() {
        check_count(candidates, &candidates.recipe.entries[entry_index], &found)?;
    }
    Ok(found)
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

fn check_count(candidates: &Candidates, entry: &Entry, found: &[Placement]) -> Result<()> {
    let Some(count) = entry.count.filter(|&count| count != found.len()) else { return Ok(()) };
    let mut list = String::new();
    for placement in found.iter().take(MAX_LISTED_MATCHES) {
        list += &format!("\n  {} {}", file_and_line(candidates, placement), placement.function.name);
    }
    bail!("expected {count} match(es), found {}; correct `count` or narrow the entry:{list}", found.len())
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
