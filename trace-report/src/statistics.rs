//! Percentiles and intervals.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The value at `fraction` of `values`, interpolated linearly. NaN if there are none. It reorders them.
pub fn percentile(values: &mut [f64], fraction: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    let position = fraction.clamp(0.0, 1.0) * last as f64;
    let (_, &mut below, higher) = values.select_nth_unstable_by(position as usize, f64::total_cmp);
    if position.fract() == 0.0 {
        return below;
    }
    let above = higher.iter().copied().reduce(f64::min).unwrap_or(below);
    below + (above - below) * position.fract()
}

/// NaN if there are no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(&mut Vec::from_iter(values), 0.5)
}

/// The lower of the two middle values, so that of two it is the smaller. NaN if there are none.
pub(crate) fn lower_median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    *values.select_nth_unstable_by(last / 2, f64::total_cmp).1
}

/// The standard error of the median of so many values with normal noise.
pub(crate) fn error_of_median(deviation: f64, count: usize) -> f64 {
    deviation * (std::f64::consts::FRAC_PI_2 / count as f64).sqrt()
}

/// The standard deviation of normal noise, from distances to its centre. Outliers do not move it.
pub(crate) fn robust_deviation(distances: impl Iterator<Item = f64>) -> f64 {
    const DEVIATIONS_PER_MEDIAN_DISTANCE: f64 = 1.4826;
    DEVIATIONS_PER_MEDIAN_DISTANCE * median(distances.map(f64::abs))
}

/// How many standard errors make a two-sided interval of this confidence. NaN with no degrees of freedom.
pub fn t_quantile(confidence: f64, degrees_of_freedom: usize) -> f64 {
    // Past this it is the normal distribution's, and the library grows slow.
    let degrees = degrees_of_freedom.min(10_000) as f64;
    StudentsT::new(0.0, 1.0, degrees).map_or(f64::NAN, |t| t.inverse_cdf(0.5 + confidence / 2.0))
}

/// `None` if the whole is zero.
pub(crate) fn percent(part: f64, whole: f64) -> Option<f64> {
    (whole != 0.0).then(|| 100.0 * part / whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_lies_between_its_neighbours() {
        let at = |fraction| percentile(&mut [40.0, 10.0, 30.0, 20.0, 50.0], fraction);
        assert_eq!([0.0, 0.5, 0.625, 1.0].map(at), [10.0, 30.0, 35.0, 50.0]);
        assert!(median([]).is_nan());
    }

    #[test]
    fn an_outlier_does_not_move_the_deviation() {
        let with_last = |last| robust_deviation([-2.0, -1.0, 0.0, 1.0, last].into_iter());
        assert_eq!(with_last(2.0), with_last(1e9));
    }

    #[test]
    fn quantiles_agree_with_the_published_table() {
        for (degrees, published) in [(1, 12.706), (10, 2.228), (usize::MAX, 1.960)] {
            assert!((t_quantile(0.95, degrees) - published).abs() < 1e-3, "{degrees}");
        }
        assert!(t_quantile(0.95, 0).is_nan());
    }
}
