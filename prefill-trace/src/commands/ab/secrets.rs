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

/// What the next word is taken for.
#[derive(Clone, Copy)]
enum Expecting {
    Anything,
    /// The first value of a secret option, which may itself start with one dash.
    FirstSecret,
    /// vLLM's `--api-key` takes any number of values.
    MoreSecrets,
}

pub(super) fn without_secrets(words: impl Iterator<Item = String>) -> Vec<String> {
    let mut expecting = Expecting::Anything;
    let mut shown = Vec::new();
    for word in words {
        let is_secret_value = match expecting {
            Expecting::Anything => false,
            Expecting::FirstSecret => !word.starts_with("--"),
            Expecting::MoreSecrets => !word.starts_with('-'),
        };
        if SECRET_OPTION.is_match(&word) {
            expecting = Expecting::FirstSecret;
            shown.push(hide_within(word));
        } else if is_secret_value {
            expecting = Expecting::MoreSecrets;
            shown.push(HIDDEN.into());
        } else {
            expecting = Expecting::Anything;
            shown.push(hide_within(word));
        }
    }
    shown
}

fn hide_within(mut word: String) -> String {
    for secret in SECRETS_IN_WORD.iter() {
        word = secret.replace_all(&word, format!("${{1}}{HIDDEN}")).into_owned();
    }
    word
}

#[cfg(test)]
mod tests {
    fn shown(line: &str) -> String {
        super::without_secrets(line.split(' ').map(String::from)).join(" ")
    }

    #[test]
    fn a_secret_option_hides_its_values_up_to_the_next_option() {
        assert_eq!(shown("--api-key -a b -n 1"), "--api-key <hidden> <hidden> -n 1");
        assert_eq!(shown("--token --port 80"), "--token --port 80");
        assert_eq!(shown("--max-tokens 5 --tokenizer t"), "--max-tokens 5 --tokenizer t");
    }

    #[test]
    fn a_secret_inside_a_word_is_hidden() {
        assert_eq!(shown("HF_TOKEN=a --password=b"), "HF_TOKEN=<hidden> --password=<hidden>");
        assert_eq!(shown("https://me:pw@host/x"), "https://<hidden>host/x");
        assert_eq!(shown("hf_0123456789abcdef hf_short"), "<hidden> hf_short");
    }
}
