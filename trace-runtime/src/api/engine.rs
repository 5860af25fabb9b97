//! Tells the recorder what is being run.

use std::fmt::{self, Display};

use crate::format::engine::{self, Engine};

/// Names the engine in this process's traces, for `report`, `runs` and `diff`. Call it before the first chunk.
///
/// ```
/// trace_runtime::describe_engine("mine").version("2.1").model("org/model").parallel("tp", 8).token_budget(8192);
/// ```
pub fn describe_engine(name: impl Display) -> EngineRow {
    EngineRow(Engine { name: name.to_string(), ..Engine::default() })
}

/// The row that [`describe_engine`] records. It takes effect when this is dropped, at the end of the statement.
pub struct EngineRow(Engine);

impl EngineRow {
    /// The engine's release.
    pub fn version(&mut self, version: impl Display) -> &mut Self {
        self.0.version = Some(version.to_string());
        self
    }

    /// The model's name or path. A URL loses its user, password and query.
    pub fn model(&mut self, model: impl Display) -> &mut Self {
        self.0.model = Some(model.to_string());
        self
    }

    /// The size of a parallel group, such as `tp`, `pp`, `dp` or `ep`.
    pub fn parallel(&mut self, group: &str, size: impl TryInto<u32>) -> &mut Self {
        self.0.parallel.retain(|(known, _)| known != group);
        self.0.parallel.extend(size.try_into().ok().map(|size| (group.into(), size)));
        self
    }

    /// The most tokens that the scheduler puts in one chunk.
    pub fn token_budget(&mut self, tokens: impl TryInto<u32>) -> &mut Self {
        self.0.token_budget = tokens.try_into().ok();
        self
    }
}

impl Drop for EngineRow {
    fn drop(&mut self) {
        engine::declare(&self.0);
    }
}

impl fmt::Debug for EngineRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EngineRow").field("name", &self.0.name).finish_non_exhaustive()
    }
}
