//! What was run, and what differs between two runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use trace_runtime::__private::schema::{group, key};

use crate::model::Trace;

/// What a run's processes say that they ran. Whatever they do not say is `None`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Setup {
    /// The engine's name.
    pub engine: Option<String>,
    /// Its release.
    pub version: Option<String>,
    /// The model's name or path.
    pub model: Option<String>,
    /// The size of each parallel group.
    pub parallel: BTreeMap<String, u32>,
    /// The most tokens that the scheduler puts in one chunk.
    pub token_budget: Option<u64>,
    /// The GPU, as its driver names it. Several kinds are listed.
    pub card: Option<String>,
}

/// Something that two runs both state, and state differently.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct SetupChange {
    /// A key of [`Setup`], or the name of a parallel group.
    pub setting: String,
    /// Its value in the base.
    pub base: String,
    /// Its value in the new run.
    pub new: String,
}

impl Setup {
    pub(crate) fn of(trace: &Trace) -> Self {
        let mut recordings = trace.recordings.iter().chain(&trace.front_ends);
        let row = recordings.find_map(|recording| recording.engine.clone()).unwrap_or_default();
        let cards: BTreeSet<_> = trace.recordings.iter().flat_map(|recording| &recording.cards).collect();
        let cards: Vec<_> = cards.into_iter().map(String::as_str).collect();
        let mut parallel = row.parallel;
        // Each replica of a dense model in vLLM takes itself for the only one.
        if let Some(size) = parallel.get_mut(group::DATA) {
            let last_replica = trace.recordings.iter().filter_map(|recording| recording.replica()).max();
            *size = last_replica.map_or(*size, |last| last.saturating_add(1).max(*size));
        }
        Self {
            engine: row.engine,
            version: row.version,
            model: row.model,
            parallel,
            token_budget: row.token_budget,
            card: (!cards.is_empty()).then(|| cards.join(", ")),
        }
    }

    fn settings(&self) -> Vec<(&str, Option<String>)> {
        let mut settings = vec![
            (key::ENGINE, self.engine.clone()),
            (key::VERSION, self.version.clone()),
            (key::MODEL, self.model.clone()),
            (key::TOKEN_BUDGET, self.token_budget.map(|tokens| tokens.to_string())),
            ("card", self.card.clone()),
        ];
        settings.extend(self.parallel.iter().map(|(group, size)| (&**group, Some(size.to_string()))));
        settings
    }

    pub(crate) fn changes_to(&self, new: &Self) -> Vec<SetupChange> {
        let mut new_settings = BTreeMap::from_iter(new.settings());
        let change = |(setting, base): (&str, Option<String>)| {
            let (base, new) = base.zip(new_settings.remove(setting)?)?;
            (base != new).then(|| SetupChange { setting: setting.into(), base, new })
        };
        self.settings().into_iter().filter_map(change).collect()
    }
}
