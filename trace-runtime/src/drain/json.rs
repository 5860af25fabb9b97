//! Appends JSON objects to a buffer.

use std::ops::Range;

use crate::fields::{Field, TensorShape, Value};

pub(super) struct Object<'a> {
    text: &'a mut Vec<u8>,
}

impl Object<'_> {
    #[inline(always)]
    pub(super) fn write(text: &mut Vec<u8>, fill: impl FnOnce(&mut Object<'_>)) {
        // Every key starts with a comma, and the first comma then becomes the brace.
        let start = text.len();
        fill(&mut Object { text });
        text.push(b'}');
        if text.len() == start + 1 { text.insert(start, b'{') } else { text[start] = b'{' }
    }

    /// One of our own keys, which need no escaping.
    #[inline(always)]
    fn key(&mut self, name: &'static str) -> &mut Vec<u8> {
        self.text.reserve(name.len() + 4);
        [b",\"", name.as_bytes(), b"\":"].into_iter().for_each(|part| self.text.extend_from_slice(part));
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
    pub(super) fn put(&mut self, name: &'static str, field: impl Field) -> &mut Self {
        scalar(self.key(name), field.value());
        self
    }

    #[inline(always)]
    pub(super) fn put_if(&mut self, name: &'static str, field: Option<impl Field>) -> &mut Self {
        match field {
            Some(field) => self.put(name, field),
            None => self,
        }
    }

    /// A key that the user named.
    #[inline(always)]
    pub(super) fn field(&mut self, name: &str, field: impl Field) {
        match field.value() {
            Value::Tensor(tensor) => self.tensor(name, tensor),
            value => scalar(self.user_key(name, ""), value),
        }
    }

    /// Writes whole nanoseconds exactly, and faster than a float can be written.
    #[inline(always)]
    pub(super) fn milliseconds(&mut self, name: &'static str, ns: u64) {
        let text = self.key(name);
        integer(text, ns / 1_000_000);
        // The leading 1 keeps the fraction's zeros, and then becomes the point.
        let point = text.len();
        integer(text, 1_000_000 + (ns % 1_000_000) as u32);
        text[point] = b'.';
    }

    /// Writes a finite number with the fewest digits that its own width needs.
    pub(super) fn float(&mut self, name: &'static str, number: impl zmij::Float) {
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
    pub(super) fn padded(&mut self, keys: &[u8], spaces: usize) -> Range<usize> {
        let start = self.text.len();
        self.text.extend_from_slice(keys);
        self.text.resize(self.text.len() + spaces, b' ');
        start..self.text.len()
    }

    pub(super) fn object(&mut self, name: &'static str, fill: impl FnOnce(&mut Object<'_>)) {
        Object::write(self.key(name), fill);
    }

    pub(super) fn array<T>(&mut self, name: &'static str, items: &[T], write: impl Fn(&mut Vec<u8>, &T)) {
        let text = self.key(name);
        text.push(b'[');
        separated(text, b',', items, write);
        text.push(b']');
    }
}

/// Keys with no braces, each after its comma.
pub(super) fn keys(fill: impl FnOnce(&mut Object<'_>)) -> Vec<u8> {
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

pub(super) fn string(text: &mut Vec<u8>, string: &str) {
    text.push(b'"');
    escape(text, string);
    text.push(b'"');
}

#[inline(always)]
fn escape(text: &mut Vec<u8>, string: &str) {
    const IS_PLAIN: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], b' ');
        while byte <= b'~' {
            table[byte as usize] = byte != b'"' && byte != b'\\';
            byte += 1;
        }
        table
    };
    match string.bytes().fold(true, |all, byte| all & IS_PLAIN[usize::from(byte)]) {
        true => text.extend_from_slice(string.as_bytes()),
        false => escape_each(text, string),
    }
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
