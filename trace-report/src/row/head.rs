//! A short cut through the start of a row, where the recorder always writes the same keys in the same
//! way. It takes only what it is sure of, and the JSON parser goes on from where it stops.

/// What is left of a line, from just after a value.
pub(super) struct Head<'a>(pub(super) &'a [u8]);

impl<'a> Head<'a> {
    #[inline(always)]
    pub(super) fn after_phase(line: &'a [u8]) -> Option<(&'a [u8], Self)> {
        let rest = line.strip_prefix(b"{\"phase\":\"")?;
        let (phase, rest) =
            rest.split_at(rest.iter().position(|&byte| byte == b'"' || byte == b'\\' || byte < b' ')?);
        Some((phase, Self(rest.strip_prefix(b"\"")?)))
    }

    /// Takes a value only if a comma or a brace follows, so never a part of a longer number.
    #[inline(always)]
    fn take<T>(&mut self, value: T, rest: &'a [u8]) -> Option<T> {
        matches!(rest, [b',' | b'}', ..]).then(|| {
            self.0 = rest;
            value
        })
    }

    #[inline(always)]
    pub(super) fn count(&mut self, key: &[u8]) -> Option<u64> {
        let (number, length, rest) = digits(self.0.strip_prefix(key)?);
        (1..=18).contains(&length).then(|| self.take(number, rest))?
    }

    /// Both the digits and the power of ten are exact as floats, so the quotient is correctly rounded.
    #[inline(always)]
    pub(super) fn decimal(&mut self, key: &[u8]) -> Option<f64> {
        const POWERS: [u64; 10] =
            [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];
        let (whole, length, rest) = digits(self.0.strip_prefix(key)?);
        let (fraction, places, rest) = digits(rest.strip_prefix(b".")?);
        let power = *POWERS.get(places).filter(|_| (1..=6).contains(&length) && places > 0)?;
        self.take((whole * power + fraction) as f64 / power as f64, rest)
    }
}

/// The leading digits' value, how many they are, and what follows.
#[inline(always)]
fn digits(text: &[u8]) -> (u64, usize, &[u8]) {
    let (mut number, mut length) = (0u64, 0);
    while let Some(digit @ 0..=9) = text.get(length).map(|byte| byte.wrapping_sub(b'0')) {
        (number, length) = (number.wrapping_mul(10).wrapping_add(digit.into()), length + 1);
    }
    (number, length, &text[length..])
}
