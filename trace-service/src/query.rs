//! A request's query parameters, which are named and spelt as the commands' flags are.

use std::fmt::Display;
use std::time::SystemTime;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use trace_report::__private::spelling;
use trace_report::{Filter, Window};

use crate::error::{ApiError, ApiResult};
use crate::node::Node;

/// A route takes out what it knows, and then calls `finish`.
pub(crate) struct Query {
    pairs: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> ApiResult<Self> {
        let pairs = axum::extract::Query::try_from_uri(&request.uri).map_err(ApiError::bad_request)?.0;
        Ok(Self { pairs, known: Vec::new() })
    }
}

impl Query {
    fn take(&mut self, name: &'static str) -> Vec<String> {
        self.known.push(name);
        let given = self.pairs.extract_if(.., |(given, _)| given.replace('_', "-") == name);
        given.map(|(_, value)| value).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    pub(crate) fn text(&mut self, name: &'static str) -> ApiResult<Option<String>> {
        let mut values = self.take(name);
        if values.len() > 1 {
            return Err(ApiError::bad_request(format!("{name} is given more than once")));
        }
        Ok(values.pop())
    }

    pub(crate) fn parsed<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> ApiResult<Option<T>> {
        self.text(name)?.map(|value| parse(&value).map_err(invalid(name, &value))).transpose()
    }

    /// Values with commas between them, in any number of parameters.
    pub(crate) fn list<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> ApiResult<Vec<T>> {
        let values = self.take(name);
        let items = values.iter().flat_map(|value| value.split(','));
        items.map(|item| parse(item).map_err(invalid(name, item))).collect()
    }

    pub(crate) fn names(&mut self, name: &'static str) -> ApiResult<Vec<String>> {
        self.list(name, |item| match item.trim() {
            "" => Err("use names with commas between them"),
            item => Ok(item.to_owned()),
        })
    }

    pub(crate) fn count(&mut self, name: &'static str) -> ApiResult<Option<u64>> {
        self.parsed(name, |text| text.trim().parse().map_err(|_| "use a whole number that is not negative"))
    }

    pub(crate) fn flag(&mut self, name: &'static str) -> ApiResult<bool> {
        let switch = |text: &str| match text {
            "" | "1" | "true" => Ok(true),
            "0" | "false" => Ok(false),
            _ => Err("use 1 or 0"),
        };
        Ok(self.parsed(name, switch)?.unwrap_or(false))
    }

    /// `since` and `until`.
    pub(crate) fn window(&mut self) -> ApiResult<Window> {
        let since = self.parsed("since", time)?;
        let until = self.parsed("until", time)?;
        spelling::window(since, until).map_err(ApiError::bad_request)
    }

    /// The filters that apply to whole requests.
    pub(crate) fn request_filter(&mut self, node: &Node) -> ApiResult<Filter> {
        let mut filter = Filter::default();
        filter.skip_warmup = self.count("skip-warmup")?.unwrap_or(0);
        filter.request = self.text("request")?;
        filter.key = node.key.clone();
        filter.window = self.window()?;
        Ok(filter)
    }

    /// All the filters.
    pub(crate) fn filter(&mut self, node: &Node) -> ApiResult<Filter> {
        let mut filter = self.request_filter(node)?;
        filter.phases = self.names("phase")?;
        filter.ranks = self.list("rank", spelling::range)?;
        filter.steps = self.list("step", spelling::range)?;
        Ok(filter)
    }

    /// Refuses what is left, since a misspelt filter would otherwise give an answer to another question.
    pub(crate) fn finish(self) -> ApiResult<()> {
        let Some((name, _)) = self.pairs.first() else { return Ok(()) };
        let known = if self.known.is_empty() { "none".into() } else { self.known.join(", ") };
        Err(ApiError::bad_request(format!("there is no parameter {name:?}; this route takes {known}")))
    }
}

fn invalid<E: Display>(name: &str, value: &str) -> impl FnOnce(E) -> ApiError {
    move |hint| ApiError::bad_request(format!("invalid value {value:?} for {name}: {hint}"))
}

/// The `+` of a time zone arrives as a space unless it was escaped.
fn time(text: &str) -> Result<SystemTime, &'static str> {
    spelling::time(text).or_else(|hint| {
        let (local, offset) = text.rsplit_once(' ').ok_or(hint)?;
        spelling::time(&format!("{local}+{offset}"))
    })
}
