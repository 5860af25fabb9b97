//! What this process runs, for its `trace.engine` rows.

use std::sync::Mutex;
use std::time::Duration;

use super::json::Object;
use super::schema::key;
use crate::sys::wait::Deadline;

const MAX_CHARACTERS: usize = 256;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Engine {
    pub(crate) name: String,
    pub(crate) version: Option<String>,
    pub(crate) model: Option<String>,
    /// Each parallel group's name and size.
    pub(crate) parallel: Vec<(String, u32)>,
    pub(crate) token_budget: Option<u32>,
}

/// Nothing blocks on this lock, since a fork may have left it held.
static CURRENT: Mutex<Option<Engine>> = Mutex::new(None);

pub(crate) fn declare(engine: &Engine) {
    Deadline::after(Duration::from_millis(100))
        .wait_for(|| CURRENT.try_lock().map(|mut current| *current = Some(engine.clone())).is_ok());
}

/// The latest declaration, if it is not the one that the caller has.
pub(crate) fn declared_after(known: Option<&Engine>) -> Option<Engine> {
    CURRENT.try_lock().ok()?.as_ref().filter(|current| Some(*current) != known).cloned()
}

impl Engine {
    pub(crate) fn write(&self, row: &mut Object<'_>) {
        let model = self.model.as_deref().map(without_credentials);
        row.put(key::ENGINE, shortened(&self.name));
        row.put_if(key::VERSION, self.version.as_deref().map(shortened));
        row.put_if(key::MODEL, model.as_deref().map(shortened));
        if !self.parallel.is_empty() {
            row.object(key::PARALLEL, |sizes| {
                for (group, size) in &self.parallel {
                    sizes.field(shortened(group), size);
                }
            });
        }
        row.put_if(key::TOKEN_BUDGET, self.token_budget);
    }
}

fn shortened(text: &str) -> &str {
    text.char_indices().nth(MAX_CHARACTERS).map_or(text, |(end, _)| &text[..end])
}

/// A model may be named by a URL, with a password before its host or a signature in its query.
fn without_credentials(model: &str) -> String {
    let Some((scheme, rest)) = model.split_once("://") else { return model.into() };
    let without_query = rest.split(['?', '#']).next().unwrap_or_default();
    let location = without_query.rsplit('@').next().unwrap_or_default();
    format!("{scheme}://{location}")
}

#[cfg(test)]
mod tests {
    use super::without_credentials;

    #[test]
    fn a_url_loses_its_user_and_its_query_and_any_other_name_is_kept() {
        assert_eq!(without_credentials("s3://key:se/cret@bucket/model?signature=1"), "s3://bucket/model");
        assert_eq!(without_credentials("org/model@revision"), "org/model@revision");
    }
}
