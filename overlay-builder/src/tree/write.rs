//! Writes a tree all at once: it is assembled in a hidden folder beside `--out`, and then renamed.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::Tree;
use crate::files::content::Content;
use crate::files::links::resolve_links;
use crate::files::{MANIFEST, SUMS};
use crate::verify::hashes::file_problems;

/// When a tree came to be in its folder.
pub enum Written {
    /// This call wrote it.
    Now,
    /// The same tree was there already, and nothing was touched.
    Before,
}

impl Tree {
    /// Writes the tree to a folder that is new or empty, or that holds this very tree.
    pub fn write(&self, out: &Path) -> Result<Written> {
        let out = resolve_links(out)?;
        let json = serde_json::to_string_pretty(&self.manifest)? + "\n";
        let sums = self.manifest.sums(json.as_bytes());
        let cannot_write =
            || format!("cannot write {}; choose an --out inside a writable folder", out.display());
        let (parent, name) = out.parent().zip(out.file_name()).with_context(cannot_write)?;
        // The lock makes builders take turns, so a partial tree can only be that of a killed one.
        let parent_folder =
            fs::create_dir_all(parent).and_then(|()| File::open(parent)).with_context(cannot_write)?;
        let is_locked = parent_folder.lock().is_ok();

        let is_empty = out.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        if out.exists() && !is_empty {
            self.refuse_different_output(&out, &sums)?;
            return Ok(Written::Before);
        }

        // Some network file systems have no locks.
        let owner = if is_locked { String::new() } else { format!("-{}", std::process::id()) };
        let partial = parent.join(format!(".{}.prefill-trace-partial{owner}", name.display()));
        let _ = fs::remove_dir_all(&partial);
        let written = self.write_files(&partial, json, sums).and_then(|()| fs::rename(&partial, &out));
        if written.is_err() {
            let _ = fs::remove_dir_all(&partial);
        }
        written.with_context(cannot_write)?;
        Ok(Written::Now)
    }

    fn refuse_different_output(&self, out: &Path, sums: &str) -> Result<()> {
        let mut detail = String::new();
        if fs::read(out.join(SUMS)).is_ok_and(|found| found == sums.as_bytes()) {
            match file_problems(out, &self.manifest)?.first() {
                None => return Ok(()),
                Some(problem) => detail = format!(" ({problem})"),
            }
        }
        bail!(
            "{} holds a different output{detail}; choose another --out, or remove that one yourself",
            out.display()
        )
    }

    fn write_files(&self, folder: &Path, json: String, sums: String) -> std::io::Result<()> {
        for (path, file) in &self.files {
            write_file(&folder.join(path), file)?;
        }
        write_file(&folder.join(MANIFEST), &Content::generated(json))?;
        write_file(&folder.join(SUMS), &Content::generated(sums))
    }
}

fn write_file(path: &Path, file: &Content) -> std::io::Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(path, &file.bytes)?;
    fs::set_permissions(path, Permissions::from_mode(file.mode))
}
