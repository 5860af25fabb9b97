//! Reads one JSON value as what its key should hold, in any of the forms that people save it in.

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, NumberAny, NumberInt, Peek};

use crate::model::names::{Interner, MAX_NAMES, Name};
use crate::row::Fault;

/// Thirty years. Below it, no sum overflows.
pub(crate) const MAX_MS: f64 = 1e12;

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        use JsonErrorType::*;
        match error.error_type {
            JiterErrorType::JsonError(
                EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue,
            ) => Self::Torn,
            JiterErrorType::JsonError(RecursionLimitExceeded) => {
                Self::PastLimit("values may nest 200 deep".into())
            }
            cause => Self::NotARow(format!("{cause} at column {}", error.index + 1)),
        }
    }
}

#[cold]
pub(super) fn too_many_names() -> Fault {
    Fault::PastLimit(format!(
        "a trace may have {MAX_NAMES} distinct phases and layer names; put what varies in a field"
    ))
}

#[cold]
pub(super) fn expected(key: &str, what: &str) -> Fault {
    Fault::NotARow(format!("`{key}` is not {what}"))
}

#[cold]
pub(crate) fn missing(key: &str) -> Fault {
    Fault::NotARow(format!("it has no `{key}`"))
}

pub(super) enum Scalar<'a> {
    /// Null, or the NaN that Python writes for one.
    Absent,
    Whole(i64),
    Fraction(f64),
    Text(&'a str),
    True,
    Other,
}

#[inline(always)]
pub(super) fn scalar<'a>(json: &'a mut Jiter<'_>) -> Result<Scalar<'a>, Fault> {
    Ok(match json.peek()? {
        peek if peek.is_num() => match json.known_number(peek)? {
            NumberAny::Int(NumberInt::Int(number)) => Scalar::Whole(number),
            NumberAny::Int(NumberInt::BigInt(number)) => match i64::try_from(&number) {
                Ok(number) => Scalar::Whole(number),
                Err(_) => Scalar::Fraction(NumberInt::BigInt(number).into()),
            },
            NumberAny::Float(number) if !number.is_finite() => Scalar::Absent,
            NumberAny::Float(number) if number as i64 as f64 == number => Scalar::Whole(number as i64),
            NumberAny::Float(number) => Scalar::Fraction(number),
        },
        Peek::String => Scalar::Text(json.known_str()?),
        peek => {
            json.known_skip(peek)?;
            match peek {
                Peek::Null => Scalar::Absent,
                Peek::True => Scalar::True,
                _ => Scalar::Other,
            }
        }
    })
}

#[inline(always)]
pub(super) fn count(json: &mut Jiter<'_>, key: &str) -> Result<Option<u64>, Fault> {
    match scalar(json)? {
        Scalar::Whole(number @ 0..) => Ok(Some(number as u64)),
        // Past 2^63, where the recorder's unsigned counts still reach.
        Scalar::Fraction(number) if (i64::MAX as f64..=u64::MAX as f64).contains(&number) => {
            Ok(Some(number as u64))
        }
        Scalar::Absent => Ok(None),
        _ => Err(expected(key, "a whole number that is not negative")),
    }
}

/// For a key that a user's field may have too.
pub(super) fn any_count(json: &mut Jiter<'_>) -> Result<Option<u64>, Fault> {
    Ok(if let Scalar::Whole(number) = scalar(json)? { number.try_into().ok() } else { None })
}

#[inline(always)]
pub(super) fn milliseconds(json: &mut Jiter<'_>, key: &str) -> Result<Option<f64>, Fault> {
    let ms = match json.peek()? {
        peek if peek.is_num() => json.known_float(peek)?,
        _ if matches!(scalar(json)?, Scalar::Absent) => f64::NAN,
        _ => return Err(expected(key, "a time in milliseconds")),
    };
    match ms {
        0.0..=MAX_MS => Ok(Some(ms)),
        _ if !ms.is_finite() => Ok(None),
        _ => Err(expected(key, "a time in milliseconds")),
    }
}

/// In Unix nanoseconds. Any other value is taken for none.
pub(super) fn time_of_day(json: &mut Jiter<'_>) -> Result<Option<u64>, Fault> {
    let Scalar::Text(text) = scalar(json)? else { return Ok(None) };
    Ok(text.parse::<jiff::Timestamp>().ok().and_then(|time| time.as_nanosecond().try_into().ok()))
}

/// Tells one thread or stream from another, however the tracer names them.
#[inline(always)]
pub(super) fn label(json: &mut Jiter<'_>, names: &mut Interner<'_>) -> Result<u64, Fault> {
    match scalar(json)? {
        Scalar::Whole(number) => Ok(number as u64),
        other => Ok(interned(other, names)?.map_or(0, |name| !u64::from(name.0))),
    }
}

pub(super) fn interned(value: Scalar<'_>, names: &mut Interner<'_>) -> Result<Option<Name>, Fault> {
    let name = match value {
        Scalar::Text(text) => names.intern(text),
        Scalar::Whole(number) => names.intern(&number.to_string()),
        Scalar::Fraction(number) => names.intern(&number.to_string()),
        _ => return Ok(None),
    };
    name.map(Some).ok_or_else(too_many_names)
}
