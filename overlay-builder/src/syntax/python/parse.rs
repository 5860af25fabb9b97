//! Parses Python, after checking that it is not nested too deeply.

use anyhow::{Result, anyhow};
use ruff_python_ast::ModModule;
use ruff_python_ast::token::TokenKind;
use ruff_python_parser::{Mode, Parsed, lexer};

use crate::syntax::depth::Depth;
use crate::syntax::line_numbers::LineNumbers;

pub(super) fn check_depth(text: &str) -> Result<()> {
    use TokenKind::*;
    let mut lexer = lexer::lex(text, Mode::Module);
    let mut depth = Depth::default();
    loop {
        match lexer.next_token() {
            EndOfFile => return Ok(()),
            Lpar | Lsqb | Lbrace | Indent => depth.open()?,
            Rpar | Rsqb | Rbrace | Dedent => depth.close(),
            Newline | Semi => depth.end_statement(),
            Comma => depth.comma(),
            Lambda => depth.open_list()?,
            kind if kind.is_operator() || kind.is_keyword() => depth.operator()?,
            _ => {}
        }
    }
}

pub(crate) fn module(text: &str) -> Result<Parsed<ModModule>> {
    check_depth(text)?;
    ruff_python_parser::parse_module(text).map_err(|error| {
        let line = LineNumbers::new(text).at(error.location.start().into());
        anyhow!("it does not parse, at line {line}: {}; fix it, or leave it out of the recipe", error.error)
    })
}
