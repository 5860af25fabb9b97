//! The figures that compare the two arms.

use serde::Serialize;
use statrs::statistics::Statistics;
use trace_report::__private::{percentile, t_quantile};

pub(super) const CONFIDENCE: f64 = 0.95;

/// The mean paired difference as a percentage of the off mean, with its interval from Student's t.
#[derive(Serialize)]
pub(super) struct Overhead {
    pub(super) estimate: f64,
    pub(super) low: f64,
    pub(super) high: f64,
}

impl Overhead {
    /// There must be at least two pairs.
    pub(super) fn of_pairs(off: &[f64], on: &[f64]) -> Self {
        let baseline = off.iter().mean();
        let added: Vec<_> = on.iter().zip(off).map(|(on, off)| 100.0 * (on - off) / baseline).collect();
        let estimate = added.iter().mean();
        let quantile = t_quantile(CONFIDENCE, added.len() - 1);
        let margin = quantile * added.iter().std_dev() / (added.len() as f64).sqrt();
        Self { estimate, low: estimate - margin, high: estimate + margin }
    }

    pub(super) fn includes_zero(&self) -> bool {
        self.low < 0.0 && 0.0 < self.high
    }
}

#[derive(Serialize)]
pub(super) struct Summary {
    pub(super) mean: f64,
    pub(super) median: f64,
    pub(super) p95: f64,
}

impl Summary {
    pub(super) fn of(mut values: Vec<f64>) -> Self {
        Self {
            mean: values.iter().mean(),
            median: percentile(&mut values, 0.5),
            p95: percentile(&mut values, 0.95),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded(figures: [f64; 3]) -> [String; 3] {
        figures.map(|figure| format!("{figure:.2}"))
    }

    #[test]
    fn the_interval_comes_from_the_paired_differences() {
        // The differences are 1, 2 and 3% of 200, so their deviation is 1. With two degrees of freedom
        // t is 4.303, and the margin is 4.303 / sqrt(3) = 2.484.
        let noisy = Overhead::of_pairs(&[100.0, 200.0, 300.0], &[102.0, 204.0, 306.0]);
        assert_eq!(rounded([noisy.estimate, noisy.low, noisy.high]), ["2.00", "-0.48", "4.48"]);
        assert!(noisy.includes_zero());
        assert!(!Overhead::of_pairs(&[100.0, 200.0, 300.0], &[104.0, 206.0, 308.0]).includes_zero());
    }

    #[test]
    fn percentiles_are_interpolated() {
        let summary = Summary::of(vec![10.0, 1.0, 3.0, 2.0]);
        assert_eq!(rounded([summary.mean, summary.median, summary.p95]), ["4.00", "2.50", "8.95"]);
    }
}
