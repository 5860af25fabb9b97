//! Hides the secrets in a command line before it is printed.

use std::sync::LazyLock;

use regex_lite::Regex;

const HIDDEN: &str = "<hidden>";

/// A name that has one of these as a whole part, as `--api-key` and `HF_TOKEN` have and `--max-tokens` has not.
const SECRET_NAME: &str = r"(?:[a-z0-9]+[-_.])*(?:(?:api|access|auth|secret|private|hf)?(?:keys?|token)|secrets?|pass(?:word|wd|phrase)?|pwd|auth|authorization|bearer|cookie|credentials?)(?:[-_.][a-z0-9]+)*";

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i){}", text.replace("NAME", SECRET_NAME))).expect("the pattern is valid")
}

/// An option whose values are the words after it.
static SECRET_OPTION: LazyLock<Regex> = LazyLock::new(|| pattern("^--?NAME$"));

/// Secrets inside one word, which may be a whole script or a JSON document. The first group is kept.
static SECRETS_IN_WORD: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [
        // `NAME=value`, `NAME: value`, `"NAME": value`, and `--NAME value` in a script. Where a value ends
        // depends on who reads it, so the rest of the word goes.
        pattern(r#"(?s)((?:^|[^a-z0-9])NAME["']?\s*[=:]\s*|(?:^|\s)--?NAME\s+).+"#),
        pattern(r"(://)[^/\s]+@"),
        pattern(r"(\bbearer\s+)\S+"),
        // Tokens that say what they are.
        pattern(r"()\b(?:hf_|sk-|gh[opsu]_|github_pat_)[a-z0-9_-]{16,}"),
    ]
});

pub(super) fn without_secrets(words: impl Iterator<Item = String>) -> Vec<String> {
    let mut is_secret_value = false;
    let mut is_first_value = false;
    let mut shown = Vec::new();
    for word in words {
        // vLLM's --api-key takes any number of values. A first one may itself start with a dash.
        is_secret_value &= if is_first_value { !word.starts_with("--") } else { !word.starts_with('-') };
        is_first_value = SECRET_OPTION.is_match(&word);
        if is_secret_value && !is_first_value {
            shown.push(HIDDEN.into());
        } else {
            let hide = |word: String, secret: &Regex| {
                secret.replace_all(&word, format!("${{1}}{HIDDEN}")).into_owned()
            };
            shown.push(SECRETS_IN_WORD.iter().fold(word, hide));
        }
        is_secret_value |= is_first_value;
    }
    shown
}
