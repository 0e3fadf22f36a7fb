//! Proof that bytes on disk are the ones that were written to that place: a checksum, or else AES-256-GCM.
//!
//! ```text
//! in the clear | bytes      | checksum: 8 |
//! encrypted    | ciphertext | nonce: 12 | tag: 16 |
//! ```
//!
//! A *place* is a few numbers that say what the bytes are. It is not stored, but the seal depends on it, so bytes
//! that have been moved, or left by another block, fail.

use std::fmt;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, Tag, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};
use twox_hash::XxHash3_64;

/// How much of a group of packed columns one checksum covers, so that a scan reads little more than its pages.
pub(crate) const CHECKED_BLOCK: usize = 1024;
/// The same if it is encrypted, since the cipher's seal is longer and slower to start.
const ENCRYPTED_GROUP_SEGMENT: usize = 4096;
const ENCRYPTED_CHUNK_SEGMENT: usize = 32 << 10;
const TAG_LEN: usize = 16;

/// It is never printed.
#[derive(Clone)]
pub(crate) struct EncryptionKey(pub(crate) [u8; 32]);

impl EncryptionKey {
    pub(crate) fn random() -> Self {
        Self(random())
    }
}

impl fmt::Debug for EncryptionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EncryptionKey")
    }
}

pub(in crate::disk) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes).expect("the system has randomness");
    bytes
}

pub(in crate::disk) struct Seal {
    seed: u64,
    cipher: Option<LessSafeKey>,
    /// See [`Io::has_checksums`](crate::disk::Io::has_checksums).
    pub(in crate::disk) has_checksums: bool,
}

/// The nonces of one frame or one batch of entries. They count up from a random one, and so do not repeat even if
/// a folder is copied or the process forks.
#[derive(Default)]
pub(in crate::disk) struct Nonces(Option<u128>);

impl Nonces {
    fn next(&mut self) -> [u8; NONCE_LEN] {
        let next = self.0.map_or_else(|| u128::from_le_bytes(random()), |last| last.wrapping_add(1));
        *self.0.insert(next).to_le_bytes().first_chunk().expect("a nonce is shorter")
    }
}

/// How a frame is cut into segments that each have a seal.
#[derive(Clone, Copy)]
pub(in crate::disk) struct Segments {
    pub(in crate::disk) len: usize,
    /// With the seal.
    pub(in crate::disk) sealed_len: usize,
}

impl Segments {
    /// What `len` bytes of a frame take in its stream.
    pub(in crate::disk) fn span(self, len: usize) -> usize {
        len + len.div_ceil(self.len) * (self.sealed_len - self.len)
    }
}

impl Seal {
    /// Each folder has a random `salt`, so folders under one key do not share the cipher's.
    pub(in crate::disk) fn new(salt: &[u8; 32], key: Option<&EncryptionKey>) -> Self {
        let cipher = key.map(|key| {
            let secret = Salt::new(HKDF_SHA256, salt).extract(&key.0);
            LessSafeKey::new(UnboundKey::from(secret.expand(&[b"offheap disk"], &AES_256_GCM).expect("a key is short")))
        });
        Self { seed: XxHash3_64::oneshot(salt), cipher, has_checksums: true }
    }

    pub(in crate::disk) fn hasher(&self) -> XxHash3_64 {
        XxHash3_64::with_seed(self.seed)
    }

    pub(in crate::disk) fn checksum(&self, bytes: &[u8]) -> u64 {
        XxHash3_64::oneshot_with_seed(self.seed, bytes)
    }

    #[inline]
    pub(in crate::disk) fn matches<T: PartialEq>(&self, stored: T, computed: T) -> bool {
        stored == computed || cfg!(feature = "testing") && !self.has_checksums
    }

    /// How many bytes a seal takes.
    pub(in crate::disk) fn len(&self) -> usize {
        if self.cipher.is_some() { NONCE_LEN + TAG_LEN } else { 8 }
    }

    /// `None` if the frame's own checksum is all that it needs.
    pub(in crate::disk) fn segments(&self, is_group: bool) -> Option<Segments> {
        let len = match (self.cipher.is_some(), is_group) {
            (false, false) => return None,
            (false, true) => CHECKED_BLOCK,
            (true, true) => ENCRYPTED_GROUP_SEGMENT,
            (true, false) => ENCRYPTED_CHUNK_SEGMENT,
        };
        Some(Segments { len, sealed_len: len + self.len() })
    }

    /// Seals the bytes of `out` from `start` on.
    pub(in crate::disk) fn close(&self, place: [u64; 4], nonces: &mut Nonces, out: &mut Vec<u8>, start: usize) {
        let Some(cipher) = &self.cipher else {
            return out.extend(self.checksum_at(place, &out[start..]).to_le_bytes());
        };
        let (nonce, place) = (nonces.next(), place.map(u64::to_le_bytes));
        let tag = cipher
            .seal_in_place_separate_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(place.as_flattened()),
                &mut out[start..],
            )
            .expect("nothing that is sealed is 64 GiB long");
        out.extend(nonce);
        out.extend(tag.as_ref());
    }

    /// The bytes that were sealed, or `None` if these are not they.
    #[inline]
    pub(in crate::disk) fn open<'a>(&self, place: [u64; 4], sealed: &'a mut [u8]) -> Option<&'a [u8]> {
        let (bytes, seal) = sealed.split_at_mut_checked(sealed.len().checked_sub(self.len())?)?;
        let Some(cipher) = &self.cipher else {
            return self.matches(*seal.first_chunk()?, self.checksum_at(place, bytes).to_le_bytes()).then_some(bytes);
        };
        let (nonce, tag) = (Nonce::assume_unique_for_key(*seal.first_chunk()?), Tag::from(*seal.last_chunk()?));
        let place = place.map(u64::to_le_bytes);
        Some(cipher.open_in_place_separate_tag(nonce, Aad::from(place.as_flattened()), tag, bytes, 0..).ok()?)
    }

    #[inline]
    fn checksum_at(&self, place: [u64; 4], bytes: &[u8]) -> u64 {
        self.checksum(place.map(u64::to_le_bytes).as_flattened()) ^ XxHash3_64::oneshot(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seal_opens_only_unchanged_in_its_place_and_its_folder() {
        for key in [None, Some(EncryptionKey([7; 32]))] {
            let (seal, place, mut sealed) = (Seal::new(&[1; 32], key.as_ref()), [1, 2, 3, 4], b"some bytes".to_vec());
            seal.close(place, &mut Nonces::default(), &mut sealed, 0);
            assert_eq!(sealed.starts_with(b"some bytes"), key.is_none());
            assert_eq!(seal.open(place, &mut sealed.clone()), Some(&b"some bytes"[..]));
            assert_eq!(seal.open([1, 2, 3, 5], &mut sealed.clone()), None);
            assert_eq!(Seal::new(&[2; 32], key.as_ref()).open(place, &mut sealed.clone()), None);
            for index in 0..sealed.len() {
                let mut changed = sealed.clone();
                changed[index] ^= 1;
                assert_eq!(
                    (seal.open(place, &mut changed), seal.open(place, &mut sealed.clone()[..index])),
                    (None, None)
                );
            }
        }
    }
}
