//! Fits `ms = fixed + a × new tokens + b × new tokens × context` so that outliers do not move it.
//!
//! Timing noise grows with the time, so each residual is taken relative to the time expected. The
//! start is the best of many exact fits through a few chunks, and Tukey's bisquare refines it. The
//! covariance is a sandwich estimate (HC3), which stays valid where that picture of the noise is off.

use glam::{DMat3, DVec3};

use crate::model::Shape;
use crate::statistics::{median, robust_deviation, t_quantile};

/// A term is kept if this much of it is not a blend of the terms before it.
const DISTINCT: f64 = 0.02;
/// How many exact fits are tried for a start, and on how many chunks each is scored.
const STARTS: usize = 60;
const START_CHUNKS: usize = 200;
const REFINEMENTS: usize = 12;
/// In standard deviations. It keeps 95% of the efficiency of least squares.
const BISQUARE: f64 = 4.685;

pub(crate) struct Model {
    /// Brings each term near 1, and is 0 for a term that was dropped.
    units: DVec3,
    coefficients: DVec3,
    covariance: DMat3,
    /// Standard errors in a 95% interval.
    quantile: f64,
    /// Times below this are given its noise, so that those near zero do not outweigh all others.
    floor_ms: f64,
    /// The standard deviation of relative residuals.
    pub(crate) noise: f64,
    pub(crate) separates_prefix: bool,
    pub(crate) r2: f64,
    pub(crate) outliers: usize,
}

/// A value, and how far its 95% interval reaches on each side.
#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    pub(crate) value: f64,
    pub(crate) margin: f64,
}

/// A chunk's scaled terms, and its time.
type Point = (DVec3, f64);

fn terms(shape: &Shape) -> DVec3 {
    DVec3::new(1.0, shape.tokens, shape.pairs)
}

fn outer(x: DVec3) -> DMat3 {
    DMat3::from_cols(x * x.x, x * x.y, x * x.z)
}

/// The small ridge gives a dropped term a coefficient of 0.
fn invert(gram: DMat3) -> DMat3 {
    let ridge = 1e-13 * (gram.x_axis.x + gram.y_axis.y + gram.z_axis.z);
    (gram + DMat3::from_diagonal(DVec3::splat(ridge))).inverse()
}

/// Least squares on terms, a time and a weight each.
fn solve(points: impl Iterator<Item = (DVec3, f64, f64)> + Clone) -> DVec3 {
    let gram = points.clone().fold(DMat3::ZERO, |gram, (x, _, weight)| gram + outer(x) * weight);
    let dropped = DVec3::select(gram.diagonal().cmpgt(DVec3::ZERO), DVec3::ZERO, DVec3::ONE);
    invert(gram + DMat3::from_diagonal(dropped))
        * points.map(|(x, ms, weight)| x * ms * weight).sum::<DVec3>()
}

/// Whether `term` varies in a way that a constant and new tokens do not.
fn is_distinct(shapes: &[Shape], term: impl Fn(&Shape) -> f64, from_constant: bool) -> bool {
    let scale = shapes.iter().map(|shape| shape.tokens).fold(1.0, f64::max);
    let others = |shape: &Shape| DVec3::new(f64::from(u8::from(from_constant)), shape.tokens / scale, 0.0);
    let blend = solve(shapes.iter().map(|shape| (others(shape), term(shape), 1.0)));
    let unexplained: f64 = shapes.iter().map(|shape| (term(shape) - blend.dot(others(shape))).powi(2)).sum();
    unexplained > DISTINCT.powi(2) * shapes.iter().map(|shape| term(shape).powi(2)).sum::<f64>()
}

