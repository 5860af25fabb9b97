//! Has cargo build a command's program from an on tree, and leaves `Cargo.lock` as it was.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cargo_metadata::{Metadata, MetadataCommand, Package};
use overlay_builder::Overlay;

use super::child::stdout_of;
use super::lock_file::{LockFile, Restore};
use super::{Launch, PackageSource};

struct CargoOption {
    name: &'static str,
    takes_value: bool,
}

const MANIFEST_PATH: CargoOption = CargoOption { name: "--manifest-path", takes_value: true };

/// The options that decide which packages are used.
const RESOLVING_OPTIONS: [CargoOption; 7] = [
    MANIFEST_PATH,
    CargoOption { name: "--features", takes_value: true },
    CargoOption { name: "-F", takes_value: true },
    CargoOption { name: "--config", takes_value: true },
    CargoOption { name: "--all-features", takes_value: false },
    CargoOption { name: "--no-default-features", takes_value: false },
    CargoOption { name: "--offline", takes_value: false },
];

pub(super) fn is_cargo(words: &[OsString]) -> bool {
    Path::new(&words[0]).ends_with("cargo")
}

/// `cargo` with its `+toolchain`, and the rest.
fn split(words: &[OsString]) -> (&[OsString], &[OsString]) {
    let has_toolchain = words.get(1).is_some_and(|word| word.to_string_lossy().starts_with('+'));
    words.split_at(if has_toolchain { 2 } else { 1 })
}

/// The indices of the words that are one of these options or its value. Those after `--` are the program's.
fn option_indices(words: &[OsString], wanted: &[CargoOption]) -> Vec<usize> {
    let mut indices = Vec::new();
    let mut is_value_next = false;
    for (index, word) in words.iter().take_while(|word| *word != "--").enumerate() {
        let word = word.to_string_lossy();
        if is_value_next {
            indices.push(index);
            is_value_next = false;
        } else if let Some(option) = wanted.iter().find(|option| word.split('=').next() == Some(option.name))
        {
            indices.push(index);
            is_value_next = option.takes_value && word == option.name;
        }
    }
    indices
}

/// Runs the command's own cargo with `arguments`, and with those of the command's options that are in `copied`.
fn ask_cargo(
    launch: &Launch,
    words: &[OsString],
    arguments: &[&str],
    copied: &[CargoOption],
) -> Result<String> {
    let (cargo, rest) = split(words);
    let options = option_indices(rest, copied).into_iter().map(|index| &rest[index]);
    stdout_of(launch.untraced(cargo).args(arguments).args(options))
}

fn locate_manifest(launch: &Launch, words: &[OsString], flags: &[&str]) -> Result<PathBuf> {
    let arguments = [&["locate-project", "--message-format=plain"], flags].concat();
    Ok(ask_cargo(launch, words, &arguments, &[MANIFEST_PATH])?.trim_end().into())
}

/// The packages that a command uses, and the lock file that cargo wrote for them.
fn resolve(launch: &Launch, words: &[OsString]) -> Result<(Metadata, LockFile)> {
    let path = locate_manifest(launch, words, &["--workspace"])?.with_file_name("Cargo.lock");
    let _restored = Restore::new(&path)?;
    // `MetadataCommand::exec` could not pass a `+toolchain`, or end cargo when this process is killed.
    let json = ask_cargo(launch, words, &["metadata", "--quiet", "--format-version=1"], &RESOLVING_OPTIONS)?;
    Ok((MetadataCommand::parse(json)?, LockFile::read(&path)))
}

fn packages_named<'a>(metadata: &'a Metadata, name: &str) -> Vec<&'a Package> {
    let name = name.replace('_', "-");
    metadata.packages.iter().filter(|package| package.name.replace('_', "-") == name).collect()
}

fn only_package<'a>(metadata: &'a Metadata, name: &str) -> Result<&'a Package> {
    let found = packages_named(metadata, name);
    ensure!(
        found.len() == 1,
        "the program uses {} versions of the crate {name}, and the recipe needs exactly one",
        found.len()
    );
    Ok(found[0])
}

pub(super) fn find(launch: &Launch, name: &str) -> Result<PackageSource> {
    ensure!(
        is_cargo(&launch.words),
        "a Rust overlay is built into the program; give a command that starts with cargo, such as `cargo run`"
    );
    let (metadata, _) = resolve(launch, &launch.words)?;
    let package = only_package(&metadata, name)?;
    let folder = package.manifest_path.as_std_path().with_file_name("");
    let is_on_a_path = package.source.is_none();
    let folders = if is_on_a_path {
        ensure!(
            folder.starts_with(&metadata.workspace_root),
            "cargo cannot patch the path dependency {name}; build its overlay, and point the path at that"
        );
        vec![metadata.workspace_root.as_std_path()]
    } else {
        // A recipe for several crates names them from the folder that holds them all.
        let is_git_checkout = |above: &&Path| above.join(".git").exists() && above.join(".cargo-ok").exists();
        match folder.ancestors().find(is_git_checkout).or(folder.parent()) {
            Some(above) => vec![folder.as_path(), above],
            None => vec![folder.as_path()],
        }
    };
    let toolchain = ask_cargo(launch, &launch.words, &["--version"], &[])?.trim().into();
    Ok(PackageSource { sources: folders.into_iter().map(|folder| vec![folder.into()]).collect(), toolchain })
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
        let words = match only_package(&before, overlay.package())?.source {
            Some(_) => command_with_patch(launch, overlay, &before),
            None => command_in_tree(launch, overlay, &before)?,
        };
        let (after, lock) = resolve(launch, &words)?;
        let is_ours = |package: &&Package| package.manifest_path.starts_with(overlay.folder());
        ensure!(
            packages_named(&after, overlay.package()).iter().all(is_ours),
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

fn command_with_patch(launch: &Launch, overlay: &Overlay, metadata: &Metadata) -> Vec<OsString> {
    let mut configs = vec![overlay.entry_point().into_os_string()];
    for (name, folder) in overlay.crates() {
        // The tree's own file patches crates.io.
        let urls = packages_named(metadata, name).into_iter().filter_map(git_url);
        let path = serde_json::Value::from(overlay.folder().join(folder).to_string_lossy());
        configs.extend(urls.map(|url| format!("patch.{url:?}.{name}.path={path}").into()));
    }
    let (cargo, rest) = split(&launch.words);
    let configs = configs.into_iter().flat_map(|config| ["--config".into(), config]);
    cargo.iter().cloned().chain(configs).chain(rest.iter().cloned()).collect()
}

fn git_url(package: &Package) -> Option<&str> {
    let url = package.source.as_ref()?.repr.strip_prefix("git+")?;
    url.split(['?', '#']).next()
}

/// A workspace's own crates cannot be patched, so the command is run on its copy in the tree.
fn command_in_tree(launch: &Launch, overlay: &Overlay, metadata: &Metadata) -> Result<Vec<OsString>> {
    let own = locate_manifest(launch, &launch.words, &[])?;
    let copy = overlay.folder().join(own.strip_prefix(&metadata.workspace_root)?);
    let mut words = launch.words.clone();
    for index in option_indices(&words, &[MANIFEST_PATH]).into_iter().rev() {
        words.remove(index);
    }
    let end_of_options = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end_of_options..end_of_options, [MANIFEST_PATH.name.into(), copy.into()]);
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_found_with_their_values_and_not_among_the_programs_own() {
        let line = "run -F a --release --features=b --offline c -- --config d";
        let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
        assert_eq!(option_indices(&words, &RESOLVING_OPTIONS), [1, 2, 4, 5]);
    }
}
