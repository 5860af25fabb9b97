//! Finds that like chunks got slower as a run went on.

use super::Point;
use super::like_chunks::LikeChunks;
use crate::statistics::{error_of_median, median, robust_deviation};

const MIN_BLOCKS: usize = 4;
const MAX_BLOCKS: usize = 8;
const MIN_BLOCK_CHUNKS: usize = 4;
/// A drift makes chunks this much slower by the end, and by this many standard errors.
const MIN_RISE: f64 = 1.2;
const MIN_ERRORS: f64 = 5.0;
/// It is also this many times as large as the ups and downs along the way.
const MIN_RISE_OVER_WANDER: f64 = 6.0;

/// How much slower than at first the chunks are, in equal blocks of the run.
pub(crate) struct Pace {
    factors: Vec<f64>,
    chunks: usize,
}

impl Pace {
    /// `None` unless there is a drift. The points are in order of time.
    pub(crate) fn find(points: &[Point], like: &LikeChunks) -> Option<Self> {
        let chunks = points.len();
        let blocks = (chunks / MIN_BLOCK_CHUNKS).min(MAX_BLOCKS);
        if blocks < MIN_BLOCKS {
            return None;
        }
        let mut log_ratios = vec![Vec::new(); blocks];
        for (index, point) in points.iter().enumerate() {
            let ratio = like.usual_ms(&point.shape, point.path).map(|usual_ms| (point.ms / usual_ms).ln());
            log_ratios[index * blocks / chunks].extend(ratio.filter(|ratio| ratio.is_finite()));
        }
        let smallest =
            log_ratios.iter().map(Vec::len).min().filter(|&count| count >= MIN_BLOCK_CHUNKS / 2)?;
        let levels: Vec<_> = log_ratios.iter().map(|block| median(block.iter().copied())).collect();
        let within =
            log_ratios.iter().zip(&levels).flat_map(|(block, level)| block.iter().map(move |x| x - level));
        let error = 2f64.sqrt() * error_of_median(robust_deviation(within), smallest);

        let rising = never_falling(&levels);
        let rise = rising[blocks - 1] - rising[0];
        let wander =
            levels.iter().zip(&rising).map(|(level, fitted)| (level - fitted).abs()).fold(0.0, f64::max)
                / 2.0;
        // One slow stretch at the very end may just as well pass.
        let lasts = rising[blocks - 2] - rising[0] >= rise / 2.0;
        let is_drift =
            lasts && rise >= MIN_RISE.ln().max(MIN_ERRORS * error).max(MIN_RISE_OVER_WANDER * wander);
        is_drift
            .then(|| Self { factors: rising.iter().map(|level| (level - rising[0]).exp()).collect(), chunks })
    }

    fn block(&self, index: usize) -> usize {
        (index * self.factors.len() / self.chunks).min(self.factors.len() - 1)
    }

    /// For the point with this index.
    pub(crate) fn at(&self, index: usize) -> f64 {
        self.factors[self.block(index)]
    }

    /// The same for the block after its own, since a change may fall in the middle of one.
    pub(crate) fn soon_after(&self, index: usize) -> f64 {
        self.factors.get(self.block(index) + 1).copied().unwrap_or(self.at_end())
    }

    /// The largest rise from one block to the next, as a share. As much may be left within a block.
    pub(crate) fn largest_step(&self) -> f64 {
        self.factors.array_windows().map(|[earlier, later]| later / earlier - 1.0).fold(0.0, f64::max)
    }

    pub(crate) fn at_end(&self) -> f64 {
        self.factors[self.factors.len() - 1]
    }
}

/// The nearest sequence that never falls, by pooling adjacent violators.
fn never_falling(values: &[f64]) -> Vec<f64> {
    let mut pools: Vec<(f64, usize)> = Vec::new();
    for &value in values {
        let (mut mean, mut count) = (value, 1);
        while let Some((earlier_mean, earlier_count)) = pools.pop_if(|(earlier_mean, _)| *earlier_mean > mean)
        {
            mean =
                (mean * count as f64 + earlier_mean * earlier_count as f64) / (count + earlier_count) as f64;
            count += earlier_count;
        }
        pools.push((mean, count));
    }
    pools.into_iter().flat_map(|(mean, count)| std::iter::repeat_n(mean, count)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Shape;

    fn rise(ms: impl Fn(usize) -> f64) -> Option<f64> {
        let points: Vec<_> =
            (0..80).map(|at| Point { shape: Shape::of(0, 512.0), path: 0, ms: ms(at) }).collect();
        Pace::find(&points, &LikeChunks::new(points.clone())).map(|pace| pace.at_end())
    }

    #[test]
    fn a_lasting_rise_is_a_drift_and_a_passing_one_is_not() {
        assert!((rise(|at| if at < 40 { 10.0 } else { 15.0 }).unwrap() - 1.5).abs() < 1e-9);
        assert_eq!(rise(|at| if (30..60).contains(&at) { 15.0 } else { 10.0 }), None);
        assert_eq!(rise(|at| if at >= 70 { 15.0 } else { 10.0 }), None);
    }

    #[test]
    fn values_that_fall_are_pooled() {
        assert_eq!(never_falling(&[1.0, 4.0, 3.0, 2.0, 5.0]), [1.0, 3.0, 3.0, 3.0, 5.0]);
    }
}
