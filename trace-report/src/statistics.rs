//! Percentiles and intervals.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The value at `fraction` of `values`, interpolated linearly. NaN if there are none. It reorders them.
pub fn percentile(values: &mut [f64], fraction: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    let place = fraction.clamp(0.0, 1.0) * last as f64;
    let (_, &mut below, higher) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
    let above = (place.fract() > 0.0).then(|| higher.iter().copied().reduce(f64::min)).flatten();
    above.map_or(below, |above| below + (above - below) * place.fract())
}

/// NaN if there are no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(&mut Vec::from_iter(values), 0.5)
}

/// The standard deviation of normal noise, from distances to its centre. Outliers do not move it.
pub(crate) fn robust_deviation(distances: impl Iterator<Item = f64>) -> f64 {
    1.4826 * median(distances.map(f64::abs))
}

/// How many standard errors make a two-sided interval of this confidence. NaN with no degrees of freedom.
pub fn t_quantile(confidence: f64, degrees_of_freedom: usize) -> f64 {
    // Past this it is the normal distribution's, and the library grows slow.
    let degrees = degrees_of_freedom.min(10_000) as f64;
    StudentsT::new(0.0, 1.0, degrees).map_or(f64::NAN, |t| t.inverse_cdf(0.5 + confidence / 2.0))
}

/// `None` if there is no whole to be a part of.
pub(crate) fn percent(part: f64, whole: f64) -> Option<f64> {
    (whole != 0.0).then(|| 100.0 * part / whole)
}
