//! What a chunk usually takes, going by the chunks that are most like it.
//!
//! The formula only carries their times over the small difference in shape. So a knee, or a cost that the formula
//! lacks, makes no chunk look slow.

use std::cell::RefCell;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::paths::Path;
use super::regression::Model;
use super::{MAX_REPORT_SAMPLES, Point, some_of};
use crate::model::Shape;
use crate::statistics::{lower_median, median};

/// With fewer on its path, nothing is usual for a chunk.
pub(crate) const MIN_CHUNKS: usize = 6;
const NEIGHBOURS: usize = 11;
const LARGER_NEIGHBOURS: usize = 5;
/// A chunk that is larger than all others may be past a knee, which can cost this many times as much.
const KNEE: f64 = 2.0;
/// Shapes this close share their neighbours.
const CELL_WIDTH: f64 = 0.08;

/// Where a shape lies among others. A distance of 0.1 is about a tenth more tokens, or a fifth more context.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    tokens: f64,
    context: f64,
}

impl Place {
    /// Very small counts all cost about the same.
    pub(crate) fn of(shape: &Shape) -> Self {
        Self { tokens: (shape.tokens + 16.0).ln(), context: (shape.context() + 256.0).ln() / 2.0 }
    }

    pub(crate) fn distance(self, other: Self) -> f64 {
        (self.tokens - other.tokens).abs() + (self.context - other.context).abs()
    }

    fn is_at_least(self, other: Self) -> bool {
        self.tokens >= other.tokens - 0.01 && self.context >= other.context - 0.002
    }

    fn cell(self) -> [i32; 2] {
        [self.tokens, self.context].map(|coordinate| (coordinate / CELL_WIDTH).round() as i32)
    }
}

pub(crate) struct LikeChunks(BTreeMap<Path, OnePath>);

struct OnePath {
    model: Option<Model>,
    /// In random order, so that of many equal shapes the nearest are from all over the run.
    known: Vec<(Place, Point)>,
    /// Indices into those.
    neighbours_by_cell: RefCell<HashMap<[i32; 2], Vec<usize>>>,
}

impl LikeChunks {
    pub(crate) fn new(points: impl IntoIterator<Item = Point>) -> Self {
        let mut by_path = BTreeMap::<_, Vec<_>>::new();
        for point in points {
            by_path.entry(point.path).or_default().push(point);
        }
        by_path.retain(|_, points| points.len() >= MIN_CHUNKS);
        Self(by_path.into_iter().map(|(path, points)| (path, OnePath::new(points))).collect())
    }

    pub(crate) fn usual_ms(&self, shape: &Shape, path: Path) -> Option<f64> {
        let own = self.0.get(&path)?;
        let place = Place::of(shape);
        let mut cells = own.neighbours_by_cell.borrow_mut();
        let neighbours =
            cells.entry(place.cell()).or_insert_with(|| own.nearest(place, NEIGHBOURS, |_| true));
        Some(median(neighbours.iter().map(|&index| own.ms_at(index, shape))))
    }

    /// How far the nearest chunk is.
    pub(crate) fn distance(&self, shape: &Shape, path: Path) -> Option<f64> {
        let place = Place::of(shape);
        self.0.get(&path)?.known.iter().map(|(other, _)| other.distance(place)).reduce(f64::min)
    }

    /// The most that its shape alone can explain. `point.ms` only tells the chunk itself from the others.
    pub(crate) fn most_ms(&self, point: &Point) -> Option<f64> {
        let own = self.0.get(&point.path)?;
        let place = Place::of(&point.shape);
        let is_itself =
            |(other, known): &(Place, Point)| known.ms == point.ms && other.distance(place) == 0.0;
        let itself = own.known.iter().position(is_itself);
        let nearest = *own.nearest(place, 1, |index| Some(index) != itself).first()?;
        let is_larger = |index: usize| Some(index) != itself && own.known[index].0.is_at_least(place);
        let larger = own.nearest(place, LARGER_NEIGHBOURS, is_larger);
        // If this chunk is past a knee, so are all larger ones.
        let by_larger_ms = if larger.is_empty() {
            KNEE * own.ms_at(nearest, &point.shape)
        } else {
            lower_median(larger.iter().map(|&index| own.ms_at(index, &point.shape)))
        };
        let doubt = 1.0 + own.known[nearest].0.distance(place) / 2.0;
        Some(self.usual_ms(&point.shape, point.path)?.max(by_larger_ms) * doubt)
    }
}

impl OnePath {
    fn new(points: Vec<Point>) -> Self {
        let mut points = some_of(points, MAX_REPORT_SAMPLES);
        fastrand::Rng::with_seed(1).shuffle(&mut points);
        Self {
            model: Model::of_points(&points),
            known: points.into_iter().map(|point| (Place::of(&point.shape), point)).collect(),
            neighbours_by_cell: RefCell::default(),
        }
    }

    fn nearest(&self, place: Place, count: usize, is_wanted: impl Fn(usize) -> bool) -> Vec<usize> {
        let wanted = (0..self.known.len()).filter(|&index| is_wanted(index));
        // Floats that are not negative sort like their bits.
        let mut by_distance: Vec<_> =
            wanted.map(|index| (self.known[index].0.distance(place).to_bits(), index)).collect();
        if by_distance.len() > count {
            by_distance.select_nth_unstable(count);
        }
        by_distance.into_iter().take(count).map(|(_, index)| index).collect()
    }

    /// What a known chunk would have taken at another shape.
    fn ms_at(&self, index: usize, shape: &Shape) -> f64 {
        let known = &self.known[index].1;
        known.ms * self.model.as_ref().map_or(1.0, |model| model.cost_ratio(&known.shape, shape))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten chunks at each of twenty prefixes. From the fifteenth on they take three times as long.
    fn with_a_knee() -> Vec<Point> {
        let point = |number: u64| {
            let ms = if number % 20 >= 15 { 30.0 } else { 10.0 } + number as f64 / 1000.0;
            Point { shape: Shape::of(number % 20 * 4096, 4096.0), path: 0, ms }
        };
        (0..200).map(point).collect()
    }

    #[test]
    fn no_chunk_past_a_knee_is_more_than_its_shape_explains_and_a_stall_is() {
        let points = with_a_knee();
        let like = LikeChunks::new(points.clone());
        assert!(points.iter().all(|point| point.ms < 1.05 * like.most_ms(point).unwrap()));
        assert!(like.most_ms(&Point { ms: 30.0, ..points[5] }).unwrap() < 11.0);
    }

    #[test]
    fn nothing_is_usual_on_a_path_that_few_chunks_took() {
        let mut points = with_a_knee();
        points[0].path = 1;
        assert!(LikeChunks::new(points.clone()).usual_ms(&points[0].shape, 1).is_none());
    }
}
