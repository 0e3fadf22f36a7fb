//! Forged exports, for every codec: whatever is imported must read without a fault.
#![no_main]

use std::collections::BTreeMap;
use std::sync::Arc;

use arbitrary::{Result, Unstructured};
use offheap::codec::{Bytes, Codec, Records, Rkyv, Rows};
use offheap::{BlockId, Compression, Origin, StorageLevel};
use offheap_fuzz::{Typed, assert_utf8, export, forge, read, read_typed};

#[derive(rkyv::Archive, rkyv::Serialize, arbitrary::Arbitrary)]
#[rkyv(derive(Debug))]
struct Archivable {
    names: Vec<Option<String>>,
    shared: (Arc<str>, Arc<str>),
    map: BTreeMap<u8, Box<(char, u128, bool)>>,
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = run(&mut Unstructured::new(bytes));
});

fn run(input: &mut Unstructured<'_>) -> Result<()> {
    match input.int_in_range(0..=3)? {
        0 => {
            let items: [&[u8]; 3] = input.arbitrary()?;
            let valid = export(input, Bytes, items)?;
            import(&forge(input, &valid, 0)?, input, Bytes, |bytes| drop(std::hint::black_box(bytes.to_vec())))
        }
        1 => {
            let items: [Archivable; 2] = input.arbitrary()?;
            let valid = export(input, Rkyv::<Archivable>::new(), items)?;
            import(&forge(input, &valid, 0)?, input, Rkyv::<Archivable>::new(), |value| {
                assert_utf8(&format!("{value:?}"))
            })
        }
        _ => {
            let schema = offheap_fuzz::schema(input)?;
            let rows = offheap_fuzz::rows(input, &schema)?;
            let valid = export(input, Rows::new(&schema), rows)?;
            let forged = forge(input, &valid, 0)?;
            import(&forged, input, Rows::new(&schema), read)?;
            import(&forged, input, Records::<Typed>::new(), read_typed)
        }
    }
}

fn import<C: Codec>(bytes: &[u8], input: &mut Unstructured<'_>, codec: C, read: impl FnMut(C::View<'_>)) -> Result<()> {
    let (store, id) = (offheap_fuzz::small_store(Compression::None), BlockId::rdd(0, 0));
    let (blocks, empty) = (store.blocks(codec).layout(offheap_fuzz::layout(input)?), store.stats().arena_bytes);
    let level =
        *input.choose(&[StorageLevel::OFF_HEAP_ONLY, StorageLevel::MEMORY_ONLY, StorageLevel::MEMORY_ONLY_SER])?;
    if blocks.import(id.clone(), level, Origin::Irreplaceable, bytes).is_ok() {
        blocks.get(&id).expect("it is in memory").expect("it was kept").for_each(read).expect("it is in memory");
        assert!(store.remove(&id));
    }
    assert_eq!((store.stats().blocks, store.stats().arena_bytes), (0, empty));
    Ok(())
}
