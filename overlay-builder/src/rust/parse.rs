//! Parsing Rust.

use anyhow::{Result, anyhow, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};

use crate::depth::Depth;

const BEFORE_CLOSURES: [&str; 6] = ["async", "break", "move", "return", "static", "yield"];

/// Parses a file for `work`, with the offset to add to its byte ranges.
pub(super) fn with_file<T>(text: &str, work: impl FnOnce(syn::File, usize) -> Result<T>) -> Result<T> {
    let code = text.trim_start_matches('\u{feff}');
    let has_shebang = code.strip_prefix("#!").is_some_and(|rest| !rest.trim_start().starts_with('['));
    let code = if has_shebang { &code[code.find('\n').unwrap_or(code.len())..] } else { code };
    let does_not_parse = |error: syn::Error| {
        anyhow!(
            "it does not parse, at line {}: {error}; fix it, or leave it out of the recipe",
            error.span().start().line
        )
    };
    let parse = || {
        let tokens: TokenStream = code.parse().map_err(|error| does_not_parse(syn::Error::from(error)))?;
        check_depth(&tokens)?;
        work(syn::parse2(tokens).map_err(does_not_parse)?, text.len() - code.len())
    };
    let result = parse();
    // proc-macro2 otherwise keeps every file that the thread has parsed.
    proc_macro2::extra::invalidate_current_thread_spans();
    result
}

fn check_depth(tokens: &TokenStream) -> Result<()> {
    let (mut depth, mut levels) = (Depth::default(), vec![tokens.clone().into_iter()]);
    let mut previous: Option<TokenTree> = None;
    while let Some(level) = levels.last_mut() {
        let Some(token) = level.next() else {
            levels.pop();
            depth.close();
            continue;
        };
        let after_mark = match &previous {
            Some(TokenTree::Punct(mark)) => Some(mark.as_char()),
            _ => None,
        };
        let after_word = matches!(&previous, Some(TokenTree::Ident(_)));
        let after_keyword = matches!(&previous, Some(TokenTree::Ident(word)) if BEFORE_CLOSURES.iter().any(|keyword| word == keyword));
        // Each line of a doc comment is one.
        let is_attribute = after_mark == Some('#');
        let after_block =
            matches!(&previous, Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace);
        match &token {
            TokenTree::Group(group) => {
                if is_attribute {
                    depth.open_aside()?
                } else {
                    depth.open()?
                }
                levels.push(group.stream().into_iter());
            }
            TokenTree::Punct(mark) => match mark.as_char() {
                ';' => depth.end_statement(),
                '#' if after_block => depth.end_statement(),
                '#' => {}
                '!' if is_attribute => continue,
                '>' if after_mark == Some('=') => depth.end_statement(),
                ',' => depth.comma(),
                '<' if after_word || after_mark == Some(':') => depth.lasting_link()?,
                '>' if after_mark != Some('-') => depth.end_lasting_link(),
                '|' if after_mark.is_some() || after_keyword => depth.lasting_link()?,
                _ => depth.link()?,
            },
            TokenTree::Ident(word) if after_block && word != "else" && word != "as" => depth.end_statement(),
            // Two words in a row, as in `return return x`.
            TokenTree::Ident(_) if after_word => depth.link()?,
            _ => {}
        }
        previous = Some(token);
    }
    Ok(())
}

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
