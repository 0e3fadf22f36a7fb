//! A forged manifest and part: they are refused, or give as many valid rows as the manifest says.
#![no_main]

use arbitrary::{Result, Unstructured};
use offheap::checkpoint::Checkpoints;
use offheap::codec::Rows;
use offheap::{BlockManager, Dataset};
use offheap_fuzz::{Typed, edit, export, forge, read, read_typed};
use twox_hash::XxHash3_64;

const GENERATION: u64 = 0xab;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = run(&mut Unstructured::new(bytes));
});

fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let schema = offheap_fuzz::schema(input)?;
    let rows = offheap_fuzz::rows(input, &schema)?;
    let mut manifest =
        format!("offheap checkpoint 1\ngeneration {GENERATION:016x}\npartition {} 0\nschema {schema}", rows.len())
            .into_bytes();
    let valid = export(input, Rows::new(&schema), rows)?;
    if input.ratio(1, 3)? {
        manifest = edit(input, 0, &manifest)?.into();
    }
    manifest.extend(format!("\nchecksum {:016x}\n", XxHash3_64::oneshot(&manifest)).bytes());

    let folder = tempfile::tempdir().expect("a folder");
    std::fs::create_dir(folder.path().join("a")).expect("a folder");
    for (name, bytes) in
        [("manifest".to_owned(), manifest), (format!("{GENERATION:016x}-0.part"), forge(input, &valid, GENERATION)?)]
    {
        std::fs::write(folder.path().join("a").join(name), bytes).expect("room");
    }
    let checkpoints = Checkpoints::directory(folder.path());
    let store = BlockManager::builder()
        .memory(1 << 20)
        .checkpoints(checkpoints.clone())
        .build()
        .expect("the settings are valid");
    let Ok(checkpoint) = checkpoints.open("a") else { return Ok(()) };
    let read_all = |chunk: offheap::Pinned<Rows>| chunk.iter().map(read).count() as u64;
    let counted = store
        .read_checkpoint(&checkpoint, 0)
        .and_then(|chunks| chunks.map(|chunk| chunk.map(read_all)).sum::<std::result::Result<u64, _>>());
    assert!(counted.iter().all(|&rows| rows == checkpoint.partitions()[0].rows));
    // One partition runs on this thread, where the fuzzer sees its coverage.
    if let Ok(dataset) = Dataset::<Typed>::from_checkpoint(&store, "a") {
        assert!(dataset.coalesce(1).for_each(read_typed).is_err() || counted.is_ok() || dataset.partitions() == 0);
    }
    Ok(())
}
