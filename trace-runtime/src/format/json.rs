//! Appends JSON objects to a buffer.

use std::ops::Range;

use super::field::{Field, TensorShape, Value};
use super::schema::key;

pub(crate) struct Object<'a> {
    text: &'a mut Vec<u8>,
}

impl Object<'_> {
    #[inline(always)]
    pub(crate) fn write(text: &mut Vec<u8>, fill: impl FnOnce(&mut Object<'_>)) {
        // Every key starts with a comma, and the first comma then becomes the brace.
        let start = text.len();
        fill(&mut Object { text });
        text.push(b'}');
        let is_empty = text.len() == start + 1;
        if is_empty { text.insert(start, b'{') } else { text[start] = b'{' }
    }

    /// One of our own keys, which need no escaping.
    #[inline(always)]
    fn key(&mut self, name: &'static str) -> &mut Vec<u8> {
        self.text.reserve(name.len() + 4);
        self.text.extend_from_slice(b",\"");
        self.text.extend_from_slice(name.as_bytes());
        self.text.extend_from_slice(b"\":");
        self.text
    }

    #[inline(always)]
    fn user_key(&mut self, name: &str, suffix: &str) -> &mut Vec<u8> {
        self.text.extend_from_slice(b",\"");
        escape(self.text, name);
        self.text.extend_from_slice(suffix.as_bytes());
        self.text.extend_from_slice(b"\":");
        self.text
    }

    #[inline(always)]
    pub(crate) fn put(&mut self, name: &'static str, field: impl Field) -> &mut Self {
        scalar(self.key(name), field.value());
        self
    }

    #[inline(always)]
    pub(crate) fn put_if(&mut self, name: &'static str, field: Option<impl Field>) -> &mut Self {
        match field {
            Some(field) => self.put(name, field),
            None => self,
        }
    }

    /// A key that the user named.
    #[inline(always)]
    pub(crate) fn field(&mut self, name: &str, field: impl Field) {
        match field.value() {
            Value::Tensor(tensor) => self.tensor(name, tensor),
            value => scalar(self.user_key(name, ""), value),
        }
    }

    /// Writes whole nanoseconds exactly, and faster than a float can be written.
    #[inline(always)]
    pub(crate) fn milliseconds(&mut self, name: &'static str, ns: u64) {
        let text = self.key(name);
        integer(text, ns / 1_000_000);
        // The leading 1 keeps the fraction's zeros, and then becomes the point.
        let point = text.len();
        integer(text, 1_000_000 + (ns % 1_000_000) as u32);
        text[point] = b'.';
    }

    /// Writes a finite number with the fewest digits that its own width needs.
    pub(crate) fn float(&mut self, name: &'static str, number: impl zmij::Float) {
        float(self.key(name), number);
    }

    fn tensor(&mut self, name: &str, tensor: TensorShape<'_>) {
        let text = self.user_key(name, "_shape");
        text.push(b'"');
        separated(text, b'x', tensor.dims, |text, &dim| integer(text, dim));
        text.push(b'"');
        let elements = tensor.dims.iter().fold(1usize, |count, &dim| count.saturating_mul(dim));
        integer(self.user_key(name, "_elements"), elements);
        integer(self.user_key(name, "_bytes"), elements.saturating_mul(tensor.element_bytes));
    }

    /// Adds keys that are already text, and spaces after them. Returns where both lie in the buffer.
    pub(crate) fn padded(&mut self, keys: &[u8], spaces: usize) -> Range<usize> {
        let start = self.text.len();
        self.text.extend_from_slice(keys);
        self.text.resize(self.text.len() + spaces, b' ');
        start..self.text.len()
    }

    pub(crate) fn object(&mut self, name: &'static str, fill: impl FnOnce(&mut Object<'_>)) {
        Object::write(self.key(name), fill);
    }

    pub(crate) fn array<T>(&mut self, name: &'static str, items: &[T], write: impl Fn(&mut Vec<u8>, &T)) {
        let text = self.key(name);
        text.push(b'[');
        separated(text, b',', items, write);
        text.push(b']');
    }
}

