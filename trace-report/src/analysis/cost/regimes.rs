//! Divides chunks into regimes, in each of which one formula holds: first by their path, and then at knees.

use std::collections::BTreeSet;

use serde::Serialize;

use super::like_chunks::Place;
use super::paths::Path;
use super::regression::{Model, is_clearly_better};
use super::{MAX_REPORT_SAMPLES, Point, some_of};
use crate::model::Shape;

const MIN_CHUNKS: usize = 6;
/// A knee is looked for among this many chunks, first at so many places along each axis.
const SEARCHED_CHUNKS: usize = 300;
const TRIED_CUTS: usize = 8;
const MAX_DEPTH: usize = 2;
/// A knee must bring the average chunk this much nearer to the formula.
const MIN_GAIN: f64 = 0.015;

/// What a chunk's cost can change its course with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Axis {
    /// Its new tokens.
    NewTokens,
    /// The tokens that each of those attends to.
    Context,
}

impl Axis {
    fn of(self, shape: &Shape) -> f64 {
        match self {
            Self::NewTokens => shape.tokens,
            Self::Context => shape.context(),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Knee {
    pub(crate) axis: Axis,
    /// The lowest value that is past it.
    pub(crate) at: f64,
}

impl Knee {
    fn is_passed_by(&self, shape: &Shape) -> bool {
        self.axis.of(shape) >= self.at
    }
}

pub(crate) type Regime = usize;

#[derive(Default)]
pub(crate) struct Regimes {
    /// For each point.
    pub(crate) of_point: Vec<Regime>,
    pub(crate) knees: Vec<Knee>,
    /// Some chunks of each regime that is large enough for a formula.
    examples: Vec<(Place, Regime)>,
    count: usize,
}

impl Regimes {
    pub(crate) fn find(points: &[Point]) -> Self {
        let mut regimes = Self { of_point: vec![0; points.len()], ..Self::default() };
        for path in points.iter().map(|point| point.path).collect::<BTreeSet<Path>>() {
            let on_path = (0..points.len()).filter(|&index| points[index].path == path);
            regimes.divide(points, on_path.collect(), 0);
        }
        regimes
    }

    fn divide(&mut self, points: &[Point], indices: Vec<usize>, depth: usize) {
        let searched = some_of(indices.iter().map(|&index| points[index]), SEARCHED_CHUNKS);
        if depth < MAX_DEPTH
            && let Some(knee) = find_knee(searched)
        {
            self.knees.push(knee);
            let (past, before) =
                indices.into_iter().partition(|&index| knee.is_passed_by(&points[index].shape));
            self.divide(points, before, depth + 1);
            return self.divide(points, past, depth + 1);
        }
        let regime = self.count;
        self.count += 1;
        indices.iter().for_each(|&index| self.of_point[index] = regime);
        if indices.len() >= MIN_CHUNKS {
            let examples = some_of(indices, MAX_REPORT_SAMPLES).into_iter();
            self.examples.extend(examples.map(|index| (Place::of(&points[index].shape), regime)));
        }
    }

    /// The one that a chunk of this shape would be in: that of most of the chunks that are nearest to it.
    pub(crate) fn of_shape(&self, shape: &Shape) -> Regime {
        const VOTERS: usize = 3;
        let place = Place::of(shape);
        let mut nearest: Vec<_> =
            self.examples.iter().map(|(other, regime)| (other.distance(place), *regime)).collect();
        nearest.sort_by(|a, b| a.0.total_cmp(&b.0));
        let reach = nearest.get(VOTERS - 1).map_or(f64::INFINITY, |(distance, _)| *distance);
        let mut votes = vec![0; self.count];
        for (_, regime) in nearest.iter().take_while(|(distance, _)| *distance <= reach) {
            votes[*regime] += 1;
        }
        (0..self.count).rev().max_by_key(|&regime| votes[regime]).unwrap_or(0)
    }
}

fn find_knee(mut points: Vec<Point>) -> Option<Knee> {
    let count = points.len();
    let whole_misfit = Model::of_points(&points)?.misfit(&points);
    let least_gain = MIN_GAIN * count as f64;
    if whole_misfit < least_gain {
        return None;
    }
    let cuts = [Axis::Context, Axis::NewTokens].into_iter().filter_map(|axis| {
        points.sort_by(|a, b| axis.of(&a.shape).total_cmp(&axis.of(&b.shape)));
        let cut = best_cut(&points, axis)?;
        Some((cut.misfit, Knee { axis, at: axis.of(&points[cut.index].shape) }))
    });
    let (misfit, knee) = cuts.min_by(|a, b| a.0.total_cmp(&b.0))?;
    (whole_misfit - misfit >= least_gain && is_clearly_better(misfit, whole_misfit, count)).then_some(knee)
}

/// A formula for the points before an index, and one for the rest.
struct Cut {
    index: usize,
    models: [Model; 2],
    misfit: f64,
}

impl Cut {
    fn at(points: &[Point], index: usize) -> Option<Self> {
        let (before, past) = points.split_at(index);
        let models = [Model::of_points(before)?, Model::of_points(past)?];
        Some(Self { index, misfit: models[0].misfit(before) + models[1].misfit(past), models })
    }
}

/// The points are in order along the axis.
fn best_cut(points: &[Point], axis: Axis) -> Option<Cut> {
    let is_step = |&index: &usize| axis.of(&points[index - 1].shape) < axis.of(&points[index].shape);
    let possible: Vec<_> = (MIN_CHUNKS..=points.len().checked_sub(MIN_CHUNKS)?).filter(is_step).collect();
    let last = possible.len().checked_sub(1)?;
    let tried: BTreeSet<_> =
        (0..TRIED_CUTS).map(|number| possible[number * last / (TRIED_CUTS - 1)]).collect();
    let better = |a: Cut, b: Cut| if b.misfit < a.misfit { b } else { a };
    let rough = tried.into_iter().filter_map(|index| Cut::at(points, index)).reduce(better)?;
    // Its two formulas show where exactly the one gives way to the other.
    let misfit_at =
        |index: usize| rough.models[0].misfit(&points[..index]) + rough.models[1].misfit(&points[index..]);
    let (_, index) =
        possible.iter().map(|&index| (misfit_at(index), index)).min_by(|a, b| a.0.total_cmp(&b.0))?;
    Cut::at(points, index).into_iter().chain([rough]).reduce(better)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn knees(ms: impl Fn(f64) -> f64) -> Vec<Knee> {
        let mut random = fastrand::Rng::with_seed(3);
        let point = |number: u64| {
            let shape = Shape::of(number % 30 * 4096, 4096.0);
            Point { shape, path: 0, ms: ms(shape.context()) * (0.95 + 0.1 * random.f64()) }
        };
        Regimes::find(&Vec::from_iter((0..120).map(point))).knees
    }

    #[test]
    fn a_knee_is_found_where_it_is_and_a_straight_line_has_none() {
        let [knee] = knees(|context| if context < 80_000.0 { 20.0 } else { context / 2000.0 })[..] else {
            panic!()
        };
        assert!(knee.axis == Axis::Context && (80_000.0..84_100.0).contains(&knee.at));
        assert!(knees(|context| 20.0 + context / 2000.0).is_empty());
    }
}
