//! The seam between the pipeline and the two languages.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::edit::Insertion;
use crate::matching::Placement;
use crate::outline::Outline;
use crate::recipe::Cache;
use crate::{python, rust};

pub(crate) const MOST_FILE_BYTES: usize = 16 << 20;

/// What an engine is written in.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    /// Its overlay is imported or mounted.
    Python,
    /// Its overlay is a build input.
    Rust,
}

impl Language {
    pub(crate) fn of(path: &str) -> Option<Self> {
        match path.rsplit_once('.')?.1 {
            "py" => Some(Self::Python),
            "rs" => Some(Self::Rust),
            _ => None,
        }
    }

    /// Text in which every offset is the same as in `bytes`.
    pub(crate) fn text(self, bytes: &[u8]) -> Result<Cow<'_, str>> {
        ensure!(bytes.len() <= MOST_FILE_BYTES, "it is past the size limit of {} MiB", MOST_FILE_BYTES >> 20);
        match self {
            Self::Python => python::text(bytes),
            Self::Rust => Ok(std::str::from_utf8(bytes)?.into()),
        }
    }

    pub(crate) fn outline(self, text: &str) -> Result<Outline> {
        match self {
            Self::Python => python::outline(text),
            Self::Rust => rust::outline(text),
        }
    }

    /// Checks a recipe's expression, and puts it on one line.
    pub(crate) fn expression(self, text: &str) -> Result<String> {
        match self {
            Self::Python => python::expression(text),
            Self::Rust => rust::expression(text),
        }
    }

    /// Checks `pattern in items`, and puts it on one line.
    pub(crate) fn iteration(self, text: &str) -> Result<String> {
        match self {
            Self::Python => python::iteration(text),
            Self::Rust => rust::iteration(text),
        }
    }

    pub(crate) fn insertions(
        self,
        text: &str,
        outline: &Outline,
        placements: &[Placement],
        caches: &[Cache],
    ) -> Vec<Insertion> {
        match self {
            Self::Python => python::insertions(text, outline, placements, caches),
            Self::Rust => rust::insertions(text, placements),
        }
    }

    /// Whether taking the probes out of `on`'s syntax tree leaves that of `base`.
    pub(crate) fn differs_only_by_probes(self, on: &[u8], base: &[u8]) -> Result<bool> {
        let (on, base) = (self.text(on)?, self.text(base)?);
        match self {
            Self::Python => python::differs_only_by_probes(&on, &base),
            Self::Rust => rust::differs_only_by_probes(&on, &base),
        }
    }
}
