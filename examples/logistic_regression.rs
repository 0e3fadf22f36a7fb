//! Trains a classifier for 100 iterations, with a checkpoint after every tenth.
//!
//! It starts itself as a child, kills that part of the way through, and resumes from what the child
//! left. The result must equal that of a run that was never interrupted.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use offheap::checkpoint::{CheckpointError, Checkpoints};
use offheap::{BlockManager, BoxError, Dataset, Error, Record, StorageLevel};

const ITERATIONS: u32 = 100;
const PARTITIONS: u32 = 4;
const POINTS_IN_PARTITION: u32 = 500;
const KILLED_AT: u32 = 35;

#[derive(Record)]
struct Point {
    x: f64,
    y: f64,
    is_positive: bool,
}

/// The iteration is part of the state, so that one checkpoint commits both.
#[derive(Record, Debug, Default, PartialEq)]
struct Model {
    iteration: u32,
    weights: (f64, f64),
}

fn generate(partition: u32) -> impl Iterator<Item = Point> {
    (partition * POINTS_IN_PARTITION..(partition + 1) * POINTS_IN_PARTITION).map(|number| {
        let (x, y) = ((f64::from(number) * 0.7).sin(), (f64::from(number) * 1.3).cos());
        Point { x, y, is_positive: 2.0 * x > y }
    })
}

fn probability(weights: (f64, f64), point: PointView<'_>) -> f64 {
    1.0 / (1.0 + (-weights.0 * point.x() - weights.1 * point.y()).exp())
}

/// The next model is derived from the last, so the lineage grows until a checkpoint cuts it.
fn step(store: &BlockManager, points: &Dataset<Point>, model: &Dataset<Model>) -> Result<Dataset<Model>, Error> {
    let gradients = Dataset::from_parents(store, (points, model), PARTITIONS, |partition, (points, model)| {
        model.read(0).map(move |Model { weights, .. }| {
            let mut sum = (0.0, 0.0);
            points.read(partition).for_each_view(|point| {
                let error = probability(weights, point) - f64::from(point.is_positive());
                sum = (sum.0 + error * point.x(), sum.1 + error * point.y());
            });
            sum
        })
    });
    // This action computes them in parallel, where the one partition below would do so in turn.
    gradients.cache()?.count()?;
    let next = gradients.coalesce(1).zip_partitions(model, |gradients, model| {
        let rate = 2.0 / f64::from(PARTITIONS * POINTS_IN_PARTITION);
        let change = gradients.fold((0.0, 0.0), |sum, gradient| (sum.0 + rate * gradient.0, sum.1 + rate * gradient.1));
        model.map(move |Model { iteration, weights }| Model {
            iteration: iteration + 1,
            weights: (weights.0 - change.0, weights.1 - change.1),
        })
    });
    next?.cache()
}

/// Returns the iteration that it started from, the model, and the share of points that it gets right.
fn train(directory: &Path, on_iteration: impl Fn(u32)) -> Result<(u32, Model, f64), Error> {
    let store = BlockManager::builder().memory(16 << 20).checkpoints(Checkpoints::directory(directory)).build()?;
    let points = Dataset::from_fn(&store, PARTITIONS, generate).persist(StorageLevel::OFF_HEAP_ONLY)?;
    let mut model = match Dataset::from_checkpoint(&store, "model") {
        Err(Error::Checkpoint(CheckpointError::NotFound { .. })) => {
            Dataset::from_collection(&store, 1, [Model::default()])
        }
        resumed => resumed?,
    };
    let start = model.collect()?[0].iteration;
    for iteration in start + 1..=ITERATIONS {
        model = step(&store, &points, &model)?;
        if iteration % 10 == 0 {
            model.checkpoint("model")?;
        }
        on_iteration(iteration);
    }
    assert_eq!(model.lineage().lines().count(), 1);
    let model = model.collect()?.remove(0);
    let right = points.filter(move |point| (probability(model.weights, point) > 0.5) == point.is_positive()).count()?;
    Ok((start, model, right as f64 / points.count()? as f64))
}

fn main() -> Result<(), BoxError> {
    if let Some(directory) = std::env::args_os().nth(1) {
        // The child says when it is ready to be killed, and then waits for that.
        train(directory.as_ref(), |iteration| {
            if iteration == KILLED_AT {
                println!("ready");
                let _ = std::io::stdin().read_line(&mut String::new());
            }
        })?;
        return Ok(());
    }
    let (interrupted, whole) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let mut child = Command::new(std::env::current_exe()?)
        .arg(interrupted.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    BufReader::new(child.stdout.take().ok_or("no pipe")?).read_line(&mut String::new())?;
    child.kill()?;
    println!("the first run ended at iteration {KILLED_AT} with {}", child.wait()?);

    let (start, model, accuracy) = train(interrupted.path(), |_| {})?;
    println!("resumed from iteration {start}: {model:?}, {:.1}% right", 100.0 * accuracy);
    assert!(start == 30 && model.iteration == ITERATIONS && accuracy > 0.97);
    assert_eq!(model, train(whole.path(), |_| {})?.1);
    Ok(())
}
