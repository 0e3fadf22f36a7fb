//! Interleaved rounds, and their medians.

use std::time::Instant;

use anyhow::{Result, ensure};

/// One side's round: the figure that it measured, and a result that every side must agree on.
pub type Side<'a> = &'a mut dyn FnMut() -> Result<(f64, u64)>;

/// Each side's median. The sides take turns, and who goes first rotates, so that a drifting machine
/// slows them alike. The first round is for warming up.
pub fn race<const N: usize>(rounds: u32, mut sides: [Side<'_>; N]) -> Result<[f64; N]> {
    Ok(race_all(rounds, &mut sides)?.try_into().expect("each side has a median"))
}

/// The same as [`race`], for a number of sides that is known only at run time.
pub fn race_all(rounds: u32, sides: &mut [Side<'_>]) -> Result<Vec<f64>> {
    let count = sides.len();
    let mut figures = vec![Vec::new(); count];
    for round in 0..=rounds as usize {
        let mut results = vec![0; count];
        for side in (0..count).map(|turn| (turn + round) % count) {
            let (figure, result) = sides[side]()?;
            figures[side].extend((round > 0).then_some(figure));
            results[side] = result;
        }
        ensure!(results.iter().all(|result| *result == results[0]), "the sides disagree: {results:?}");
    }
    Ok(figures.iter_mut().map(|figures| quantile(figures, 0.5)).collect())
}

pub fn quantile(figures: &mut [f64], share: f64) -> f64 {
    let index = ((figures.len() as f64 * share) as usize).min(figures.len() - 1);
    *figures.select_nth_unstable_by(index, f64::total_cmp).1
}

/// The seconds that `work` took, and its result.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let started = Instant::now();
    let result = std::hint::black_box(work()?);
    Ok((started.elapsed().as_secs_f64(), result))
}
