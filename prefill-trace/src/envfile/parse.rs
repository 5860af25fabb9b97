//! Reads an env file. It looks like shell, but nothing in it is ever run. No message shows a value,
//! since one may be a secret.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cli_support::read_text;

use super::variables::KEY;

const MAX_DEPTH: usize = 32;
const MAX_FILES: usize = 1000;
/// Linux passes no more to a program.
const MAX_BYTES: usize = 6 << 20;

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
        let text = read_text(file)?;
        let identity = file.canonicalize().unwrap_or(file.into());
        self.files_read += 1;
        ensure!(self.files_read <= MAX_FILES, "includes are past the limit of {MAX_FILES} in all");
        ensure!(
            !self.open.contains(&identity),
            "{} includes itself; remove one `source` of the cycle",
            file.display()
        );
        ensure!(self.open.len() < MAX_DEPTH, "includes are nested past the limit of {MAX_DEPTH}");
        self.open.push(identity);
        let mut rest = text.as_str();
        let mut line = 1;
        while !rest.is_empty() {
            let location = || format!("{} line {line}", file.display());
            let mut cursor = Cursor { rest, variables: &self.variables, may_use_key: false, depth: 0 };
            let statement = cursor.statement().with_context(location)?;
            let after = cursor.rest;
            match statement {
                Some(Statement::Assign(name, value)) => {
                    self.assigned_bytes += name.len() + value.len();
                    check_size(self.assigned_bytes).with_context(location)?;
                    self.variables.insert(name, value);
                }
                Some(Statement::Include(other)) => {
                    self.include(&file.with_file_name("").join(other)).with_context(location)?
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
    ensure!(bytes <= MAX_BYTES, "the values are past the limit of {} MiB", MAX_BYTES >> 20);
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
        let Some(rest) = self.rest.strip_prefix(text) else { return false };
        self.rest = rest;
        true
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

    /// Eats `word` and the blanks after it, unless it is the name in an assignment.
    fn keyword(&mut self, word: &str) -> bool {
        let Some(after) = self.rest.strip_prefix(word) else { return false };
        let next_word = after.trim_start_matches([' ', '\t']);
        let is_keyword = next_word.len() < after.len() && !next_word.starts_with('=');
        if is_keyword {
            self.rest = next_word;
        }
        is_keyword
    }

    /// Reads up to and including the end of a line.
    fn statement(&mut self) -> Result<Option<Statement>> {
        self.blanks();
        let statement = if self.is_at_line_end() {
            None
        } else if self.keyword("source") || self.keyword(".") {
            Some(Statement::Include(self.value()?))
        } else {
            Some(self.assignment()?)
        };
        self.take_while(|c| c != '\n');
        self.eat("\n");
        Ok(statement)
    }

    fn assignment(&mut self) -> Result<Statement> {
        const EXPECTED: &str = "expected NAME=value, `source FILE` or a comment; commands are never run";
        let is_export = self.keyword("export");
        let name = self.name();
        ensure!(!name.is_empty(), EXPECTED);
        self.may_use_key = name == KEY;
        self.blanks();
        let value = if self.eat("=") {
            self.value()?
        } else if is_export && self.is_at_line_end() {
            self.defined(name)?
        } else {
            bail!(EXPECTED)
        };
        ensure!(!value.contains('\0'), "a variable cannot hold a NUL character; remove it");
        Ok(Statement::Assign(name.into(), value))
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
        if is_home {
            self.eat("~");
            return Ok(self.defined("HOME")? + &self.text(Until::LineEnd, true)?);
        }
        self.text(Until::LineEnd, true)
    }

    /// A whole value that is JSON is taken as it stands.
    fn json(&mut self) -> Option<String> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter::<serde::de::IgnoredAny>();
        values.next()?.ok()?;
        let (json, after) = self.rest.split_at(values.byte_offset());
        let after = after.trim_start_matches([' ', '\t']);
        if !after.is_empty() && !after.starts_with(['\n', '#']) {
            return None;
        }
        self.rest = after;
        Some(json.into())
    }

    /// If not `is_used`, the text is only checked, as a default that does not apply is.
    fn text(&mut self, until: Until, is_used: bool) -> Result<String> {
        self.depth += 1;
        ensure!(self.depth < MAX_DEPTH, "expansions are nested past the limit of {MAX_DEPTH}");
        let mut text = String::new();
        let ends_with_line = matches!(until, Until::LineEnd | Until::LineEndKeepingQuotes);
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
                    Some(other) => text.extend(['\\', other]),
                    None => text.push('\\'),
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
        let is_braced = self.eat("{");
        let name = self.name();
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
        let has_default = self.eat(":-");
        let set = self.lookup(name).filter(|value| !value.is_empty());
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The value that a line assigns, when `A` is `1 2`.
    fn assigned(line: &str) -> Result<String> {
        let variables = BTreeMap::from([("A".into(), "1 2".into())]);
        match (Cursor { rest: line, variables: &variables, may_use_key: false, depth: 0 }).statement()? {
            Some(Statement::Assign(_, value)) => Ok(value),
            _ => bail!("it is no assignment"),
        }
    }

    #[test]
    fn quotes_and_expansions_are_read_as_a_shell_would() {
        for (line, expected) in [
            (r#"B='$A'"$A"\$"#, "$A1 2$"),
            (r#"B="\n\"" # note"#, r#"\n""#),
            ("B=${A:-$NEVER_SET}#x", "1 2#x"),
            (r#"B={"k": "$A"}"#, r#"{"k": "$A"}"#),
            (r#"B={"k": $A}"#, r#"{"k": 1 2}"#),
            ("source = x", "x"),
            ("export A", "1 2"),
        ] {
            assert_eq!(assigned(line).unwrap(), expected, "{line}");
        }
    }

    #[test]
    fn commands_and_open_quotes_are_refused() {
        for line in ["B=$(date)", "B=`date`", "echo A", "B='x", "B=${A"] {
            assert!(assigned(line).is_err(), "{line}");
        }
    }
}
