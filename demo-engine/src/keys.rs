//! The indexer's key cache: eight or four bits a value, and one scale a key.

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    /// E4M3
    Fp8,
    /// E2M1
    Fp4,
}

/// How a format lays out a floating-point number.
struct Layout {
    bits: usize,
    mantissa_bits: i32,
    exponent_bias: i32,
    /// How many codes without their sign bit stand for a number.
    codes: i32,
}

pub(crate) struct KeyCache {
    bits: usize,
    /// What each code without its sign bit stands for, in rising order.
    magnitudes: Vec<f32>,
    codes: Vec<u8>,
    scales: Vec<f32>,
}

impl KeyCache {
    pub(crate) fn new(format: Format) -> Self {
        let Layout { bits, mantissa_bits, exponent_bias, codes } = match format {
            // E4M3 gives its highest code to NaN.
            Format::Fp8 => Layout { bits: 8, mantissa_bits: 3, exponent_bias: 7, codes: 127 },
            Format::Fp4 => Layout { bits: 4, mantissa_bits: 1, exponent_bias: 1, codes: 8 },
        };
        let magnitude = |code: i32| {
            let exponent = code >> mantissa_bits;
            let mantissa = code & ((1 << mantissa_bits) - 1);
            // With an exponent of 0 the number is subnormal, and has no leading 1.
            let significand = mantissa + (exponent.min(1) << mantissa_bits);
            significand as f32 * 2f32.powi(exponent.max(1) - exponent_bias - mantissa_bits)
        };
        Self { bits, magnitudes: (0..codes).map(magnitude).collect(), codes: Vec::new(), scales: Vec::new() }
    }

    pub(crate) fn push(&mut self, key: &[f32]) {
        let largest = key.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
        let scale = largest / self.magnitudes[self.magnitudes.len() - 1];
        self.scales.push(scale);
        for values in key.chunks(8 / self.bits) {
            let codes =
                values.iter().enumerate().map(|(at, value)| self.encode(value / scale) << (at * self.bits));
            self.codes.push(codes.sum());
        }
    }

    fn encode(&self, value: f32) -> u8 {
        let above = self.magnitudes.partition_point(|&magnitude| magnitude < value.abs());
        let above = above.clamp(1, self.magnitudes.len() - 1);
        let is_nearer_below = value.abs() < self.magnitudes[above - 1].midpoint(self.magnitudes[above]);
        let nearest = if is_nearer_below { above - 1 } else { above };
        let sign = u8::from(value < 0.0) << (self.bits - 1);
        nearest as u8 | sign
    }

    /// Appends every key, as `f32`, to `workspace`.
    pub(crate) fn gather_into(&self, workspace: &mut Vec<f32>) {
        let sign = 1 << (self.bits - 1);
        let bytes_per_key = self.codes.len() / self.scales.len();
        for (bytes, scale) in self.codes.chunks(bytes_per_key).zip(&self.scales) {
            let codes =
                bytes.iter().flat_map(|byte| (0..8).step_by(self.bits).map(move |shift| byte >> shift));
            for code in codes {
                let magnitude = self.magnitudes[usize::from(code & (sign - 1))] * scale;
                workspace.push(if code & sign == 0 { magnitude } else { -magnitude });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(format: Format, key: &[f32]) -> Vec<f32> {
        let mut cache = KeyCache::new(format);
        cache.push(key);
        let mut workspace = Vec::new();
        cache.gather_into(&mut workspace);
        workspace
    }

    #[test]
    fn a_value_becomes_the_nearest_that_its_format_has() {
        // E2M1 has 0, 0.5, 1, 1.5, 2, 3, 4 and 6. The largest value makes the scale 2.
        assert_eq!(round_trip(Format::Fp4, &[12.0, -5.2, 0.4, 2.9]), [12.0, -6.0, 0.0, 3.0]);
        // E4M3 ends at 448, and steps by 2 from 16 to 32.
        assert_eq!(round_trip(Format::Fp8, &[-448.0, 18.9]), [-448.0, 18.0]);
    }
}
