//! The indexer's key cache: eight or four bits a value, and one scale a key.

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    /// E4M3
    Fp8,
    /// E2M1
    Fp4,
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
        // E4M3 gives its highest code to NaN.
        let (bits, mantissa_bits, bias, codes) = match format {
            Format::Fp8 => (8, 3, 7, 127),
            Format::Fp4 => (4, 1, 1, 8),
        };
        let magnitude = |code: i32| {
            let (exponent, mantissa) = (code >> mantissa_bits, code & ((1 << mantissa_bits) - 1));
            let significand = mantissa + (exponent.min(1) << mantissa_bits);
            significand as f32 * 2f32.powi(exponent.max(1) - bias - mantissa_bits)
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
        (above - usize::from(is_nearer_below)) as u8 | u8::from(value < 0.0) << (self.bits - 1)
    }

    /// Appends every key, as `f32`, to `workspace`.
    pub(crate) fn gather_into(&self, workspace: &mut Vec<f32>) {
        let sign = 1 << (self.bits - 1);
        for (bytes, scale) in self.codes.chunks(self.codes.len() / self.scales.len()).zip(&self.scales) {
            for code in
                bytes.iter().flat_map(|byte| (0..8).step_by(self.bits).map(move |shift| byte >> shift))
            {
                let magnitude = self.magnitudes[usize::from(code & (sign - 1))] * scale;
                workspace.push(if code & sign == 0 { magnitude } else { -magnitude });
            }
        }
    }
}
