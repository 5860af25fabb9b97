//! The lines that are added to live traces, across rotation and restarts.

mod cursor;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use trace_report::__private::trace_files_now;

use crate::folders::Folders;
pub(crate) use cursor::Start;
use cursor::{Cursor, Failure, Place};

pub(crate) struct Tail {
    folders: Folders,
    start: Start,
    /// What the folders held when `cursors` was last brought up to date.
    entries: Option<Vec<PathBuf>>,
    /// In the order of reading.
    cursors: Vec<Cursor>,
    block: Vec<u8>,
}

impl Tail {
    pub(crate) fn new(folders: Folders, start: Start) -> Self {
        Self { folders, start, entries: None, cursors: Vec::new(), block: Vec::new() }
    }

    /// Gives `visit` the new lines of each file, whole and in blocks, and does not wait for more. A recording's
    /// segments come in order. Where lines were passed over, a file's `trace.open` and `trace.engine` come before
    /// its first new line.
    ///
    /// Returns the files that cannot be read, each once.
    pub(crate) fn poll(
        &mut self,
        mut visit: impl FnMut(&Path, &[u8]) -> io::Result<()>,
    ) -> io::Result<Vec<(PathBuf, io::Error)>> {
        let start = std::mem::replace(&mut self.start, Start::Beginning);
        // A segment is whole before the next one appears, so listing first keeps their order.
        self.relist();
        let mut unread = Vec::new();
        for cursor in &mut self.cursors {
            let path = cursor.path.clone();
            match cursor.advance(&self.folders, start, &mut self.block, &mut |lines| visit(&path, lines)) {
                Ok(()) => {}
                Err(Failure::Reading(error)) if error.kind() == ErrorKind::NotFound => {}
                Err(Failure::Reading(error)) => {
                    cursor.give_up();
                    unread.push((path, error));
                }
                Err(Failure::Visiting(error)) => return Err(error),
            }
        }
        self.cursors.retain(|cursor| cursor.place != Place::Deleted);
        Ok(unread)
    }

    fn relist(&mut self) {
        let entries = self.folders.entries();
        if self.entries.as_ref() == Some(&entries) {
            return;
        }
        self.entries = Some(entries);
        let files = trace_files_now(&self.folders, &self.folders.paths());
        let mut known: HashMap<_, _> =
            self.cursors.drain(..).map(|cursor| (cursor.path.clone(), cursor)).collect();
        let mut listed = Vec::new();
        for (index, file) in files.iter().enumerate() {
            let mut cursor = known.remove(file).unwrap_or_else(|| Cursor::new(file));
            let is_continued =
                files.get(index + 1).is_some_and(|next| next.file_prefix() == file.file_prefix());
            cursor.place = if is_continued { Place::Earlier } else { Place::Last };
            listed.push(cursor);
        }
        for mut cursor in known.into_values() {
            // A listing may fail for a moment, and the file's place must not be lost then.
            if cursor.path.try_exists().is_ok_and(|exists| !exists) {
                cursor.place = Place::Deleted;
            }
            self.cursors.push(cursor);
        }
        self.cursors.append(&mut listed);
    }
}
