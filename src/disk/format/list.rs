//! A sorted list of variable-length items that is searched where it lies.
//!
//! ```text
//! | length of the rest × 2 + is long: varint | if long, a count: varint, and that many starts: 4 each | items |
//! ```
//!
//! A long list has the start of every sixteenth item, so that a search decodes few of them.

use std::marker::PhantomData;

use crate::column::cursor::{Cursor, Decoded, Put, require};

const RUN: usize = 16;

pub(in crate::disk) trait Item: Copy {
    fn write(self, out: &mut Vec<u8>);
    fn read(input: &mut Cursor<'_>) -> Decoded<Self>;
}

#[derive(Clone, Copy)]
pub(in crate::disk) struct List<'a, T> {
    starts: &'a [[u8; 4]],
    items: &'a [u8],
    _item: PhantomData<T>,
}

impl<'a, T: Item> List<'a, T> {
    pub(super) fn write(items: impl Iterator<Item = T>, out: &mut Vec<u8>) {
        let (first, mut starts) = (out.len(), Vec::new());
        for (number, item) in items.enumerate() {
            if number > 0 && number % RUN == 0 {
                starts.extend(((out.len() - first) as u32).to_le_bytes());
            }
            item.write(out);
        }
        let items_end = out.len();
        if !starts.is_empty() {
            let mut table = Vec::new();
            table.put_count(starts.len() / 4);
            table.extend(&starts);
            starts = table;
        }
        out.put_count((starts.len() + items_end - first) << 1 | usize::from(!starts.is_empty()));
        out.extend(starts);
        let head_len = out.len() - items_end;
        out[first..].rotate_right(head_len);
    }

    /// Outside bytes must pass [`List::check`] before any other call.
    #[inline]
    pub(super) fn read(input: &mut Cursor<'a>) -> Decoded<Self> {
        let head = input.varint()? as usize;
        let mut rest = Cursor(input.take(head >> 1)?);
        let starts = if head & 1 == 0 { 0 } else { rest.count(head)? };
        Ok(Self { starts: rest.take(starts.saturating_mul(4))?.as_chunks().0, items: rest.0, _item: PhantomData })
    }

    #[inline]
    pub(super) fn check(self, mut check_item: impl FnMut(T) -> Decoded<()>) -> Decoded<()> {
        let (mut input, mut starts, mut number) = (Cursor(self.items), self.starts.iter(), 0);
        while !input.0.is_empty() {
            if number > 0 && number % RUN == 0 {
                let start = starts.next().map(|&start| u32::from_le_bytes(start) as usize);
                require(start == Some(self.items.len() - input.0.len()), "a list's starts are wrong")?;
            }
            check_item(T::read(&mut input)?)?;
            number += 1;
        }
        require(starts.next().is_none(), "a list has too many starts")
    }

    #[inline]
    pub(in crate::disk) fn iter(self) -> impl Iterator<Item = T> + Clone + use<'a, T> {
        self.iter_from(0)
    }

    /// The items from the first that is not `before` on.
    #[inline]
    pub(super) fn starting_after<F: Fn(&T) -> bool>(self, before: F) -> impl Iterator<Item = T> + use<'a, T, F> {
        let is_before =
            |&start: &[u8; 4]| self.iter_from(u32::from_le_bytes(start)).next().is_some_and(|item| before(&item));
        self.iter_after(&self.starts[..self.starts.partition_point(is_before)]).skip_while(before)
    }

    #[inline]
    pub(super) fn last(self) -> Option<T> {
        self.iter_after(self.starts).last()
    }

    #[inline]
    fn iter_after(self, starts: &[[u8; 4]]) -> impl Iterator<Item = T> + use<'a, T> {
        self.iter_from(starts.last().map_or(0, |&start| u32::from_le_bytes(start)))
    }

    #[inline]
    fn iter_from(self, start: u32) -> impl Iterator<Item = T> + Clone + use<'a, T> {
        let mut input = Cursor(&self.items[start as usize..]);
        std::iter::from_fn(move || (!input.0.is_empty()).then(|| T::read(&mut input).expect("the list was checked")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Item for u64 {
        fn write(self, out: &mut Vec<u8>) {
            out.put_varint(self);
        }

        fn read(input: &mut Cursor<'_>) -> Decoded<Self> {
            input.varint()
        }
    }

    #[test]
    fn a_search_finds_the_same_as_in_a_slice() {
        for count in [0, 1, 16, 17, 32, 33, 500] {
            let (numbers, mut bytes) = ((0..count).map(|number| number * number).collect::<Vec<u64>>(), vec![7]);
            List::write(numbers.iter().copied(), &mut bytes);
            let list = List::<u64>::read(&mut Cursor(&bytes[1..])).unwrap();
            assert!(list.check(|_| Ok(())).is_ok() && list.iter().eq(numbers.iter().copied()));
            assert_eq!(list.last(), numbers.last().copied());
            for least in (0..count * count + 2).step_by(7) {
                let expected = numbers.iter().copied().find(|&number| number >= least);
                assert_eq!(list.starting_after(|&number| number < least).next(), expected);
            }
        }
    }
}
