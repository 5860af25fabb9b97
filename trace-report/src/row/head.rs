//! A short cut through the start of a row, where the recorder always writes the same keys in the same
//! way. It takes only what it is sure of, and the JSON parser goes on from where it stops.

use trace_runtime::__private::schema::key::spelt;

/// What is left of a line, from just after a value.
pub(super) struct Head<'a>(pub(super) &'a [u8]);

impl<'a> Head<'a> {
    #[inline(always)]
    pub(super) fn after_phase(line: &'a [u8]) -> Option<(&'a [u8], Self)> {
        let rest = line.strip_prefix(b"{")?.strip_prefix(&spelt::PHASE[1..])?.strip_prefix(b"\"")?;
        let length = rest.iter().position(|&byte| byte == b'"' || byte == b'\\' || byte < b' ')?;
        let (phase, rest) = rest.split_at(length);
        Some((phase, Self(rest.strip_prefix(b"\"")?)))
    }

    /// Takes a value only if a comma or a brace follows, so never a part of a longer number.
    #[inline(always)]
    fn take<T>(&mut self, value: T, rest: &'a [u8]) -> Option<T> {
        if !matches!(rest, [b',' | b'}', ..]) {
            return None;
        }
        self.0 = rest;
        Some(value)
    }

    #[inline(always)]
    pub(super) fn count(&mut self, key: &[u8]) -> Option<u64> {
        let (number, length, rest) = digits(self.0.strip_prefix(key)?);
        // Eighteen digits cannot overflow.
        if (1..=18).contains(&length) { self.take(number, rest) } else { None }
    }

    /// Both the digits and the power of ten are exact as floats, so the quotient is correctly rounded.
    #[inline(always)]
    pub(super) fn decimal(&mut self, key: &[u8]) -> Option<f64> {
        const POWERS: [u64; 10] =
            [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];
        let (whole, length, rest) = digits(self.0.strip_prefix(key)?);
        let (fraction, places, rest) = digits(rest.strip_prefix(b".")?);
        if !(1..=6).contains(&length) || places == 0 {
            return None;
        }
        let power = *POWERS.get(places)?;
        self.take((whole * power + fraction) as f64 / power as f64, rest)
    }
}

/// The leading digits' value, how many they are, and what follows.
#[inline(always)]
fn digits(text: &[u8]) -> (u64, usize, &[u8]) {
    let mut number = 0u64;
    let mut length = 0;
    while let Some(digit @ 0..=9) = text.get(length).map(|byte| byte.wrapping_sub(b'0')) {
        number = number.wrapping_mul(10).wrapping_add(digit.into());
        length += 1;
    }
    (number, length, &text[length..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decimal(text: &str) -> Option<f64> {
        Head(format!(",\"wall_ms\":{text}}}").as_bytes()).decimal(spelt::WALL_MS)
    }

    #[test]
    fn a_decimal_is_the_float_that_the_standard_parser_gives() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let text = format!("{}.{:06}", random.u32(..1_000_000), random.u32(..1_000_000));
            assert_eq!(decimal(&text), text.parse().ok(), "{text}");
        }
    }

    #[test]
    fn any_other_number_is_left_to_the_json_parser() {
        for text in ["1", "1.", ".5", "-1.5", "1.5e3", "1234567.5", "1.0123456789"] {
            assert_eq!(decimal(text), None, "{text}");
        }
        assert_eq!(Head(b",\"step\":99999999999999999999}").count(spelt::STEP), None);
    }
}
