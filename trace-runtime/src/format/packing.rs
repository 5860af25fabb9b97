//! Text and fields as whole words. Packing a literal name compiles to a few stores, so the engine's
//! thread neither allocates nor formats, and names still need not be static.

use smallvec::SmallVec;

use super::field::{Layer, TensorShape, Value};
use super::schema::key;

// A text starts with a word that holds its length. A field's name has the value's tag above that.
const TAG_SHIFT: u32 = 56;
/// A text of up to this many words is packed on the stack, and appended in one piece.
const SHORT_WORDS: usize = 4;
/// The most words that follow a field's name in one piece.
const MAX_PAYLOAD_WORDS: usize = 2;

// The tags.
const SIGNED: u64 = 0;
const UNSIGNED: u64 = 1;
const FLOAT: u64 = 2;
const BOOL: u64 = 3;
const NULL: u64 = 4;
const TEXT: u64 = 5;
const TENSOR: u64 = 6;

#[inline(always)]
pub(crate) fn pack_text(words: &mut Vec<u64>, text: &str) {
    pack_tagged(words, 0, text, []);
}

#[inline(always)]
fn pack_tagged<const N: usize>(words: &mut Vec<u64>, tag: u64, text: &str, payload: [u64; N]) {
    let head = tag << TAG_SHIFT | text.len() as u64;
    let text_words = text.len().div_ceil(8);
    if text_words > SHORT_WORDS {
        pack_long(words, head, text);
        return words.extend(payload);
    }
    let mut bytes = [[0; 8]; SHORT_WORDS];
    bytes.as_flattened_mut()[..text.len()].copy_from_slice(text.as_bytes());
    let mut packed = [head; 1 + SHORT_WORDS + MAX_PAYLOAD_WORDS];
    packed[1..][..SHORT_WORDS].copy_from_slice(&bytes.map(u64::from_ne_bytes));
    packed[1 + text_words..][..N].copy_from_slice(&payload);
    words.extend_from_slice(&packed[..1 + text_words + N]);
}

fn pack_long(words: &mut Vec<u64>, head: u64, text: &str) {
    let (whole_words, rest) = text.as_bytes().as_chunks();
    words.push(head);
    words.extend(whole_words.iter().copied().map(u64::from_ne_bytes));
    if !rest.is_empty() {
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        words.push(u64::from_ne_bytes(last));
    }
}

#[inline(always)]
pub(crate) fn pack_field(words: &mut Vec<u64>, name: &str, value: Value<'_>) {
    match value {
        Value::Signed(number) => pack_tagged(words, SIGNED, name, [number as u64]),
        Value::Unsigned(number) => pack_tagged(words, UNSIGNED, name, [number]),
        Value::Float(number) => pack_tagged(words, FLOAT, name, [number.to_bits()]),
        Value::Bool(flag) => pack_tagged(words, BOOL, name, [flag.into()]),
        Value::Null => pack_tagged(words, NULL, name, []),
        Value::Text(text) => {
            pack_tagged(words, TEXT, name, []);
            pack_text(words, text);
        }
        Value::Tensor(tensor) => {
            pack_tagged(words, TENSOR, name, [tensor.element_bytes as u64, tensor.dims.len() as u64]);
            words.extend(tensor.dims.iter().map(|&dim| dim as u64));
        }
    }
}

/// Reads back, in order, what this process packed.
#[derive(Clone, Copy)]
pub(crate) struct Packed<'a>(pub(crate) &'a [u64]);

impl<'a> Packed<'a> {
    #[inline]
    pub(crate) fn words<const N: usize>(&mut self) -> [u64; N] {
        let (first, rest) = self.0.split_first_chunk().expect("these words were packed");
        self.0 = rest;
        *first
    }

    #[inline]
    pub(crate) fn word(&mut self) -> u64 {
        let [word] = self.words();
        word
    }

    /// The next text's length in bytes, and its words.
    #[inline]
    pub(crate) fn raw_text(&mut self) -> (usize, &'a [u64]) {
        let head = self.word();
        let length = (head & ((1 << TAG_SHIFT) - 1)) as usize;
        let (text, rest) = self.0.split_at(length.div_ceil(8));
        self.0 = rest;
        (length, text)
    }

    #[inline]
    pub(crate) fn text(&mut self) -> &'a str {
        let (length, words) = self.raw_text();
        // SAFETY: `words` has at least `length` bytes, and any bytes are valid as `u8`s.
        let bytes = unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), length) };
        // Checked, so that no mistake in packing can make an invalid `str`. The engine's thread
        // never comes here for an ordinary span.
        std::str::from_utf8(bytes).unwrap_or("\u{fffd}")
    }

    /// The `layer` of a packed phase and fields.
    pub(crate) fn layer(mut self) -> Option<Layer> {
        let _phase = self.text();
        let mut layer = None;
        self.for_each_field(|name, value| {
            if name == key::LAYER {
                layer = Layer::from_value(value);
            }
        });
        layer
    }

    /// Reads all that is left as fields.
    #[inline]
    pub(crate) fn for_each_field(mut self, mut visit: impl FnMut(&'a str, Value<'_>)) {
        let mut dims = SmallVec::<[usize; 8]>::new();
        while let Some(head) = self.0.first() {
            let tag = head >> TAG_SHIFT;
            let name = self.text();
            let value = match tag {
                SIGNED => Value::Signed(self.word() as i64),
                UNSIGNED => Value::Unsigned(self.word()),
                FLOAT => Value::Float(f64::from_bits(self.word())),
                BOOL => Value::Bool(self.word() == 1),
                TEXT => Value::Text(self.text()),
                TENSOR => {
                    let [element_bytes, count] = self.words();
                    dims.clear();
                    dims.extend((0..count).map(|_| self.word() as usize));
                    Value::Tensor(TensorShape::new(&dims, element_bytes as usize))
                }
                _ => Value::Null,
            };
            visit(name, value);
        }
    }
}

/// A number that may be absent, as one word.
#[inline]
pub(crate) fn pack_option(number: Option<u64>) -> u64 {
    number.map_or(0, |number| number + 1)
}

#[inline]
pub(crate) fn unpack_option(word: u64) -> Option<u64> {
    word.checked_sub(1)
}

#[cfg(test)]
mod tests {
    use super::{Packed, TensorShape, Value, pack_field, pack_text};

    #[test]
    fn a_text_of_any_length_is_read_back_and_the_next_word_is_untouched() {
        for length in 0..50 {
            let text = "é".repeat(length / 2) + &"x".repeat(length % 2);
            let mut words = Vec::new();
            pack_text(&mut words, &text);
            words.push(7);
            let mut packed = Packed(&words);
            assert_eq!(packed.text(), text);
            assert_eq!(packed.0, [7]);
        }
    }

    #[test]
    fn every_type_of_field_is_read_back_under_a_short_and_a_long_name() {
        let values = [
            Value::Signed(-3),
            Value::Unsigned(u64::MAX),
            Value::Float(0.25),
            Value::Bool(true),
            Value::Null,
            Value::Text("text"),
            Value::Tensor(TensorShape::new(&[4, 8], 2)),
        ];
        for name in ["k", "a_name_that_takes_more_than_four_words"] {
            let mut words = Vec::new();
            for value in values {
                pack_field(&mut words, name, value);
            }
            let mut read = Vec::new();
            Packed(&words).for_each_field(|name, value| read.push(format!("{name}={value:?}")));
            assert_eq!(read, values.map(|value| format!("{name}={value:?}")));
        }
    }
}
