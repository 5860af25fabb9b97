//! The names under which files are served. They are relative to their folder, and begin with its number if there
//! are several.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use trace_report::__private::is_served_name;

use super::Folders;

/// A file's name need not be UTF-8, and a name in JSON must.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

impl Folders {
    pub(crate) fn name_of(&self, file: &Path) -> Option<String> {
        // Of two folders that hold it, the inner one gives the shorter name.
        let holders = self.roots.iter().enumerate().filter(|(_, root)| file.starts_with(root));
        let (index, root) = holders.max_by_key(|(_, root)| root.components().count())?;
        let relative =
            if file == root { Path::new(file.file_name()?) } else { file.strip_prefix(root).ok()? };
        let name = percent_encode(relative.as_os_str().as_bytes(), ESCAPED);
        let number = if self.roots.len() > 1 { format!("{}/", index + 1) } else { String::new() };
        // A file that the operator named is a trace whatever its ending, and must look like one in a listing.
        let ending = if is_served_name(file) { "" } else { ".jsonl" };
        Some(format!("{number}{name}{ending}"))
    }

    /// `None` for a name that no listing could have given.
    pub(crate) fn path_of(&self, name: &str) -> Option<PathBuf> {
        let (root, relative) = match &self.roots[..] {
            [only] => (only, name),
            several => {
                let (number, relative) = name.split_once('/')?;
                (several.get(number.parse::<usize>().ok()?.checked_sub(1)?)?, relative)
            }
        };
        let relative = PathBuf::from(OsString::from_vec(percent_decode_str(relative).collect()));
        if root.is_file() {
            return (self.name_of(root)? == name).then(|| root.clone());
        }
        let goes_down = relative.components().all(|part| matches!(part, Component::Normal(_)));
        (goes_down && relative.components().count() <= 2 && is_served_name(&relative))
            .then(|| root.join(relative))
    }
}
