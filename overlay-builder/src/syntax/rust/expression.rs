//! Checks a recipe's Rust expressions, and puts each on one line.

use anyhow::{Result, anyhow, ensure};
use proc_macro2::TokenStream;
use syn::parse::{ParseStream, Parser};

use super::parse::check_depth;

/// The text without its line breaks and comments, so that every line keeps its number.
fn on_one_line(text: &str, check: fn(ParseStream) -> syn::Result<()>) -> Result<String> {
    let tokens: TokenStream = text.parse().map_err(|error| anyhow!("{error}"))?;
    check_depth(&tokens)?;
    check.parse2(tokens.clone()).map_err(|error| anyhow!("{error}"))?;
    let lines: Vec<_> = text.trim().lines().map(str::trim).collect();
    let joined = lines.join(" ");
    // Joining keeps the author's spacing, but a comment or a string can change by it.
    let is_same = !joined.contains("//")
        && joined.parse::<TokenStream>().is_ok_and(|same| same.to_string() == tokens.to_string());
    let line = if is_same { joined } else { tokens.to_string() };
    ensure!(!line.contains('\n'), "a string in it spans lines; write \\n instead");
    Ok(line)
}

pub(crate) fn expression(text: &str) -> Result<String> {
    on_one_line(text, |input| input.parse::<syn::Expr>().map(drop))
}

pub(crate) fn iteration(text: &str) -> Result<String> {
    on_one_line(text, |input| {
        syn::Pat::parse_single(input)?;
        input.parse::<syn::Token![in]>()?;
        input.parse::<syn::Expr>().map(drop)
    })
}

#[cfg(test)]
mod tests {
    use super::expression;

    #[test]
    fn spacing_is_kept_unless_a_comment_must_go() {
        assert_eq!(expression("batch\n    .len()").unwrap(), "batch .len()");
        assert_eq!(expression("a+ // why\nb").unwrap(), "a + b");
        assert!(expression("\"a\nb\"").is_err());
    }
}
