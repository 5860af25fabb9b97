//! Decoding and parsing Python.

use std::borrow::Cow;

use anyhow::{Result, anyhow, bail, ensure};
use ruff_python_ast::token::TokenKind;
use ruff_python_ast::visitor::{Visitor, walk_expr};
use ruff_python_ast::{Expr, ModExpression, ModModule};
use ruff_python_parser::{Mode, Parsed, lexer};
use ruff_text_size::Ranged;

use crate::depth::Depth;
use crate::outline::LineNumbers;

/// In these encodings the second byte of a character can look like a quote or a backslash.
const UNSAFE_ENCODINGS: [&str; 9] = ["jis", "932", "936", "949", "950", "gbk", "gb18030", "big5", "johab"];

/// A file in another encoding is parsed with a letter in place of each byte that is not ASCII.
pub(crate) fn text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    if let Ok(text) = std::str::from_utf8(bytes) {
        return Ok(text.into());
    }
    let text: String = bytes.iter().map(|&byte| if byte.is_ascii() { byte.into() } else { 'x' }).collect();
    let declared = text.lines().take(2).find_map(|line| Some(line.split_once("coding")?.1.to_lowercase()));
    let is_usable = declared
        .is_some_and(|name| !name.contains("utf") && !UNSAFE_ENCODINGS.iter().any(|bad| name.contains(bad)));
    ensure!(is_usable, "it is not UTF-8, and declares no single-byte encoding; save it as UTF-8");
    Ok(text.into())
}

fn check_depth(text: &str) -> Result<()> {
    use TokenKind::*;
    let (mut lexer, mut depth) = (lexer::lex(text, Mode::Module), Depth::default());
    loop {
        match lexer.next_token() {
            EndOfFile => return Ok(()),
            Lpar | Lsqb | Lbrace | Indent => depth.open()?,
            Rpar | Rsqb | Rbrace | Dedent => depth.close(),
            Newline | Semi => depth.end_statement(),
            Comma => depth.comma(),
            Lambda => depth.lasting_link()?,
            kind if kind.is_operator() || kind.is_keyword() => depth.link()?,
            _ => {}
        }
    }
}

pub(super) fn module(text: &str) -> Result<Parsed<ModModule>> {
    check_depth(text)?;
    ruff_python_parser::parse_module(text).map_err(|error| {
        let line = LineNumbers::new(text).at(error.location.start().into());
        anyhow!("it does not parse, at line {line}: {}; fix it, or leave it out of the recipe", error.error)
    })
}

/// The text without its line breaks and comments, which would otherwise end the inserted line.
fn on_one_line(before: &str, text: &str, after: &str) -> Result<(String, Parsed<ModExpression>)> {
    let whole = format!("{before}{text}\n{after}");
    check_depth(&whole)?;
    let parsed = ruff_python_parser::parse_expression(&whole).map_err(|error| anyhow!("{}", error.error))?;
    let (mut line, mut previous_end, mut depth) = (String::new(), before.len(), 0);
    for token in parsed.tokens().iter().filter(|token| !token.kind().is_trivia()) {
        let (start, end) = (token.start().to_usize(), token.end().to_usize());
        if start >= before.len() && end <= before.len() + text.len() {
            depth += i32::from(token.kind() == TokenKind::Lpar) - i32::from(token.kind() == TokenKind::Rpar);
            ensure!(depth >= 0, "its parentheses do not match");
            line += if start > previous_end && !line.is_empty() { " " } else { "" };
            line += &whole[start..end];
            previous_end = end;
        }
    }
    ensure!(!line.is_empty(), "it is empty");
    ensure!(!line.contains(['\n', '\r']), "a string in it spans lines; write \\n instead");
    let mut effects = Effects(false);
    effects.visit_expr(parsed.expr());
    if effects.0 {
        bail!("`yield`, `await` and `:=` would change the engine's function; leave them out");
    }
    Ok((line, parsed))
}

struct Effects(bool);

impl Visitor<'_> for Effects {
    fn visit_expr(&mut self, expr: &Expr) {
        self.0 |= matches!(expr, Expr::Yield(_) | Expr::YieldFrom(_) | Expr::Await(_) | Expr::Named(_));
        walk_expr(self, expr);
    }
}

pub(crate) fn expression(text: &str) -> Result<String> {
    let (line, parsed) = on_one_line("(", text, ")")?;
    let needs_parentheses = matches!(parsed.expr(), Expr::Tuple(_) | Expr::Generator(_));
    Ok(if needs_parentheses { format!("({line})") } else { line })
}

pub(crate) fn iteration(text: &str) -> Result<String> {
    Ok(on_one_line("(0 for ", text, ")")?.0)
}
