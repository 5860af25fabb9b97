//! Reads an env file. It looks like shell, but nothing in it is ever run. No message shows a value,
//! since one may be a secret.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use cli_support::read_text;

use super::KEY;

const MOST_DEPTH: usize = 32;
const MOST_FILES: usize = 1000;
/// Linux passes no more to a program.
const MOST_BYTES: usize = 6 << 20;

pub(super) fn read(file: &Path) -> Result<BTreeMap<String, String>> {
    let mut reader = Reader::default();
    reader.include(file)?;
    Ok(reader.variables)
}

#[derive(Default)]
struct Reader {
    variables: BTreeMap<String, String>,
    /// The files being read, outermost first.
    open: Vec<PathBuf>,
    files_read: usize,
    assigned_bytes: usize,
}

enum Statement {
    Assign(String, String),
    Include(String),
}

impl Reader {
    fn include(&mut self, file: &Path) -> Result<()> {
        let (text, identity) = (read_text(file)?, file.canonicalize().unwrap_or(file.into()));
        self.files_read += 1;
        ensure!(self.files_read <= MOST_FILES, "includes are past the limit of {MOST_FILES} in all");
        ensure!(
            !self.open.contains(&identity),
            "{} includes itself; remove one `source` of the cycle",
            file.display()
        );
        ensure!(self.open.len() < MOST_DEPTH, "includes are nested past the limit of {MOST_DEPTH}");
        self.open.push(identity);
        let (mut rest, mut line) = (text.as_str(), 1);
        while !rest.is_empty() {
            let place = || format!("{} line {line}", file.display());
            let mut cursor = Cursor { rest, variables: &self.variables, may_use_key: false, depth: 0 };
            let statement = cursor.statement().with_context(place)?;
            let after = cursor.rest;
            match statement {
                Some(Statement::Assign(name, value)) => {
                    self.assigned_bytes += name.len() + value.len();
                    check_size(self.assigned_bytes).with_context(place)?;
                    self.variables.insert(name, value);
                }
                Some(Statement::Include(other)) => {
                    self.include(&file.with_file_name("").join(other)).with_context(place)?
                }
                None => {}
            }
            line += rest[..rest.len() - after.len()].matches('\n').count();
            rest = after;
        }
        self.open.pop();
        Ok(())
    }
}

fn check_size(bytes: usize) -> Result<()> {
    ensure!(bytes <= MOST_BYTES, "the values are past the limit of {} MiB", MOST_BYTES >> 20);
    Ok(())
}

struct Cursor<'text, 'reader> {
    rest: &'text str,
    variables: &'reader BTreeMap<String, String>,
    may_use_key: bool,
    depth: usize,
}

/// What ends the text being read.
#[derive(Clone, Copy, PartialEq)]
enum Until {
    LineEnd,
    /// The same, but quotes are text, as in `{"size": $SIZE}`.
    LineEndKeepingQuotes,
    DoubleQuote,
    Brace,
}

