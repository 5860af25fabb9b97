//! The recorder's own rows. They are few beside the spans, so they are parsed the slow and simple way.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use trace_runtime::__private::schema::group;
use trace_runtime::RequestEvent;

/// The name of a run whose rows give none.
pub(crate) const DEFAULT_RUN: &str = "run";

#[derive(Clone, Deserialize, Default)]
#[serde(default)]
pub(crate) struct Open {
    pub(crate) rank: u32,
    /// Its row has no rank, so its process records only requests.
    #[serde(skip)]
    pub(crate) is_front_end: bool,
    pub(crate) run: Option<String>,
    pub(crate) pid: Option<u64>,
    pub(crate) host: Option<String>,
    pub(crate) unix_ns: u64,
    pub(crate) host_start_ns: u64,
    pub(crate) world_size: Option<u32>,
    pub(crate) sample: Option<f64>,
    pub(crate) groups: BTreeMap<String, u32>,
    pub(crate) overlay: Option<String>,
    pub(crate) probes: Vec<String>,
    pub(crate) pt_unfit: Vec<String>,
    pub(crate) flight: Option<PathBuf>,
    pub(crate) segment: u64,
    /// In earlier segments.
    pub(crate) written: u64,
    pub(crate) lost: u64,
    pub(crate) pt_request_rows: u64,
    pub(crate) pt_mode: Option<String>,
    pub(crate) pt_boot: Option<String>,
    pub(crate) pt_pid_namespace: Option<u64>,
    /// The process, its parent, and so on.
    pub(crate) pt_lineage: Vec<String>,
    pub(crate) pt_job: Option<String>,
    pub(crate) pt_can_capture: bool,
    /// The trace folder. Only a flight ring's row has it.
    pub(crate) pt_dir: Option<PathBuf>,
    /// Spans that it could not write, or count in a row, before it ended.
    pub(crate) pt_lost_at_end: Option<u64>,
    pub(crate) pt_request_rows_lost: Option<u64>,
    /// Only some of its recording's chunks and requests follow.
    pub(crate) pt_excerpt: bool,
}

/// What the segments and the flight ring of one recording have in common.
pub(crate) type Identity = (u64, Option<u32>, Option<u64>, Option<String>, String);

impl Open {
    pub(crate) fn run(&self) -> &str {
        self.run.as_deref().unwrap_or(DEFAULT_RUN)
    }

    pub(crate) fn written_rank(&self) -> Option<u32> {
        (!self.is_front_end).then_some(self.rank)
    }

    pub(crate) fn replica(&self) -> Option<u32> {
        self.groups.get(group::DATA).copied()
    }

    pub(crate) fn pipeline_stage(&self) -> Option<u32> {
        self.groups.get(group::PIPELINE).copied()
    }

    /// Where the names in `pt_lineage` are unique.
    pub(crate) fn process_space(&self) -> (Option<&str>, Option<u64>) {
        (self.pt_boot.as_deref(), self.pt_pid_namespace)
    }

    pub(crate) fn identity(&self) -> Identity {
        (self.unix_ns, self.written_rank(), self.pid, self.host.clone(), self.run().into())
    }
}

#[derive(Clone, Deserialize, Default)]
pub(crate) struct Gap {
    #[serde(default)]
    pub(crate) reason: String,
    pub(crate) spans: u64,
    #[serde(default)]
    pub(crate) pt_notes: u64,
    #[serde(default)]
    pub(crate) pt_request_rows: u64,
    #[serde(default)]
    pub(crate) pt_in_graph: bool,
}

#[derive(Clone, Deserialize, Default)]
#[serde(default)]
pub(crate) struct Engine {
    pub(crate) engine: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) parallel: BTreeMap<String, u32>,
    pub(crate) token_budget: Option<u64>,
}

/// `trace.clock`.
#[derive(Deserialize)]
pub(crate) struct Card {
    pub(crate) name: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RequestRow {
    pub(crate) request: Box<str>,
    /// `None` for an event of a later release.
    #[serde(serialize_with = "event_name", deserialize_with = "known_event")]
    pub(crate) state: Option<RequestEvent>,
    pub(crate) host_start_ns: u64,
    pub(crate) prompt_tokens: Option<u64>,
    pub(crate) cached_tokens: Option<u64>,
    #[serde(default)]
    pub(crate) aliases: Box<[Box<str>]>,
    pub(crate) traceparent: Option<Box<str>>,
}

fn event_name<S: Serializer>(state: &Option<RequestEvent>, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(state.map_or("", RequestEvent::name))
}

fn known_event<'de, D: Deserializer<'de>>(state: D) -> Result<Option<RequestEvent>, D::Error> {
    Ok(RequestEvent::from_name(&String::deserialize(state)?).ok())
}

#[derive(Deserialize)]
pub(crate) struct Skip {
    pub(crate) probe: String,
    pub(crate) reason: String,
}

/// `trace.close`, and `trace.idle` and `trace.busy`, which have the same keys.
#[derive(Clone, Deserialize)]
pub(crate) struct Close {
    pub(crate) written: u64,
    pub(crate) lost: u64,
    pub(crate) pt_host_end_ns: Option<u64>,
    pub(crate) pt_unsampled_chunks: Option<u64>,
    pub(crate) pt_paused_chunks: Option<u64>,
    #[serde(default)]
    pub(crate) pt_request_rows: u64,
}

#[cfg(test)]
mod tests {
    use serde::de::{self, DeserializeOwned, Visitor, value::Error};
    use trace_runtime::__private::schema::{RowKind, key};

    use super::*;

    /// Notes the field names that serde's derive asks for.
    struct FieldNames<'a>(&'a mut &'static [&'static str]);

    impl<'de> Deserializer<'de> for FieldNames<'_> {
        type Error = Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            Err(de::Error::custom("only the names are wanted"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Error> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    fn assert_fields_are_keys_of<T: DeserializeOwned>(kind: RowKind) {
        let mut fields: &[&str] = &[];
        let _ = T::deserialize(FieldNames(&mut fields));
        assert!(!fields.is_empty());
        for field in fields {
            assert!(*field == key::RANK || kind.keys().contains(field), "{kind:?} has no key {field}");
        }
    }

    /// serde takes these names from the fields, so the compiler cannot hold them to the schema.
    #[test]
    fn every_field_is_a_key_in_the_schema() {
        assert_fields_are_keys_of::<Open>(RowKind::Open);
        assert_fields_are_keys_of::<Gap>(RowKind::Gap);
        assert_fields_are_keys_of::<Skip>(RowKind::Skip);
        assert_fields_are_keys_of::<Engine>(RowKind::Engine);
        assert_fields_are_keys_of::<crate::model::Evidence>(RowKind::Evidence);
        assert_fields_are_keys_of::<Card>(RowKind::Clock);
        assert_fields_are_keys_of::<RequestRow>(RowKind::Request);
        for kind in [RowKind::Close, RowKind::Idle, RowKind::Busy] {
            assert_fields_are_keys_of::<Close>(kind);
        }
    }
}
