//! Values as Python source.

pub(super) fn lazy(expression: &str) -> String {
    format!("lambda: {expression}")
}

pub(super) fn tuple(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    match &items.into_iter().map(|item| item.as_ref().to_owned()).collect::<Vec<_>>()[..] {
        [only] => format!("({only},)"),
        items => format!("({})", items.join(", ")),
    }
}

pub(super) fn string_tuple(texts: &[String]) -> String {
    tuple(texts.iter().map(|text| string(text)))
}

/// A literal in ASCII, which is the same in any encoding.
pub(super) fn string(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::string;

    #[test]
    fn a_string_literal_is_ascii() {
        assert_eq!(string("a \"b\" \\ é\n😀"), r#""a \"b\" \\ \U000000e9\U0000000a\U0001f600""#);
    }
}