impl Model {
    /// `None` with too few chunks to leave any doubt about the fit.
    pub(crate) fn fit(shapes: &[Shape], times: &[f64]) -> Option<Self> {
        let has_fixed = is_distinct(shapes, |_| 1.0, false);
        let is_kept = glam::BVec3::new(has_fixed, true, is_distinct(shapes, |shape| shape.pairs, has_fixed));
        let kept = is_kept.bitmask().count_ones() as usize;
        let degrees_of_freedom =
            times.len().checked_sub(kept).filter(|&degrees_of_freedom| degrees_of_freedom >= 2)?;
        let largest = shapes.iter().map(terms).fold(DVec3::ONE, DVec3::max);
        let mut model = Self {
            units: DVec3::select(is_kept, largest.recip(), DVec3::ZERO),
            coefficients: DVec3::ZERO,
            covariance: DMat3::ZERO,
            quantile: f64::NAN,
            floor_ms: (median(times.iter().copied()) / 2.0).max(1e-6),
            noise: 0.0,
            separates_prefix: false,
            r2: 0.0,
            outliers: 0,
        };
        let points: Vec<_> =
            shapes.iter().zip(times).map(|(shape, &ms)| (terms(shape) * model.units, ms)).collect();
        model.start(&points, kept);
        for _ in 0..REFINEMENTS {
            // A few chunks' residuals understate the noise, since the fit was drawn to them.
            model.noise = (model.spread(&points) * (1.0 + 5.0 / degrees_of_freedom as f64)).max(1e-6);
            model.coefficients = solve(points.iter().map(|point| (point.0, point.1, model.weight(point))));
        }
        model.assess(&points, shapes, kept);
        let is_usable =
            model.coefficients.is_finite() && model.covariance.is_finite() && model.quantile.is_finite();
        is_usable.then_some(model)
    }

    fn scale(&self, x: DVec3) -> f64 {
        self.coefficients.dot(x).max(self.floor_ms)
    }

    fn residual(&self, &(x, ms): &Point) -> f64 {
        (ms - self.coefficients.dot(x)) / self.scale(x)
    }

    fn spread(&self, points: &[Point]) -> f64 {
        robust_deviation(points.iter().map(|point| self.residual(point)))
    }

    /// From 1 on the fit to 0 for an outlier.
    fn closeness(&self, point: &Point) -> f64 {
        (1.0 - (self.residual(point) / (BISQUARE * self.noise)).powi(2)).max(0.0)
    }

    fn weight(&self, point: &Point) -> f64 {
        (self.closeness(point) / self.scale(point.0)).powi(2)
    }

    /// Takes the coefficients that fit most chunks best, among exact fits through a few.
    fn start(&mut self, points: &[Point], kept: usize) {
        let mut random = fastrand::Rng::with_seed(1);
        let subset = random.choose_multiple(points.iter().copied(), START_CHUNKS);
        let through =
            |points: &[Point], mask: DVec3| solve(points.iter().map(|&(x, ms)| (x * mask, ms, 1.0)));
        let mut candidates = vec![through(points, DVec3::ONE)];
        for attempt in 0..STARTS {
            // Where most chunks are of one size, three of them cannot tell the fixed cost apart.
            let (count, mask) =
                if attempt % 2 == 0 { (kept, DVec3::ONE) } else { (kept.min(2), DVec3::new(0.0, 1.0, 1.0)) };
            candidates.push(through(&random.choose_multiple(subset.iter().copied(), count), mask));
        }
        candidates.retain(|candidate| candidate.is_finite());
        // Relative to the measured time, so that a candidate gains nothing by expecting too much.
        let floor_ms = self.floor_ms;
        let errors = |candidate: DVec3| {
            subset.iter().map(move |&(x, ms)| ((ms - candidate.dot(x)) / ms.max(floor_ms)).abs())
        };
        let rank = (subset.len() + kept).div_ceil(2).min(subset.len()) - 1;
        let typical = |candidate: &DVec3| {
            *Vec::from_iter(errors(*candidate)).select_nth_unstable_by(rank, f64::total_cmp).1
        };
        let cut = 4.0 * candidates.iter().map(typical).fold(f64::INFINITY, f64::min) + 1e-6;
        let scored = candidates.iter().map(|&candidate| {
            (errors(candidate).map(|error| error.min(cut).powi(2)).sum::<f64>(), candidate)
        });
        self.coefficients =
            scored.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(DVec3::ZERO, |(_, candidate)| candidate);
    }

