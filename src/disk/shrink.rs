//! Fitting a persistent folder into a smaller quota, before it is opened.
//!
//! The oldest recomputable blocks are dropped, and what lies past the regions' new ends is copied into holes. A new
//! index then takes the place of the old one in one step, so a crash leaves one or the other.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::column::cursor::Cursor;

use super::folder::{BlockEntry, EntryType, FIRST_SLOT, OpenError, Scanned, State, scan, slot_len, write_entry};
use super::format::{Layout, Nonces};
use super::os::{Access, DiskFile, IoFailure, PAGE};
use super::space::{Allocator, Extent, Quota, Request};
use super::tier::{Disk, DiskSettings};
use super::writer::PIECE;

pub(super) struct Shrunk {
    pub(super) state: State,
    pub(super) dropped_blocks: usize,
    pub(super) is_index_incomplete: bool,
}

/// The regions' numbers, and the lengths of their files.
type RegionLens = Vec<(usize, u64)>;

/// It does nothing if the folder fits.
pub(super) fn shrink(
    disk: &Disk,
    settings: &DiskSettings,
    (index, state): (&mut DiskFile, State),
    regions: &mut RegionLens,
) -> Result<Shrunk, OpenError> {
    let mut shrunk = Shrunk { state, dropped_blocks: 0, is_index_incomplete: false };
    let total = |regions: &RegionLens| regions.iter().map(|(_, len)| len.next_multiple_of(PAGE)).sum::<u64>();
    // Moving a block may lengthen its entry, and then a second round has a little more to do.
    while Some(total(regions)) > room_for_regions(&disk.quota, index.len()?) {
        let (mut others, mut blocks) = (Vec::new(), Vec::new());
        scan::<IoFailure>((index, &disk.seal), |_, scanned| {
            match scanned {
                Scanned::Entry(EntryType::Block, body) if BlockEntry::read(body).is_ok() => blocks.push(body.to_vec()),
                Scanned::Entry(other @ (EntryType::Kind | EntryType::Note), body) => {
                    others.push((other, body.to_vec()))
                }
                _ => shrunk.is_index_incomplete = true,
            }
            Ok(())
        })?;
        shrunk.is_index_incomplete |= shrunk.state.is_closed && (blocks.len() as u64) < shrunk.state.blocks;
        blocks.sort_by_cached_key(|body| (!entry_in(body).is_irreplaceable, Reverse(entry_in(body).layout.serial)));
        let index_len = FIRST_SLOT + others.iter().map(|(_, body)| slot_len(&disk.seal, body.len())).sum::<u64>();
        let (kept, mut room) = choose(disk, &blocks, index_len)?;
        shrunk.dropped_blocks += blocks.drain(kept..).count();
        shrunk.state.blocks = kept as u64;
        let old_lens = regions.clone();
        for (_, len) in regions.iter_mut() {
            *len = len.next_multiple_of(PAGE).min(room);
            room -= *len;
        }
        move_blocks(disk, &mut blocks, &old_lens, regions)?;
        let entries = others.into_iter().chain(blocks.into_iter().map(|body| (EntryType::Block, body)));
        *index = replace_index(disk, settings, index, shrunk.state, entries)?;
        regions.iter().try_for_each(|&(region, len)| disk.regions.truncate(region, len))?;
        regions.retain(|&(_, len)| len > 0);
    }
    Ok(shrunk)
}

fn entry_in(body: &[u8]) -> BlockEntry<'_> {
    BlockEntry::read(body).expect("it was checked")
}

/// `None` if the index alone is too long.
fn room_for_regions(quota: &Quota, index_len: u64) -> Option<u64> {
    let index = quota.index_share.max(PAGE + index_len.next_multiple_of(PAGE));
    quota.limit.checked_sub(index).map(|room| room / PAGE * PAGE)
}

