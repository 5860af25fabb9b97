//! Checks a recipe's Python expressions, and puts each on one line.

use anyhow::{Result, anyhow, ensure};
use ruff_python_ast::token::TokenKind;
use ruff_python_ast::visitor::{Visitor, walk_expr};
use ruff_python_ast::{Expr, ModExpression};
use ruff_python_parser::Parsed;
use ruff_text_size::Ranged;

use super::parse::check_depth;

pub(crate) fn expression(text: &str) -> Result<String> {
    let (line, parsed) = on_one_line("(", text, ")")?;
    let needs_parentheses = matches!(parsed.expr(), Expr::Tuple(_) | Expr::Generator(_));
    Ok(if needs_parentheses { format!("({line})") } else { line })
}

/// `pattern in items`.
pub(crate) fn iteration(text: &str) -> Result<String> {
    let (line, _) = on_one_line("(0 for ", text, ")")?;
    Ok(line)
}

/// Parses `text` between `before` and `after`, and drops its line breaks and comments, which would
/// otherwise end the inserted line.
fn on_one_line(before: &str, text: &str, after: &str) -> Result<(String, Parsed<ModExpression>)> {
    let whole = format!("{before}{text}\n{after}");
    check_depth(&whole)?;
    let parsed = ruff_python_parser::parse_expression(&whole).map_err(|error| anyhow!("{}", error.error))?;

    let mut line = String::new();
    let mut previous_end = before.len();
    let mut open_parentheses = 0;
    for token in parsed.tokens().iter().filter(|token| !token.kind().is_trivia()) {
        let start = token.start().to_usize();
        let end = token.end().to_usize();
        if start < before.len() || end > before.len() + text.len() {
            continue;
        }
        match token.kind() {
            TokenKind::Lpar => open_parentheses += 1,
            TokenKind::Rpar => open_parentheses -= 1,
            _ => {}
        }
        ensure!(open_parentheses >= 0, "its parentheses do not match");
        if start > previous_end && !line.is_empty() {
            line.push(' ');
        }
        line += &whole[start..end];
        previous_end = end;
    }
    ensure!(!line.is_empty(), "it is empty");
    ensure!(!line.contains(['\n', '\r']), "a string in it spans lines; write \\n instead");

    let mut effects = SideEffects { found: false };
    effects.visit_expr(parsed.expr());
    ensure!(!effects.found, "`yield`, `await` and `:=` would change the engine's function; leave them out");
    Ok((line, parsed))
}

struct SideEffects {
    found: bool,
}

impl Visitor<'_> for SideEffects {
    fn visit_expr(&mut self, expr: &Expr) {
        self.found |= matches!(expr, Expr::Yield(_) | Expr::YieldFrom(_) | Expr::Await(_) | Expr::Named(_));
        walk_expr(self, expr);
    }
}

#[cfg(test)]
mod tests {
    use super::expression;

    #[test]
    fn an_expression_loses_its_comments_and_a_tuple_gains_parentheses() {
        assert_eq!(expression("a +  # why\n  b").unwrap(), "a + b");
        assert_eq!(expression("a, '#'").unwrap(), "(a, '#')");
    }

    #[test]
    fn text_that_would_reach_outside_its_lambda_is_refused() {
        for text in ["a) + (b", "(x := 1)", "'''a\nb'''", "# nothing"] {
            assert!(expression(text).is_err(), "{text}");
        }
    }
}
