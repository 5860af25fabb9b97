//! Text that is safe to print.

use std::io::{self, Write};

/// Prints a line on stderr. Unlike `eprintln!` it does not panic after `2>&1 | head`.
pub fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Escapes the characters that would control a terminal or change the direction of text. Names come
/// from files, and so may hold anything.
pub fn plain(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn only_characters_that_control_the_terminal_are_escaped() {
        assert_eq!(plain("a\x1b[2J\n\u{202e}b"), r"a\u{1b}[2J\n\u{202e}b");
        assert_eq!(plain(r#"é "層" \ 'x'"#), r#"é "層" \ 'x'"#);
    }
}
