//! Parses Rust, after checking that it is not nested too deeply.

use anyhow::{Result, anyhow};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::syntax::depth::Depth;

const KEYWORDS_BEFORE_CLOSURES: [&str; 6] = ["async", "break", "move", "return", "static", "yield"];

/// Parses a file for `work`, with the offset to add to its byte ranges.
pub(crate) fn with_file<T>(text: &str, work: impl FnOnce(syn::File, usize) -> Result<T>) -> Result<T> {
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

pub(super) fn check_depth(tokens: &TokenStream) -> Result<()> {
    let mut depth = Depth::default();
    // An explicit stack, since recursion is what this check guards against.
    let mut levels = vec![tokens.clone().into_iter()];
    let mut previous: Option<TokenTree> = None;
    while let Some(level) = levels.last_mut() {
        let Some(token) = level.next() else {
            levels.pop();
            depth.close();
            continue;
        };
        let previous_mark = match &previous {
            Some(TokenTree::Punct(mark)) => Some(mark.as_char()),
            _ => None,
        };
        let after_word = matches!(&previous, Some(TokenTree::Ident(_)));
        let after_keyword = match &previous {
            Some(TokenTree::Ident(word)) => KEYWORDS_BEFORE_CLOSURES.iter().any(|keyword| word == keyword),
            _ => false,
        };
        // Each line of a doc comment is an attribute too.
        let is_attribute = previous_mark == Some('#');
        let after_block =
            matches!(&previous, Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace);
        match &token {
            TokenTree::Group(group) => {
                if is_attribute {
                    depth.open_attribute()?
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
                '>' if previous_mark == Some('=') => depth.end_statement(),
                ',' => depth.comma(),
                '<' if after_word || previous_mark == Some(':') => depth.open_list()?,
                '>' if previous_mark != Some('-') => depth.close_list(),
                '|' if previous_mark.is_some() || after_keyword => depth.open_list()?,
                _ => depth.operator()?,
            },
            TokenTree::Ident(word) if after_block && word != "else" && word != "as" => depth.end_statement(),
            // Two words in a row, as in `return return x`.
            TokenTree::Ident(_) if after_word => depth.operator()?,
            _ => {}
        }
        previous = Some(token);
    }
    Ok(())
}
