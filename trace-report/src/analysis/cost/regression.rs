//! Fits `ms = fixed + a × new tokens + b × new tokens × context` so that outliers do not move it. It adds
//! `c × cached tokens` where that fits clearly better, as for a gather that reads the whole prefix for one new token.
//!
//! Timing noise grows with the time, so each residual is taken relative to the time expected. The
//! start is the best of many exact fits through a few chunks, and Tukey's bisquare refines it. The
//! covariance is a sandwich estimate (HC3), which stays valid where that picture of the noise is off.

use glam::{DMat4, DVec4};

use super::Point;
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
/// Prefixes that are closer together than this say nothing of a long one.
pub(crate) const MIN_PREFIX_RANGE: u64 = 1024;
/// No chunk counts as further from a formula than this share of its time, so that a stall weighs little.
const MAX_MISFIT: f64 = 0.3;

pub(crate) struct Model {
    /// Brings each term near 1, and is 0 for a term that was dropped.
    units: DVec4,
    coefficients: DVec4,
    covariance: DMat4,
    /// Standard errors in a 95% interval.
    quantile: f64,
    /// Times below this are given its noise, so that those near zero do not outweigh all others.
    floor_ms: f64,
    /// The standard deviation of relative residuals.
    noise: f64,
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
type Scaled = (DVec4, f64);

pub(crate) fn terms(shape: &Shape) -> DVec4 {
    DVec4::new(1.0, shape.tokens, shape.pairs, shape.cached_tokens)
}

/// Whether a misfit over so many chunks is lower than another by more than chance, or a few stalls, could make it.
pub(super) fn is_clearly_better(misfit: f64, other_misfit: f64, chunks: usize) -> bool {
    const MIN_LOG_LIKELIHOOD_RATIO: f64 = 20.0;
    other_misfit - misfit > 3.0 * MAX_MISFIT
        && chunks as f64 * (other_misfit / misfit).ln() > MIN_LOG_LIKELIHOOD_RATIO
}

fn outer(x: DVec4) -> DMat4 {
    DMat4::from_cols(x * x.x, x * x.y, x * x.z, x * x.w)
}

/// The small ridge gives a dropped term a coefficient of 0.
fn invert(gram: DMat4) -> DMat4 {
    let ridge = 1e-13 * gram.diagonal().element_sum();
    (gram + DMat4::from_diagonal(DVec4::splat(ridge))).inverse()
}

/// Least squares on terms, a time and a weight each.
fn solve(points: impl Iterator<Item = (DVec4, f64, f64)> + Clone) -> DVec4 {
    let gram = points.clone().fold(DMat4::ZERO, |gram, (x, _, weight)| gram + outer(x) * weight);
    let dropped = DVec4::select(gram.diagonal().cmpgt(DVec4::ZERO), DVec4::ZERO, DVec4::ONE);
    invert(gram + DMat4::from_diagonal(dropped))
        * points.map(|(x, ms, weight)| x * ms * weight).sum::<DVec4>()
}

/// Whether `term` varies in a way that the terms in `others` do not. That has 1 for each, and 0 for the rest.
fn is_distinct(shapes: &[Shape], term: impl Fn(&Shape) -> f64, others: DVec4) -> bool {
    let units = others / shapes.iter().map(terms).fold(DVec4::ONE, DVec4::max);
    let blend = solve(shapes.iter().map(|shape| (terms(shape) * units, term(shape), 1.0)));
    let unexplained: f64 =
        shapes.iter().map(|shape| (term(shape) - blend.dot(terms(shape) * units)).powi(2)).sum();
    unexplained > DISTINCT.powi(2) * shapes.iter().map(|shape| term(shape).powi(2)).sum::<f64>()
}

impl Model {
    /// `None` with too few chunks to leave any doubt about the fit.
    pub(crate) fn of_points(points: &[Point]) -> Option<Self> {
        let (shapes, times): (Vec<_>, Vec<_>) = points.iter().map(|point| (point.shape, point.ms)).unzip();
        let mut is_kept = DVec4::Y;
        is_kept.x = is_distinct(&shapes, |_| 1.0, is_kept).into();
        is_kept.z = is_distinct(&shapes, |shape| shape.pairs, is_kept).into();
        let model = Self::fit(&shapes, &times, is_kept)?;
        if !is_distinct(&shapes, |shape| shape.cached_tokens, is_kept) {
            return Some(model);
        }
        let is_better = |wider: &Self| {
            wider.coefficients.w > 0.0
                && is_clearly_better(wider.misfit(points), model.misfit(points), points.len())
        };
        Some(Self::fit(&shapes, &times, is_kept + DVec4::W).filter(is_better).unwrap_or(model))
    }

