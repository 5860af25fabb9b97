//! Parses a whole line into JSON values. It is slow and simple, for rare rows and for exports.

use jiter::JsonValue;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub(crate) type Object = Map<String, Value>;

/// A line as a JSON object. NaN is null, and a whole number is an integer unless it is a time in ms.
pub(crate) fn object(line: &[u8]) -> Result<Object, String> {
    let value = JsonValue::parse(line, true).map_err(|error| error.error_type.to_string())?;
    match convert("", &value) {
        Value::Object(object) => Ok(object),
        _ => Err("it is not a JSON object".into()),
    }
}

/// Takes a null as an absent key, which is how data frames save one.
pub(crate) fn typed<T: DeserializeOwned>(line: &[u8]) -> Result<T, String> {
    // A row as the recorder wrote it needs none of the leniency below, which takes several times as long.
    if let Ok(row) = serde_json::from_slice(line) {
        return Ok(row);
    }
    let mut object = object(line)?;
    object.retain(|_, value| !value.is_null());
    serde_json::from_value(object.into()).map_err(|error| error.to_string())
}

fn convert(key: &str, value: &JsonValue<'_>) -> Value {
    match value {
        JsonValue::Null => Value::Null,
        JsonValue::Bool(flag) => (*flag).into(),
        JsonValue::Int(number) => (*number).into(),
        JsonValue::BigInt(number) => u64::try_from(number).map_or(Value::Null, Value::from),
        JsonValue::Float(number) if number.fract() == 0.0 && number.abs() < 9e18 && !key.ends_with("_ms") => {
            (*number as i64).into()
        }
        JsonValue::Float(number) => (*number).into(),
        JsonValue::Str(text) => (**text).into(),
        JsonValue::Array(items) => items.iter().map(|item| convert(key, item)).collect(),
        JsonValue::Object(entries) => {
            entries.iter().map(|(key, value)| (&**key, convert(key, value))).collect()
        }
    }
}
