//! `--recipe auto`: picks the built-in recipe for a command.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, bail};
use cli_support::say;
use overlay_builder::{Language, Recipe};
use regex_lite::Regex;

use super::{Launch, cargo, python};

pub(super) const AUTO: &str = "auto";

/// An engine is named near the top of a script.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// What shows each recipe's engine in a script, in Python or in a shell. The servers use transformers themselves, so
/// they come first. A script may use transformers for its tokenizer alone.
static SIGNS: LazyLock<[(&str, Regex); 3]> = LazyLock::new(|| {
    let server = |name| {
        format!(r"(?m)^\s*(from|import)\s+{name}\b|^[^#\n]*(\b{name}\s+(serve|bench)\b|-m\s+{name}\b)")
    };
    let model = r"(?ms)^\s*(from|import)\s+transformers\b.*(ForCausalLM|ForConditionalGeneration|LMHeadModel|ToText|\bpipeline\()";
    [("vllm", server("vllm")), ("sglang", server("sglang")), ("transformers", model.into())]
        .map(|(recipe, pattern)| (recipe, Regex::new(&pattern).expect("the patterns are constant")))
});

/// Says which it is, and why.
pub(super) fn choose(launch: &Launch) -> Result<Recipe> {
    let (name, why) = if cargo::is_cargo(&launch.words) { for_cargo(launch)? } else { for_python(launch) };
    say(format_args!("note: using the recipe {name}, since {why}"));
    Recipe::load(&name)
}

fn for_cargo(launch: &Launch) -> Result<(String, String)> {
    let mut recipes = Recipe::built_in()?;
    recipes.retain(|recipe| recipe.language == Language::Rust);
    // mistral.rs is built on candle, so it is tried first.
    recipes.reverse();
    let mut reasons = Vec::new();
    for recipe in recipes {
        match cargo::find(launch, &recipe.package) {
            Ok(_) => return Ok((recipe.name, format!("the project uses {}", recipe.package))),
            Err(error) => reasons.push(format!("\n  {}: {error:#}", recipe.name)),
        }
    }
    bail!("no built-in recipe fits this project; give --recipe a .toml file{}", reasons.concat())
}

fn for_python(launch: &Launch) -> (String, String) {
    let words: Vec<_> = launch.words.iter().map(|word| word.to_string_lossy()).collect();
    let program = Path::new(&launch.words[0]).file_name().unwrap_or_default().to_string_lossy();
    let modules =
        words.windows(2).filter(|pair| pair[0] == "-m").filter_map(|pair| pair[1].split('.').next());
    if let Some(engine) =
        modules.chain([&*program]).find(|name| SIGNS.iter().any(|(recipe, _)| recipe == name))
    {
        return (engine.into(), format!("the command runs {engine}"));
    }
    let mut texts = vec![("the command".to_owned(), words.join("\n") + "\n" + &words.join(" "))];
    texts.extend(scripts(launch).filter_map(|file| Some((file.display().to_string(), start_of(&file)?))));
    for (recipe, sign) in SIGNS.iter() {
        if let Some((place, _)) = texts.iter().find(|(_, text)| sign.is_match(text)) {
            return ((*recipe).into(), format!("{place} uses {recipe}"));
        }
    }
    ("torch".into(), "the command shows no sign of vLLM, SGLang or a transformers decoder".into())
}

/// The program, and the arguments that name a script.
fn scripts(launch: &Launch) -> impl Iterator<Item = PathBuf> {
    let name = Path::new(&launch.words[0]);
    let is_script = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "py" || ending == "sh");
    let arguments = launch.words[1..].iter().map(PathBuf::from).filter(is_script);
    arguments.chain([python::on_path(launch, name).unwrap_or(name.into())]).filter(|path| path.is_file())
}

fn start_of(file: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(file).ok()?.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}
