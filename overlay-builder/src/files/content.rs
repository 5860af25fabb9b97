//! A file's bytes and mode, and the hash of bytes.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use sha2::{Digest, Sha256};

const MAX_PARSED_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub(crate) struct Content {
    pub(crate) bytes: Vec<u8>,
    pub(crate) mode: u32,
}

impl Content {
    pub(crate) fn generated(bytes: impl Into<Vec<u8>>) -> Self {
        Self { bytes: bytes.into(), mode: 0o644 }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let cannot_read = |error| anyhow!("cannot read {}: {error}", path.display());
        let mode = path.metadata().map_err(cannot_read)?.permissions().mode() & 0o777;
        let bytes = std::fs::read(path).map_err(cannot_read)?;
        Ok(Self { bytes, mode })
    }
}

pub(crate) fn check_parsable_size(bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_PARSED_BYTES, "it is past the size limit of {} MiB", MAX_PARSED_BYTES >> 20);
    Ok(())
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    trace_runtime::__private::hex(&Sha256::digest(bytes))
}
