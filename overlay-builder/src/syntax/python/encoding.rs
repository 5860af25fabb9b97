//! Turns a Python file's bytes into text with the same offsets, so that edits apply to the bytes.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use encoding_rs::Encoding;
use regex_lite::Regex;

/// PEP 263's comment, which is on the first or the second line.
const DECLARATION: &str = r"\A(?:.*\n)?[ \t\f]*#.*?coding[:=][ \t]*([-_.a-zA-Z0-9]+)";

/// A file that is not UTF-8 is parsed with a letter for each byte that is not ASCII. That is only
/// sound in a single-byte encoding: in others, half of a character can look like a quote or a backslash.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    if let Ok(text) = std::str::from_utf8(bytes) {
        return Ok(text.into());
    }
    let text: String = bytes.iter().map(|&byte| if byte.is_ascii() { byte.into() } else { 'x' }).collect();
    ensure!(
        declared_encoding(&text).is_some_and(Encoding::is_single_byte),
        "it is not UTF-8, and declares no single-byte encoding; save it as UTF-8"
    );
    Ok(text.into())
}

fn declared_encoding(text: &str) -> Option<&'static Encoding> {
    let declaration = Regex::new(DECLARATION).expect("the pattern is valid").captures(text)?;
    // Python's `latin_1` and `latin-1` are `latin1` to encoding_rs.
    let label = declaration[1].to_lowercase().replace('_', "-").replace("latin-", "latin");
    Encoding::for_label(label.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::decode;

    fn file(header: &str) -> Vec<u8> {
        [header.as_bytes(), b"\nname = '\xe9'\n"].concat()
    }

    #[test]
    fn a_declared_single_byte_encoding_keeps_its_offsets() {
        for header in
            ["# coding: latin-1", "#!python\n# -*- coding: ISO8859_15 -*-", "# vim: fileencoding=cp1251"]
        {
            assert_eq!(decode(&file(header)).unwrap(), format!("{header}\nname = 'x'\n"));
        }
    }

    #[test]
    fn any_other_file_must_be_utf8() {
        for header in ["", "# coding: utf-8", "# coding: shift_jis", "\n\n# coding: latin-1", "coding=latin1"]
        {
            assert!(decode(&file(header)).unwrap_err().to_string().contains("save it as UTF-8"), "{header}");
        }
    }
}
