//! The folders as the follower reads them.

use std::fs::File;
use std::io;
use std::path::Path;

use trace_report::__private::follow::Files;

use super::{Folders, withheld};

impl Files for Folders {
    /// The follower itself takes only a file that starts with `trace.open`.
    fn open_file(&self, file: &Path) -> io::Result<File> {
        let pinned = self.pin_inside(file)?;
        if !pinned.path().is_file() {
            return Err(withheld("it is not a file"));
        }
        File::open(pinned.path())
    }
}
