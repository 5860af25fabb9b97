//! The file in which the follower's checkpoint outlives the service.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use trace_report::__private::follow::{Checkpoint, Start};
use trace_runtime::__private::request_hash;

pub(super) struct Bookmark {
    folder: PathBuf,
    file: PathBuf,
}

impl Bookmark {
    /// In the store's folder, or else in the user's folder for state, under a hash of what tells services apart.
    pub(super) fn find(keep_folder: Option<&Path>, service: &str) -> Option<Self> {
        if let Some(folder) = keep_folder {
            return Some(Self { folder: folder.into(), file: folder.join(".follower.json") });
        }
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let state = variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")))?;
        let folder = state.join("prefill-trace");
        let file = folder.join(format!("follower-{}.json", request_hash("", None, service)));
        Some(Self { folder, file })
    }

    /// It fails unless the file can also be written, since each restart would otherwise count the same requests.
    pub(super) fn load(&self) -> io::Result<Start> {
        fs::create_dir_all(&self.folder)?;
        NamedTempFile::new_in(&self.folder)?;
        match fs::read(&self.file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Start::At(Checkpoint::default())),
            text => Ok(Start::At(serde_json::from_slice(&text?)?)),
        }
    }

    pub(super) fn save(&self, checkpoint: &Checkpoint) -> io::Result<()> {
        let draft = self.file.with_extension("new");
        fs::File::create(&draft)?.write_all(&serde_json::to_vec(checkpoint)?)?;
        fs::rename(draft, &self.file)
    }

    pub(super) fn path(&self) -> &Path {
        &self.file
    }
}
