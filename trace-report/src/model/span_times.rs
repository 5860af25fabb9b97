//! Every span's time, exactly, and nearly always in four bytes.

/// A time is written with few digits, so it is kept as those and the place of the point.
const DIGIT_BITS: u32 = 28;
const SCALES: [f64; 16] =
    [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

/// In milliseconds, and in no order.
#[derive(Default)]
pub(crate) struct SpanTimes {
    packed: Vec<u32>,
    /// Those that have too many digits.
    wide: Vec<f64>,
}

impl SpanTimes {
    #[inline]
    pub(crate) fn push(&mut self, ms: f64) {
        match pack(ms) {
            Some(packed) => push_sparingly(&mut self.packed, packed),
            None => push_sparingly(&mut self.wide, ms),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.packed.len() + self.wide.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = f64> {
        self.packed.iter().map(|&packed| unpack(packed)).chain(self.wide.iter().copied())
    }
}

/// Doubling would waste as much memory as the times take.
#[inline]
fn push_sparingly<T>(items: &mut Vec<T>, item: T) {
    if items.len() == items.capacity() {
        items.reserve_exact(4 + items.len() / 4);
    }
    items.push(item);
}

#[inline]
fn pack(ms: f64) -> Option<u32> {
    const MAX_DIGITS: f64 = ((1 << DIGIT_BITS) - 1) as f64;
    let places = SCALES.partition_point(|scale| ms * scale <= MAX_DIGITS).checked_sub(1)?;
    let packed = (places as u32) << DIGIT_BITS | (ms * SCALES[places] + 0.5) as u32;
    (unpack(packed).to_bits() == ms.to_bits()).then_some(packed)
}

/// Both numbers are exact as floats, so the quotient is what parsing the digits gives.
#[inline]
fn unpack(packed: u32) -> f64 {
    f64::from(packed & ((1 << DIGIT_BITS) - 1)) / SCALES[(packed >> DIGIT_BITS) as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_eight_digits_is_packed_and_any_other_is_kept_too() {
        let mut times = SpanTimes::default();
        let short = [0.0, 0.000001, 0.0015, 14.4032, 99.999999, 12345.678, 268_435_455.0];
        let long = [1.0 / 3.0, 1234.567891, 1e12, 1e-300];
        short.iter().chain(&long).for_each(|&ms| times.push(ms));
        assert_eq!(Vec::from_iter(times.iter()), [&short[..], &long].concat());
        assert_eq!(times.packed.len(), short.len());
    }
}