impl<'text> Cursor<'text, '_> {
    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, holds: impl Fn(char) -> bool) -> &'text str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !holds(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn blanks(&mut self) -> &'text str {
        self.take_while(|c| c == ' ' || c == '\t')
    }

    fn name(&mut self) -> &'text str {
        let is_start = self.rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        self.take_while(|c| is_start && (c.is_ascii_alphanumeric() || c == '_'))
    }

    fn is_at_line_end(&self) -> bool {
        self.rest.is_empty() || self.rest.starts_with(['\n', '#'])
    }

    fn keyword(&mut self, word: &str) -> bool {
        let after = self.rest.strip_prefix(word).filter(|after| after.starts_with([' ', '\t']));
        let after =
            after.map(|after| after.trim_start_matches([' ', '\t'])).filter(|after| !after.starts_with('='));
        after.map(|after| self.rest = after).is_some()
    }

    /// Reads up to and including the end of a line.
    fn statement(&mut self) -> Result<Option<Statement>> {
        self.blanks();
        let statement = if self.is_at_line_end() {
            None
        } else if self.keyword("source") || self.keyword(".") {
            Some(Statement::Include(self.value()?))
        } else {
            let (is_export, name) = (self.keyword("export"), self.name());
            self.may_use_key = name == KEY;
            self.blanks();
            let value = match !name.is_empty() && self.eat("=") {
                true => self.value()?,
                false if is_export && !name.is_empty() && self.is_at_line_end() => self.defined(name)?,
                false => bail!("expected NAME=value, `source FILE` or a comment; commands are never run"),
            };
            ensure!(!value.contains('\0'), "a variable cannot hold a NUL character; remove it");
            Some(Statement::Assign(name.into(), value))
        };
        self.take_while(|c| c != '\n');
        self.eat("\n");
        Ok(statement)
    }

    fn value(&mut self) -> Result<String> {
        if !self.blanks().is_empty() && self.is_at_line_end() {
            return Ok(String::new());
        }
        if self.rest.starts_with(['{', '[']) {
            return self.json().map_or_else(|| self.text(Until::LineEndKeepingQuotes, true), Ok);
        }
        let is_home = self
            .rest
            .strip_prefix('~')
            .is_some_and(|after| after.is_empty() || after.starts_with(['/', '\n', ' ']));
        let home = if is_home && self.eat("~") { self.defined("HOME")? } else { String::new() };
        Ok(home + &self.text(Until::LineEnd, true)?)
    }

    /// A whole value that is JSON is taken as it stands.
    fn json(&mut self) -> Option<String> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter::<serde::de::IgnoredAny>();
        values.next()?.ok()?;
        let (json, after) = self.rest.split_at(values.byte_offset());
        let after = after.trim_start_matches([' ', '\t']);
        (after.is_empty() || after.starts_with(['\n', '#'])).then(|| self.rest = after)?;
        Some(json.into())
    }

    /// If not `is_used`, the text is only checked, as a default that does not apply is.
    fn text(&mut self, until: Until, is_used: bool) -> Result<String> {
        self.depth += 1;
        ensure!(self.depth < MOST_DEPTH, "expansions are nested past the limit of {MOST_DEPTH}");
        let (mut text, ends_with_line) =
            (String::new(), matches!(until, Until::LineEnd | Until::LineEndKeepingQuotes));
        let has_quoting = matches!(until, Until::LineEnd | Until::Brace);
        loop {
            let blanks = self.blanks();
            let is_comment = !blanks.is_empty() && self.rest.starts_with('#');
            if ends_with_line && (is_comment || self.rest.is_empty() || self.rest.starts_with('\n')) {
                break;
            }
            text += blanks;
            check_size(text.len())?;
            match self.next().context("a quote or a `${` is never closed; close it")? {
                '"' if until == Until::DoubleQuote => break,
                '}' if until == Until::Brace => break,
                '"' if has_quoting => text += &self.text(Until::DoubleQuote, is_used)?,
                '\'' if has_quoting => {
                    text += self.take_while(|c| c != '\'');
                    ensure!(self.eat("'"), "a quote is never closed; close it");
                }
                '\\' if until != Until::LineEndKeepingQuotes => match self.next() {
                    Some('\n') => {}
                    Some(escaped) if has_quoting || "\"\\$`".contains(escaped) => text.push(escaped),
                    other => text.extend(['\\'].into_iter().chain(other)),
                },
                mark @ ('`' | '$') if mark == '`' || self.rest.starts_with('(') => {
                    bail!(
                        "command substitution is never run; write the value, or single-quote it to keep it as text"
                    )
                }
                '$' => text += &self.expansion(is_used)?,
                other => text.push(other),
            }
        }
        self.depth -= 1;
        Ok(text)
    }

    fn expansion(&mut self, is_used: bool) -> Result<String> {
        let (is_braced, name) = (self.eat("{"), self.name());
        if name.is_empty() && !is_braced {
            return Ok("$".into());
        }
        ensure!(
            name != KEY || self.may_use_key,
            "{KEY} must not be copied into another value, where it would be printed"
        );
        if !name.is_empty() && (!is_braced || self.eat("}")) {
            return if is_used { self.defined(name) } else { Ok(String::new()) };
        }
        let (has_default, set) = (self.eat(":-"), self.lookup(name).filter(|value| !value.is_empty()));
        ensure!(
            !name.is_empty() && (has_default || self.eat(":?")),
            "use $A, ${{A}}, ${{A:-default}} or ${{A:?message}}"
        );
        let otherwise = self.text(Until::Brace, is_used && set.is_none())?;
        ensure!(has_default || set.is_some() || !is_used, "{name} is not set: {otherwise}");
        Ok(set.unwrap_or(otherwise))
    }

    fn lookup(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    fn defined(&self, name: &str) -> Result<String> {
        self.lookup(name)
            .with_context(|| format!("{name} is not defined; set it, or write ${{{name}:-default}}"))
    }
}
