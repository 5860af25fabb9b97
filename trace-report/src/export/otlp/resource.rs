//! Says which service and host the spans come from.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::messages::{KeyValue, Resource, Value};
use crate::analysis::setup::Setup;
use crate::model::Trace;

const SERVICE_NAME: &str = "service.name";

/// The attributes that OpenTelemetry's variables give. They replace those of a trace.
#[derive(Clone)]
pub struct StatedResource(BTreeMap<String, String>);

impl StatedResource {
    /// Reads `OTEL_RESOURCE_ATTRIBUTES` and `OTEL_SERVICE_NAME`.
    pub fn from_environment() -> Result<Self, String> {
        let mut stated = BTreeMap::from_iter(otel_pairs("OTEL_RESOURCE_ATTRIBUTES")?);
        if let Some(name) = otel_variable("OTEL_SERVICE_NAME") {
            stated.insert(SERVICE_NAME.into(), name);
        }
        Ok(Self(stated))
    }

    pub(crate) fn of(&self, trace: &Trace) -> Resource {
        let setup = Setup::of(trace);
        let host = trace.all_recordings().find_map(|recording| recording.open.as_ref()?.host.clone());
        let own = [
            (SERVICE_NAME, Some(setup.engine.unwrap_or_else(|| "prefill-trace".into()))),
            ("service.version", setup.version),
            ("host.name", host),
            ("prefill_trace.run", Some(trace.run.clone())),
            ("prefill_trace.model", setup.model),
        ];
        let mut attributes: BTreeMap<_, _> =
            own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        attributes.extend(self.0.clone());
        let attributes = attributes.into_iter().map(|(key, value)| KeyValue::new(key, Value::Text(value)));
        Resource { attributes: attributes.collect() }
    }
}

/// One of OpenTelemetry's variables. An empty one is unset.
pub fn otel_variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

/// One that holds `key=value,key=value`, percent-encoded. The error leaves out its text, which may be a secret.
pub fn otel_pairs(name: &str) -> Result<Vec<(String, String)>, String> {
    let decoded = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
    let pair = |entry: &str| {
        let (key, value) = entry.split_once('=')?;
        decoded(key).filter(|key| !key.is_empty()).zip(decoded(value))
    };
    let text = otel_variable(name).unwrap_or_default();
    let pairs = text.split(',').filter(|entry| !entry.trim().is_empty()).map(pair);
    let malformed =
        || format!("{name} is malformed; write it as key=value,key=value, with %2C for a comma in a value");
    pairs.collect::<Option<_>>().ok_or_else(malformed)
}
