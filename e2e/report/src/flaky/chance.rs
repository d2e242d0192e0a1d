//! Whether a difference between failing and passing attempts is more than luck.
//!
//! Each candidate gets Fisher's exact test. Among hundreds of candidates some pass that by luck, so the level is
//! divided by their number. After Tarone, only those count that could have done as well, and equal ones count once.

/// The most that the chance may be of naming anything, if failures have nothing to do with the timelines.
const LEVEL: f64 = 0.01;

/// By how much the share of failing attempts must exceed that of passing ones. Among thousands of attempts, a far
/// smaller difference is no luck either, and yet explains nothing.
const LEAST_GAP: f64 = 0.5;

/// A number of failing and of passing attempts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split {
    pub failing: usize,
    pub passing: usize,
}

/// Judges candidates by how many attempts of each side have them. A surprise is minus the logarithm of a p-value.
pub struct Judge {
    all: Split,
    ln_factorials: Vec<f64>,
    /// The most surprise that each candidate could have had, for the number of attempts that have it.
    potentials: Vec<f64>,
}

impl Judge {
    /// `candidates` has one entry for each distinct set of attempts that share some fact.
    pub fn new(all: Split, candidates: impl Iterator<Item = Split>) -> Self {
        let sums = (0..=all.failing + all.passing).scan(0.0, |sum, n| {
            *sum += (n.max(1) as f64).ln();
            Some(*sum)
        });
        let mut judge = Self { all, ln_factorials: sums.collect(), potentials: Vec::new() };
        let at_best = |Split { failing, passing }| {
            let most = all.failing.min(failing + passing);
            judge.raw_surprise(Split { failing: most, passing: failing + passing - most })
        };
        judge.potentials = candidates.filter_map(at_best).collect();
        judge.potentials.sort_by(f64::total_cmp);
        judge
    }

    /// The candidate's surprise, if luck does not account for it.
    pub fn surprise(&self, candidate: Split) -> Option<f64> {
        let surprise = self.raw_surprise(candidate)?;
        let rivals = self.potentials.len() - self.potentials.partition_point(|potential| *potential < surprise - 1e-9);
        (surprise >= (rivals.max(1) as f64 / LEVEL).ln()).then_some(surprise)
    }

    /// Whether there are enough attempts for a fact of all the failing ones, and no others, to be named.
    pub fn has_enough(&self) -> bool {
        self.surprise(Split { passing: 0, ..self.all }).is_some()
    }

    fn raw_surprise(&self, Split { failing, passing }: Split) -> Option<f64> {
        let (all, having) = (self.all, failing + passing);
        let gap = failing as f64 / all.failing as f64 - passing as f64 / all.passing as f64;
        let ln_choose = |n: usize, k: usize| self.ln_factorials[n] - self.ln_factorials[k] - self.ln_factorials[n - k];
        let ln_ways = |failing| ln_choose(all.failing, failing) + ln_choose(all.passing, having - failing);
        (gap >= LEAST_GAP).then(|| {
            // Each term is taken relative to the first and largest, as they may all be too small for a float.
            let tail: f64 =
                (failing..=having.min(all.failing)).map(|more| (ln_ways(more) - ln_ways(failing)).exp()).sum();
            ln_choose(all.failing + all.passing, having) - ln_ways(failing) - tail.ln()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(failing: usize, passing: usize) -> Split {
        Split { failing, passing }
    }

    #[test]
    fn the_p_value_is_that_of_fishers_exact_test() {
        let p = |all, candidate| (-Judge::new(all, [].into_iter()).raw_surprise(candidate).unwrap()).exp();
        // The lady tasting tea: 17 of the 70 ways to pick four cups get three or more right.
        assert!((p(split(4, 4), split(3, 1)) - 17.0 / 70.0).abs() < 1e-12);
        assert!((p(split(3, 29), split(3, 0)) - 1.0 / 4960.0).abs() < 1e-12);
    }

    #[test]
    fn many_candidates_raise_the_bar_and_a_small_gap_never_counts() {
        let is_named = |all, rivals, candidate| {
            Judge::new(all, std::iter::repeat_n(candidate, rivals)).surprise(candidate).is_some()
        };
        assert!(is_named(split(3, 29), 49, split(3, 0)) && !is_named(split(3, 29), 50, split(3, 0)));
        assert!(is_named(split(5000, 5000), 1, split(5000, 0)) && !is_named(split(5000, 5000), 1, split(3000, 1000)));
        assert!(!Judge::new(split(1, 31), [].into_iter()).has_enough());
    }
}
