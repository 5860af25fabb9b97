//! Finds the places that a recipe's entries name, and refuses to guess when they are not there.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use wildmatch::WildMatch;

use crate::language::Language;
use crate::outline::{Function, LineNumbers, Outline};
use crate::recipe::{Anchor, Entry, Kind, Recipe, nearest};
use crate::sites::{Site, extent, first_line, sites};
use crate::sources::{Content, Sources, is_glob};

pub(crate) struct Parsed {
    pub(crate) content: Content,
    pub(crate) text: String,
    pub(crate) lines: LineNumbers,
    pub(crate) outline: Outline,
}

impl Parsed {
    pub(crate) fn read(sources: &Sources, path: &str, language: Language) -> Result<Self> {
        let parse = || -> Result<_> {
            let content = sources.read_named(path)?;
            let text = language.text(&content.bytes)?.into_owned();
            Ok(Self { outline: language.outline(&text)?, lines: LineNumbers::new(&text), content, text })
        };
        parse().with_context(|| format!("cannot use {path}"))
    }
}

pub(crate) struct Placement<'a> {
    pub(crate) entry: &'a Entry,
    /// The entry's place in the recipe. Where two coincide, the lower is outside.
    pub(crate) rank: usize,
    pub(crate) function: &'a Function,
    pub(crate) site: Site<'a>,
}

impl Placement<'_> {
    pub(crate) fn phase(&self) -> &str {
        match (self.entry.kind, &self.entry.phase) {
            (Kind::Chunk, _) => "chunk.total",
            (_, phase) => phase.as_ref().unwrap_or(&self.function.name),
        }
    }

    pub(crate) fn offset(&self) -> usize {
        match self.site {
            Site::Whole => self.function.head,
            Site::Call(call) => call.range.start,
            Site::Statements(_, statements) => statements[0].range.start,
            Site::After(_, statement) => statement.range.start,
        }
    }

    fn refusal(&self) -> Option<&str> {
        let is_python_note = self.entry.kind == Kind::Note && self.entry.language == Language::Python;
        self.function.refusal.as_deref().or(match self.site {
            Site::Whole if is_python_note && self.function.returns.is_empty() => {
                Some("it returns no value to make a note from; use `after`")
            }
            Site::Call(call) => call.refusal,
            Site::Statements(_, statements) if statements.iter().any(|statement| statement.suspends) => {
                Some("the statements contain `.await`; probe the whole function")
            }
            Site::After(block, _) if block.is_detached && self.entry.kind == Kind::Chunk => {
                Some("the assignment is in a closure or an async block; open the chunk around a call")
            }
            _ => None,
        })
    }
}

/// Every file that the recipe names, parsed.
pub(crate) struct Candidates<'a> {
    recipe: &'a Recipe,
    sources: &'a Sources,
    files_of_entry: Vec<BTreeSet<String>>,
    pub(crate) parsed: BTreeMap<String, Parsed>,
}

#[derive(Default)]
pub(crate) struct Matches<'a> {
    pub(crate) by_file: BTreeMap<&'a str, Vec<Placement<'a>>>,
    pub(crate) remarks: Vec<String>,
}

impl<'a> Candidates<'a> {
    pub(crate) fn read(recipe: &'a Recipe, sources: &'a Sources) -> Result<Self> {
        let files_of = |entry: &Entry| {
            let mut files = BTreeSet::new();
            for pattern in &entry.files {
                let mut found = sources.matching(pattern).with_context(|| entry.place.clone())?;
                // A build script runs in the compiler, not in the engine.
                found.retain(|file| !is_build_script(sources, file));
                files.extend(found);
            }
            Ok(files)
        };
        let files_of_entry = recipe.entries.iter().map(files_of).collect::<Result<Vec<_>>>()?;
        let parse = |path: &String| {
            let parsed = Parsed::read(sources, path, recipe.language)?;
            ensure!(
                !parsed.outline.is_instrumented,
                "{path} is already instrumented; give --source the original"
            );
            Ok((path.clone(), parsed))
        };
        let paths: BTreeSet<_> = files_of_entry.iter().flatten().collect();
        // Collected in order first, so that the same input always gives the same error.
        let parsed: Vec<_> = paths.into_par_iter().map(parse).collect();
        Ok(Self { recipe, sources, files_of_entry, parsed: parsed.into_iter().collect::<Result<_>>()? })
    }

