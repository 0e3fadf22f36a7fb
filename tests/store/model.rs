//! Random operations against a model of what each block must hold.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use offheap::{BlockId, BlockManager, Compression, Error, Eviction, Origin, StorageLevel};

use crate::machine::{self, Coverage};
use crate::support::*;

/// Items of mixed sizes, all marked with their block's version.
fn contents(version: u64) -> impl Iterator<Item = (u64, Vec<u8>)> + Send {
    let mut random = fastrand::Rng::with_seed(version);
    let largest = 1 << random.u8(4..15);
    (0..random.usize(..60)).map(move |_| (version, vec![random.u8(..); random.usize(..largest)]))
}

/// Works on blocks that no other thread touches, though they compete for the same room.
fn exercise(store: &Fixture, seed: u64, thread: u32) {
    let (mut random, mut pins) = (fastrand::Rng::with_seed(seed), Vec::new());
    let mut model: HashMap<BlockId, (u64, Origin)> = HashMap::new();
    let assert_holds = |reader: offheap::Reader<'_, offheap::codec::Records<(u64, Vec<u8>)>>, version| {
        let mut expected = contents(version);
        reader.for_each(|(version, bytes)| assert!(Some((version, bytes.to_vec())) == expected.next())).unwrap();
        assert!(expected.next().is_none());
    };
    for _ in 0..600 {
        let id = BlockId::rdd(random.u32(..3), 100 * thread + random.u32(..6));
        let (level, version) =
            (KEEPING_LEVELS.get(random.usize(..9)).copied().unwrap_or(StorageLevel::AUTO), random.u64(..));
        match random.u8(..10) {
            0..3 => {
                // Few enough in memory alone that reads always have room.
                let origin =
                    if level.uses_disk() && random.u8(..4) == 0 { Origin::Irreplaceable } else { Origin::Recomputable };
                match store.put(id.clone(), level, origin, contents(version)) {
                    Ok(stored) if stored.placement().is_some() => _ = model.insert(id, (version, origin)),
                    Ok(_) | Err(Error::DiskQuota { .. }) => _ = model.remove(&id),
                    Err(error) => panic!("{error}"),
                }
            }
            3..6 => match (store.get(&id).unwrap(), model.get(&id)) {
                (Some(reader), expected) => assert_holds(reader, expected.expect("it was not removed").0),
                (None, expected) => assert!(expected.is_none_or(|(_, origin)| *origin == Origin::Recomputable)),
            },
            6..8 => {
                let version = model.entry(id.clone()).or_insert((version, Origin::Recomputable)).0;
                assert_holds(store.get_or_compute(id, level, || contents(version)).unwrap(), version);
            }
            8 => _ = (store.remove(&id), model.remove(&id)),
            _ => {
                pins.drain(..).for_each(|(reader, version)| assert_holds(reader, version));
                pins.extend(store.get(&id).unwrap().map(|reader| (reader, model[&id].0)));
            }
        }
        store.assert_within_budget();
    }
    model.keys().for_each(|id| _ = store.remove(id));
}

#[test]
fn blocks_hold_what_was_last_put_and_nothing_leaks() {
    for seed in 0..8 {
        let builder =
            BlockManager::builder().memory(2 * MIB).eviction([Eviction::Lru, Eviction::LruOfOtherDatasets][seed % 2]);
        let store = Fixture::with(
            builder.disk_compression(
                [Compression::None, Compression::Lz4, Compression::Zstd, Compression::Columns][seed % 4],
            ),
            [u64::MAX, 1 << 20][seed / 2 % 2],
        );
        std::thread::scope(|scope| {
            for thread in 0..[1, 4][seed / 4] {
                let store = &store;
                scope.spawn(move || exercise(store, 10 * seed as u64 + u64::from(thread), thread));
            }
        });
        store.assert_empty();
    }
}

/// Runs the machine on `len` random bytes for each seed. `scale` is the byte that says whether it has batches,
/// and what kind of folder.
fn run_seeds(seeds: std::ops::Range<u64>, len: usize, scale: u8) -> Coverage {
    let mut coverage = Coverage::default();
    let fails = |seed: &u64| {
        let mut input = vec![0; len];
        fastrand::Rng::with_seed(*seed).fill(&mut input);
        input[1] = scale;
        catch_unwind(AssertUnwindSafe(|| machine::run(&input, &mut coverage))).is_err()
    };
    let failed: Vec<_> = seeds.filter(fails).collect();
    println!("{coverage:?}");
    assert!(failed.is_empty(), "seeds {failed:?}");
    // A model that excused every refusal would pass too.
    for verdicts in [coverage.puts, coverage.reads, coverage.reservations] {
        assert!(verdicts.must_succeed > verdicts.requests / 4, "{coverage:?}");
    }
    coverage
}

/// It is not asked of runs with restarts, since each restart empties memory.
fn assert_was_often_full(coverage: &Coverage) {
    for verdicts in [coverage.puts, coverage.reads] {
        assert!(verdicts.must_succeed_when_full > verdicts.requests / 50, "{coverage:?}");
    }
}

#[test]
fn a_store_under_faults_and_damage_follows_its_model() {
    assert_was_often_full(&run_seeds(0..120, 400, 8));
    assert_was_often_full(&run_seeds(120..150, 400, 12));
}

#[test]
fn a_persistent_store_follows_its_model_through_kills_and_power_cuts() {
    let seeds = std::env::var("OFFHEAP_SEEDS").map_or(30, |count| count.parse().unwrap());
    // With synced removals and without, encrypted, and with batches.
    for (scale, seeds) in [(10, 0..seeds), (11, seeds..2 * seeds), (14, 0..seeds / 2), (2, 0..seeds / 10)] {
        let coverage = run_seeds(seeds.clone(), 400, scale);
        assert!(coverage.restarts > 3 * seeds.count() && coverage.restored_blocks > coverage.restarts, "{coverage:?}");
    }
}

#[test]
fn a_store_with_thousands_of_small_blocks_follows_its_model() {
    let coverage = run_seeds(0..6, 300, 0);
    assert_was_often_full(&coverage);
    assert!(coverage.most_blocks_in_memory > 2000 && coverage.most_blocks_on_disk > 1000, "{coverage:?}");
}