    /// Works out the covariance and the goodness of the fit, from the chunks that are not outliers.
    fn assess(&mut self, points: &[Point], shapes: &[Shape], kept: usize) {
        let is_inlier = |point: &Point| self.closeness(point) > 0.0;
        let inliers: Vec<_> = points.iter().filter(|point| is_inlier(point)).collect();
        let inlier_shapes: Vec<_> = shapes
            .iter()
            .zip(points)
            .filter(|(_, point)| is_inlier(point))
            .map(|(shape, _)| *shape)
            .collect();
        let dropped =
            DMat3::from_diagonal(DVec3::select(self.units.cmpeq(DVec3::ZERO), DVec3::ONE, DVec3::ZERO));
        let bread =
            invert(inliers.iter().fold(dropped, |sum, point| sum + outer(point.0) * self.weight(point)));
        let mut meat = DMat3::ZERO;
        let mut weights = 0.0;
        let mut slopes = 0.0;
        for &point @ &(x, ms) in &inliers {
            let weight = self.weight(point);
            let closeness = self.closeness(point);
            let leverage = (weight * x.dot(bread * x)).min(0.99);
            meat += outer(x) * (weight * (ms - self.coefficients.dot(x)) / (1.0 - leverage)).powi(2);
            // The weights follow the residuals, which makes the estimate looser than a weighted mean.
            weights += closeness.powi(2);
            slopes += closeness * (5.0 * closeness - 4.0);
        }
        let mean = inliers.iter().map(|(_, ms)| ms).sum::<f64>() / inliers.len() as f64;
        let unexplained: f64 = inliers.iter().map(|(x, ms)| (ms - self.coefficients.dot(*x)).powi(2)).sum();
        let variation: f64 = inliers.iter().map(|(_, ms)| (ms - mean).powi(2)).sum();
        let is_exact = unexplained <= (1e-6 * mean).powi(2) * inliers.len() as f64;
        self.r2 = if is_exact { 1.0 } else { (1.0 - unexplained / variation).max(0.0) };
        self.covariance = bread * meat * bread * (weights / slopes.max(weights / 2.0)).powi(2);
        self.quantile = t_quantile(0.95, inliers.len().saturating_sub(kept));
        self.outliers = points.len() - inliers.len();
        self.separates_prefix = self.units.z > 0.0
            && is_distinct(&inlier_shapes, |shape| shape.cached_pairs, self.has_fixed_cost());
    }

    fn has_fixed_cost(&self) -> bool {
        self.units.x > 0.0
    }

    /// The time of so many chunks, new tokens and pairs.
    pub(crate) fn estimate(&self, terms: DVec3) -> Estimate {
        let x = terms * self.units;
        Estimate {
            value: self.coefficients.dot(x),
            margin: self.quantile * x.dot(self.covariance * x).max(0.0).sqrt(),
        }
    }

    pub(crate) fn expected_ms(&self, shape: &Shape) -> f64 {
        self.coefficients.dot(terms(shape) * self.units)
    }

    /// What 100,000 more tokens of prefix add to a chunk of this size.
    pub(crate) fn per_100k_prefix(&self, chunk_tokens: f64) -> Option<Estimate> {
        self.separates_prefix.then(|| self.estimate(DVec3::Z * chunk_tokens * 1e5))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(prefix: u64, new: f64) -> Shape {
        let mut shape = Shape::default();
        shape.add_prefill(prefix, new);
        shape
    }

    fn true_ms(shape: &Shape) -> f64 {
        3.0 + 0.01 * shape.tokens + 2e-7 * shape.pairs
    }

    #[test]
    fn spikes_are_counted_and_do_not_move_the_fit() {
        let shapes: Vec<_> =
            (0..40).map(|step| shape(step * 5000, [512.0, 2048.0, 4096.0][step as usize % 3])).collect();
        let mut times: Vec<_> = shapes.iter().map(true_ms).collect();
        times[7] *= 20.0;
        times[30] *= 5.0;
        let model = Model::fit(&shapes, &times).unwrap();
        assert_eq!(model.outliers, 2);
        let unseen = shape(1_000_000, 1000.0);
        assert!((model.expected_ms(&unseen) / true_ms(&unseen) - 1.0).abs() < 1e-4);
    }

    #[test]
    fn chunks_with_no_prefix_give_no_slope() {
        let shapes: Vec<_> = (1..30).map(|step| shape(0, f64::from(step) * 100.0)).collect();
        let times: Vec<_> = shapes.iter().map(true_ms).collect();
        assert!(Model::fit(&shapes, &times).unwrap().per_100k_prefix(1000.0).is_none());
    }

    #[test]
    fn two_chunks_give_no_model() {
        assert!(Model::fit(&[shape(0, 100.0), shape(100, 100.0)], &[1.0, 2.0]).is_none());
    }
}
