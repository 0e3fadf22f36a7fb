//! Interleaved rounds, and their medians.

use std::time::Instant;

use anyhow::{Result, ensure};

/// One side's round: the figure that it measured, and a result that every side must agree on.
pub type Side<'a> = &'a mut dyn FnMut() -> Result<(f64, u64)>;

/// Each side's median. The sides take turns, and who goes first rotates, so that a drifting machine
/// slows them alike. The first round is for warming up.
pub fn race<const N: usize>(rounds: u32, sides: [Side<'_>; N]) -> Result<[f64; N]> {
    let mut figures = [(); N].map(|()| Vec::new());
    for round in 0..=rounds as usize {
        let mut results = [0; N];
        for side in (0..N).map(|turn| (turn + round) % N) {
            let (figure, result) = sides[side]()?;
            figures[side].extend((round > 0).then_some(figure));
            results[side] = result;
        }
        ensure!(results.iter().all(|result| *result == results[0]), "the sides disagree: {results:?}");
    }
    Ok(figures.map(|mut figures| quantile(&mut figures, 0.5)))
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
