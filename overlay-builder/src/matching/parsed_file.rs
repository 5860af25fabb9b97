//! A source file with its outline.

use anyhow::{Context, Result};

use crate::files::content::Content;
use crate::files::sources::Sources;
use crate::syntax::language::Language;
use crate::syntax::line_numbers::LineNumbers;
use crate::syntax::outline::Outline;

pub(crate) struct ParsedFile {
    pub(crate) content: Content,
    /// It has the same offsets as the content's bytes.
    pub(crate) text: String,
    pub(crate) lines: LineNumbers,
    pub(crate) outline: Outline,
}

impl ParsedFile {
    pub(crate) fn read(sources: &Sources, path: &str, language: Language) -> Result<Self> {
        let parse = || -> Result<_> {
            let content = sources.read_named(path)?;
            let text = language.text(&content.bytes)?.into_owned();
            Ok(Self { outline: language.outline(&text)?, lines: LineNumbers::new(&text), content, text })
        };
        parse().with_context(|| format!("cannot use {path}"))
    }
}
