//! The kinds of entry, in the order in which they nest at one site.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Engine,
    Request,
    Watch,
    Graph,
    Chunk,
    Probe,
    Note,
}

impl Kind {
    /// Whether it records at one point, before or after a statement, and encloses nothing.
    pub(crate) fn is_point(self) -> bool {
        matches!(self, Self::Engine | Self::Request)
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Engine => "[[engine]]",
            Self::Request => "[[request]]",
            Self::Watch => "[[watch]]",
            Self::Graph => "[[graph]]",
            Self::Chunk => "[[chunk]]",
            Self::Probe => "[[probe]]",
            Self::Note => "[[note]]",
        })
    }
}
