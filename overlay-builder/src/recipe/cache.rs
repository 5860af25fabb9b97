//! A recipe's `[[cache]]`: a compile cache of the engine, which instrumented code must not share.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cache {
    /// The environment variable that names its folder.
    pub(crate) variable: String,
    /// Its folder when that is unset, inside the user's cache folder.
    pub(crate) default: String,
    /// Variables that make the engine fail on a cache miss.
    #[serde(default)]
    pub(crate) unset: Vec<String>,
}

impl Cache {
    pub(super) fn checked(self) -> Result<Self> {
        for name in self.unset.iter().chain([&self.variable]) {
            let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            ensure!(
                is_name,
                "{name:?} is not the name of an environment variable; use letters, digits and `_`"
            );
        }
        Ok(self)
    }
}
