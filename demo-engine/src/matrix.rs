//! Just enough linear algebra.

/// The width of the model's hidden state.
pub(crate) const HIDDEN: usize = 64;

#[derive(Clone)]
pub(crate) struct Matrix {
    pub(crate) width: usize,
    pub(crate) values: Vec<f32>,
}

impl Matrix {
    pub(crate) fn zeros(height: usize, width: usize) -> Self {
        Self { width, values: vec![0.0; height * width] }
    }

    /// The same seed gives the same values on every rank.
    pub(crate) fn random(seed: u64, height: usize, width: usize) -> Self {
        let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
        let mut values = Vec::new();
        for _ in 0..height * width {
            // This is xorshift, whose top 24 bits become a number from -1 to 1.
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            let uniform = (state >> 40) as f32 / (1 << 23) as f32 - 1.0;
            values.push(uniform / (width as f32).sqrt());
        }
        Self { width, values }
    }

    pub(crate) fn height(&self) -> usize {
        self.values.len() / self.width
    }

    pub(crate) fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.width..][..self.width]
    }

    pub(crate) fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.width..][..self.width]
    }

    /// This matrix times the transpose of `weights`.
    pub(crate) fn project(&self, weights: &Self) -> Self {
        let rows = self.values.chunks(self.width);
        let values =
            rows.flat_map(|row| weights.values.chunks(self.width).map(move |weight| dot(row, weight)));
        Self { width: weights.height(), values: values.collect() }
    }

    pub(crate) fn normalized(&self) -> Self {
        let mut result = self.clone();
        for row in result.values.chunks_mut(self.width) {
            let scale = (dot(row, row) / self.width as f32 + 1e-6).sqrt().recip();
            for value in row {
                *value *= scale;
            }
        }
        result
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for (sum, value) in self.values.iter_mut().zip(&other.values) {
            *sum += value;
        }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        self.values.iter().flat_map(|value| value.to_le_bytes()).collect()
    }
}

/// Lengths are multiples of eight. Eight separate sums let the compiler use vector instructions.
#[inline]
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; 8];
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        for lane in 0..8 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    sums.iter().sum()
}
