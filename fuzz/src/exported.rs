//! Exported blocks that are changed and then given right checksums again, so that the change reaches
//! the validators. This follows `docs/formats.md`, and shares no code with the library.

use arbitrary::{Result, Unstructured};
use offheap::codec::{Codec, Input};
use offheap::{BlockId, BlockManager, Compression, Origin, StorageLevel};
use twox_hash::XxHash3_64;

const START: usize = 12;
const HEAD: usize = 9;

pub fn small_store(compression: Compression) -> BlockManager {
    BlockManager::builder().memory(1 << 20).disk_compression(compression).build().expect("the settings are valid")
}

/// A valid export of the items, in any layout and compression.
pub fn export<C: Codec>(
    input: &mut Unstructured<'_>,
    codec: C,
    items: impl IntoIterator<Item: Input<C>>,
) -> Result<Vec<u8>> {
    let store =
        small_store(*input.choose(&[Compression::None, Compression::None, Compression::Lz4, Compression::Zstd])?);
    let (blocks, id, mut bytes) = (store.blocks(codec).layout(crate::layout(input)?), BlockId::rdd(0, 0), Vec::new());
    let _ = blocks.put(id.clone(), StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, items).expect("they are few");
    assert!(blocks.export(&id, &mut bytes).expect("it is in memory"));
    Ok(bytes)
}

/// Edits one section, perhaps to no effect, and seals them all from `seed`.
pub fn forge(input: &mut Unstructured<'_>, valid: &[u8], mut seed: u64) -> Result<Vec<u8>> {
    let (mut sections, mut rest): (Vec<Vec<u8>>, _) = (Vec::new(), &valid[START..]);
    while !rest.is_empty() {
        let stated = |head: &[u8]| u32::from_le_bytes([head[1], head[2], head[3], head[4]]) as usize;
        let len = if sections.len() % 2 == 0 { HEAD } else { stated(&sections[sections.len() - 1]) };
        sections.push(rest[..len].to_vec());
        rest = &rest[len + 8..];
    }
    // Mostly the first chunk, which is where the unsafe reads are.
    let index = if sections.len() > 3 && input.ratio(3, 4)? { 3 } else { input.choose_index(sections.len())? };
    sections[index] = crate::edit(input, 0, &sections[index])?.into();
    if index % 2 == 1 {
        let len = (sections[index].len() as u32).to_le_bytes();
        let head = &mut sections[index - 1];
        head[1..5].copy_from_slice(&len);
        if index > 1 && head[0] == 0 {
            head[5..].copy_from_slice(&len);
        }
    }
    let mut forged = valid[..START].to_vec();
    for section in sections {
        seed = XxHash3_64::oneshot_with_seed(seed, &section);
        forged.extend(section.into_iter().chain(seed.to_le_bytes()));
    }
    Ok(forged)
}
