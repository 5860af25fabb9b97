//! Has cargo build a command's program from an on tree, and leaves `Cargo.lock` as it was.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use overlay_builder::Overlay;
use serde::Deserialize;

use super::lock_file::{LockFile, Restore};
use super::{Found, Launch, ask};

/// The options that decide which packages are used, and whether each takes a value.
const RESOLVING_OPTIONS: [(&str, bool); 7] = [
    ("--manifest-path", true),
    ("--features", true),
    ("-F", true),
    ("--config", true),
    ("--all-features", false),
    ("--no-default-features", false),
    ("--offline", false),
];

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    workspace_root: PathBuf,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    /// None for a package on a path.
    source: Option<String>,
    manifest_path: PathBuf,
}

pub(super) fn is_cargo(words: &[OsString]) -> bool {
    Path::new(&words[0]).ends_with("cargo")
}

/// `cargo` with its `+toolchain`, and the rest.
fn split(words: &[OsString]) -> (&[OsString], &[OsString]) {
    words.split_at(1 + usize::from(words.get(1).is_some_and(|word| word.to_string_lossy().starts_with('+'))))
}

fn options<'a>(words: &'a [OsString], wanted: &[(&str, bool)]) -> Vec<&'a OsString> {
    let (mut found, mut words) = (Vec::new(), words.iter().take_while(|word| *word != "--"));
    while let Some(word) = words.next() {
        let text = word.to_string_lossy();
        if let Some(&(name, takes_value)) =
            wanted.iter().find(|(name, _)| text.split('=').next() == Some(name))
        {
            found.push(word);
            found.extend((takes_value && text == name).then(|| words.next()).flatten());
        }
    }
    found
}

fn ask_cargo(launch: &Launch, words: &[OsString], question: &str, wanted: &[(&str, bool)]) -> Result<String> {
    let (cargo, rest) = split(words);
    ask(launch.untraced(cargo).args(question.split(' ')).args(options(rest, wanted)))
}

fn manifest(launch: &Launch, words: &[OsString], whose: &str) -> Result<PathBuf> {
    let question = format!("locate-project --message-format=plain {whose}");
    Ok(ask_cargo(launch, words, question.trim(), &RESOLVING_OPTIONS[..1])?.trim_end().into())
}

/// The packages that a command uses, and the lock file that cargo wrote for them.
fn resolve(launch: &Launch, words: &[OsString]) -> Result<(Metadata, LockFile)> {
    let path = manifest(launch, words, "--workspace")?.with_file_name("Cargo.lock");
    let _restored = Restore::new(&path)?;
    let metadata = ask_cargo(launch, words, "metadata --quiet --format-version=1", &RESOLVING_OPTIONS)?;
    Ok((serde_json::from_str(&metadata)?, LockFile::read(&path)))
}

impl Metadata {
    fn named(&self, name: &str) -> Vec<&Package> {
        self.packages
            .iter()
            .filter(|package| package.name.replace('_', "-") == name.replace('_', "-"))
            .collect()
    }

    fn only(&self, name: &str) -> Result<&Package> {
        let found = self.named(name);
        ensure!(
            found.len() == 1,
            "the program uses {} versions of the crate {name}, and the recipe needs exactly one",
            found.len()
        );
        Ok(found[0])
    }
}

pub(super) fn find(launch: &Launch, name: &str) -> Result<Found> {
    ensure!(
        is_cargo(&launch.words),
        "a Rust overlay is built into the program; give a command that starts with cargo, such as `cargo run`"
    );
    let (metadata, _) = resolve(launch, &launch.words)?;
    let package = metadata.only(name)?;
    let folder = package.manifest_path.with_file_name("");
    let folders = match &package.source {
        None => {
            let is_member = folder.starts_with(&metadata.workspace_root);
            ensure!(
                is_member,
                "cargo cannot patch the path dependency {name}; build its overlay, and point the path at that"
            );
            vec![metadata.workspace_root.clone()]
        }
        // A recipe for several crates names them from the folder that holds them all.
        Some(_) => {
            let checkout = folder
                .ancestors()
                .find(|above| above.join(".git").exists() && above.join(".cargo-ok").exists());
            [Some(&*folder), checkout.or(folder.parent())].into_iter().flatten().map(PathBuf::from).collect()
        }
    };
    let toolchain = ask_cargo(launch, &launch.words, "--version", &[])?.trim().into();
    Ok(Found { sources: folders.into_iter().map(|folder| vec![folder]).collect(), toolchain })
}

pub(super) struct Patch {
    /// The command, with the patch.
    pub(super) words: Vec<OsString>,
    /// With this in place, `--locked` still works.
    lock: LockFile,
}

impl Patch {
    pub(super) fn new(launch: &Launch, overlay: &Overlay) -> Result<Self> {
        let (before, _) = resolve(launch, &launch.words)?;
        let words = match before.only(overlay.package())?.source {
            Some(_) => patching(launch, overlay, &before),
            None => building_in_tree(launch, overlay, &before)?,
        };
        let (after, lock) = resolve(launch, &words)?;
        let is_ours = |package: &&Package| package.manifest_path.starts_with(overlay.folder());
        ensure!(
            after.named(overlay.package()).iter().all(is_ours),
            "cargo did not use the patch, so {} would run untraced; build the overlay from the version that the program \
             uses, and remove any other [patch] for it",
            overlay.package()
        );
        Ok(Self { words, lock })
    }

    /// Puts the patched lock file in place until the result is dropped.
    pub(super) fn apply_lock(&self) -> Result<Restore> {
        let restore = Restore::new(&self.lock.path)?;
        self.lock.write().with_context(|| {
            format!("cannot write {}, which a patch must change", self.lock.path.display())
        })?;
        Ok(restore)
    }
}

fn patching(launch: &Launch, overlay: &Overlay, metadata: &Metadata) -> Vec<OsString> {
    let mut configs = vec![overlay.entry_point().into_os_string()];
    for (name, folder) in overlay.crates() {
        // The tree's own file patches crates.io.
        let urls = metadata
            .named(name)
            .into_iter()
            .filter_map(|package| package.source.as_ref()?.strip_prefix("git+")?.split(['?', '#']).next());
        let path = serde_json::Value::from(overlay.folder().join(folder).to_string_lossy());
        configs.extend(urls.map(|url| format!("patch.{url:?}.{name}.path={path}").into()));
    }
    let (cargo, rest) = split(&launch.words);
    let configs = configs.into_iter().flat_map(|config| ["--config".into(), config]);
    cargo.iter().cloned().chain(configs).chain(rest.iter().cloned()).collect()
}

/// A workspace's own crates cannot be patched, so the command is run on its copy in the tree.
fn building_in_tree(launch: &Launch, overlay: &Overlay, metadata: &Metadata) -> Result<Vec<OsString>> {
    let own = manifest(launch, &launch.words, "")?;
    let copy = overlay.folder().join(own.strip_prefix(&metadata.workspace_root)?);
    let replaced = options(&launch.words, &RESOLVING_OPTIONS[..1]);
    let kept = launch.words.iter().filter(|word| !replaced.iter().any(|option| std::ptr::eq(*option, *word)));
    let mut words: Vec<_> = kept.cloned().collect();
    let end_of_options = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end_of_options..end_of_options, ["--manifest-path".into(), copy.into()]);
    Ok(words)
}
