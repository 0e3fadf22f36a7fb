//! What the Spark adapter uses of the hidden `internals` feature. The DataFusion adapter's own tests cover the rest.

use offheap::codec::Rows;
use offheap::column::{Filter, col};
use offheap::internals::{FlatColumn, PackScan, Run, next_pack, pack, write_unsafe_rows};
use offheap::row::{Chunk, Schema};
use offheap::{BlockId, BlockManager, Origin, StorageLevel};

type Pair = (i64, Option<Vec<u8>>);

fn schema() -> Schema {
    "id bigint, name binary".parse().unwrap()
}

fn pairs(count: i64) -> Vec<Pair> {
    (0..count).map(|id| (id, (id % 5 != 0).then(|| format!("name {}", id * id % 1009).into_bytes()))).collect()
}

fn run_of(pairs: &[Pair]) -> Run {
    let (mut nulls, mut ends, mut names) = (vec![0; pairs.len().div_ceil(64) * 8], Vec::new(), Vec::new());
    for (row, (_, name)) in pairs.iter().enumerate() {
        nulls[row / 8] |= u8::from(name.is_none()) << (row % 8);
        names.extend(name.iter().flatten());
        ends.extend((names.len() as u32).to_le_bytes());
    }
    let ids: Vec<u8> = pairs.iter().flat_map(|(id, _)| id.to_le_bytes()).collect();
    let columns =
        [FlatColumn { nulls: &[], ends: &[], values: &ids }, FlatColumn { nulls: &nulls, ends: &ends, values: &names }];
    Run::of_columns(&schema(), pairs.len(), &columns).unwrap()
}

/// Scans the packs, writes what passes as UnsafeRows, and reads those.
fn scanned(packs: &[Vec<u8>], filter: &Filter) -> Result<Vec<Pair>, offheap::row::RowError> {
    let (schema, mut found, mut bytes) = (schema(), Vec::new(), Vec::new());
    let mut scan = PackScan::new(&schema, &[0, 1], filter)?;
    for pack in packs {
        scan.start_pack(pack.clone())?;
        while let Some(batch) = scan.next_batch()? {
            write_unsafe_rows(batch, &schema, 0..batch.len(), &mut bytes)?;
            for row in Chunk::validate(&bytes, &schema).unwrap().rows() {
                found.push((row.get(0)?.unwrap_or(-1), row.get::<&[u8]>(1)?.map(<[u8]>::to_vec)));
            }
        }
    }
    Ok(found)
}

#[test]
fn packs_of_runs_and_of_blocks_give_the_rows_that_pass() {
    let (store, id) = (BlockManager::builder().memory(16 << 20).build().unwrap(), BlockId::key("pairs"));
    for count in [1, 63, 255, 256, 5000] {
        let all = pairs(count);
        let runs = || all.chunks(700).map(run_of).collect::<Vec<_>>();
        let mut ways = vec![pack(&runs()).unwrap()];
        for level in [StorageLevel::MEMORY_ONLY_SER, StorageLevel::OFF_HEAP_ONLY] {
            let blocks = store.blocks(Rows::new(&schema()));
            let unpacked = ways[0].iter().flat_map(|pack| PackScan::unpack(&schema(), pack.clone()).unwrap());
            let _ = blocks.put(id.clone(), level, Origin::Irreplaceable, unpacked.collect::<Vec<_>>()).unwrap();
            let mut reader = blocks.get(&id).unwrap().unwrap();
            ways.push(std::iter::from_fn(|| next_pack(&mut reader).unwrap()).collect());
        }
        let some: Vec<_> = all.iter().filter(|(id, name)| *id >= 40 && name.is_some()).cloned().collect();
        for packs in &ways {
            assert!(scanned(packs, &Filter::all()).unwrap() == all, "{count}");
            assert!(scanned(packs, &col(0).ge(40).and(col(1).is_not_null())).unwrap() == some, "{count}");
        }
        assert!(count < 5000 || ways[..2].iter().all(|packs| packs.concat().len() < 3 * 5000));
    }
}

#[test]
fn a_changed_pack_is_refused_or_gives_valid_rows() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for count in [100, 600] {
        let packs = pack(&[run_of(&pairs(count))]).unwrap();
        for _ in 0..500 {
            let mut changed = packs[0].clone();
            // The second to fifth bytes may be a length, and gigabytes would make the test slow.
            let at = Some(random.usize(..changed.len())).filter(|at| !(3..5).contains(at)).unwrap_or(0);
            changed[at] ^= 1 << random.u8(..8);
            changed.truncate(if random.u8(..8) == 0 { at } else { usize::MAX });
            refused += usize::from(scanned(&[changed], &Filter::all()).is_err());
        }
    }
    assert!((100..1000).contains(&refused), "{refused}");
}

#[test]
fn columns_whose_parts_disagree_are_refused() {
    let ids = FlatColumn { nulls: &[], ends: &[], values: &[0; 16] };
    let names = FlatColumn { nulls: &[], ends: &[1, 0, 0, 0, 2, 0, 0, 0], values: b"ab" };
    assert_eq!(Run::of_columns(&schema(), 2, &[ids, names]).unwrap().rows(), 2);
    for columns in [
        [FlatColumn { values: &[0; 8], ..ids }, names],
        [FlatColumn { nulls: &[4, 0, 0, 0, 0, 0, 0, 0], ..ids }, names],
        [ids, FlatColumn { values: b"a", ..names }],
        [ids, FlatColumn { ends: &[3, 0, 0, 0, 2, 0, 0, 0], ..names }],
    ] {
        assert!(Run::of_columns(&schema(), 2, &columns).is_err());
    }
}
