//! Picks the parser for an engine's language.

use std::borrow::Cow;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::outline::Outline;
use super::{python, rust};
use crate::files::content::check_parsable_size;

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
        check_parsable_size(bytes.len() as u64)?;
        match self {
            Self::Python => python::encoding::decode(bytes),
            Self::Rust => Ok(std::str::from_utf8(bytes)?.into()),
        }
    }

    pub(crate) fn outline(self, text: &str) -> Result<Outline> {
        match self {
            Self::Python => python::outline::outline(text),
            Self::Rust => rust::outline::outline(text),
        }
    }

    /// Checks a recipe's expression, and puts it on one line.
    pub(crate) fn expression(self, text: &str) -> Result<String> {
        match self {
            Self::Python => python::expression::expression(text),
            Self::Rust => rust::expression::expression(text),
        }
    }

    /// Checks `pattern in items`, and puts it on one line.
    pub(crate) fn iteration(self, text: &str) -> Result<String> {
        match self {
            Self::Python => python::expression::iteration(text),
            Self::Rust => rust::expression::iteration(text),
        }
    }
}
