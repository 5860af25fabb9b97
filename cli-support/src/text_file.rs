//! Reads the text files that people write, however their editor saved them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

const MAX_BYTES: u64 = 16 << 20;

/// Reads UTF-8, or UTF-16 with a byte order mark. The result has no such mark, and its lines end in `\n`.
pub fn read_text(path: &Path) -> Result<String> {
    let name = path.display();
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    let length = read.with_context(|| format!("cannot read {name}"))?;
    ensure!(length as u64 <= MAX_BYTES, "{name} is past the size limit of {} MiB", MAX_BYTES >> 20);

    // `decode` follows a byte order mark, and removes it.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if is_malformed {
        let valid_start = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let line = 1 + valid_start.matches('\n').count();
        bail!("{name} line {line} is not valid {}; save the file as UTF-8", encoding.name());
    }
    Ok(text)
}