/// Appends one row, and its line end.
#[inline(always)]
pub(crate) fn row(text: &mut Vec<u8>, phase: &str, rank: Option<u32>, fill: impl FnOnce(&mut Object<'_>)) {
    Object::write(text, |row| fill(row.put(key::PHASE, phase).put_if(key::RANK, rank)));
    text.push(b'\n');
}

/// How every row of one of the recorder's own phases starts.
pub(crate) fn row_start(phase: &str) -> String {
    format!(r#"{{"{}":"{phase}","#, key::PHASE)
}

/// Keys with no braces, each after its comma.
pub(crate) fn keys(fill: impl FnOnce(&mut Object<'_>)) -> Vec<u8> {
    let mut text = Vec::new();
    fill(&mut Object { text: &mut text });
    text
}

fn separated<T>(text: &mut Vec<u8>, separator: u8, items: &[T], write: impl Fn(&mut Vec<u8>, &T)) {
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            text.push(separator);
        }
        write(text, item);
    }
}

#[inline(always)]
fn scalar(text: &mut Vec<u8>, value: Value<'_>) {
    match value {
        Value::Signed(number) => integer(text, number),
        Value::Unsigned(number) => integer(text, number),
        Value::Float(number) if number.is_finite() => float(text, number),
        Value::Float(_) | Value::Null | Value::Tensor(_) => text.extend_from_slice(b"null"),
        Value::Bool(flag) => text.extend_from_slice(if flag { b"true" } else { b"false" }),
        Value::Text(value) => string(text, value),
    }
}

fn float(text: &mut Vec<u8>, number: impl zmij::Float) {
    text.extend_from_slice(zmij::Buffer::new().format_finite(number).as_bytes());
}

#[inline(always)]
fn integer(text: &mut Vec<u8>, number: impl itoa::Integer) {
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub(crate) fn string(text: &mut Vec<u8>, string: &str) {
    text.push(b'"');
    escape(text, string);
    text.push(b'"');
}

#[inline(always)]
fn escape(text: &mut Vec<u8>, string: &str) {
    const IS_PLAIN: [bool; 256] = {
        let mut table = [false; 256];
        let mut byte = b' ';
        while byte <= b'~' {
            table[byte as usize] = byte != b'"' && byte != b'\\';
            byte += 1;
        }
        table
    };
    // Unlike `all`, a fold has no early exit, and so no branch for each byte.
    let is_plain = string.bytes().fold(true, |all, byte| all & IS_PLAIN[usize::from(byte)]);
    if is_plain { text.extend_from_slice(string.as_bytes()) } else { escape_each(text, string) }
}

fn escape_each(text: &mut Vec<u8>, string: &str) {
    for character in string.chars() {
        match character {
            '"' | '\\' => text.extend_from_slice(&[b'\\', character as u8]),
            // Some line readers, Python's `splitlines` among them, also break at the last three.
            '\0'..' ' | '\u{85}' | '\u{2028}' | '\u{2029}' => {
                text.extend_from_slice(format!("\\u{:04x}", u32::from(character)).as_bytes());
            }
            _ => text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Object, TensorShape};

    fn written(fill: impl FnOnce(&mut Object<'_>)) -> String {
        let mut text = Vec::new();
        Object::write(&mut text, fill);
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn milliseconds_keep_every_nanosecond_and_leading_zero() {
        for (ns, ms) in [(0, "0.000000"), (1, "0.000001"), (12_000_340, "12.000340")] {
            assert_eq!(written(|row| row.milliseconds("t", ns)), format!(r#"{{"t":{ms}}}"#));
        }
    }

    #[test]
    fn a_users_text_cannot_end_its_string_or_its_line() {
        let row = written(|row| row.field("a\"", "\\\n\u{2028}é"));
        assert_eq!(row, r#"{"a\"":"\\\u000a\u2028é"}"#);
    }

    #[test]
    fn tensors_empty_objects_and_numbers_that_json_lacks_are_valid() {
        let row = written(|row| {
            row.field("x", TensorShape::new(&[4, 8], 2));
            row.field("y", f64::NAN);
            row.object("z", |_| {});
        });
        assert_eq!(row, r#"{"x_shape":"4x8","x_elements":32,"x_bytes":64,"y":null,"z":{}}"#);
    }
}
