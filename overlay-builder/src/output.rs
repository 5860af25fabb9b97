//! Writes a tree all at once: it is assembled beside its place, and renamed into it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::manifest::{MANIFEST, SUMS};
use crate::sources::{Content, resolve_links};
use crate::tree::Tree;
use crate::verify;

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
        let turn = fs::create_dir_all(parent).and_then(|()| File::open(parent)).with_context(cannot_write)?;
        let is_locked = turn.lock().is_ok();

        if out.exists() && !out.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            let has_same_sums = fs::read(out.join(SUMS)).is_ok_and(|found| found == sums.as_bytes());
            let problems =
                if has_same_sums { verify::file_problems(&out, &self.manifest)? } else { Vec::new() };
            if has_same_sums && problems.is_empty() {
                return Ok(Written::Before);
            }
            let detail = problems.first().map(|problem| format!(" ({problem})")).unwrap_or_default();
            bail!(
                "{} holds a different output{detail}; choose another --out, or remove that one yourself",
                out.display()
            );
        }

        // Some network file systems have no locks.
        let owner = if is_locked { String::new() } else { format!("-{}", std::process::id()) };
        let partial = parent.join(format!(".{}.prefill-trace-partial{owner}", name.display()));
        let records = [(MANIFEST, Content::generated(json)), (SUMS, Content::generated(sums))];
        let files = self.files.iter().map(|(path, file)| (&**path, file));
        let _ = fs::remove_dir_all(&partial);
        let written = files
            .chain(records.iter().map(|(path, file)| (*path, file)))
            .try_for_each(|(path, file)| write_file(&partial.join(path), file))
            .and_then(|()| fs::rename(&partial, &out));
        written.inspect_err(|_| _ = fs::remove_dir_all(&partial)).with_context(cannot_write)?;
        Ok(Written::Now)
    }
}

fn write_file(path: &Path, file: &Content) -> std::io::Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(path, &file.bytes)?;
    fs::set_permissions(path, Permissions::from_mode(file.mode))
}
