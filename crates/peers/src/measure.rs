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
    let numbers: Vec<usize> = (0..sides.len()).collect();
    Ok(race_each(rounds, &numbers, |&side| sides[side]().map(|(figure, result)| ([figure], result)))?.concat())
}

/// The same for sides that one function runs, and whose rounds each measure several figures.
pub fn race_each<S, const K: usize>(
    rounds: u32,
    sides: &[S],
    mut run: impl FnMut(&S) -> Result<([f64; K], u64)>,
) -> Result<Vec<[f64; K]>> {
    let count = sides.len();
    let mut figures = vec![Vec::new(); count];
    for round in 0..=rounds as usize {
        let mut results = vec![0; count];
        for side in (0..count).map(|turn| (turn + round) % count) {
            let (measured, result) = run(&sides[side])?;
            figures[side].extend((round > 0).then_some(measured));
            results[side] = result;
        }
        ensure!(results.iter().all(|result| *result == results[0]), "the sides disagree: {results:?}");
    }
    let median =
        |rounds: &[[f64; K]], index| quantile(&mut Vec::from_iter(rounds.iter().map(|round| round[index])), 0.5);
    Ok(figures.iter().map(|rounds| std::array::from_fn(|index| median(rounds, index))).collect())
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
