//! Appends JSON objects to a buffer.

use crate::fields::{Field, TensorShape, Value};

pub(super) struct Object<'a> {
    text: &'a mut Vec<u8>,
    is_empty: bool,
}

impl<'a> Object<'a> {
    pub(super) fn write(text: &'a mut Vec<u8>, fill: impl FnOnce(&mut Object<'_>)) {
        text.push(b'{');
        let mut object = Self { text, is_empty: true };
        fill(&mut object);
        object.text.push(b'}');
    }

    fn key(&mut self, name: &str, suffix: &str) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.is_empty) {
            self.text.push(b',');
        }
        self.text.push(b'"');
        escape(self.text, name);
        self.text.extend_from_slice(suffix.as_bytes());
        self.text.extend_from_slice(b"\":");
        self.text
    }

    pub(super) fn put(&mut self, name: &str, field: impl Field) -> &mut Self {
        match field.value() {
            Value::Signed(number) => integer(self.key(name, ""), number),
            Value::Unsigned(number) => integer(self.key(name, ""), number),
            Value::Float(number) if number.is_finite() => self.float(name, number),
            Value::Float(_) | Value::Null => self.key(name, "").extend_from_slice(b"null"),
            Value::Bool(true) => self.key(name, "").extend_from_slice(b"true"),
            Value::Bool(false) => self.key(name, "").extend_from_slice(b"false"),
            Value::Text(text) => string(self.key(name, ""), text),
            Value::Tensor(tensor) => self.tensor(name, tensor),
        }
        self
    }

    pub(super) fn put_if(&mut self, name: &str, field: Option<impl Field>) -> &mut Self {
        match field {
            Some(field) => self.put(name, field),
            None => self,
        }
    }

    /// Writes a finite number with the fewest digits that its own width needs.
    pub(super) fn float(&mut self, name: &str, number: impl zmij::Float) {
        self.key(name, "").extend_from_slice(zmij::Buffer::new().format_finite(number).as_bytes());
    }

    fn tensor(&mut self, name: &str, tensor: TensorShape<'_>) {
        let text = self.key(name, "_shape");
        text.push(b'"');
        separated(text, b'x', tensor.dims, |text, &dim| integer(text, dim));
        text.push(b'"');
        let elements = tensor.dims.iter().fold(1usize, |count, &dim| count.saturating_mul(dim));
        integer(self.key(name, "_elements"), elements);
        integer(self.key(name, "_bytes"), elements.saturating_mul(tensor.element_bytes));
    }

    pub(super) fn object(&mut self, name: &str, fill: impl FnOnce(&mut Object<'_>)) {
        Object::write(self.key(name, ""), fill);
    }

    pub(super) fn array<T>(&mut self, name: &str, items: &[T], write: impl Fn(&mut Vec<u8>, &T)) {
        let text = self.key(name, "");
        text.push(b'[');
        separated(text, b',', items, write);
        text.push(b']');
    }
}

fn separated<T>(text: &mut Vec<u8>, separator: u8, items: &[T], write: impl Fn(&mut Vec<u8>, &T)) {
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            text.push(separator);
        }
        write(text, item);
    }
}

fn integer(text: &mut Vec<u8>, number: impl itoa::Integer) {
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub(super) fn string(text: &mut Vec<u8>, string: &str) {
    text.push(b'"');
    escape(text, string);
    text.push(b'"');
}

fn escape(text: &mut Vec<u8>, string: &str) {
    if string.bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'"' && byte != b'\\') {
        return text.extend_from_slice(string.as_bytes());
    }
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
