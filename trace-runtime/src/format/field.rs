//! What can be a field.

use std::sync::Arc;

/// What a field holds.
#[derive(Clone, Copy, Debug)]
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

/// The value of the field `layer`, which spans inherit.
#[derive(Clone)]
pub(crate) enum Layer {
    Number(i64),
    Name(Arc<str>),
}

impl Layer {
    #[inline]
    pub(crate) fn from_value(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Signed(number) => Some(Self::Number(number)),
            Value::Unsigned(number) => number.try_into().ok().map(Self::Number),
            Value::Text(name) => Some(Self::Name(name.into())),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn value(&self) -> Value<'_> {
        match self {
            Self::Number(number) => Value::Signed(*number),
            Self::Name(name) => Value::Text(name),
        }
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