    fn fit(shapes: &[Shape], times: &[f64], is_kept: DVec4) -> Option<Self> {
        let kept = is_kept.element_sum() as usize;
        let degrees_of_freedom =
            times.len().checked_sub(kept).filter(|&degrees_of_freedom| degrees_of_freedom >= 2)?;
        let largest = shapes.iter().map(terms).fold(DVec4::ONE, DVec4::max);
        let mut model = Self {
            units: is_kept / largest,
            coefficients: DVec4::ZERO,
            covariance: DMat4::ZERO,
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

    fn scale(&self, x: DVec4) -> f64 {
        self.coefficients.dot(x).max(self.floor_ms)
    }

    fn residual(&self, &(x, ms): &Scaled) -> f64 {
        (ms - self.coefficients.dot(x)) / self.scale(x)
    }

    fn spread(&self, points: &[Scaled]) -> f64 {
        robust_deviation(points.iter().map(|point| self.residual(point)))
    }

    /// From 1 on the fit to 0 for an outlier.
    fn closeness(&self, point: &Scaled) -> f64 {
        (1.0 - (self.residual(point) / (BISQUARE * self.noise)).powi(2)).max(0.0)
    }

    fn weight(&self, point: &Scaled) -> f64 {
        (self.closeness(point) / self.scale(point.0)).powi(2)
    }

    /// Takes the coefficients that fit most chunks best, among exact fits through a few.
    fn start(&mut self, points: &[Scaled], kept: usize) {
        let mut random = fastrand::Rng::with_seed(1);
        let subset = random.choose_multiple(points.iter().copied(), START_CHUNKS);
        let through =
            |points: &[Scaled], mask: DVec4| solve(points.iter().map(|&(x, ms)| (x * mask, ms, 1.0)));
        let mut candidates = vec![through(points, DVec4::ONE)];
        let median_tokens = median(subset.iter().map(|(x, _)| x.y));
        let small: Vec<_> = subset.iter().copied().filter(|(x, _)| x.y < median_tokens / 2.0).collect();
        let mut some = |points: &[Scaled], count| random.choose_multiple(points.iter().copied(), count);
        for attempt in 0..STARTS {
            // Where most chunks are of one size, only small ones can tell the costs apart that are not per token.
            candidates.push(match attempt % 2 {
                0 => through(&some(&subset, kept), DVec4::ONE),
                _ if self.units.w > 0.0 => through(&[some(&small, 2), some(&subset, 2)].concat(), DVec4::ONE),
                _ => through(&some(&subset, kept.min(2)), DVec4::Y + DVec4::Z),
            });
        }
        candidates.retain(|candidate| candidate.is_finite());
        // Relative to the measured time, so that a candidate gains nothing by expecting too much.
        let floor_ms = self.floor_ms;
        let errors = |candidate: DVec4| {
            subset.iter().map(move |&(x, ms)| ((ms - candidate.dot(x)) / ms.max(floor_ms)).abs())
        };
        let rank = (subset.len() + kept).div_ceil(2).min(subset.len()) - 1;
        let typical = |candidate: &DVec4| {
            *Vec::from_iter(errors(*candidate)).select_nth_unstable_by(rank, f64::total_cmp).1
        };
        let cut = 4.0 * candidates.iter().map(typical).fold(f64::INFINITY, f64::min) + 1e-6;
        let scored = candidates.iter().map(|&candidate| {
            (errors(candidate).map(|error| error.min(cut).powi(2)).sum::<f64>(), candidate)
        });
        self.coefficients =
            scored.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(DVec4::ZERO, |(_, candidate)| candidate);
    }

    /// Works out the covariance and the goodness of the fit, from the chunks that are not outliers.
    fn assess(&mut self, points: &[Scaled], shapes: &[Shape], kept: usize) {
        let is_inlier = |point: &Scaled| self.closeness(point) > 0.0;
        let inliers: Vec<_> = points.iter().filter(|point| is_inlier(point)).collect();
        let inlier_shapes: Vec<_> = shapes
            .iter()
            .zip(points)
            .filter(|(_, point)| is_inlier(point))
            .map(|(shape, _)| *shape)
            .collect();
        let dropped =
            DMat4::from_diagonal(DVec4::select(self.units.cmpeq(DVec4::ZERO), DVec4::ONE, DVec4::ZERO));
        let bread =
            invert(inliers.iter().fold(dropped, |sum, point| sum + outer(point.0) * self.weight(point)));
        let mut meat = DMat4::ZERO;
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
        let prefixes = || inlier_shapes.iter().map(|shape| shape.longest_prefix);
        let prefix_range = prefixes().max().unwrap_or(0) - prefixes().min().unwrap_or(0);
        let others = DVec4::new((self.units.x > 0.0).into(), 1.0, 0.0, 0.0);
        self.separates_prefix = self.units.z > 0.0
            && prefix_range >= MIN_PREFIX_RANGE
            && is_distinct(&inlier_shapes, |shape| shape.cached_pairs, others);
    }

    /// How far the chunks are from the formula, added up.
    pub(super) fn misfit(&self, points: &[Point]) -> f64 {
        // The floor of the fit would hide what is wrong with small chunks.
        let share = |point: &Point| {
            (point.ms - self.expected_ms(&point.shape)).abs() / point.ms.max(self.floor_ms / 10.0)
        };
        points.iter().map(|point| share(point).min(MAX_MISFIT)).sum()
    }

    /// What a batch of shape `to` costs, relative to one of shape `from`.
    pub(crate) fn cost_ratio(&self, from: &Shape, to: &Shape) -> f64 {
        let ratio = self.expected_ms(to) / self.expected_ms(from);
        // No cost changes by more than the work does, whatever a poor model says.
        let work_ratios = [to.tokens / from.tokens, to.pairs / from.pairs, to.context() / from.context()];
        let lowest = work_ratios.into_iter().fold(1.0, f64::min);
        let highest = work_ratios.into_iter().fold(1.0, f64::max);
        if ratio.is_finite() && ratio > 0.0 { ratio.clamp(lowest, highest) } else { 1.0 }
    }

    /// The time of so many chunks, new tokens, pairs and cached tokens.
    pub(crate) fn estimate(&self, terms: DVec4) -> Estimate {
        let x = terms * self.units;
        Estimate {
            value: self.coefficients.dot(x),
            margin: self.quantile * x.dot(self.covariance * x).max(0.0).sqrt(),
        }
    }

    fn expected_ms(&self, shape: &Shape) -> f64 {
        self.coefficients.dot(terms(shape) * self.units)
    }

    /// What 100,000 more tokens of prefix add to a chunk of this size.
    pub(crate) fn per_100k_prefix(&self, chunk_tokens: f64) -> Option<Estimate> {
        self.separates_prefix.then(|| self.estimate(DVec4::new(0.0, 0.0, chunk_tokens, 1.0) * 1e5))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(shapes: &[Shape], times: &[f64]) -> Option<Model> {
        Model::of_points(&Vec::from_iter(shapes.iter().zip(times).map(|(&shape, &ms)| Point {
            shape,
            path: 0,
            ms,
        })))
    }

    fn true_ms(shape: &Shape) -> f64 {
        3.0 + 0.01 * shape.tokens + 2e-7 * shape.pairs
    }

    #[test]
    fn spikes_are_counted_and_do_not_move_the_fit() {
        let shapes: Vec<_> =
            (0..40).map(|step| Shape::of(step * 5000, [512.0, 2048.0, 4096.0][step as usize % 3])).collect();
        let mut times: Vec<_> = shapes.iter().map(true_ms).collect();
        times[7] *= 20.0;
        times[30] *= 5.0;
        let model = fit(&shapes, &times).unwrap();
        assert_eq!(model.outliers, 2);
        let unseen = Shape::of(1_000_000, 1000.0);
        assert!((model.expected_ms(&unseen) / true_ms(&unseen) - 1.0).abs() < 1e-4);
    }

    #[test]
    fn chunks_with_no_prefix_give_no_slope() {
        let shapes: Vec<_> = (1..30).map(|step| Shape::of(0, f64::from(step) * 100.0)).collect();
        let times: Vec<_> = shapes.iter().map(true_ms).collect();
        assert!(fit(&shapes, &times).unwrap().per_100k_prefix(1000.0).is_none());
    }

    #[test]
    fn two_chunks_give_no_model() {
        assert!(fit(&[Shape::of(0, 100.0), Shape::of(100, 100.0)], &[1.0, 2.0]).is_none());
    }
}
