//! A span's phase and fields, packed into one inline buffer. Filling it copies bytes, so the
//! engine's thread neither allocates nor formats, and names need not be static.

use smallvec::SmallVec;

/// Holds a full `indexer.plan` note. Anything larger moves to the heap.
const INLINE_BYTES: usize = 344;

const SIGNED: u8 = 0;
const UNSIGNED: u8 = 1;
const FLOAT: u8 = 2;
const BOOL: u8 = 3;
const NULL: u8 = 4;
const TEXT: u8 = 5;
const TENSOR: u8 = 6;

/// What a field holds.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub enum Value<'a> {
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Bool(bool),
    Null,
    Text(&'a str),
    Tensor(TensorShape<'a>),
}

/// A tensor's size. As a field `x` it is written as `x_shape`, `x_elements` and `x_bytes`.
#[derive(Clone, Copy, Debug)]
pub struct TensorShape<'a> {
    pub(crate) dims: &'a [usize],
    pub(crate) element_bytes: usize,
}

impl<'a> TensorShape<'a> {
    /// A tensor with these dimensions, and elements of this size.
    pub fn new(dims: &'a [usize], element_bytes: usize) -> Self {
        Self { dims, element_bytes }
    }
}

/// A value that can be a field: a number, a `bool`, a string, a [`TensorShape`], or an `Option` of one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a trace field",
    note = "fields are numbers, booleans, strings, `TensorShape`s, or `Option`s of them"
)]
pub trait Field {
    #[doc(hidden)]
    fn value(&self) -> Value<'_>;
}

macro_rules! scalar_fields {
    ($variant:ident as $wide:ty: $($narrow:ty)*) => {$(
        impl Field for $narrow {
            #[inline]
            fn value(&self) -> Value<'_> {
                Value::$variant(*self as $wide)
            }
        }
    )*};
}
scalar_fields!(Signed as i64: i8 i16 i32 i64 isize);
scalar_fields!(Unsigned as u64: u8 u16 u32 u64 usize);
scalar_fields!(Float as f64: f32 f64);
scalar_fields!(Bool as bool: bool);

impl Field for str {
    fn value(&self) -> Value<'_> {
        Value::Text(self)
    }
}

impl Field for String {
    fn value(&self) -> Value<'_> {
        Value::Text(self)
    }
}

impl Field for TensorShape<'_> {
    fn value(&self) -> Value<'_> {
        Value::Tensor(*self)
    }
}

impl Field for Value<'_> {
    fn value(&self) -> Value<'_> {
        *self
    }
}

impl<T: Field> Field for Option<T> {
    fn value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::Null, Field::value)
    }
}

impl<T: Field + ?Sized> Field for &T {
    fn value(&self) -> Value<'_> {
        (**self).value()
    }
}

impl<T: Field + ?Sized> Field for &mut T {
    fn value(&self) -> Value<'_> {
        (**self).value()
    }
}

/// The phase, then each field as its name, a tag and a payload.
#[doc(hidden)]
pub struct Fields(SmallVec<[u8; INLINE_BYTES]>);

impl Fields {
    #[inline]
    pub(crate) fn new(phase: &str) -> Self {
        let mut fields = Self(SmallVec::new());
        fields.push_text(phase);
        fields
    }

    #[inline]
    pub(crate) fn push(&mut self, name: &str, value: Value<'_>) {
        self.push_text(name);
        match value {
            Value::Signed(number) => self.push_word(SIGNED, number as u64),
            Value::Unsigned(number) => self.push_word(UNSIGNED, number),
            Value::Float(number) => self.push_word(FLOAT, number.to_bits()),
            Value::Bool(flag) => self.0.extend_from_slice(&[BOOL, flag.into()]),
            Value::Null => self.0.push(NULL),
            Value::Text(text) => {
                self.0.push(TEXT);
                self.push_text(text);
            }
            Value::Tensor(tensor) => {
                self.push_word(TENSOR, tensor.element_bytes as u64);
                self.0.extend_from_slice(&(tensor.dims.len() as u64).to_ne_bytes());
                for &dim in tensor.dims {
                    self.0.extend_from_slice(&(dim as u64).to_ne_bytes());
                }
            }
        }
    }

    #[inline]
    fn push_word(&mut self, tag: u8, word: u64) {
        self.0.push(tag);
        self.0.extend_from_slice(&word.to_ne_bytes());
    }

    /// Text is ended by a byte that UTF-8 never uses.
    #[inline]
    fn push_text(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
        self.0.push(0xff);
    }

    pub(crate) fn phase(&self) -> &str {
        Cursor(&self.0).text()
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(&str, Value<'_>)) {
        let mut cursor = Cursor(&self.0);
        cursor.text();
        let mut dims = SmallVec::<[usize; 8]>::new();
        while !cursor.0.is_empty() {
            let name = cursor.text();
            let value = match cursor.bytes() {
                [SIGNED] => Value::Signed(cursor.word() as i64),
                [UNSIGNED] => Value::Unsigned(cursor.word()),
                [FLOAT] => Value::Float(f64::from_bits(cursor.word())),
                [BOOL] => Value::Bool(cursor.bytes() == [1]),
                [TEXT] => Value::Text(cursor.text()),
                [TENSOR] => {
                    let element_bytes = cursor.word() as usize;
                    dims.clear();
                    dims.extend((0..cursor.word()).map(|_| cursor.word() as usize));
                    Value::Tensor(TensorShape::new(&dims, element_bytes))
                }
                _ => Value::Null,
            };
            visit(name, value);
        }
    }
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let (first, rest) = self.0.split_first_chunk().expect("`push` wrote these bytes");
        self.0 = rest;
        *first
    }

    fn word(&mut self) -> u64 {
        u64::from_ne_bytes(self.bytes())
    }

    fn text(&mut self) -> &'a str {
        let end = self.0.iter().position(|&byte| byte == 0xff).expect("`push_text` ended it");
        let text = std::str::from_utf8(&self.0[..end]).expect("`push_text` was given a str");
        self.0 = &self.0[end + 1..];
        text
    }
}