    pub(crate) fn matches(&self) -> Result<Matches<'_>> {
        let (mut matches, mut unmatched, mut met) = (Matches::default(), Vec::new(), BTreeSet::new());
        for (rank, entry) in self.recipe.entries.iter().enumerate() {
            let found = self.placements(rank).with_context(|| entry.place.clone())?;
            if found.is_empty() {
                unmatched.push(rank);
                continue;
            }
            self.check_count(entry, &found)?;
            met.extend(&entry.alternative);
            found
                .into_iter()
                .for_each(|(path, placement)| matches.by_file.entry(path).or_default().push(placement));
        }
        let mut errors = Vec::new();
        for (rank, entry) in unmatched.into_iter().map(|rank| (rank, &self.recipe.entries[rank])) {
            let what = entry
                .phase
                .as_ref()
                .map_or(entry.kind.to_string(), |phase| format!("{} {phase}", entry.kind));
            match (entry.alternative.as_ref().is_some_and(|label| met.contains(label)), entry.optional) {
                (true, _) => {}
                (false, true) => {
                    matches.remarks.push(format!("{}: the optional {what} matches nothing", entry.place))
                }
                (false, false) => errors.push(format!(
                    "{}: the {what} matches nothing: {}",
                    entry.place,
                    self.explain(rank)?
                )),
            }
        }
        if !errors.is_empty() {
            errors.truncate(5);
            bail!(
                "{}\nCorrect the recipe (`overlay-builder scan` lists the names), or set `optional = true`",
                errors.join("\n")
            );
        }
        ensure!(
            !matches.by_file.is_empty(),
            "no entry of the recipe matches anything in {}",
            self.sources.describe()
        );
        matches.by_file.iter().try_for_each(|(path, placements)| self.check_nesting(path, placements))?;
        Ok(matches)
    }

    fn functions(&self, rank: usize) -> impl Iterator<Item = (&str, &Function)> {
        let files = self.files_of_entry[rank].iter();
        files.flat_map(|path| {
            self.parsed[path].outline.functions.iter().map(move |function| (&**path, function))
        })
    }

    fn named_functions(&self, rank: usize) -> impl Iterator<Item = (&str, &Function)> {
        let patterns: Vec<_> =
            self.recipe.entries[rank].functions.iter().map(|name| WildMatch::new(name)).collect();
        self.functions(rank)
            .filter(move |(_, function)| names(function).any(|name| patterns.iter().any(|p| p.matches(name))))
    }

    fn placements(&self, rank: usize) -> Result<Vec<(&str, Placement<'_>)>> {
        let (entry, mut found) = (&self.recipe.entries[rank], Vec::new());
        for (path, function) in self.named_functions(rank) {
            if !entry.requires.iter().all(|needed| function.variables().any(|variable| variable == needed)) {
                continue;
            }
            let file = &self.parsed[path];
            let sites = sites(&entry.anchor, function, &file.text)
                .with_context(|| format!("{path} {}", function.name))?;
            for placement in sites.into_iter().map(|site| Placement { entry, rank, function, site }) {
                match placement.refusal() {
                    None => found.push((path, placement)),
                    Some(why) if names(function).any(|name| entry.functions.contains(name)) => {
                        bail!(
                            "{path}:{} {} cannot take a probe: {why}",
                            file.lines.at(placement.offset()),
                            function.name
                        )
                    }
                    Some(_) => {}
                }
            }
        }
        Ok(found)
    }

    fn check_count(&self, entry: &Entry, found: &[(&str, Placement)]) -> Result<()> {
        let Some(count) = entry.count.filter(|&count| count != found.len()) else { return Ok(()) };
        let locate = |(path, placement): &(&str, Placement)| {
            format!(
                "\n  {path}:{} {}",
                self.parsed[*path].lines.at(placement.offset()),
                placement.function.name
            )
        };
        let list: String = found.iter().take(10).map(locate).collect();
        bail!(
            "{}: expected {count} match(es), found {}; correct `count` or narrow the entry:{list}",
            entry.place,
            found.len()
        )
    }

    fn check_nesting(&self, path: &str, placements: &[Placement]) -> Result<()> {
        let range_of = |placement: &Placement| match placement.site {
            Site::Statements(_, statements) => Some(extent(statements)),
            _ => None,
        };
        let ranges: Vec<_> =
            placements.iter().filter_map(|placement| Some((range_of(placement)?, placement))).collect();
        for (first, earlier) in &ranges {
            let crosses = |(second, _): &&(Range<usize>, _)| {
                first.start < second.start && second.start < first.end && first.end < second.end
            };
            if let Some((second, later)) = ranges.iter().find(crosses) {
                bail!(
                    "{} and {} overlap at {path}:{} and cannot nest; put one inside the other, or apart",
                    earlier.entry.place,
                    later.entry.place,
                    self.parsed[path].lines.at(second.start)
                );
            }
        }
        Ok(())
    }

    /// The first thing that an entry names and that is not there, with what is there instead.
    fn explain(&self, rank: usize) -> Result<String> {
        let entry = &self.recipe.entries[rank];
        let missing = |what: &str, wanted: &[String], present: Vec<String>| {
            let nearest = nearest(wanted.first().map_or("", |first| first), present, 5);
            let hint = if nearest.is_empty() {
                "there is none at all".into()
            } else {
                format!("nearest: {}", nearest.join(", "))
            };
            format!("no {what} `{}`; {hint}", wanted.join("` or `"))
        };
        if self.files_of_entry[rank].is_empty() {
            let top = entry.files[0].split('/').next().filter(|top| !is_glob(top)).unwrap_or("");
            let mut present = self.sources.files_under(top)?;
            if present.is_empty() {
                present = self.sources.files_under("")?;
            }
            present.retain(|file| Language::of(file) == Some(entry.language));
            let hint = missing("file", &entry.files, present.into_iter().collect());
            return Ok(format!(
                "{hint} (paths are relative to {}, where it is missing)",
                self.sources.describe()
            ));
        }
        let named: Vec<_> = self.named_functions(rank).collect();
        let functions = || named.iter().map(|&(_, function)| function);
        let variables = || functions().flat_map(Function::variables).cloned().collect::<Vec<_>>();
        Ok(match &entry.anchor {
            _ if named.is_empty() => missing(
                "function",
                &entry.functions,
                self.functions(rank).map(|(_, function)| function.name.clone()).collect(),
            ),
            _ if entry.requires.iter().any(|needed| !variables().contains(needed)) => {
                missing("variable", &entry.requires, variables())
            }
            Anchor::Whole => "none of the functions can take a probe".into(),
            Anchor::Call(callees) => missing(
                "call to",
                callees,
                functions().flat_map(|function| &function.calls).map(|call| call.callee.clone()).collect(),
            ),
            Anchor::After(wanted) => missing("assignment to", wanted, variables()),
            Anchor::Statements { from, .. } => {
                let starts = named.iter().flat_map(|&(path, function)| {
                    let statements = function.blocks.iter().flat_map(|block| &block.statements);
                    statements.map(move |statement| first_line(&self.parsed[path].text, statement))
                });
                missing("statement that starts with", from, starts.collect())
            }
        })
    }
}

fn is_build_script(sources: &Sources, path: &str) -> bool {
    let package = path.strip_suffix("build.rs").filter(|folder| folder.is_empty() || folder.ends_with('/'));
    package.is_some_and(|folder| sources.locate(&format!("{folder}Cargo.toml")).is_some())
}

fn names(function: &Function) -> impl Iterator<Item = &String> {
    [&function.name].into_iter().chain(&function.aliases)
}