/// How many of the first blocks fit, and the room that the regions then have. All irreplaceable ones must.
fn choose(disk: &Disk, blocks: &[Vec<u8>], mut index_len: u64) -> Result<(usize, u64), OpenError> {
    let (mut bytes, mut fitting) = (0, room_for_regions(&disk.quota, index_len).map(|room| (0, room)));
    for (count, body) in (1..).zip(blocks) {
        let (entry, longer_index) = (entry_in(body), index_len + slot_len(&disk.seal, body.len()));
        let more_bytes = entry.layout.len().saturating_add(bytes);
        let room = room_for_regions(&disk.quota, longer_index).filter(|&room| more_bytes <= room);
        if room.is_none() && !entry.is_irreplaceable {
            break;
        }
        (bytes, index_len, fitting) = (more_bytes, longer_index, room.map(|room| (count, room)));
    }
    fitting.ok_or_else(|| {
        let (needed, quota) = (bytes.saturating_add(index_len), disk.quota.limit);
        OpenError::Unusable(format!(
            "its irreplaceable blocks and their index take {needed} bytes, and do not fit a quota of {quota}"
        ))
    })
}

/// A block whose bytes are missing is left as it is, and is reported when the folder is opened.
fn move_blocks(
    disk: &Disk,
    blocks: &mut [Vec<u8>],
    old_lens: &RegionLens,
    new_lens: &RegionLens,
) -> Result<(), IoFailure> {
    let len_in = |lens: &RegionLens, extent: Extent| {
        lens.iter().find(|&&(region, _)| region == extent.region()).map_or(0, |&(_, len)| len)
    };
    let split = |extent: Extent| extent.split_at(len_in(new_lens, extent).saturating_sub(extent.offset()));
    // With no quota of its own, it gives out holes and nothing else.
    let mut allocator = Allocator::new(Arc::new(Quota::new(0, false)), u64::MAX);
    new_lens.iter().for_each(|&(region, len)| allocator.add_region(region, len));
    let is_movable = |body: &&mut Vec<u8>| {
        let extents = entry_in(body).layout.extents();
        extents.clone().all(|extent| extent.offset() + extent.len <= len_in(old_lens, extent).next_multiple_of(PAGE))
            && allocator.claim(extents.map(|extent| split(extent).0).filter(|staying| staying.len > 0))
    };
    let (movable, mut buffer): (Vec<_>, _) = (blocks.iter_mut().filter(is_movable).collect(), vec![0; PIECE]);
    for body in movable {
        let (entry, mut extents) = (entry_in(body), Vec::new());
        for (staying, mut leaving) in entry.layout.extents().map(split) {
            staying.append_to(&mut extents);
            let (request, mut places) =
                (Request { bytes: leaving.len, extra: 0, lane: 0, accepts_short_extents: true }, Vec::new());
            if leaving.len > 0 && allocator.allocate(request, &mut places).is_err() {
                leaving.append_to(&mut extents);
            }
            for mut place in places {
                place.append_to(&mut extents);
                while place.len > 0 {
                    let (from, to);
                    (to, place) = place.split_at(PIECE as u64);
                    (from, leaving) = leaving.split_at(to.len);
                    // The padding of a file's last block was never written.
                    let (piece, written) =
                        (&mut buffer[..to.len as usize], len_in(old_lens, from).saturating_sub(from.offset()));
                    disk.regions.read([from].into_iter(), &mut piece[..written.min(to.len) as usize])?;
                    disk.regions.write([to].into_iter(), piece)?;
                }
            }
        }
        let (mut layout, mut moved) = (Vec::new(), Vec::new());
        Layout::write(entry.layout.serial, &extents, entry.layout.frames.iter(), &mut layout);
        BlockEntry { layout: Layout::read_trusted(&mut Cursor(&layout)), ..entry }.write(&mut moved);
        *body = moved;
    }
    disk.regions.sync()
}

fn replace_index(
    disk: &Disk,
    settings: &DiskSettings,
    old: &DiskFile,
    state: State,
    entries: impl Iterator<Item = (EntryType, Vec<u8>)>,
) -> Result<DiskFile, IoFailure> {
    let (mut bytes, mut nonces, path) = (state.encode(&disk.seal), Nonces::default(), old.path());
    for (entry_type, body) in entries {
        write_entry((&disk.seal, &mut nonces), bytes.len() as u64, (entry_type, &body), &mut bytes);
    }
    let mut new = DiskFile::open(&settings.io, path.with_added_extension("new"), Access::Create)?;
    new.truncate(0)?;
    new.write(&bytes, 0)?;
    new.sync()?;
    new.rename(path.to_owned())?;
    settings.io.sync_directory(path.parent().unwrap_or(path))?;
    Ok(new)
}
