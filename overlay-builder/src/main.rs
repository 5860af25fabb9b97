//! The `overlay-builder` command.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser};
use cli_support::{Answer, Progress, completions, finish, say};
use overlay_builder::{Recipe, Sources, Tree, Written};

/// Adds trace probes to a copy of a Rust or Python engine's source, and proves what it changed.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Build the off tree, or with --on the instrumented one.
    Build(Build),
    /// Check that a tree is what was built, and that it differs from its base only by probes.
    Verify {
        /// The tree
        out: PathBuf,
        /// Also check that this base has not changed since the build
        #[arg(long, value_name = "DIR")]
        source: Vec<PathBuf>,
    },
    /// List the functions and calls that a probe could name.
    Scan {
        /// The engine's source
        #[arg(long, required = true, value_name = "DIR")]
        source: Vec<PathBuf>,
        /// Only where a path, function or callee contains this; `*` matches anything
        pattern: Option<String>,
    },
    /// List the built-in recipes, or print one.
    Recipes {
        /// The recipe to print
        name: Option<String>,
    },
    /// Print a script that completes this command in a shell.
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
struct Build {
    /// A built-in recipe's name, or a .toml file
    #[arg(long, value_name = "NAME|FILE")]
    recipe: String,
    /// The engine's source. Of several, the last that has a file wins
    #[arg(long, required = true, value_name = "DIR")]
    source: Vec<PathBuf>,
    /// Where the tree goes: a new or empty folder
    #[arg(long, value_name = "DIR", required_unless_present = "diff")]
    out: Option<PathBuf>,
    /// Insert the probes and add the runtime
    #[arg(long)]
    on: bool,
    /// Show the edits that --on would make, and write nothing
    #[arg(long)]
    diff: bool,
    /// Refuse a base other than the one in this overlay.json or sha256sum list
    #[arg(long, value_name = "FILE")]
    pins: Option<PathBuf>,
    /// The prefill_trace wheel, for a Python tree [default: the one installed with this command]
    #[arg(long, value_name = "WHEEL")]
    runtime: Option<PathBuf>,
}

fn build(arguments: &Build) -> Result<String> {
    let recipe = Recipe::load(&arguments.recipe)?;
    let sources = Sources::new(&arguments.source)?;
    let out = if arguments.diff { None } else { arguments.out.as_ref() };
    if let Some(out) = out {
        sources.refuse_output_inside(out)?;
    }
    let progress = Progress::spinner(format!("building the overlay of {}", recipe.package));
    let mut tree = Tree::plan(&recipe, &sources, arguments.on || arguments.diff)?;
    if let Some(pins) = &arguments.pins {
        tree.check_pins(pins)?;
    }
    for remark in tree.remarks() {
        progress.say(format_args!("note: {remark}"));
    }
    let Some(out) = out else { return Ok(tree.diff()) };
    tree.add_runtime(arguments.runtime.as_deref())?;
    let done = match tree.write(out)? {
        Written::Now => "Built",
        Written::Before => "Already built:",
    };
    Ok(format!("{done} {}\n\n{}", tree.summary(), tree.usage(&out.canonicalize()?)))
}

fn verify(out: &Path, source: &[PathBuf]) -> Result<Answer> {
    let sources = if source.is_empty() { None } else { Some(Sources::new(source)?) };
    let verdict = overlay_builder::verify(out, sources.as_ref())?;
    Ok(Answer::text(verdict.to_string()).failing_if(!verdict.problems.is_empty()))
}

fn scan(source: &[PathBuf], pattern: Option<&str>) -> Result<String> {
    let scan = overlay_builder::scan(&Sources::new(source)?, pattern)?;
    for reason in &scan.skipped {
        say(format_args!("skipped: {reason}"));
    }
    if scan.functions.is_empty() {
        say("no function or call matches");
    }
    Ok(scan.functions.iter().map(ToString::to_string).collect())
}

fn list_recipes() -> Result<String> {
    let mut text = String::new();
    for recipe in Recipe::built_in()? {
        writeln!(text, "{:14}{}", recipe.name, recipe.description)?;
    }
    Ok(text)
}

fn answer(command: Command) -> Result<Answer> {
    match command {
        Command::Build(arguments) => build(&arguments).map(Answer::text),
        Command::Verify { out, source } => verify(&out, &source),
        Command::Scan { source, pattern } => scan(&source, pattern.as_deref()).map(Answer::text),
        Command::Recipes { name: Some(name) } => Ok(Answer::text(Recipe::built_in_text(&name)?.into())),
        Command::Recipes { name: None } => list_recipes().map(Answer::text),
        Command::Completions { shell } => completions(shell, Command::command()),
    }
}

fn main() -> ExitCode {
    finish(answer(Command::parse()))
}
