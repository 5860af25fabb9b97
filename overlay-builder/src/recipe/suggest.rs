//! Suggests what a misspelt name was meant to be.

/// The `count` candidates most like `wanted`, best first.
pub(crate) fn nearest<T: AsRef<str>>(
    wanted: &str,
    candidates: impl IntoIterator<Item = T>,
    count: usize,
) -> Vec<String> {
    // Edit distance finds typos, and shared pairs of letters find a name with another prefix.
    let likeness = |name: &str| {
        strsim::normalized_damerau_levenshtein(wanted, name) + strsim::sorensen_dice(wanted, name)
    };
    let mut scored: Vec<_> =
        candidates.into_iter().map(|name| (likeness(name.as_ref()), name.as_ref().to_owned())).collect();
    scored
        .sort_by(|(a_score, a_name), (b_score, b_name)| b_score.total_cmp(a_score).then(a_name.cmp(b_name)));
    scored.dedup();
    scored.into_iter().take(count).map(|(_, name)| name).collect()
}

/// Shortens serde's list of valid keys to the one that was probably meant. Other messages are kept.
pub(super) fn with_suggested_key(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field")
        && let Some(key) = quoted.next()
    {
        return format!("unknown key `{key}`; did you mean `{}`?", nearest(key, quoted, 1).concat());
    }
    message.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_comes_first_and_ties_are_alphabetical() {
        let names = ["zz", "Model.forward", "forward", "qq", "forward"];
        assert_eq!(nearest("forwrad", names, 3), ["forward", "Model.forward", "qq"]);
    }

    #[test]
    fn only_an_unknown_key_gets_a_suggestion() {
        let unknown = "unknown field `fiel`, expected one of `call`, `file`, `from`";
        assert_eq!(with_suggested_key(unknown), "unknown key `fiel`; did you mean `file`?");
        assert_eq!(with_suggested_key("missing field `file`"), "missing field `file`");
    }
}
